"""Images with the backbone's features, and what the methods of `photo` read from them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import without_autocast
from ganshift.models.method import Batch
from ganshift.models.photo.backbone import whole_cells

BRIGHTNESS, HUE = 6, 21  # weights that let a few colour numbers count beside a hundred of texture
SMALL_CHANGE = 0.1
NOISE = 1e-4  # a direction with less than this fraction of the first one's std is rounding
STRUCTURE_STAGES = (1, 2)


class Encoded(NamedTuple):
    image: Tensor
    features: list[Tensor]
    """From a quarter of the size down."""

    def joined(self, other: "Encoded") -> "Encoded":
        """As one batch, without gradients."""
        pairs = zip([self.image, *self.features], [other.image, *other.features], strict=True)
        image, *features = (torch.cat([first.detach(), second.detach()]) for first, second in pairs)
        return Encoded(image, features)


class Content(NamedTuple):
    """What a generator starts from."""

    source: Tensor
    features: list[Tensor]
    mask: Tensor | None = None
    """One-hot, for a guided generator."""


def channels_last(image: Tensor) -> Tensor:
    """Convolutions are fastest so. On Apple's MPS their gradients can then be wrong."""
    return image.contiguous(memory_format=torch.contiguous_format if image.is_mps else torch.channels_last)


def encoded(image: Tensor, backbone: Callable[[Tensor], list[Tensor]]) -> Encoded:
    return Encoded(image := channels_last(image), backbone(image))


def references(batch: Batch, source: Encoded, encode: Callable[[Tensor], Encoded], mutual: bool) -> Encoded:
    """Where samples 2n and 2n + 1 are `mutual` references and both are here, that spares a pass."""
    if not mutual or batch.first % 2 or len(batch) % 2:
        return encode(whole_cells(batch.references[:, 0]))
    partners = torch.arange(len(batch), device=batch.source.device) ^ 1
    return Encoded(source.image[partners], [each[partners] for each in source.features])


def clipped(image: Tensor, *, inward: bool = True) -> Tensor:
    """To [-1, 1]. A pixel outside still gets its gradient, or it could stick there.

    With `inward`, it gets only a gradient that leads back in. One that leads further out would never fade.
    """
    excess = (image - image.clamp(-1, 1)).detach()
    result = image - excess
    if inward and result.requires_grad:
        result.register_hook(lambda gradient: gradient.masked_fill(gradient.sign() * excess < 0, 0))
    return result


def range_term(unclipped: Tensor) -> tuple[float, Tensor]:
    """Clipped pixels would otherwise drift without limit."""
    return 20, F.relu(unclipped.abs() - 1).mean()


def change_costs(output: Tensor, source: Tensor) -> Tensor:
    """By pixel. They are concave, so that one bold change costs less than a tint of everything."""
    return torch.log1p((output - source).abs().mean(1, keepdim=True) / SMALL_CHANGE)


def appearance(image: Tensor, features: list[Tensor]) -> Tensor:
    """Each patch's colour and shallow features: (images, numbers, rows, columns). `image` may be pooled."""
    first, second = (each.to(image.dtype) for each in features[:2])
    colour = F.avg_pool2d(image, image.shape[2] // second.shape[2])
    grey = colour.mean(1, keepdim=True)
    return torch.cat([BRIGHTNESS * grey, HUE * (colour - grey), F.avg_pool2d(first, 2), second], 1)


def unit_patches(features: Tensor) -> Tensor:
    """(samples, patches, width), in at least single precision."""
    return F.normalize(features.flatten(2).mT.to(torch.promote_types(features.dtype, torch.float32)), dim=2)


def moved(features: Tensor, shifts: Tensor) -> Tensor:
    """As `shift` moves an image, but by parts of a patch."""
    unmoved = torch.eye(2, dtype=shifts.dtype, device=shifts.device).expand(len(shifts), 2, 2)
    windows = torch.cat([unmoved, 2 * shifts.flip(1)[:, :, None]], 2)
    with without_autocast(features):
        grid = F.affine_grid(windows, list(features.shape), align_corners=False)
        return F.grid_sample(features.to(grid), grid, padding_mode="reflection", align_corners=False)


def principal(deviations: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The main directions of the rows, and the std along each. Both are zero past the last that exists."""
    _, sizes, axes = torch.linalg.svd(deviations.cpu().double(), full_matrices=False)
    axes = axes * axes.take_along_dim(axes.abs().argmax(1, keepdim=True), 1).sign()  # either sign would do
    axes = axes * (sizes > NOISE * sizes[0])[:, None]
    lacking = count - len(sizes)  # a negative padding cuts
    axes, stds = F.pad(axes, (0, 0, 0, lacking)), F.pad(sizes, (0, lacking)) / len(deviations) ** 0.5
    return axes.to(deviations), stds.to(deviations)
