"""Projected patch discriminators (Sauer et al. 2021), their losses, and the banks of real patches.

One level reads the pixels, and one each of the backbone's stages. `logits` hold a tensor of
(samples, heads, patches) for each level.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import (
    SLOPE,
    HeadLinear,
    PerHead,
    PickHeads,
    in_autocast_type,
    pixel_norm,
    without_autocast,
)
from ganshift.models.photo.backbone import STRIDES, whole_cells

MOST_EXAMPLES, FEWEST_EXAMPLES = 96, 4  # images of a value that are measured
PATCHES_PER_EXAMPLE = 32
BANKED_STAGES = (1, 2, 3)
LEVEL_STRIDES, LEVEL_WEIGHTS = (16, 8, 8, 16, 32), (1.5, 1, 1, 1, 1)
OTHER_VALUE = 0.25  # how much it counts that an image does not pass for the other value of its sample
LEAST_WEIGHT = 0.02  # of a patch outside a mask


class PixelNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return pixel_norm(x, x.shape[1])


class GroupNorm(nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            return F.group_norm(x, self.num_groups, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Level(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], width: int, heads: int) -> None:
        super().__init__()
        self.layers, self.heads = nn.Sequential(*layers), HeadLinear(heads, 9 * width, 1)
        nn.init.normal_(self.heads.weight, std=(27 * width) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.heads.weight[:, 0].unflatten(1, (-1, 3, 3))
        return F.conv2d(self.layers(x), kernels, self.heads.bias[:, 0], padding=1)


def _on_pixels(arch: Architecture, channels: int, heads: int) -> Level:
    widths = [2 * arch.model.base_width * depth for depth in (1, 2, 3, 4)]
    layers: list[nn.Module] = [nn.Conv2d(channels, widths[0], 4, 2, 1), nn.LeakyReLU(SLOPE, inplace=True)]
    for before, width in pairwise(widths):
        layers += [nn.Conv2d(before, width, 4, 2, 1), GroupNorm(2, width), nn.LeakyReLU(SLOPE)]
    return Level(layers, widths[-1], heads)


def _on_features(arch: Architecture, width_in: int, stride: int, heads: int) -> Level:
    width = 4 * arch.model.base_width
    convs = nn.Conv2d(width_in, width, stride, stride), nn.Conv2d(width, width, 3, padding=1)
    return Level([each for conv in convs for each in (conv, PixelNorm(), nn.LeakyReLU(SLOPE))], width, heads)


class PatchDiscriminators(nn.Module):
    def __init__(self, arch: Architecture, channels: int, heads: int) -> None:
        super().__init__()
        strides = (2, 1, 1, 1)  # the first stage has many patches
        stages = zip(arch.model.backbone_layout, strides, strict=True)
        on_features = (_on_features(arch, width, stride, heads) for (width, _), stride in stages)
        self.levels = nn.ModuleList([_on_pixels(arch, channels, heads), *on_features])

    def all_heads(self, image: Tensor, features: list[Tensor]) -> list[Tensor]:
        inputs = zip(self.levels, [image, *features], strict=True)
        return [level(each).flatten(2).to(image.dtype) for level, each in inputs]


class PatchBank(PerHead):
    """Features of real patches at one stage, by head and of length one."""

    patches: Tensor

    def __init__(self, arch: Architecture, stage: int, examples: int) -> None:
        super().__init__()
        width, _ = arch.model.backbone_layout[stage]
        per_image = min(PATCHES_PER_EXAMPLE, math.prod(side // STRIDES[stage] for side in arch.image_size))
        self.register_buffer("patches", torch.zeros(arch.heads, examples * per_image, width))

    @torch.no_grad()
    def nearest(self, patches: Tensor, heads: Tensor) -> Tensor:
        """To each of (samples, patches, width), the most similar one of its sample's head."""
        bank = in_autocast_type(self.patches).index_select(0, heads)
        if not patches.is_cpu:
            return bank.take_along_dim((patches @ bank.mT).argmax(2, keepdim=True), 1)
        similarities = (bank @ patches.mT.contiguous())[:, :, None].permute(0, 3, 1, 2)
        _, best = F.adaptive_max_pool2d(similarities, 1, return_indices=True)  # argmax is far slower on a CPU
        return bank.take_along_dim(best[:, :, 0], 1)

    def attraction(
        self,
        patches: Tensor,
        expected: Tensor | float,
        own: Tensor,
        target: Tensor,
        repulsion: Tensor | float,
    ) -> Tensor:
        """Each patch's likeness to one of the target's, less some of that to its own value's nearest.

        That of the target must also resemble what is `expected` there. Otherwise the generator draws
        whichever texture it matches best, such as foliage, all over the sky.
        """
        wanted, unwanted = self.nearest(patches + expected, target), self.nearest(patches, own)
        return (patches * (wanted - repulsion * unwanted)).sum(2)


