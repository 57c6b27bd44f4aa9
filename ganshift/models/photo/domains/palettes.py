"""Styles for domains that differ all over the frame, such as paintings or nights: each is a palette.

The decoder never sees it. One that is told the colours forgets the source's, and its typical picture is grey.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.photo.backbone import Backbone, Layout, whole_cells

LEAST_LEVEL = 0.02  # nearer to black or white, a mean colour's logit would be mostly noise
STAGE, FEWEST = 1, 4  # of the backbone; images of a domain


def separability(examples: Sequence[Tensor], layout: Layout, weights: Mapping[str, Tensor]) -> float:
    """How well a linear classifier tells any small patch's domain, from 0 for chance to 1.

    It is scored on other images than it learnt from. Among a few, it would only tell the photos apart.
    """
    if min(map(len, examples)) < FEWEST:
        return 0
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(layout)
    backbone.load_state_dict(weights, strict=False)
    features = [backbone.in_batches(whole_cells(own))[STAGE].movedim(1, 3).double() for own in examples]
    even, odd = ([F.pad(own[at::2].flatten(0, 2), (0, 1), value=1) for own in features] for at in (0, 1))
    accuracy = (_accuracy(even, odd) + _accuracy(odd, even)) / 2
    return (accuracy * len(examples) - 1) / (len(examples) - 1)


def _accuracy(learnt: Sequence[Tensor], tried: Sequence[Tensor]) -> float:
    """Of least squares, on each domain's patches. Every domain counts alike."""
    moments = torch.stack([own.T @ own / len(own) for own in learnt]).sum(0)
    probes = torch.linalg.pinv(moments, hermitian=True) @ torch.stack([own.mean(0) for own in learnt], 1)
    return fmean(float(((own @ probes).argmax(1) == at).double().mean()) for at, own in enumerate(tried))


def palette_of(image: Tensor, length: int) -> Tensor:
    """The logit of each channel's mean, cut or padded to `length` numbers."""
    logits = ((image.mean((2, 3)) + 1) / 2).logit(LEAST_LEVEL)
    return F.pad(logits, (0, length - image.shape[1]))


def tinted(image: Tensor, palette: Tensor) -> Tensor:
    """Adds to each channel's logit. Black and white stay, and in the shadows it acts as an exposure does."""
    channels = image.shape[1]
    level, odds = (image + 1) / 2, F.pad(palette, (0, channels))[:, :channels, None, None].exp()
    return 2 * level * odds / (1 + level * (odds - 1)) - 1
