"""The generator's work on a training batch of attributes: an edit, or an inpainting."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import shift, straight_through, warped
from ganshift.models.method import Batch
from ganshift.models.networks import Networks, Output
from ganshift.models.photo.attributes.edit_masks import MASK_STRIDE
from ganshift.models.photo.attributes.generator import finished
from ganshift.models.photo.backbone import whole_cells
from ganshift.models.photo.discriminator import Edits
from ganshift.models.photo.features import Content, Encoded, clipped, encoded, moved, references
from ganshift.models.photo.localiser import foreground_of

LARGEST_SHIFT = 1 / 32
LEAST_SPAN, MOST_SPAN = 0.84, 1.08  # of the frame, in a zoomed view
LARGEST_HOLE = 0.55  # of the frame; a larger edit mask is spoilt only in a window
SPOILT_FROM, SPOILT_WHOLLY = 0.3, 0.8  # a cell's fraction of the foreground
WINDOW_REACH, WINDOW_EDGE = 0.25, 0.06


class Shift:
    """A view that is moved by whole pixels. `draws` holds uniform numbers for each sample."""

    def __init__(self, draws: Tensor, largest: float = LARGEST_SHIFT) -> None:
        self.shifts = (2 * draws[:, :2] - 1) * largest

    def image(self, image: Tensor) -> Tensor:
        return shift(image, self.shifts)

    def maps(self, maps: Tensor) -> Tensor:
        return moved(maps, self.shifts)

    def undone(self, features: Tensor) -> Tensor:
        places = (
            (torch.arange(size, device=features.device) - fraction[:, None] * size).clamp(0, size - 1)
            for size, fraction in zip(features.shape[2:], self.shifts.unbind(1), strict=True)
        )
        return _resampled(features, *places)


class Zoom:
    """A view that is shifted, scaled and perhaps mirrored."""

    def __init__(self, draws: Tensor, *, mirrors: bool) -> None:
        span, self.mirrors = LEAST_SPAN + (MOST_SPAN - LEAST_SPAN) * draws[:, 2:3], mirrors
        self._spans = span, span.where(draws[:, 3:4] < 0.5, -span) if mirrors else span
        self._shifts = ((2 * draws[:, :2] - 1) * LARGEST_SHIFT).split(1, 1)

    def image(self, image: Tensor) -> Tensor:
        places = []
        for size, span, fraction in zip(image.shape[2:], self._spans, self._shifts, strict=True):
            last = size - 1
            wanted = (torch.arange(size, device=image.device) - last / 2) * span + last / 2 + fraction * size
            places.append((last - (last - wanted.abs()).abs()).clamp(0, last))  # the edge is mirrored
        return _resampled(image, *places)

    maps = image

    def means(self, means: Tensor) -> Tensor:
        """Statistics of all images, which hold for their mirror images as they are.

        A mirrored map of features would be wrong, since the backbone tells a left edge from a right one.
        """
        return self.image(means.where(self._spans[1][:, :, None, None] > 0, means.flip(3)))


class Pairs:
    """Sources and their references, with all that is known of them before the generator runs.

    The losses see outputs in a random `view`, so that only what looks right in every view earns anything.
    """

    def __init__(
        self, networks: Networks, batch: Batch, view: Shift | Zoom, *, slots: int, mutual: bool
    ) -> None:
        """`slots` is the most groups that a sample edits."""
        self.networks, self.batch, self.view, self._mutual = networks, batch, view, mutual
        self.source = self.encode(whole_cells(batch.source))
        self.reference = references(batch, self.source, self.encode, mutual)
        self.edited = torch.ones_like(batch.source_label) if batch.edited is None else batch.edited.long()
        weights, groups = self.edited.to(batch.source.dtype).topk(min(slots, self.edited.shape[1]))
        first_heads = networks.style_encoder.pick.first_heads
        self.all_own = batch.source_label + first_heads
        own, target = (each.gather(1, groups) for each in (self.all_own, batch.target_label + first_heads))
        self.edits = Edits(own, target, weights / weights.sum(1, keepdim=True))
        rows, columns = (size // MASK_STRIDE for size in self.source.image.shape[2:])
        self.masks = networks.generator.edit_masks.soft()[own].expand(-1, -1, rows, columns)
        self.foreground = self.foreground_in(self.source, own)
        """Where the source shows the object that must go: (samples, 1, rows, columns)."""
        self.seen_masks = view.maps(self.masks.maximum(self.foreground))
        self.real, self.real_masks = self.source, self.masks
        if isinstance(view, Zoom):  # it blurs a little, which must not give the fakes away
            self.real, self.real_masks = self.encode(view.image(self.source.image)), self.seen_masks

    def encode(self, image: Tensor) -> Encoded:
        return encoded(image, self.networks.generator.features)

    def over_slots(self, maps: Tensor) -> Tensor:
        """The largest of the edited groups' maps, which come by head: (samples, 1, rows, columns)."""
        return (maps[self.edits.own] * (self.edits.weights > 0)[:, :, None, None]).amax(1, keepdim=True)

    def in_edited_classes(self, mask: Tensor) -> Tensor:
        """Where `mask` has a class that an edited group lists: (samples, 1, height, width)."""
        editable = self.networks.generator.softmax.editable
        classes = (self.edited[:, :, None] * (editable & ~editable.all(1, keepdim=True))).amax(1)
        return (mask * classes[:, :, None, None]).sum(1, keepdim=True)

    def foreground_in(self, image: Encoded, heads: Tensor) -> Tensor:
        if not (localiser := self.networks.discriminator.localiser):
            return torch.zeros_like(self.masks[:, :1])
        reach = self.over_slots(self.networks.generator.edit_masks.with_margins())
        differs = (self.edits.own != self.edits.target)[:, :, None, None]
        return foreground_of(localiser(image.features, heads)) * reach * differs

    def seen_reference(self) -> tuple[Encoded, Tensor]:
        """And its masks. Where outputs are zoomed, it is in the view that it has as a source."""
        if isinstance(self.view, Shift):
            return self.reference, self.masks
        view = Zoom(self.batch.augments[:, 0], mirrors=self.view.mirrors)
        seen = references(self.batch, self.real, lambda each: self.encode(view.image(each)), self._mutual)
        return seen, view.maps(self.masks)

    def style_of(self, image: Encoded, label: Tensor) -> Tensor:
        return self.batch.only_edited(self.networks.style_encoder.read(*image, label), self.networks.arch)

    def generate(self, start: Encoded, style: Tensor, *, warps: bool) -> tuple[Content, Output]:
        """What the generator drew over, and its output. What is not new shows the source."""
        generator, mask = self.networks.generator, self.batch.mask
        content = generator.cleared(Content(*start, None if mask is None else whole_cells(mask)), style)
        under = None if start is self.source else self.source.image
        return content, generator.generate(content, style, under, warps=warps)


