"""The discriminator: a critic of patches on the pixels, and one on each of the backbone's stages."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import HeadLinear, PerHead
from ganshift.models.heads import PickHeads
from ganshift.models.norms import SLOPE
from ganshift.models.photo.attribute_styles import Sight
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.models.photo.layers import pixel_norm
from ganshift.models.photo.regions import cells
from ganshift.models.photo.styles import whole_cells
from ganshift.models.photo.subjects import ValueFinder

MOST_EXAMPLES, FEWEST_EXAMPLES, EXAMPLES_IN_ALL = 96, 4, 384  # images of a domain that are measured
PATCHES_PER_EXAMPLE = 32
MATCHED_STAGES = (1, 2, 3)
COMMON = 2


def examples_per_domain(arch: Architecture) -> int:
    in_all = EXAMPLES_IN_ALL * (2 if arch.model.regions else 1)
    return max(FEWEST_EXAMPLES, min(MOST_EXAMPLES, in_all // arch.heads))


class PixelNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return pixel_norm(x, x.shape[1])


class Critic(nn.Module):
    """Gives each patch a logit for each domain."""

    def __init__(self, layers: Sequence[nn.Module], width: int, domains: int) -> None:
        super().__init__()
        self.layers, self.heads = nn.Sequential(*layers), HeadLinear(domains, 9 * width, 1)
        nn.init.normal_(self.heads.weight, std=(27 * width) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.heads.weight[:, 0].unflatten(1, (-1, 3, 3))
        return F.conv2d(self.layers(x), kernels, self.heads.bias[:, 0], padding=1)


def _on_pixels(arch: Architecture, planes: int, heads: int) -> Critic:
    widths = [2 * arch.model.base_width * level for level in (1, 2, 3, 4)]
    layers: list[nn.Module] = [nn.Conv2d(planes, widths[0], 4, 2, 1), nn.LeakyReLU(SLOPE, inplace=True)]
    for before, width in pairwise(widths):
        layers += [nn.Conv2d(before, width, 4, 2, 1), nn.GroupNorm(2, width), nn.LeakyReLU(SLOPE)]
    return Critic(layers, widths[-1], heads)


def _on_features(arch: Architecture, width_in: int, stride: int, heads: int) -> Critic:
    width = 4 * arch.model.base_width
    convs = nn.Conv2d(width_in, width, stride, stride), nn.Conv2d(width, width, 3, padding=1)
    layers = [each for conv in convs for each in (conv, PixelNorm(), nn.LeakyReLU(SLOPE))]
    return Critic(layers, width, heads)


class PatchBank(PerHead):
    """Features of real patches at one stage, by domain and of length one."""

    patches: Tensor

    def __init__(self, arch: Architecture, width: int, stride: int) -> None:
        super().__init__()
        per_image = min(PATCHES_PER_EXAMPLE, math.prod(side // stride for side in arch.image_size))
        self.register_buffer("patches", torch.zeros(arch.heads, examples_per_domain(arch) * per_image, width))

    @torch.no_grad()
    def nearest(self, patches: Tensor, domains: Tensor) -> Tensor:
        """To each of (samples, patches, width), the most similar one in its sample's domain."""
        bank = self.patches.index_select(0, domains)
        similarities = (bank @ patches.mT)[:, :, None].permute(0, 3, 1, 2)
        _, best = F.adaptive_max_pool2d(
            similarities, 1, return_indices=True
        )  # on a CPU, argmax is far slower
        return bank.take_along_dim(best[:, :, 0], 1)


class ValueMeans(PerHead):
    """The mean features of each value's images at one stage, cell by cell."""

    features: Tensor

    def __init__(self, arch: Architecture, width: int, stride: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(arch.heads, width, *cells(arch, stride)))


class ValueProbe(PerHead):
    """The weights that tell each value from its group's others at one stage, cell by cell."""

    weight: Tensor

    def __init__(self, arch: Architecture, stage: int) -> None:
        super().__init__()
        width, _ = arch.model.backbone_layout[stage]
        self.register_buffer("weight", torch.zeros(arch.heads, width, *cells(arch, STRIDES[stage])))


class Critics(nn.Module):
    def __init__(self, arch: Architecture, planes: int, heads: int) -> None:
        super().__init__()
        strides = (2, 1, 1, 1)  # the first stage has many patches
        stages = zip(arch.model.backbone_layout, strides, strict=True)
        on_features = (_on_features(arch, width, stride, heads) for (width, _), stride in stages)
        self.critics = nn.ModuleList([_on_pixels(arch, planes, heads), *on_features])

    def all_heads(self, image: Tensor, features: list[Tensor]) -> list[Tensor]:
        """Each critic's logits: (samples, heads, patches)."""
        inputs = zip(self.critics, [image, *features], strict=True)
        return [critic(each).flatten(2).to(image.dtype) for critic, each in inputs]


def _banks(arch: Architecture) -> nn.ModuleList:
    layout = arch.model.backbone_layout
    return nn.ModuleList(PatchBank(arch, layout[stage][0], STRIDES[stage]) for stage in MATCHED_STAGES)


class AttributeDiscriminator(Critics):
    def __init__(self, arch: Architecture, see: Sight) -> None:
        super().__init__(arch, arch.planes, arch.heads)
        self._see, self.banks, self.pick = see, _banks(arch), PickHeads(arch)
        stages = zip(arch.model.backbone_layout, STRIDES, strict=True)
        self.means = nn.ModuleList(ValueMeans(arch, width, stride) for (width, _), stride in stages)
        widths = [width for width, _ in arch.model.backbone_layout]
        self.finder = ValueFinder(arch.heads, widths) if arch.model.locates else None
        self.probes = nn.ModuleList(ValueProbe(arch, stage) for stage in MATCHED_STAGES if arch.model.probes)

    def all_heads(self, image: Tensor, features: list[Tensor]) -> list[Tensor]:
        """A part of each logit is common to all heads, since what looks false does so for any value."""
        return [each + COMMON * each.mean(1, keepdim=True) for each in super().all_heads(image, features)]

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        """The mean logit: (samples, groups)."""
        image = whole_cells(image)
        logits = self.all_heads(image, self._see(image)[1])
        return self.pick(torch.stack([each.mean(2, keepdim=True) for each in logits]).mean(0), label)


class PhotoDiscriminator(Critics):
    def __init__(self, arch: Architecture, backbone: Backbone) -> None:
        super().__init__(arch, arch.channels, arch.heads)
        self._features = backbone.forward  # not as a child, so that a checkpoint holds it once
        self.banks = _banks(arch)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        """The mean logit: (samples, 1)."""
        image = whole_cells(image)
        logits = self.all_heads(image, self._features(image))
        return torch.stack([each.mean(2) for each in logits]).mean(0).gather(1, label)
