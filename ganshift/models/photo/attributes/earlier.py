"""The generators of attributes that earlier releases stored, with the parts that a new one lacks.

A header's `variant` says which of them a model has. They are here so that it keeps its pictures.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ganshift.config import Section
from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead, without_autocast
from ganshift.models.networks import Output
from ganshift.models.photo.attributes.edit_masks import (
    MASK_STRIDE,
    RIM,
    EditMasks,
    cells,
    depth_in_frame,
    frame_of,
    laid_over,
    widened,
)
from ganshift.models.photo.attributes.flow import FlowHead
from ganshift.models.photo.attributes.generator import AttributeGenerator, with_skips
from ganshift.models.photo.attributes.styles import by_head
from ganshift.models.photo.decoder import with_skip
from ganshift.models.photo.features import Content
from ganshift.models.photo.localiser import CERTAINTY, Localiser, foreground_of

CELLS = 32  # along the frame's shorter side
COLOUR_REACH, PLACE_REACH = 0.15, 0.3  # cells within both are alike; the second is a fraction of the frame
ROUNDS, ENOUGH_ALIKE, STEEPNESS = 2, 0.27, 12
CLEARED_FROM, CLEARED_WHOLLY = 0.4, 0.7
FILL_REACH, FILL_POWER = 0.02, 5  # so steep that the nearest cells decide a colour


class Variant(Section):
    skip_scales: Literal[0, 1, 3]
    embedded_stages: tuple[Literal[0, 1, 2], ...]
    margin: Annotated[float, Field(ge=0, le=1)]
    clears: bool
    warps: bool


class EarlierGenerator(AttributeGenerator):
    edit_masks: "EarlierMasks"

    def __init__(self, arch: Architecture) -> None:
        self.variant = variant = Variant.model_validate(arch.variant)
        super().__init__(arch, variant.skip_scales, variant.embedded_stages)
        self.edit_masks = EarlierMasks(arch, variant.margin)
        self.clearing = Clearing(arch, self.backbone.widths) if variant.clears else None
        self.flow_head = FlowHead(arch, furthest=RIM, fade=RIM) if variant.warps else None
        self.need = self.need if variant.warps else None
        if variant.warps:
            self.advice = [*self.advice, "Edit a confined group, such as gender, last."]

    def generate(self, content: Content, style: Tensor) -> Output:
        chosen, frame = by_head(self.arch, style)[:, :, 0], frame_of(self.arch)
        if self.clearing and not self.clearing.is_idle(chosen):
            reach = laid_over(self.edit_masks.alpha(chosen), content.source, 1, frame)
            content = self.encode(
                self.clearing(content.source, content.features, chosen, reach), content.mask
            )
        drawn, coarse = self._drawn(content, style)
        image, alpha, _ = self._laid_on(content, style, drawn)
        if not (self.flow_head and self.need) or alpha is None:
            return Output(image, alpha)
        # Only a confined edit has a flow. It ends with the frame, or it would bend a collar.
        confined, past_frame = self.edit_masks.confined, (depth_in_frame(alpha, frame) / RIM).clamp(-1, 0)
        within = 1 + (chosen * confined).amax(1)[:, None, None, None] * past_frame
        moving = self.edit_masks.moving(self.need(content.features, chosen) * confined)
        flow = self.flow_head(coarse, chosen, moving)
        return Output(content.source.lerp(image, within), alpha * within, flow)

    def _edited(self, content: Content, style: Tensor) -> Output:
        """Its `need` is only for the flow."""
        return self.generate(content, style)

    def _with_source(self, source: Tensor, drawn: Tensor) -> Tensor:
        return (with_skips if self.variant.skip_scales == 3 else with_skip)(source, drawn)


class EarlierMasks(EditMasks):
    objects: Tensor
    """One for each head that has an appearance of its own, as a hat has."""
    confined: Tensor
    """One for each head whose group is edited only in the aligned part of the frame."""

    def __init__(self, arch: Architecture, margin: float) -> None:
        super().__init__(arch)
        self.register_buffer("reach", self.reach, persistent=False)  # it follows from the others
        self.margin = round(margin * min(self.effects.shape[1:]))
        for name in ("objects", "confined"):
            self.register_buffer(name, torch.zeros(arch.heads))
        self._sizes = arch.groups.sizes

    def _confined(self) -> Tensor:
        return self.confined

    def alpha(self, chosen: Tensor) -> Tensor:
        """A confined edit and a group's only object are drawn without the margin."""
        lone = torch.cat([each * (each.sum() == 1) for each in self.objects.split(self._sizes)])
        by_head = widened(self.cores(), self.margin).lerp(
            self.cores(), lone.maximum(self.confined)[:, None, None]
        )
        return (chosen[:, :, None, None] * by_head).amax(1, keepdim=True)