@dataclass
class Fake:
    pairs: Pairs
    wanted: Tensor
    """The heads that the output should have."""
    style: Tensor
    start: Content
    output: Output
    hole: Tensor | None = None
    """Of an inpainting: the fraction of each pixel that was lost."""

    def __post_init__(self) -> None:
        unclipped, _, flow = self.output
        of_masks = self.pairs.networks.arch.model.edits_masks
        self.unwarped = self.image = straight_through(unclipped) if of_masks else clipped(unclipped)
        if flow is not None:
            self.image = clipped(warped(self.unwarped, flow))
        self.seen = self.pairs.encode(self.pairs.view.image(self.image))


def edit(pairs: Pairs, *, warps: bool) -> Fake:
    """Each source gets its reference's value and style."""
    style = pairs.style_of(pairs.reference, pairs.batch.target_label)
    return Fake(pairs, pairs.edits.target, style, *pairs.generate(pairs.source, style, warps=warps))


def inpainting(pairs: Pairs, *, warps: bool, cycle: bool = False) -> Fake:
    """The source is spoilt under its edit mask, and the generator must bring it back.

    Here the answer is known, and is a real image. That teaches what eyes and mouths look like far sooner
    than the discriminator can. In a `cycle`, the generator's own edit spoils the source: unlike a pasted
    part of the reference, it fits the face.
    """
    with torch.no_grad():
        if cycle:
            there = pairs.style_of(pairs.reference, pairs.batch.target_label)
            hole, spoilt = _with_objects(pairs), finished(pairs.generate(pairs.source, there, warps=warps)[1])
        else:
            hole = _hole(pairs)
            # What has the value already should pass unchanged, so it is not spoilt.
            differs = (pairs.edits.own != pairs.edits.target).any(1)[:, None, None, None]
            spoilt = pairs.source.image.lerp(pairs.reference.image, hole * differs)
    style = pairs.style_of(pairs.source, pairs.batch.source_label)
    start, output = pairs.generate(pairs.encode(spoilt), style, warps=warps)
    return Fake(pairs, pairs.edits.own, style, start, output, hole)


