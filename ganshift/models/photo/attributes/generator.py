"""The generator of attributes, for photos or masks. It changes only what lies under the edit masks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import ClassSoftmax, HeadLinear, straight_through, upsampled, warped
from ganshift.models.networks import Generator, Output
from ganshift.models.photo.attributes.edit_masks import (
    EditMasks,
    Need,
    SpatialEmbedding,
    frame_of,
    is_symmetric,
    laid_over,
)
from ganshift.models.photo.attributes.flow import FlowHead
from ganshift.models.photo.attributes.styles import by_head
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.models.photo.decoder import STYLE_WIDTH, WIDTHS, Decoder, Guide, with_detail
from ganshift.models.photo.features import Content

EMBEDDED_STAGES = (1, 2)  # where the source has faded, the finest would show as one pattern in every picture
OVERLAP = 8  # pixels by which each half reaches past the middle, and over which the two blend
LOGIT_GAIN = 3
TONE_CELL, SHAPE_CELL = 8, 2  # pixels
FAINT_STYLE = 0.05


class AttributeGenerator(Decoder, Generator):
    colours: Tensor

    def __init__(
        self, arch: Architecture, skip_scales: int = 3, embedded_stages: Sequence[int] = EMBEDDED_STAGES
    ) -> None:
        model, channels = arch.model, arch.generator_channels
        from_style = HeadLinear(arch.heads, 1 + max(arch.appearance_dims), STYLE_WIDTH)
        outputs = channels if model.edits_masks else channels + skip_scales
        super().__init__(model, from_style, channels, outputs, shapes=True)
        nn.init.zeros_(from_style.bias)
        self.grain.amount.data *= 0.3  # skin is smoother than fur
        self.arch, self.fixed_scale = arch, model.aligned
        self.backbone, self.edit_masks = Backbone(model.backbone_layout), EditMasks(arch)
        self.embeddings = nn.ModuleDict(
            {
                str(stage): SpatialEmbedding(arch, model.base_width * WIDTHS[1 + stage], STRIDES[stage])
                for stage in embedded_stages
            }
        )
        of_aligned_photos = model.aligned and not model.edits_masks
        self.need = Need(arch) if of_aligned_photos else None
        self.flow_head = FlowHead(arch) if of_aligned_photos else None
        self.guide = Guide(arch) if model.guided else None
        self.softmax = ClassSoftmax(arch, from_source=True) if model.edits_masks else None
        self.register_buffer("colours", torch.tensor(arch.classes.colours) / 127.5 - 1, persistent=False)
        self.advice = ["For the best results, edit one group in each call."]

    def picture(self, image: Tensor) -> Tensor:
        """The backbone sees a mask in its classes' colours."""
        return F.conv2d(image, self.colours.T[:, :, None, None]).to(image.dtype) if self.softmax else image

    def features(self, image: Tensor) -> list[Tensor]:
        return self.backbone(self.picture(image))

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        return Content(image, self.features(image), mask)

    def generate(self, content: Content, style: Tensor) -> Output:
        """Not yet clipped, and whether or not the source needs it."""
        drawn, coarse = self._drawn(content, style)
        output, chosen = self._laid_on(content, style, drawn), by_head(self.arch, style)[:, :, 0]
        if not self.flow_head:
            return output
        return output._replace(flow=self.flow_head(coarse, chosen, self.edit_masks.moving(chosen)))

    def decode(self, content: Content, style: Tensor) -> Output:
        """Group by group, the largest mask first. In one pass, one edit can drown another."""
        image, kept, flows = content.source, torch.ones_like(content.source[:, :1]), []
        for done, own in enumerate(self._by_group(style)):
            output, alpha, flow = self._edited(self.encode(image, content.mask) if done else content, own)
            assert alpha is not None
            image = straight_through(output) if self.softmax else output.clamp(-1, 1)
            kept = kept * (1 - alpha)
            flows += [flow] if flow is not None and _has_effect(flow) else []
        return Output(image, 1 - kept, torch.stack(flows).sum(0) if flows else None)

    def forward(self, image: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        """All groups in one pass. It is clipped again after a warp, whose spline can overshoot."""
        output, _, flow = self._edited(self.encode(image, mask), style)
        return warped(output.clamp(-1, 1), flow).clamp(-1, 1)

    def _edited(self, content: Content, style: Tensor) -> Output:
        """A source that has the value already stays as it is, unless the style asks for some appearance."""
        (image, alpha, flow), heads = self.generate(content, style), by_head(self.arch, style)
        if not self.need or alpha is None or flow is None:
            return Output(image, alpha, flow)
        restyles = (heads[:, :, 1:].abs().sum((1, 2)) / FAINT_STYLE).clamp(max=1)
        needed = self.need(content.features, heads[:, :, 0]).amax(1).maximum(restyles)[:, None, None, None]
        return Output(content.source.lerp(image, needed), needed * alpha, needed * flow)

    def _drawn(self, content: Content, style: Tensor) -> tuple[Tensor, Tensor]:
        """As `synthesise` gives it."""
        heads = by_head(self.arch, style)
        chosen, features = heads[:, :, 0], content.features
        embeddings = {int(at): each(chosen, features[int(at)]) for at, each in self.embeddings.items()}
        code = (chosen[:, :, None] * self.from_style(heads)).sum(1)
        synthesise = self._synthesise_by_halves if is_symmetric(self.arch) else self.synthesise
        return synthesise(content.source, features, code, embeddings)

    def _synthesise_by_halves(
        self, image: Tensor, features: list[Tensor], style: Tensor, embeddings: dict[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The right half is the mirror image's left half, so both eyes get what either has learnt."""
        mirrored, width = image.flip(3), image.shape[3]
        halves, coarse = self.synthesise(
            torch.cat([image, mirrored])[..., : width // 2 + OVERLAP],
            [torch.cat(pair) for pair in zip(features, self.features(mirrored), strict=True)],
            style.repeat(2, 1),
            {stage: torch.cat([each, each]) for stage, each in embeddings.items()},
        )
        to_edge = torch.arange(halves.shape[3], device=image.device).flip(0).to(halves.dtype) + 0.5
        faded = halves * (to_edge / (2 * OVERLAP)).clamp(max=1)
        left, right = F.pad(faded, (0, width // 2 - OVERLAP)).chunk(2)
        return left + right.flip(3), coarse

    def _laid_on(self, content: Content, style: Tensor, drawn: Tensor) -> Output:
        (source, _, mask), chosen = content, by_head(self.arch, style)[:, :, 0]
        alpha = laid_over(self.edit_masks.alpha(chosen), source, 1, frame_of(self.arch))
        edited = torch.stack([each.sum(1) for each in chosen.split(self.arch.groups.sizes, 1)], 1)
        if self.softmax:
            # Classes bound an edit more exactly than an edit mask does.
            alpha = alpha.maximum((edited * ~self.softmax.editable.all(1)).amax(1)[:, None, None, None])
            alpha = alpha * (1 - self.guide(source, edited)) if self.guide else alpha
            logits = LOGIT_GAIN * upsampled(upsampled(F.avg_pool2d(drawn, 4)))  # finer ones would dither
            return Output(source.lerp(self.softmax(logits, source, style), alpha), alpha)
        image = self._with_source(source, drawn)
        image = with_detail(image, source, self.guide(mask, edited)) if self.guide else image
        return Output(source.lerp(image, alpha), alpha)

    def _with_source(self, source: Tensor, drawn: Tensor) -> Tensor:
        return with_skips(source, drawn)

    def _by_group(self, style: Tensor) -> list[Tensor]:
        """A style for each group that some sample edits."""
        groups = torch.repeat_interleave(torch.tensor(self.arch.style_dims)).to(style.device)
        areas = [float(each[0].mean()) for each in self.edit_masks.cores().split(self.arch.groups.sizes)]
        order = sorted(range(len(areas)), key=lambda group: -areas[group])
        return [own for group in order if _has_effect(own := style * (groups == group))]


def _has_effect(change: Tensor) -> bool:
    """An exported graph cannot ask, so it holds every edit and every warp."""
    return torch.jit.is_tracing() or bool(change.any())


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
