"""The generator of attributes, for photos or masks. It changes only the regions of the edited groups."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import HeadLinear
from ganshift.models.generator import ClassSoftmax, Decoded, straight_through
from ganshift.models.photo.attribute_styles import by_head
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.models.photo.clearing import Clearing
from ganshift.models.photo.decoder import WIDTHS, Decoder, painted_over
from ganshift.models.photo.erasing import GAINS, erased_and_painted
from ganshift.models.photo.generator import Content
from ganshift.models.photo.guide import Guide, with_detail
from ganshift.models.photo.layers import STYLE_WIDTH, upsampled
from ganshift.models.photo.regions import Regions, Template, depth_in_frame, frame_of, laid_over
from ganshift.models.photo.warping import FlowHead, Need, warped

TEMPLATE_STAGES = 0, 1, 2
LOGIT_GAIN = 3
OVERLAP = 8  # pixels by which each half reaches past the middle, and over which the two blend
CERTAIN = 1e-6


class Painted(NamedTuple):
    image: Tensor
    """Not yet clipped or warped."""
    share: Tensor
    """Of each pixel that is new."""
    flow: Tensor | None = None

    def finished(self) -> Tensor:
        """Clipped again after the warp, whose spline can overshoot."""
        return warped(self.image.clamp(-1, 1), self.flow).clamp(-1, 1)


class AttributeGenerator(Decoder):
    colours: Tensor

    def __init__(self, arch: Architecture) -> None:
        model, from_style = arch.model, HeadLinear(arch.heads, 1 + max(arch.look_dims), STYLE_WIDTH)
        gains = 0 if model.edits_masks else GAINS if model.erases else 1
        super().__init__(model, from_style, arch.planes, arch.planes + gains, shapes=True)
        nn.init.zeros_(from_style.bias)
        self.grain.amount.data *= 0.3  # skin is smoother than fur
        self.arch, self.backbone, self.regions = arch, Backbone(model.backbone_layout), Regions(arch)
        # Where the source is erased, the finest template would show as the same pattern in every picture.
        stages = TEMPLATE_STAGES[1:] if model.erases else TEMPLATE_STAGES
        self.templates = nn.ModuleDict(
            {
                str(stage): Template(arch, model.base_width * WIDTHS[1 + stage], STRIDES[stage])
                for stage in stages
            }
        )
        self.clearing = Clearing(arch, self.backbone.widths) if model.clears else None
        self.flow_head = FlowHead(arch, model.base_width * WIDTHS[1]) if arch.is_warping else None
        self.need = Need(arch) if arch.is_warping else None
        self.guide = Guide(arch) if model.guided else None
        self.softmax = ClassSoftmax(arch) if model.edits_masks else None
        self.register_buffer("colours", torch.tensor(arch.classes.colours) / 127.5 - 1, persistent=False)

    def picture(self, image: Tensor) -> Tensor:
        """The backbone sees a mask in its classes' colours."""
        return F.conv2d(image, self.colours.T[:, :, None, None]).to(image.dtype) if self.softmax else image

    def see(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        picture = self.picture(image)
        return picture, self.backbone(picture)

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        return Content(image, self.see(image)[1], mask)

    def cleared(self, content: Content, style: Tensor) -> Content:
        """What `paint` should start from: the source, less the far ends of a thing that must go."""
        if not self.clearing:
            return content
        chosen = by_head(self.arch, style)[:, :, 0]
        if self.clearing.is_idle(chosen):
            return content
        gate = laid_over(self.regions.gate(chosen), content.source, 1, frame_of(self.arch))
        return self.encode(self.clearing(content.source, content.deep, chosen, gate), content.mask)

    def paint(
        self, content: Content, style: Tensor, under: Tensor | None = None, *, warps: bool = True
    ) -> Painted:
        """What is not new shows `under`. Without `warps` there is no flow, and its head gets no gradient."""
        (source, deep, mask), heads = content, by_head(self.arch, style)
        chosen = heads[:, :, 0]
        templates = {int(stage): each(chosen, deep[int(stage)]) for stage, each in self.templates.items()}
        decode = self._decode_by_halves if self.arch.is_symmetric else self.decode
        code = (chosen[:, :, None] * self.from_style(heads)).sum(1)
        output, coarse = decode(source, deep, code, templates)
        gate = laid_over(self.regions.gate(chosen), source, 1, frame_of(self.arch))
        edited = torch.stack([each.sum(1) for each in chosen.split(self.arch.groups.sizes, 1)], 1)
        under = source if under is None else under
        if self.softmax:
            # Classes bound an edit more exactly than a region does.
            gate = gate.maximum((edited * ~self.softmax.editable.all(1)).amax(1)[:, None, None, None])
            gate = gate * (1 - self.guide(source, edited)) if self.guide else gate
            logits = LOGIT_GAIN * upsampled(upsampled(F.avg_pool2d(output, 4)))  # finer ones would dither
            return Painted(under.lerp(self.softmax(logits, source, style), gate), gate)
        image = (erased_and_painted if self.arch.model.erases else painted_over)(source, output)
        image = with_detail(image, source, self.guide(mask, edited)) if self.guide else image
        gate, flow = self._with_flow(gate, chosen, deep, coarse if warps else None)
        return Painted(under.lerp(image, gate), gate, flow)

    def _with_flow(
        self, gate: Tensor, chosen: Tensor, deep: list[Tensor], coarse: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """A confined edit ends with the frame, or its flow would bend a collar and tear a crop's edge."""
        if not (self.flow_head and self.need):
            return gate, None
        frame, confined = frame_of(self.arch), (chosen * self.regions.confined).amax(1)[:, None, None, None]
        depth = depth_in_frame(gate, frame)
        gate = gate * (1 + confined * depth.clamp(-1, 0))
        if coarse is None:
            return gate, None
        moving = laid_over(self.regions.moving(self.need(deep, chosen)), gate, 1, frame) * depth.clamp(0, 1)
        return gate, moving * self.flow_head(coarse, chosen)

    def _decode_by_halves(
        self, source: Tensor, deep: list[Tensor], style: Tensor, templates: dict[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The right half is the mirror image's left half, so both eyes get what either has learnt."""
        mirrored, width = source.flip(3), source.shape[3]
        deep = [torch.cat(pair) for pair in zip(deep, self.see(mirrored)[1], strict=True)]
        style, templates = (
            style.repeat(2, 1),
            {stage: torch.cat([each, each]) for stage, each in templates.items()},
        )
        halves, coarse = self.decode(
            torch.cat([source, mirrored])[..., : width // 2 + OVERLAP], deep, style, templates
        )
        to_edge = torch.arange(halves.shape[3], device=source.device).flip(0).to(halves.dtype) + 0.5
        faded = halves * (to_edge / (2 * OVERLAP)).clamp(max=1)
        left, right = F.pad(faded, (0, width // 2 - OVERLAP)).chunk(2)
        return left + right.flip(3), coarse

    def draw(self, content: Content, style: Tensor) -> Decoded:
        """Group by group, the largest region first. In one pass, one edit can drown another."""
        image, kept, flows = content.source, torch.ones_like(content.source[:, :1]), []
        for done, own in enumerate(self._by_group(style)):
            start = self.encode(image, content.mask) if done else content
            output, gate, flow = self.paint(self.cleared(start, own), own)
            image, kept = straight_through(output) if self.softmax else output.clamp(-1, 1), kept * (1 - gate)
            flows += [flow] if flow is not None and flow.any() else []
        return Decoded(image, -kept.logit(CERTAIN), torch.stack(flows).sum(0) if flows else None)

    def _by_group(self, style: Tensor) -> list[Tensor]:
        """A style for each group that some sample edits."""
        groups = torch.repeat_interleave(torch.tensor(self.arch.style_dims)).to(style.device)
        areas = [float(each[0].mean()) for each in self.regions.cores().split(self.arch.groups.sizes)]
        order = sorted(range(len(areas)), key=lambda group: -areas[group])
        return [own for group in order if (own := style * (groups == group)).any()]

    def forward(self, image: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.paint(self.cleared(self.encode(image, mask), style), style).finished()