def _hole(pairs: Pairs) -> Tensor:
    generator, hole = pairs.networks.generator, _with_objects(pairs)
    # Were all of a confined mask pasted over, nothing would tell whose face it was.
    confined = pairs.over_slots(generator.edit_masks.confined[:, None, None]) > 0
    large = confined | (_core(pairs).mean((1, 2, 3), keepdim=True) > LARGEST_HOLE)
    hole = hole.where(~large, hole * _window(pairs.batch.augments[:, 0, :2], hole))
    if not generator.softmax:
        return hole
    # A mask gets its reference's hat. Its own goes with all of the hole, or its outline would show.
    free = (pairs.edited * generator.softmax.editable.all(1)).amax(1)[:, None, None, None]
    own, given = (pairs.in_edited_classes(each.image) for each in (pairs.source, pairs.reference))
    return (own + given + hole.round() * (own.amax((2, 3), keepdim=True) + free)).clamp(max=1)


def _core(pairs: Pairs) -> Tensor:
    cores = pairs.over_slots(pairs.networks.generator.edit_masks.cores())
    return F.interpolate(cores, pairs.source.image.shape[2:], mode="bilinear")


def _with_objects(pairs: Pairs) -> Tensor:
    """The edit mask, and all of a brim that reaches past it in either image."""
    both = pairs.foreground.maximum(pairs.foreground_in(pairs.reference, pairs.edits.target))
    spoilt = ((F.max_pool2d(both, 3, 1, 1) - SPOILT_FROM) / (SPOILT_WHOLLY - SPOILT_FROM)).clamp(0, 1)
    return _core(pairs).maximum(F.interpolate(spoilt, pairs.source.image.shape[2:], mode="bilinear"))


def _window(draws: Tensor, like: Tensor) -> Tensor:
    """A soft square of half the frame's size, placed by two uniform numbers."""
    centres = WINDOW_REACH + (1 - 2 * WINDOW_REACH) * draws
    distances = (
        (torch.linspace(0, 1, size, device=like.device) - centre[:, None]).abs()
        for size, centre in zip(like.shape[2:], centres.unbind(1), strict=True)
    )
    rows, columns = (((WINDOW_REACH - each) / WINDOW_EDGE + 0.5).clamp(0, 1) for each in distances)
    return rows[:, None, :, None] * columns[:, None, None, :]


def _resampled(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Bilinearly at each sample's places. By matrices, since `grid_sample` has no deterministic gradient."""
    down, across = (
        (1 - (places[:, :, None] - torch.arange(places.shape[1], device=maps.device)).abs()).relu()
        for places in (rows, columns)
    )
    with torch.autocast(maps.device.type, enabled=False):
        resampled_rows = torch.einsum("nyh,nchw->ncyw", down, maps.to(down.dtype))
        return torch.einsum("ncyw,nxw->ncyx", resampled_rows, across)
