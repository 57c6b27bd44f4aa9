"""The generator of attributes, for photos or masks. It changes only what lies under the edit masks."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ganshift.config import Section
from ganshift.models.architecture import Architecture
from ganshift.models.layers import ClassSoftmax, HeadLinear, PerHead, sliding_mean, straight_through, warped
from ganshift.models.networks import Generator, Output
from ganshift.models.photo.attributes.clearing import Clearing
from ganshift.models.photo.attributes.edit_masks import (
    MASK_STRIDE,
    EditMasks,
    SpatialEmbedding,
    cells,
    depth_in_frame,
    frame_of,
    is_symmetric,
    laid_over,
)
from ganshift.models.photo.attributes.styles import by_head
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.models.photo.decoder import (
    STYLE_WIDTH,
    WIDTHS,
    Decoder,
    Guide,
    pixel_norm,
    upsampled,
    with_detail,
    with_skip,
)
from ganshift.models.photo.features import Content

LOGIT_GAIN = 3
OVERLAP = 8  # pixels by which each half reaches past the middle, and over which the two blend
TONE_CELL, SHAPE_CELL = 8, 2  # pixels
FLOW_UNIT, FURTHEST = 3 / 128, 1 / 16  # fractions of the frame: of a unit of output, and of the longest move
NEED_STAGE, NEEDED_FROM, NEEDED_WHOLLY = 2, 0.25, 0.65


class Shape(Section):
    """That of a new generator of photos. A stored one may have another."""

    skip_scales: Literal[0, 1, 3] = 3
    """With three, the source's tone, shapes and texture each fade by themselves."""
    embedded_stages: tuple[Literal[0, 1, 2], ...] = (1, 2)
    """Where the source has faded, the finest would show as the same pattern in every picture."""
    margin: Annotated[float, Field(ge=0, le=1)] = 1 / 8
    clears: bool = True

    @classmethod
    def of(cls, arch: Architecture) -> "Shape":
        of_masks = {"skip_scales": 0, "embedded_stages": (0, 1, 2), "margin": 0, "clears": False}
        new = of_masks if arch.model.edits_masks else {"clears": arch.model.aligned}
        return cls.model_validate({**new, **arch.variant})


