"""The networks that read styles and judge images, and all networks together.

Labels are (batch, groups) value indices.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ganshift.config import EDITORS_NETWORKS
from ganshift.models.architecture import Architecture
from ganshift.models.blocks import Conv, HeadLinear, PlainBlock
from ganshift.models.custom_networks import CustomGenerator, CustomHeads, CustomNetwork
from ganshift.models.generator import Generator
from ganshift.models.heads import PickHeads, PickStyle
from ganshift.models.mask_networks import PaintCritic, Painter, Segmenter
from ganshift.models.norms import act
from ganshift.models.photo.attribute_generator import AttributeGenerator
from ganshift.models.photo.attribute_styles import AttributeMapping, AttributeStyleEncoder
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.discriminator import AttributeDiscriminator, Critics, PhotoDiscriminator
from ganshift.models.photo.generator import PhotoGenerator
from ganshift.models.photo.painter import PhotoPainter
from ganshift.models.photo.segmenter import PhotoSegmenter
from ganshift.models.photo.styles import PhotoMapping, PhotoStyleEncoder

PATCH_DEPTH = 2  # blocks, after which a position sees about 20 px
PART_OF = {
    **dict.fromkeys(EDITORS_NETWORKS, "editor"),
    **dict.fromkeys(("painter", "paint_critic"), "painter"),
    "segmenter": "segmenter",
}


class Mapping(nn.Module):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        width = arch.model.mapping_width
        shared = [arch.model.latent_dim, width, width, width, width]
        self.shared = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(shared))
        self.hidden = nn.ModuleList(HeadLinear(arch.heads, width, width) for _ in range(3))
        self.heads = HeadLinear(arch.heads, width, arch.model.style_dim)
        self.pick = PickStyle(arch)

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        x = code[:, None]
        for layer in (*self.shared, *self.hidden):
            x = layer(x).relu()
        return self.pick(self.heads(x), label)


class LinearMapping(nn.Module):
    """One layer for each head. It learns a spread of styles far sooner than `Mapping` does."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.heads = HeadLinear(arch.heads, arch.model.latent_dim, arch.model.style_dim)
        self.pick = PickStyle(arch)

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        return self.pick(self.heads(code[:, None]), label)


class ImageReader(nn.Module):
    """Reads `outputs` numbers per head from an image."""

    def __init__(self, arch: Architecture, outputs: int, pick: PickHeads) -> None:
        super().__init__()
        widths = arch.widths(arch.trunk_halvings)
        self.stem = Conv(arch.planes, widths[0], bias=True)
        self.blocks = nn.Sequential(
            *(PlainBlock(*pair, halve=True, normalise=False) for pair in pairwise(widths))
        )
        self.summary = nn.Conv2d(widths[-1], widths[-1], 4)
        self.heads = HeadLinear(arch.heads, widths[-1], outputs)
        self.pick = pick

    def all_heads(self, image: Tensor) -> Tensor:
        return self._read(self.blocks(self.stem(image)))

    def _read(self, features: Tensor) -> Tensor:
        return self.heads(act(self.summary(act(features))).mean((2, 3))[:, None])

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        return self.pick(self.all_heads(image), label)


