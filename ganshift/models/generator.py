"""The generator: an image and a style to an image. Images are photos in [-1, 1], or one-hot masks."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import Conv, ModulatedBlock, PlainBlock, StyledBlock, sliding_mean
from ganshift.models.norms import NormAct, StyledNormAct

GUIDED_HALVINGS = 3
SOURCE_LEAD = 3.0  # the logit by which a pixel's own class starts ahead


class Content(NamedTuple):
    """All that does not depend on the style, and so can serve several."""

    source: Tensor
    features: Tensor
    details: dict[int, Tensor]
    """What passes the bottleneck, by how many of the decoder's blocks come before it is added."""


class Decoded(NamedTuple):
    image: Tensor
    gate: Tensor | None = None
    """Of a blended photo: the logit of the share that is new in each pixel."""
    flow: Tensor | None = None
    """Of an edit that reshapes: what the image is still to be warped by."""


class Generator(nn.Module):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch, model, widths = arch, arch.model, arch.widths(arch.generator_halvings)
        blocks = [(outer, inner, True) for outer, inner in pairwise(widths)]
        blocks += [(widths[-1], widths[-1], False)] * model.bottlenecks
        styled = ModulatedBlock if model.modulated else StyledBlock
        self.stem = Conv(arch.planes, widths[0])
        self.encoder = nn.Sequential(
            *(PlainBlock(outer, inner, halve=resize, normalise=True) for outer, inner, resize in blocks)
        )
        self.decoder = nn.ModuleList(
            styled(inner, outer, arch.style_dim, double=resize, shortcut=not model.guided)
            for outer, inner, resize in reversed(blocks)
        )
        self.last_norm = StyledNormAct(widths[0], arch.style_dim) if model.styled_end else NormAct(widths[0])
        self.to_image = nn.Conv2d(
            widths[0], arch.planes + (1 if model.blend and not model.edits_masks else 0), 1
        )
        self.softmax = ClassSoftmax(arch) if model.edits_masks else None

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        """A guided generator of photos needs the one-hot `mask`."""
        arch, features = self.arch, self.stem(image)
        details: dict[int, Tensor] = {}
        mask = image if arch.model.edits_masks else mask
        for depth, block in enumerate(self.encoder, 1):
            if arch.model.skips and depth <= arch.generator_halvings:
                details.setdefault(len(self.decoder) - depth + 1, features)  # a guided detail comes first
            features = block(features)
            if arch.model.guided and depth <= min(GUIDED_HALVINGS, arch.generator_halvings):
                assert mask is not None
                guide = sum((mask[:, kept, None] for kept in arch.classes.kept), mask[:, :1] * 0)
                details[len(self.decoder) - depth] = _high_pass(features * F.avg_pool2d(guide, 2**depth))
        return Content(image, features, details)

    def draw(self, content: Content, style: Tensor) -> Decoded:
        features = content.features
        for done, block in enumerate(self.decoder, 1):
            features = block(features, style)
            if done in content.details:
                features = features + content.details[done]
        features = self.last_norm(features, style) if self.arch.model.styled_end else self.last_norm(features)
        output, source = self.to_image(features), content.source
        if self.softmax:
            return Decoded(self.softmax(output, source, style))
        if not self.arch.model.blend:
            return Decoded(output)
        paint, gate = output.to(source.dtype).split(self.arch.planes, 1)
        return Decoded(source.lerp(paint, gate.sigmoid()), gate)

    def decode(self, content: Content, style: Tensor) -> Tensor:
        return self.draw(content, style).image

    def forward(self, image: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.decode(self.encode(image, mask), style)


class ClassSoftmax(nn.Module):
    """A mask editor's end. A pixel may change only from or to a class of a group that the style edits."""

    editable: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch = arch
        self.register_buffer("editable", torch.tensor(arch.editable_classes()), persistent=False)

    def forward(self, logits: Tensor, source: Tensor, style: Tensor) -> Tensor:
        edited = torch.stack([part.ne(0).any(1) for part in style.split(self.arch.style_dims, 1)], 1)
        editable = (edited[:, :, None] & self.editable).any(1)[:, :, None, None]
        own = source > 0.5
        allowed = own | editable | (own & editable).any(1, keepdim=True)
        lead = SOURCE_LEAD if self.arch.model.blend or self.arch.is_photo else 0
        return (logits.to(source.dtype) + lead * source).masked_fill(~allowed, -torch.inf).softmax(1)


def _high_pass(features: Tensor) -> Tensor:
    """The 3x3 kernel with 8 in its centre and -1 around it."""
    return 9 * (features - sliding_mean(features, 3))


def one_hot(masks: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """(n, height, width) class numbers to (n, classes, height, width)."""
    return (masks[..., None] == torch.arange(classes, device=masks.device)).to(dtype).permute(0, 3, 1, 2)


def straight_through(probabilities: Tensor) -> Tensor:
    """One-hot, as real masks are, with the gradient of `probabilities`. Doubt would give a fake away."""
    return one_hot(probabilities.argmax(1), probabilities.shape[1], probabilities.dtype) + (
        probabilities - probabilities.detach()
    )