class Clearing(PerHead):
    """Fills the far ends of an object that is taken off, such as a brim, with the colours around them."""

    zones: Tensor
    """For each head, where an edit to it may clear. Most heads have no such place."""
    surroundings: Tensor
    """For each head, the cells whose colours may fill what is cleared."""

    def __init__(self, arch: Architecture, widths: Sequence[int]) -> None:
        super().__init__()
        self.frame = frame_of(arch)
        self.localiser = Localiser(arch.heads, widths)
        """By the head that an edit goes to, it finds the object that must go."""
        self.stride = min(self.frame) // CELLS
        for name in ("zones", "surroundings"):
            self.register_buffer(name, torch.zeros(arch.heads, *cells(arch, MASK_STRIDE)))

    def is_idle(self, chosen: Tensor) -> bool:
        """A GPU's recorded step and an exported graph cannot ask, so there it always works."""
        return chosen.is_cpu and not torch.jit.is_tracing() and not self._asked(chosen).any()

    def _asked(self, chosen: Tensor) -> Tensor:
        return chosen.clamp(0, 1) * self.zones.amax((1, 2)).sign()

    def forward(self, image: Tensor, features: Sequence[Tensor], chosen: Tensor, alpha: Tensor) -> Tensor:
        """`alpha` bounds an edit to the `chosen` (n, heads)."""
        with torch.no_grad(), without_autocast(image):
            pooled = F.avg_pool2d(image, self.stride).to(self.zones.dtype)
            # Each cell is compared with every other, so a larger picture must not have more of them.
            colours = F.interpolate(pooled, [side // self.stride for side in self.frame], mode="bilinear")
            weight, head = self._asked(chosen).max(1, keepdim=True)
            zone, surroundings = (
                _resized(laid_over(each[head], pooled, self.stride, self.frame), colours)
                for each in (self.zones, self.surroundings)
            )
            evidence = _resized(self.localiser(features, head), colours)
            found = _whole_object(evidence, colours, _resized(alpha, colours))
            fill = _filled(colours, (1 - found) * surroundings)
            mask = _resized(found * zone * weight[:, :, None, None], image)
        return image.lerp(_resized(fill, image), mask)


def _whole_object(evidence: Tensor, colours: Tensor, alpha: Tensor) -> Tensor:
    """The localiser knows a crown better than a brim. Cells that lie near it and have its colour join it."""
    places = _places(colours).expand(colours.shape[0], -1, -1)
    points = torch.cat([colours.flatten(2).transpose(1, 2) / COLOUR_REACH, places / PLACE_REACH], 2)
    # A Gaussian of the distance: the softmax cancels each row's own squared length.
    alike = (points @ points.transpose(1, 2) - points.square().sum(2)[:, None] / 2).softmax(2)
    mask, own_vote = foreground_of(evidence) * alpha, (evidence - CERTAINTY).clamp(-2, 2) / 2
    for _ in range(ROUNDS):
        of_alike = (alike @ mask.flatten(2).transpose(1, 2)).reshape(mask.shape)
        mask = torch.sigmoid(STEEPNESS * (of_alike - ENOUGH_ALIKE) + own_vote) * alpha
    return ((F.max_pool2d(mask, 3, 1, 1) - CLEARED_FROM) / (CLEARED_WHOLLY - CLEARED_FROM)).clamp(0, 1)


def _filled(colours: Tensor, known: Tensor) -> Tensor:
    """Each cell's colour from the `known` ones, by inverse distance."""
    rows, columns = _places(colours).unbind(1)
    distances = ((rows - rows[:, None]).square() + (columns - columns[:, None]).square()).sqrt()
    weights, known = (1 + distances / FILL_REACH) ** -FILL_POWER, known + 1e-9

    def spread(maps: Tensor) -> Tensor:
        """As one matrix. A batched product would expand `weights`, which MPS multiplies wrongly."""
        return (maps.flatten(2).flatten(0, 1) @ weights).reshape(maps.shape)

    return spread(colours * known) / spread(known)


def _places(like: Tensor) -> Tensor:
    """Of its cells, in fractions of the frame: (cells, 2)."""
    rows, columns = (torch.arange(side, device=like.device).to(like.dtype) / CELLS for side in like.shape[2:])
    return torch.stack(torch.broadcast_tensors(rows[:, None], columns[None]), 2).flatten(0, 1)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps.to(like.dtype), like.shape[2:], mode="bilinear")