class AttributeGenerator(Decoder, Generator):
    colours: Tensor

    def __init__(self, arch: Architecture) -> None:
        model, shape, channels = arch.model, Shape.of(arch), arch.generator_channels
        from_style = HeadLinear(arch.heads, 1 + max(arch.appearance_dims), STYLE_WIDTH)
        super().__init__(model, from_style, channels, channels + shape.skip_scales, shapes=True)
        nn.init.zeros_(from_style.bias)
        self.grain.amount.data *= 0.3  # skin is smoother than fur
        self.arch, self.fixed_scale = arch, model.aligned
        self._with_skip = with_skips if shape.skip_scales == 3 else with_skip
        self.backbone, self.edit_masks = Backbone(model.backbone_layout), EditMasks(arch, shape.margin)
        self.embeddings = nn.ModuleDict(
            {
                str(stage): SpatialEmbedding(arch, model.base_width * WIDTHS[1 + stage], STRIDES[stage])
                for stage in shape.embedded_stages
            }
        )
        warps = model.warps and model.confines and model.aligned and not model.edits_masks
        self.clearing = Clearing(arch, self.backbone.widths) if shape.clears else None
        self.flow_head = FlowHead(arch, model.base_width * WIDTHS[1]) if warps else None
        self.need = Need(arch) if warps else None
        self.guide = Guide(arch) if model.guided else None
        self.softmax = ClassSoftmax(arch, from_source=True) if model.edits_masks else None
        self.register_buffer("colours", torch.tensor(arch.classes.colours) / 127.5 - 1, persistent=False)
        self.advice = ["For the best results, edit one group in each call."]
        self.advice += ["Edit a confined group, such as gender, last."] if warps else []

    def picture(self, image: Tensor) -> Tensor:
        """The backbone sees a mask in its classes' colours."""
        return F.conv2d(image, self.colours.T[:, :, None, None]).to(image.dtype) if self.softmax else image

    def features(self, image: Tensor) -> list[Tensor]:
        return self.backbone(self.picture(image))

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        return Content(image, self.features(image), mask)

    def cleared(self, content: Content, style: Tensor) -> Content:
        """What `generate` should start from: the source, less the far ends of an object that must go."""
        chosen = by_head(self.arch, style)[:, :, 0]
        if not self.clearing or self.clearing.is_idle(chosen):
            return content
        alpha = self._alpha(chosen, content.source)
        return self.encode(self.clearing(content.source, content.features, chosen, alpha), content.mask)

    def generate(
        self, content: Content, style: Tensor, under: Tensor | None = None, *, warps: bool = True
    ) -> Output:
        """Not yet clipped. What is not new shows `under`. Without `warps`, the flow's head rests."""
        (source, features, mask), heads = content, by_head(self.arch, style)
        chosen, under = heads[:, :, 0], source if under is None else under
        embeddings = {
            int(stage): each(chosen, features[int(stage)]) for stage, each in self.embeddings.items()
        }
        synthesise = self._synthesise_by_halves if is_symmetric(self.arch) else self.synthesise
        code = (chosen[:, :, None] * self.from_style(heads)).sum(1)
        output, coarse = synthesise(source, features, code, embeddings)
        alpha = self._alpha(chosen, source)
        edited = torch.stack([each.sum(1) for each in chosen.split(self.arch.groups.sizes, 1)], 1)
        if self.softmax:
            # Classes bound an edit more exactly than an edit mask does.
            alpha = alpha.maximum((edited * ~self.softmax.editable.all(1)).amax(1)[:, None, None, None])
            alpha = alpha * (1 - self.guide(source, edited)) if self.guide else alpha
            logits = LOGIT_GAIN * upsampled(upsampled(F.avg_pool2d(output, 4)))  # finer ones would dither
            return Output(under.lerp(self.softmax(logits, source, style), alpha), alpha)
        image = self._with_skip(source, output)
        image = with_detail(image, source, self.guide(mask, edited)) if self.guide else image
        alpha, flow = self._with_flow(alpha, chosen, features, coarse if warps else None)
        return Output(under.lerp(image, alpha), alpha, flow)

    def decode(self, content: Content, style: Tensor) -> Output:
        """Group by group, the largest mask first. In one pass, one edit can drown another."""
        image, kept, flows = content.source, torch.ones_like(content.source[:, :1]), []
        for done, own in enumerate(self._by_group(style)):
            start = self.encode(image, content.mask) if done else content
            output, alpha, flow = self.generate(self.cleared(start, own), own)
            assert alpha is not None
            image = straight_through(output) if self.softmax else output.clamp(-1, 1)
            kept = kept * (1 - alpha)
            flows += [flow] if flow is not None and flow.any() else []
        return Output(image, 1 - kept, torch.stack(flows).sum(0) if flows else None)

    def forward(self, image: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        """All groups in one pass."""
        return finished(self.generate(self.cleared(self.encode(image, mask), style), style))

    def _alpha(self, chosen: Tensor, like: Tensor) -> Tensor:
        return laid_over(self.edit_masks.alpha(chosen), like, 1, frame_of(self.arch))

    def _with_flow(
        self, alpha: Tensor, chosen: Tensor, features: list[Tensor], coarse: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """A confined edit ends with the frame, or its flow would bend a collar and tear a crop's edge."""
        if not (self.flow_head and self.need):
            return alpha, None
        frame = frame_of(self.arch)
        confined = (chosen * self.edit_masks.confined).amax(1)[:, None, None, None]
        depth = depth_in_frame(alpha, frame)
        alpha = alpha * (1 + confined * depth.clamp(-1, 0))
        if coarse is None:
            return alpha, None
        moving = laid_over(self.edit_masks.moving(self.need(features, chosen)), alpha, 1, frame)
        return alpha, moving * depth.clamp(0, 1) * self.flow_head(coarse, chosen)

    def _synthesise_by_halves(
        self, source: Tensor, features: list[Tensor], style: Tensor, embeddings: dict[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The right half is the mirror image's left half, so both eyes get what either has learnt."""
        mirrored, width = source.flip(3), source.shape[3]
        halves, coarse = self.synthesise(
            torch.cat([source, mirrored])[..., : width // 2 + OVERLAP],
            [torch.cat(pair) for pair in zip(features, self.features(mirrored), strict=True)],
            style.repeat(2, 1),
            {stage: torch.cat([each, each]) for stage, each in embeddings.items()},
        )
        to_edge = torch.arange(halves.shape[3], device=source.device).flip(0).to(halves.dtype) + 0.5
        faded = halves * (to_edge / (2 * OVERLAP)).clamp(max=1)
        left, right = F.pad(faded, (0, width // 2 - OVERLAP)).chunk(2)
        return left + right.flip(3), coarse

    def _by_group(self, style: Tensor) -> list[Tensor]:
        """A style for each group that some sample edits."""
        groups = torch.repeat_interleave(torch.tensor(self.arch.style_dims)).to(style.device)
        areas = [float(each[0].mean()) for each in self.edit_masks.cores().split(self.arch.groups.sizes)]
        order = sorted(range(len(areas)), key=lambda group: -areas[group])
        return [own for group in order if (own := style * (groups == group)).any()]


def finished(output: Output) -> Tensor:
    """Clipped again after the warp, whose spline can overshoot."""
    return warped(output.image.clamp(-1, 1), output.flow).clamp(-1, 1)


def with_skips(source: Tensor, output: Tensor) -> Tensor:
    """`output` holds a residual, and then scales on the source's tone, shapes and texture.

    With one scale for all three, the generator could cover hair only by matching it strand for strand.
    """
    residual, scales = output[:, :-3].to(source.dtype), output[:, -3:].to(source.dtype)
    tone, smooth = blurred(source, TONE_CELL), blurred(source, SHAPE_CELL)
    of_tone, of_shapes, of_texture = (1 + scales).relu().chunk(3, 1)
    return tone * of_tone + (smooth - tone) * of_shapes + (source - smooth) * of_texture + residual


def blurred(image: Tensor, cell: int) -> Tensor:
    return F.interpolate(smoothed(F.avg_pool2d(image, cell)), scale_factor=cell, mode="bilinear")


def smoothed(image: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(image, (1, 1, 1, 1), "replicate"), 3, 1)


class FlowHead(nn.Module):
    """Reshapes by a smooth flow, where a residual could narrow a jaw only by drawing a second one."""

    def __init__(self, arch: Architecture, width: int) -> None:
        super().__init__()
        self.width, self.size, self.symmetric = width, min(frame_of(arch)), is_symmetric(arch)
        self.conv, self.embedding = nn.Conv2d(width, 2, 1), SpatialEmbedding(arch, 2, MASK_STRIDE)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, chosen: Tensor) -> Tensor:
        """`features` are the decoder's at an eighth of the size, with the mirror images' if it sees those."""
        chosen = chosen.repeat(2, 1) if self.symmetric else chosen
        moves = self.conv(pixel_norm(features, self.width)).to(chosen.dtype)
        moves = moves + self.embedding(chosen, features)
        if self.symmetric:
            own, mirrored = moves.chunk(2)
            across, down = mirrored.flip(3).chunk(2, 1)
            moves = (own + torch.cat([-across, down], 1)) / 2
        moves = sliding_mean(upsampled((moves * FLOW_UNIT / FURTHEST).tanh()), 5, 2)
        return FURTHEST * self.size * F.interpolate(moves, scale_factor=MASK_STRIDE // 2, mode="bilinear")


class Need(PerHead):
    """How much of its flow a source needs. Unlike a residual, a flow never learns to spare what is right."""

    weight: Tensor
    bias: Tensor
    """A linear probe of the fraction of the way to each head that is left."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.frame, (width, _) = cells(arch, STRIDES[NEED_STAGE]), arch.model.backbone_layout[NEED_STAGE]
        self.register_buffer("weight", torch.zeros(arch.heads, width, *self.frame))
        self.register_buffer("bias", torch.ones(arch.heads))

    def forward(self, features: Sequence[Tensor], chosen: Tensor) -> Tensor:
        """For each sample and head, from 0 to `chosen`."""
        stage = features[NEED_STAGE].to(self.weight.dtype)
        weight = laid_over(self.weight, stage, 1, self.frame) * (depth_in_frame(stage, self.frame) > 0)
        left = self.bias + (stage[:, None] * weight).sum((2, 3, 4))
        return chosen * ((left - NEEDED_FROM) / (NEEDED_WHOLLY - NEEDED_FROM)).clamp(0, 1)
