"""The steps of attributes whose answer is known: the generator must bring back a source that was spoilt."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.models.photo.attribute_generator import Painted
from ganshift.models.photo.generator import Content

MOST_SPOILT = 0.55  # of the frame; a larger region is spoilt only in a window
SPOILT_FROM, SPOILT_WHOLLY = 0.3, 0.8  # a cell's share of a subject
WINDOW_REACH, WINDOW_EDGE = 0.25, 0.06


class Repair(AttributeFake):
    """The source's region is replaced by its partner's, and the generator must bring the source back.

    Here the answer is known, and is a real image. That teaches what eyes and mouths look like far sooner
    than the critics can.
    """

    hole: Tensor
    largest_shift = 0  # a `Shift` would move its features away from the source's

    def _paint(self) -> tuple[Tensor, Painted, Tensor]:
        self.hole, spoilt = self._spoilt()
        style = self._style(self.source, self._batch.source_label)
        generator = self._networks.generator
        self.start = generator.cleared(Content(*self._encode(spoilt), self._mask), style)
        return self.own, generator.paint(self.start, style, under=self.source.image, warps=self._warps), style

    def _spoilt(self) -> tuple[Tensor, Tensor]:
        """The share of each pixel that is lost, and the image."""
        generator, source, core = self._networks.generator, self.source.image, self._core()
        gate = self._with_subjects(core)
        # Were all of a confined region pasted over, nothing would tell whose face it was.
        confined = self.over_slots(generator.regions.confined[:, None, None]) > 0
        large = confined | (core.mean((1, 2, 3), keepdim=True) > MOST_SPOILT)
        hole = gate.where(~large, gate * _window(self._batch.augments[:, 0, :2], source))
        if generator.softmax:
            hole = self._by_classes(hole.round(), generator.softmax.editable)
        # What has the value already should pass unchanged, so it is not spoilt.
        differs = (self.own != self.other).any(1)[:, None, None, None]
        return hole, source.lerp(self.reference.image, hole * differs)

    def _core(self) -> Tensor:
        cores = self.over_slots(self._networks.generator.regions.cores())
        return F.interpolate(cores, self.source.image.shape[2:], mode="bilinear")

    def _with_subjects(self, core: Tensor) -> Tensor:
        """The region, and all of a brim that reaches past it in either partner."""
        both = F.max_pool2d(self.subject.maximum(self._subject(self.reference, self.other)), 3, 1, 1)
        shares = ((both - SPOILT_FROM) / (SPOILT_WHOLLY - SPOILT_FROM)).clamp(0, 1)
        return core.maximum(F.interpolate(shares, self.source.image.shape[2:], mode="bilinear"))

    def _by_classes(self, region: Tensor, editable: Tensor) -> Tensor:
        """A mask gets its partner's hat. Its own goes with all the region, or its outline would show."""
        free = (self.edited * editable.all(1)).amax(1)[:, None, None, None]
        own, partners = (self.in_edited_classes(each.image) for each in (self.source, self.reference))
        return (own + partners + region * (own.amax((2, 3), keepdim=True) + free)).clamp(max=1)


class RoundTrip(Repair):
    """The generator's own edit spoils the source. Unlike a pasted region, it fits the face."""

    @torch.no_grad()
    def _spoilt(self) -> tuple[Tensor, Tensor]:
        _, edit, _ = AttributeFake._paint(self)
        return self._with_subjects(self._core()), edit.finished()


def _window(draws: Tensor, like: Tensor) -> Tensor:
    """A soft square of half the frame's side, placed by two uniform numbers."""
    centres = WINDOW_REACH + (1 - 2 * WINDOW_REACH) * draws
    rows, columns = (
        (
            (WINDOW_REACH - (torch.linspace(0, 1, side, device=like.device) - centre[:, None]).abs())
            / WINDOW_EDGE
            + 0.5
        ).clamp(0, 1)
        for side, centre in zip(like.shape[2:], centres.unbind(1), strict=True)
    )
    return rows[:, None, :, None] * columns[:, None, None, :]
