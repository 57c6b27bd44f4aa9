"""From a translation to a result of the input's size, which gets back the detail that shrinking took.

The detail is the input less an enlarged copy of what the networks saw. Each pixel gets it times a gain, which
says how much of the source's local contrast the translation kept (after He, Sun and Tang's guided filter).
The warp comes last, so that the detail moves with the shapes. All of it is plain, differentiable torch.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config_types import MATTE
from ganshift.inference.scales import differ
from ganshift.inference.translator import Translation
from ganshift.media.pixels import LEAST_OPACITY
from ganshift.misc.sizes import Size
from ganshift.models.layers import warped

BELL = (1, 4, 6, 4, 1)
FLAT = 1 / 127.5**2  # a source of less local variance has no structure to lose, and keeps its detail
# By contrast, the gain. Under the first, an edge counts as erased. A softened one gets most of its detail.
GAINS = ((0.15, 0), (0.55, 0.85), (1, 1), (1.25, 1.25))
HALF = 0.5001  # a little more, since floats miss an exact half
SPLINE_REACH = 2


class Layers(NamedTuple):
    """What a result is composed of."""

    image: Tensor
    source: Tensor | None = None
    """Only where there is detail to transfer."""
    alpha: Tensor | None = None
    gain: Tensor | None = None
    flow: Tensor | None = None
    """In pixels of the result."""

    @classmethod
    def of(cls, translation: Translation, size: Size, *, detail: bool, per_channel: bool) -> "Layers":
        """For a result of this `size`. Without `detail`, only what the model left unchanged gets it back."""
        source, image, alpha, flow, _ = translation
        height, width = source.shape[2:]
        if not differ((height, width), size):
            return cls(image, flow=flow)
        image = image.clamp(-1, 1)
        # An input that was enlarged for the networks has no finer detail.
        gain = detail_gain(source, image, per_channel) * (size[1] > width) if detail else None
        if flow is not None:
            flow = torch.cat([flow[:, :1] * (size[1] / width), flow[:, 1:] * (size[0] / height)], 1)
        return cls(image, None if gain is None and alpha is None else source, alpha, gain, flow)

    @property
    def reach(self) -> int:
        """From how many columns away the warp takes a colour."""
        return 0 if self.flow is None else math.ceil(self.flow[:, 0].abs().max()) + SPLINE_REACH

    def resized(self, size: Size) -> "Layers":
        image, source, alpha, gain, flow = self
        return Layers(
            resize(image, size),
            None if source is None else resize(source, size),
            None if alpha is None else resize(alpha, size, lowest=0),
            *(None if each is None else _interpolate(each, size, "bilinear") for each in (gain, flow)),
        )

    def columns(self, chosen: slice) -> "Layers":
        return Layers._make(None if each is None else each[..., chosen] for each in self)


def compose(original: Tensor, layers: Layers, strength: float, *, detail: bool) -> Tensor:
    """At the size of the `original`, and `strength` of the way from it. Its transparency stays."""
    result, source, alpha, gain, flow = layers.resized((original.shape[2], original.shape[3]))
    channels = result.shape[1]
    colours, transparency = original[:, :channels], original[:, channels:]
    seen = on_white(original, channels)
    if source is not None:
        if alpha is not None:
            gain = 1 - alpha if gain is None else 1 - alpha + alpha * gain
        assert gain is not None
        result = result.addcmul(gain, seen - source).clamp_(-1, 1)
    if detail and transparency.numel():  # the white that it was laid on would make soft edges glow
        result = (result.clamp(-1, 1) - (seen - colours)).clamp(-1, 1)
    if strength < 1:
        result = colours.lerp(result.clamp(-1, 1), strength)
    if flow is not None and strength:
        result, transparency = _warped(result.clamp(-1, 1), transparency, strength * flow)
    return torch.cat([result, transparency], 1) if transparency.numel() else result


def with_finer_detail(coarse: Tensor, fine: Tensor) -> Tensor:
    """Two translations of one picture, joined as the levels of a Laplacian pyramid."""
    shift = coarse - _interpolate(fine, (coarse.shape[2], coarse.shape[3]), "bicubic")
    return (fine + _interpolate(shift, (fine.shape[2], fine.shape[3]), "bicubic")).clamp(-1, 1)


def resize(images: Tensor, size: Size, *, lowest: float = -1, to_bytes: bool = False) -> Tensor:
    """Across and then down, as Pillow resized the training images. It rounded them `to_bytes` too."""
    for step in ((images.shape[2], size[1]), size):
        if differ(images.shape[2:], step):
            images = _interpolate(images, step, "bicubic").clamp_(lowest, 1)
            images = rounded_to_bytes(images) if to_bytes else images
    return images


def on_white(images: Tensor, channels: int) -> Tensor:
    """A further channel is transparency. The second half of a `MATTE` lies on black."""
    if images.shape[1] == channels:
        return images
    below = images.new_tensor([1, 1, 1, -1, -1, -1])[:, None, None] if channels == MATTE else 1
    return rounded_to_bytes(below + (images[:, :channels] - below) * (images[:, channels:] + 1) / 2)


def detail_gain(source: Tensor, image: Tensor, per_channel: bool) -> Tensor:
    """The local slope of the image's edges over the source's. Inverted contrast makes it negative."""
    before, after = (each - _blurred(each) for each in (source, image))
    covariance, variance = (
        _blurred(each if per_channel else each.mean(1, keepdim=True)) for each in (before * after, before**2)
    )
    slope = (covariance + FLAT) / (variance + FLAT)
    gain = sum(
        (slope.abs().clamp(start, end) - start) * (high - low) / (end - start)
        for (start, low), (end, high) in pairwise(GAINS)
    )
    return slope.sign() * gain


def _warped(colours: Tensor, transparency: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Colours are weighted by their opacity, or hidden ones would show along the edge of a cut-out."""
    if not transparency.numel():
        return warped(colours, flow).clamp(-1, 1), transparency
    opacity = (transparency + 1) / 2
    weighted, opacity = warped(colours * opacity, flow), warped(opacity, flow)
    return (weighted / opacity.clamp(min=LEAST_OPACITY)).clamp(-1, 1), 2 * opacity.clamp(0, 1) - 1


def rounded_to_bytes(images: Tensor) -> Tensor:
    """Halves go up, and the gradient passes as if nothing were rounded."""
    values = images.detach()
    return ((values + 1) * 127.5 + HALF).floor() / 127.5 - 1 + (images - values)


def _interpolate(images: Tensor, size: Size, mode: str) -> Tensor:
    if not differ(images.shape[2:], size):
        return images
    return F.interpolate(images.contiguous(), size, mode=mode, antialias=True)


def _blurred(images: Tensor) -> Tensor:
    padded = F.pad(images, [len(BELL) // 2] * 4, "replicate")
    for axis in (2, 3):
        shifted = (weight * padded.narrow(axis, at, images.shape[axis]) for at, weight in enumerate(BELL))
        padded = sum(shifted, padded.new_zeros(())) / sum(BELL)
    return padded