class ProjectedDiscriminator(PatchDiscriminators):
    """Of a generator, with a head for each value."""

    examples_in_all = 384

    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        """`features` is no child, so that a checkpoint holds the backbone once."""
        super().__init__(arch, arch.generator_channels, arch.heads)
        self._features, self.pick = features, PickHeads(arch)
        self.examples_per_value = max(FEWEST_EXAMPLES, min(MOST_EXAMPLES, self.examples_in_all // arch.heads))
        self.banks = nn.ModuleList(PatchBank(arch, stage, self.examples_per_value) for stage in BANKED_STAGES)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        """The mean logit: (samples, groups)."""
        image = whole_cells(image)
        logits = self.all_heads(image, self._features(image))
        return self.pick(torch.stack([each.mean(2, keepdim=True) for each in logits]).mean(0), label)


class Edits(NamedTuple):
    """Each sample's head, and the head that it asks for: both are (samples, 1)."""

    own: Tensor
    target: Tensor

    @property
    def changes(self) -> Tensor:
        """For each sample, whether it asks for another value than it has."""
        return (self.own != self.target)[:, 0]


class Logits(NamedTuple):
    """Those of some images, with the masks under which their patches count."""

    levels: Sequence[Tensor]
    masks: Tensor | None = None
    """(samples, 1, rows, columns), at an eighth of the size."""

    def loss(self, sign: int, heads: Tensor, smoothing: float = 0, counts: Tensor | int = 1) -> Tensor:
        """The logistic loss of passing for `heads`, or with -1 of failing to, at each level."""
        by_level, masks = [], self.masks
        for logits, stride in zip(self.levels, LEVEL_STRIDES, strict=True):
            losses = logistic(sign * logits.take_along_dim(heads[:, :, None], 1)[:, 0], smoothing)
            by_sample = losses.mean(1) if masks is None else (losses * patch_weights(masks, stride)).sum(1)
            by_level.append((counts * by_sample).mean())
        return torch.stack(by_level)


def logistic(logits: Tensor, smoothing: float = 0) -> Tensor:
    return F.softplus(-logits) + smoothing * logits


def patch_weights(masks: Tensor, stride: int) -> Tensor:
    """(samples, patches), which add up to one."""
    weights = F.avg_pool2d(masks, stride // STRIDES[1]).flatten(1) + LEAST_WEIGHT
    return weights / weights.sum(1, keepdim=True)


def real_loss(reals: Logits, edits: Edits, smoothing: float) -> Tensor:
    return reals.loss(1, edits.own, smoothing).sum()


def fake_loss(fakes: Logits, of_fakes: Edits, reals: Logits, of_reals: Edits, smoothing: float) -> Tensor:
    """A real image counts as a fake of its sample's other value, which teaches what sets the values apart."""
    generated = fakes.loss(-1, of_fakes.target, smoothing)
    mislabelled = reals.loss(-1, of_reals.target, smoothing, of_reals.changes)
    return ((1 - OTHER_VALUE) * generated + OTHER_VALUE * mislabelled).sum()


def adversarial_loss(fakes: Logits, edits: Edits) -> Tensor:
    """The output should pass for its target, and no longer for its source's value."""
    arriving, leaving = fakes.loss(1, edits.target), fakes.loss(-1, edits.own, counts=edits.changes)
    by_level = arriving + OTHER_VALUE * leaving
    return torch.stack([weight * each for weight, each in zip(LEVEL_WEIGHTS, by_level, strict=True)]).sum()
