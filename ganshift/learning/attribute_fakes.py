"""The generator's work on a training batch of attributes, with all that its losses compare."""

import torch
from torch import Tensor

from ganshift.learning.batch import Batch
from ganshift.learning.fakes import only_edited
from ganshift.learning.photo_fakes import Encoded, clipped, references
from ganshift.learning.views import LARGEST_SHIFT, Shift, Zoom
from ganshift.models.generator import straight_through
from ganshift.models.networks import Networks
from ganshift.models.photo.attribute_generator import Painted
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.generator import Content
from ganshift.models.photo.styles import whole_cells
from ganshift.models.photo.subjects import share_of_subject
from ganshift.models.photo.warping import warped


class AttributeFake:
    """Each sample has a slot for each edited group. One that it does not need has no share."""

    largest_shift = LARGEST_SHIFT
    start: Content
    """What the generator paints over."""

    def __init__(
        self,
        networks: Networks,
        batch: Batch,
        layout: torch.memory_format,
        *,
        reuses: bool,
        warps: bool = True,
    ) -> None:
        """With `reuses`, a partner's source stands for the reference, where the two are in one batch.

        Without `warps`, the generator gives no flow, and `content` asks none of the costs of a warp.
        """
        self._networks, self._batch, self._layout, self._reuses = networks, batch, layout, reuses
        self.arch, model, self._warps = networks.arch, networks.arch.model, warps
        self._mask = None if batch.mask is None else whole_cells(batch.mask)
        self.source = self._encode(whole_cells(batch.source))
        self.reference = references(batch, self.source, self._encode, reuses)
        self.edited = torch.ones_like(batch.source_label) if batch.edited is None else batch.edited.long()
        slots = min(networks.arch.edits_at_once, self.edited.shape[1])
        shares, groups = self.edited.to(batch.source.dtype).topk(slots)
        self.shares = shares / shares.sum(1, keepdim=True)
        first_heads = networks.style_encoder.pick.first_heads
        self.all_own = batch.source_label + first_heads
        self.own, self.other = (
            each.gather(1, groups) for each in (self.all_own, batch.target_label + first_heads)
        )
        rows, columns = (side // STRIDES[1] for side in self.source.image.shape[2:])
        self.regions = networks.generator.regions.shares()[self.own].expand(-1, -1, rows, columns)
        self.subject = self._subject(self.source, self.own)
        """Where the source shows the value that must go: (samples, 1, rows, columns)."""
        draws = batch.augments[:, 1]
        self.view = (
            Zoom(draws, mirrors=networks.arch.is_symmetric)
            if model.locates
            else Shift(draws, self.largest_shift)
        )
        self.shifted_regions = self.view.maps(self.regions.maximum(self.subject))
        self.real, self.real_regions = self.source, self.regions
        """The source as the critics see it. A zoom blurs a little, which must not give the fakes away."""
        if model.locates:
            self.real = self._encode(self.view.image(self.source.image))
            self.real_regions = self.shifted_regions
        self.wanted, (self.unclipped, _, self.flow), self.style = self._paint()
        """The heads that the output should have."""
        self.unwarped = self.image = (
            straight_through(self.unclipped) if model.edits_masks else clipped(self.unclipped, inward=True)
        )
        if self.flow is not None:
            self.image = clipped(warped(self.unwarped, self.flow), inward=True)
        self.shifted = self._encode(self.view.image(self.image))

    def over_slots(self, maps: Tensor) -> Tensor:
        """The largest of the edited groups' maps, which come by head: (samples, 1, rows, columns)."""
        return (maps[self.own] * (self.shares > 0)[:, :, None, None]).amax(1, keepdim=True)

    def in_edited_classes(self, mask: Tensor) -> Tensor:
        """Where `mask` has a class that an edited group lists: (samples, 1, height, width)."""
        editable = self._networks.generator.softmax.editable
        classes = (self.edited[:, :, None] * (editable & ~editable.all(1, keepdim=True))).amax(1)
        return (mask * classes[:, :, None, None]).sum(1, keepdim=True)

    def seen_reference(self) -> tuple[Encoded, Tensor]:
        """And its regions. Where outputs are zoomed, it is in the view that it has as a source."""
        if isinstance(self.view, Shift):
            return self.reference, self.regions
        view = Zoom(self._batch.augments[:, 0], mirrors=self._networks.arch.is_symmetric)
        seen = references(self._batch, self.real, lambda each: self._encode(view.image(each)), self._reuses)
        return seen, view.maps(self.regions)

    def _subject(self, of: Encoded, heads: Tensor) -> Tensor:
        if not (finder := self._networks.discriminator.finder):
            return torch.zeros_like(self.regions[:, :1])
        gate = self.over_slots(self._networks.generator.regions.reaches())
        return (
            share_of_subject(finder(of.features, heads)) * gate * (self.own != self.other)[:, :, None, None]
        )

    def _paint(self) -> tuple[Tensor, Painted, Tensor]:
        style = self._style(self.reference, self._batch.target_label)
        generator = self._networks.generator
        self.start = generator.cleared(Content(*self.source, self._mask), style)
        return self.other, generator.paint(self.start, style, warps=self._warps), style

    def _style(self, of: Encoded, label: Tensor) -> Tensor:
        networks = self._networks
        whole = networks.style_encoder.read(networks.generator.picture(of.image), of.features, label)
        return only_edited(whole, networks, self._batch)

    def _encode(self, image: Tensor) -> Encoded:
        image = image.contiguous(memory_format=self._layout)
        return Encoded(image, self._networks.generator.see(image)[1])
