"""Styles for domains that differ all over the frame, such as paintings or nights: each is a palette.

The decoder never sees it. One that is told the colours forgets the source's, and its typical picture is grey.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.photo.backbone import Backbone, Layout, whole_cells

LEAST_LEVEL = 0.02  # nearer to black or white, a mean colour's logit would be mostly noise
STAGE = 1


def separability(examples: Sequence[Tensor], layout: Layout, weights: Mapping[str, Tensor]) -> float:
    """How well a linear classifier tells any small patch's domain, from 0 for chance to 1."""
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(layout)
    backbone.load_state_dict(weights, strict=False)
    patches = [backbone.in_batches(whole_cells(own))[STAGE].movedim(1, 3).flatten(0, 2) for own in examples]
    counts = torch.tensor(list(map(len, patches)))
    inputs, domains = F.pad(torch.cat(patches).double(), (0, 1), value=1), torch.repeat_interleave(counts)
    weighted = inputs.T / counts[domains]
    answers = F.one_hot(domains).double()
    probes = torch.linalg.pinv(weighted @ inputs, hermitian=True) @ (weighted @ answers)
    hits = (((inputs @ probes).argmax(1) == domains) / counts[domains]).sum()
    return float(hits - 1) / (len(examples) - 1)


def palette_of(image: Tensor, length: int) -> Tensor:
    """The logit of each channel's mean, cut or padded to `length` numbers."""
    logits = ((image.mean((2, 3)) + 1) / 2).logit(LEAST_LEVEL)
    return F.pad(logits, (0, length - image.shape[1]))


def tinted(image: Tensor, palette: Tensor) -> Tensor:
    """Adds to each channel's logit. Black and white stay, and in the shadows it acts as an exposure does."""
    channels = image.shape[1]
    level, odds = (image + 1) / 2, F.pad(palette, (0, channels))[:, :channels, None, None].exp()
    return 2 * level * odds / (1 + level * (odds - 1)) - 1
