"""The generator, the mapping network, the style encoder and the discriminator of StarGAN v2."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import ClassSoftmax, HeadLinear, PickHeads, act, sliding_mean
from ganshift.models.networks import Generator, Output
from ganshift.models.stargan2.blocks import (
    Conv,
    ModulatedBlock,
    NormAct,
    PlainBlock,
    StyledBlock,
    StyledNormAct,
    most_downsamplings,
    widths_of,
)

GUIDED_DOWNSAMPLINGS = 3
PATCH_DEPTH = 2  # blocks, after which a position sees about 20 px
STYLE_RMS = 0.25  # of a style that `model.even_styles` has scaled
SHORTEST = 0.01  # bounds the gradient of a style that starts at zero


class Content(NamedTuple):
    source: Tensor
    features: Tensor
    skips: dict[int, Tensor]
    """What passes the bottleneck, by how many of the decoder's blocks come before it is added."""


class ResidualGenerator(Generator):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        model, channels = arch.model, arch.generator_channels
        self.arch, self.downsamplings = arch, model.downsamples + (1 if model.guided else 0)
        self.stride, self.full_size_width = 2**self.downsamplings, model.base_width
        widths = widths_of(arch, self.downsamplings)
        blocks = [(outer, inner, True) for outer, inner in pairwise(widths)]
        blocks += [(widths[-1], widths[-1], False)] * model.bottlenecks
        styled = ModulatedBlock if model.modulated else StyledBlock
        self.stem = Conv(channels, widths[0])
        self.encoder = nn.Sequential(
            *(PlainBlock(outer, inner, halve=resize, normalise=True) for outer, inner, resize in blocks)
        )
        self.decoder = nn.ModuleList(
            styled(inner, outer, arch.style_dim, double=resize, shortcut=not model.guided)
            for outer, inner, resize in reversed(blocks)
        )
        self.last_norm = StyledNormAct(widths[0], arch.style_dim) if model.styled_end else NormAct(widths[0])
        gates = 1 if model.blend and not model.edits_masks else 0
        self.to_image = nn.Conv2d(widths[0], channels + gates, 1)
        self.softmax = ClassSoftmax(arch, from_source=model.blend) if model.edits_masks else None

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        arch, features = self.arch, self.stem(image)
        skips: dict[int, Tensor] = {}
        mask = image if arch.model.edits_masks else mask
        for depth, block in enumerate(self.encoder, 1):
            if arch.model.skips and depth <= self.downsamplings:
                skips.setdefault(len(self.decoder) - depth + 1, features)  # a guided detail comes first
            features = block(features)
            if arch.model.guided and depth <= min(GUIDED_DOWNSAMPLINGS, self.downsamplings):
                assert mask is not None
                guide = sum((mask[:, kept, None] for kept in arch.classes.kept), mask[:, :1] * 0)
                skips[len(self.decoder) - depth] = _high_pass(features * F.avg_pool2d(guide, 2**depth))
        return Content(image, features, skips)

    def image_and_gate(self, content: Content, style: Tensor) -> tuple[Tensor, Tensor | None]:
        """With `model.blend`, the gate is the logit of a photo's alpha."""
        features = content.features
        for done, block in enumerate(self.decoder, 1):
            features = block(features, style)
            if done in content.skips:
                features = features + content.skips[done]
        features = self.last_norm(features, style) if self.arch.model.styled_end else self.last_norm(features)
        output, source = self.to_image(features), content.source
        if self.softmax:
            return self.softmax(output, source, style), None
        if not self.arch.model.blend:
            return output, None
        drawn, gate = output.to(source.dtype).split(self.arch.channels, 1)
        return source.lerp(drawn, gate.sigmoid()), gate

    def decode(self, content: Content, style: Tensor) -> Output:
        image, gate = self.image_and_gate(content, style)
        return Output(image, None if gate is None else gate.sigmoid())


def _high_pass(features: Tensor) -> Tensor:
    """The 3x3 kernel with 8 in its centre and -1 around it."""
    return 9 * (features - sliding_mean(features, 3))


class PickStyle(PickHeads):
    """Joins the selected heads to a style: (batch, heads, n) to (batch, numbers)."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__(arch)
        self.lengths, self.even = arch.style_dims, arch.model.even_styles

    def forward(self, outputs: Tensor, label: Tensor) -> Tensor:
        picked = self.by_group(outputs, label)
        parts = [picked[:, group, :length] for group, length in enumerate(self.lengths)]
        if self.even:
            parts = [
                F.normalize(part, eps=SHORTEST) * STYLE_RMS * n**0.5
                for part, n in zip(parts, self.lengths, strict=True)
            ]
        return torch.cat(parts, 1)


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
    """One layer for each head. It learns a variety of styles far sooner than `Mapping` does."""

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
        widths = widths_of(arch, most_downsamplings(arch))
        self.stem = Conv(arch.generator_channels, widths[0], bias=True)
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
        self.depth = min(PATCH_DEPTH, most_downsamplings(arch))
        self.patch_heads = HeadLinear(arch.heads, widths_of(arch, self.depth)[-1], 1)

    def all_heads(self, image: Tensor) -> Tensor:
        blocks, features = list(self.blocks), self.stem(image)
        for block in blocks[: self.depth]:
            features = block(features)
        by_patch = self.patch_heads(act(features).movedim(1, 3).flatten(0, 2)[:, None])
        for block in blocks[self.depth :]:
            features = block(features)
        return torch.cat([self._read(features), by_patch[:, :, 0].unflatten(0, (len(image), -1)).mT], 2)