class PatchDiscriminator(ImageReader):
    """After each head's logit for the whole image come its logits for the image's patches."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__(arch, 1, PickHeads(arch))
        self.depth = min(PATCH_DEPTH, arch.trunk_halvings)
        self.patch_heads = HeadLinear(arch.heads, arch.widths(self.depth)[-1], 1)

    def all_heads(self, image: Tensor) -> Tensor:
        blocks, features = list(self.blocks), self.stem(image)
        for block in blocks[: self.depth]:
            features = block(features)
        by_patch = self.patch_heads(act(features).movedim(1, 3).flatten(0, 2)[:, None])
        for block in blocks[self.depth :]:
            features = block(features)
        return torch.cat([self._read(features), by_patch[:, :, 0].unflatten(0, (len(image), -1)).mT], 2)


class TranslatorNetworks(nn.Module):
    """What a model file holds. Only the parts that `arch` names exist."""

    # Their classes depend on the recipe, and on the user's code.
    generator: Any
    mapping: Any
    style_encoder: Any
    painter: Any
    segmenter: Any

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch = arch
        if arch.is_photo:
            self._add_photo_networks(arch)
            return
        if "editor" in arch.model.parts:
            self.generator = CustomGenerator(arch) if "generator" in arch.custom else Generator(arch)
            self.mapping = _mapping(arch)
            self.style_encoder = _style_encoder(arch)
        if "painter" in arch.model.parts:
            self.painter = Painter(arch)
        if "segmenter" in arch.model.parts:
            self.segmenter = Segmenter(arch)

    def _add_photo_networks(self, arch: Architecture) -> None:
        """All share one backbone, which every model file holds as `generator.backbone`."""
        if "editor" not in arch.model.parts:
            self.generator = nn.ModuleDict({"backbone": Backbone(arch.model.backbone_layout)})
        elif arch.model.regions:
            self.generator = AttributeGenerator(arch)
            self.mapping = AttributeMapping(arch)
            self.style_encoder = AttributeStyleEncoder(
                arch, self.generator.see, self.generator.regions.shares
            )
        else:
            self.generator = PhotoGenerator(arch)
            self.mapping = PhotoMapping(arch)
            self.style_encoder = PhotoStyleEncoder(arch, self.generator.backbone)
        if "painter" in arch.model.parts:
            self.painter = PhotoPainter(arch, self.generator.backbone.forward)
        if "segmenter" in arch.model.parts:
            self.segmenter = PhotoSegmenter(arch, self.generator.backbone.forward)


class Networks(TranslatorNetworks):
    """All that trains, with starting weights that depend on `seed` alone."""

    discriminator: Any
    paint_critic: Any

    def __init__(self, arch: Architecture, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # the user's networks choose their own weights
            super().__init__(arch)
            if "editor" in arch.model.parts:
                self.discriminator = _discriminator(arch, self.generator)
            if "painter" in arch.model.parts:
                self.paint_critic = Critics(arch, arch.channels, 1) if arch.is_photo else PaintCritic(arch)
        if not arch.is_photo:  # those networks choose their own weights too
            initialise(
                nn.ModuleList(each for each in self.children() if not isinstance(each, CustomNetwork)), seed
            )


def _mapping(arch: Architecture) -> Mapping | LinearMapping | CustomHeads:
    if "mapping" in arch.custom:
        return CustomHeads("mapping", arch)
    return LinearMapping(arch) if arch.model.linear_mapping else Mapping(arch)


def _style_encoder(arch: Architecture) -> ImageReader | CustomHeads:
    if "style_encoder" in arch.custom:
        return CustomHeads("style_encoder", arch)
    return ImageReader(arch, arch.model.style_dim, PickStyle(arch))


def _discriminator(arch: Architecture, generator: Any) -> nn.Module:
    if arch.model.regions:
        return AttributeDiscriminator(arch, generator.see)
    if arch.is_photo:
        return PhotoDiscriminator(arch, generator.backbone)
    if "discriminator" in arch.custom:
        return CustomHeads("discriminator", arch)
    return PatchDiscriminator(arch) if arch.model.patch_heads else ImageReader(arch, 1, PickHeads(arch))


def fan_in(weight: Tensor) -> int:
    """Of a convolution, a linear layer, or one per head."""
    return weight[0].numel() if weight.ndim == 4 else weight.shape[-1]


@torch.no_grad()
def initialise(network: nn.Module, seed: int) -> None:
    """He-normal weights and zero biases."""
    random = torch.Generator().manual_seed(seed)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | HeadLinear):
            layer.weight.normal_(std=math.sqrt(2 / fan_in(layer.weight)), generator=random)
            if layer.bias is not None:
                layer.bias.zero_()
