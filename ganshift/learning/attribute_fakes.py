"""The generator's work on a training batch of attributes: an edit, or the repair of a spoilt source."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.augment import shift
from ganshift.learning.batch import Batch
from ganshift.learning.fakes import only_edited
from ganshift.learning.photo_fakes import Encoded, clipped, references
from ganshift.learning.photo_losses import moved
from ganshift.models.generator import straight_through
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.generator import Content
from ganshift.models.photo.styles import whole_cells

MOST_EDITED = 2  # groups in a sample
MOST_SPOILT = 0.55  # of the frame; a larger region is spoilt only in a window
WINDOW_REACH, WINDOW_EDGE = 0.25, 0.06


class AttributeFake:
    """Each sample has two slots, for its edited groups. With one such group, the second has no share."""

    largest_shift = 1 / 32

    def __init__(
        self, networks: Networks, batch: Batch, layout: torch.memory_format, *, reuses: bool
    ) -> None:
        """With `reuses`, a partner's source stands for the reference, where the two are in one batch."""
        self._networks, self._batch, self._layout = networks, batch, layout
        self._mask = None if batch.mask is None else whole_cells(batch.mask)
        self.source = self._encode(whole_cells(batch.source))
        self.reference = references(batch, self.source, self._encode, reuses)
        self.edited = torch.ones_like(batch.source_label) if batch.edited is None else batch.edited.long()
        shares, groups = self.edited.to(batch.source.dtype).topk(min(MOST_EDITED, self.edited.shape[1]))
        self.shares = shares / shares.sum(1, keepdim=True)
        first_heads = networks.style_encoder.pick.first_heads
        self.all_own = batch.source_label + first_heads
        self.own, self.other = (
            each.gather(1, groups) for each in (self.all_own, batch.target_label + first_heads)
        )
        rows, columns = (side // STRIDES[1] for side in self.source.image.shape[2:])
        self.regions = networks.generator.regions.shares()[self.own].expand(-1, -1, rows, columns)
        self.shifts = (2 * batch.augments[:, 1, :2] - 1) * self.largest_shift
        self.shifted_regions = moved(self.regions, self.shifts)
        self.wanted, self.unclipped, self.style = self._paint()
        """The heads that the output should have."""
        masks = networks.arch.model.edits_masks
        self.image = straight_through(self.unclipped) if masks else clipped(self.unclipped, inward=True)
        self.shifted = self._encode(shift(self.image, self.shifts))

    def over_slots(self, maps: Tensor) -> Tensor:
        """The largest of the edited groups' maps, which come by head: (samples, 1, rows, columns)."""
        return (maps[self.own] * (self.shares > 0)[:, :, None, None]).amax(1, keepdim=True)

    def in_edited_classes(self, mask: Tensor) -> Tensor:
        """Where `mask` has a class that an edited group lists: (samples, 1, height, width)."""
        editable = self._networks.generator.softmax.editable
        classes = (self.edited[:, :, None] * (editable & ~editable.all(1, keepdim=True))).amax(1)
        return (mask * classes[:, :, None, None]).sum(1, keepdim=True)

    def _paint(self) -> tuple[Tensor, Tensor, Tensor]:
        style = self._style(self.reference, self._batch.target_label)
        return self.other, self._networks.generator.paint(Content(*self.source, self._mask), style)[0], style

    def _style(self, of: Encoded, label: Tensor) -> Tensor:
        networks = self._networks
        whole = networks.style_encoder.read(networks.generator.picture(of.image), of.features, label)
        return only_edited(whole, networks, self._batch)

    def _encode(self, image: Tensor) -> Encoded:
        image = image.contiguous(memory_format=self._layout)
        return Encoded(image, self._networks.generator.see(image)[1])


class Repair(AttributeFake):
    """The source's region is replaced by its partner's, and the generator must bring the source back.

    Here the answer is known, and is a real image. That teaches what eyes and mouths look like far sooner
    than the critics can.
    """

    hole: Tensor
    largest_shift = 0  # its features are compared with the source's, cell by cell

    def _paint(self) -> tuple[Tensor, Tensor, Tensor]:
        generator, source = self._networks.generator, self.source.image
        gate = F.interpolate(self.over_slots(generator.regions.gates()), source.shape[2:], mode="bilinear")
        large = gate.mean((1, 2, 3), keepdim=True) > MOST_SPOILT
        self.hole = gate.where(~large, gate * _window(self._batch.augments[:, 0, :2], source))
        if generator.softmax:
            self.hole = self._by_classes(self.hole.round(), generator.softmax.editable)
        # What has the value already should pass unchanged, so it is not spoilt.
        differs = (self.own != self.other).any(1)[:, None, None, None]
        spoilt = self._encode(source.lerp(self.reference.image, self.hole * differs))
        style = self._style(self.source, self._batch.source_label)
        output, _ = generator.paint(Content(*spoilt, self._mask), style, under=source)
        return self.own, output, style

    def _by_classes(self, region: Tensor, editable: Tensor) -> Tensor:
        """A mask gets its partner's hat. Its own goes with all the region, or its outline would show."""
        free = (self.edited * editable.all(1)).amax(1)[:, None, None, None]
        own, partners = (self.in_edited_classes(each.image) for each in (self.source, self.reference))
        return (own + partners + region * (own.amax((2, 3), keepdim=True) + free)).clamp(max=1)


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
