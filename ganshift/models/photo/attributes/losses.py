"""The generator's work on a training batch of attributes, and the losses that read it."""

from collections.abc import Iterable
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import (
    LEAST_PROBABILITY,
    mask_distance,
    straight_through,
    warped,
    without_autocast,
)
from ganshift.models.method import Batch
from ganshift.models.networks import Networks
from ganshift.models.photo.attributes.edit_masks import MASK_STRIDE
from ganshift.models.photo.backbone import STRIDES, whole_cells
from ganshift.models.photo.discriminator import BANKED_STAGES, Edits, patch_weights
from ganshift.models.photo.features import (
    Content,
    Encoded,
    change_costs,
    clipped,
    encoded,
    references,
    unit_patches,
)

LEAST_SPAN, MOST_SPAN, LARGEST_SHIFT = 0.84, 1.08, 1 / 32  # fractions of the frame, in a view
LARGEST_HOLE, SQUARE_REACH, SQUARE_EDGE = 0.4, 0.25, 0.06  # fractions of the frame
REPULSION = 0.6
OVERSHOOT = 0.15  # half of all real images lie short of their value's mean, where an edit is hard to see
PERSONAL = 0.5  # the fraction of what sets a source apart from its value's mean that its target keeps
EXPECTED_WAY = 1.5  # how far a source's patch should move, where 1 is from one value's mean to the other's
TONE, MOVES, PIXELS, CLASSES = 1, 0.15, 0.5, 5  # their weights beside those of features


class View:
    """Zooms and shifts each sample. The losses see only that, so no pattern on a fixed grid fools them."""

    def __init__(self, draws: Tensor) -> None:
        self._span = LEAST_SPAN + (MOST_SPAN - LEAST_SPAN) * draws[:, 2:3]
        self._shifts = ((2 * draws[:, :2] - 1) * LARGEST_SHIFT).split(1, 1)

    def __call__(self, maps: Tensor) -> Tensor:
        """Bilinearly, and by matrices, since `grid_sample` has no deterministic gradient."""
        matrices = []
        for size, fraction in zip(maps.shape[2:], self._shifts, strict=True):
            cells, last = torch.arange(size, device=maps.device), size - 1
            wanted = (cells - last / 2) * self._span + last / 2 + fraction * size
            places = (last - (last - wanted.abs()).abs()).clamp(0, last)  # the edge is mirrored
            matrices.append((1 - (places[:, :, None] - cells).abs()).relu())
        down, across = matrices
        with without_autocast(maps):
            rows = torch.einsum("nyh,nchw->ncyw", down, maps.to(down.dtype))
            return torch.einsum("ncyw,nxw->ncyx", rows, across)


class Fake:
    """Each source with its reference's value and style in one group.

    If it `inpaints`, a part of the reference is pasted over the source, and the generator must undo that.
    """

    def __init__(self, networks: Networks, batch: Batch, *, inpaints: bool, mutual: bool) -> None:
        self.networks, self.batch, self.view = networks, batch, View(batch.augments[:, 1])
        generator, encoder, self._mutual = networks.generator, networks.style_encoder, mutual
        self.edited = torch.ones_like(batch.source_label) if batch.edited is None else batch.edited.long()
        self.own, self.target = (
            ((each + encoder.pick.first_heads) * self.edited).sum(1)
            for each in (batch.source_label, batch.target_label)
        )
        self.edits = Edits(self.own[:, None], self.target[:, None])
        self.changes, self.inpaints = self.edits.changes, inpaints
        self.asked = self.edits._replace(target=self.edits.own) if inpaints else self.edits

        self.source = start = self._encode(whole_cells(batch.source))
        self.reference = references(batch, self.source, self._encode, mutual)
        model, label = self.reference, batch.target_label
        mask, core = (
            self._at_cells(each[self.own, None])
            for each in (generator.edit_masks.soft(), generator.edit_masks.cores())
        )
        if inpaints:
            core = _hole(core, batch.augments[:, 0, :2])
            pasted = (
                F.interpolate(core, scale_factor=MASK_STRIDE, mode="bilinear")
                * self.changes[:, None, None, None]
            )
            start = self._encode(self._decided(self.source.image.lerp(model.image, pasted)))
            model, label = self.source, batch.source_label
        self.style = batch.only_edited(encoder.read(*model, label), networks.arch)
        image, _, self.flow = generator.generate(
            Content(*start, None if batch.mask is None else whole_cells(batch.mask)), self.style
        )
        self.undecided = clipped(warped(clipped(image), self.flow))
        self.image = self._decided(self.undecided)

        # A view blurs a little, which must not give the fakes away.
        self.real, self.seen = (self._through(self.view, each) for each in (self.source.image, self.image))
        self.mask, self.core = self.view(mask), self.view(core)
        self.prices = self.view(self._at_cells(networks.discriminator.prices.maps[self.own]))

    @cached_property
    def means(self) -> list[tuple[Tensor, Tensor]]:
        """By stage, the mean features of each source's value and of its target, as seen."""
        stages = (each.maps for each in self.networks.discriminator.means)
        return [(self.view(maps[self.own]), self.view(maps[self.target])) for maps in stages]

    def seen_reference(self) -> tuple[Encoded, Tensor]:
        """And its mask, in the view that it has as a source."""
        view = View(self.batch.augments[:, 0])
        seen = references(self.batch, self.real, partial(self._through, view), self._mutual)
        return seen, view(self._at_cells(self.networks.generator.edit_masks.soft()[self.own, None]))

    def _through(self, view: View, image: Tensor) -> Encoded:
        return self._encode(self._decided(view(self.networks.discriminator.windowed(image, self.own))))

    def _encode(self, image: Tensor) -> Encoded:
        return encoded(image, self.networks.generator.features)

    def _decided(self, image: Tensor) -> Tensor:
        return straight_through(image) if self.networks.arch.model.edits_masks else image

    def _at_cells(self, maps: Tensor) -> Tensor:
        """Images that are not aligned have maps of one cell."""
        return maps.expand(-1, -1, *(size // MASK_STRIDE for size in self.source.image.shape[2:]))


def _hole(core: Tensor, draws: Tensor) -> Tensor:
    """Of a large mask only a square, or nothing would tell whose face it was. Two numbers place it."""
    centres = SQUARE_REACH + (1 - 2 * SQUARE_REACH) * draws
    distances = (
        (torch.linspace(0, 1, size, device=core.device) - centre[:, None]).abs()
        for size, centre in zip(core.shape[2:], centres.unbind(1), strict=True)
    )
    rows, columns = (((SQUARE_REACH - each) / SQUARE_EDGE + 0.5).clamp(0, 1) for each in distances)
    is_small = core.mean((1, 2, 3), keepdim=True) < LARGEST_HOLE
    return core.where(is_small, core * rows[:, None, :, None] * columns[:, None, None, :])


def neighbours(fake: Fake) -> Tensor:
    """Draws each patch to a real one from under the target's mask, which also suits the source."""
    terms = []
    for stage, bank in zip(BANKED_STAGES, fake.networks.discriminator.banks, strict=True):
        (start, end), patches = fake.means[stage], unit_patches(fake.seen.features[stage])
        expected = unit_patches(fake.real.features[stage] + EXPECTED_WAY * (end - start))
        attraction = bank.attraction(patches, expected, fake.own, fake.target, REPULSION)
        weights = patch_weights(fake.mask, STRIDES[stage])
        terms.append((fake.changes * (1 - (weights * attraction).sum(1))).mean())
    return torch.stack(terms).sum()


def contrast(fake: Fake) -> Tensor:
    """The fraction of the way from its own value's mean features to the target's that an output has left.

    Any first step along it earns something, where the discriminator would punish half a pair of eyeglasses.
    It counts by cell, so that a caricature of one eye cannot make up for the other.
    """
    terms = []
    for stage, (start, end) in enumerate(fake.means):
        output, source, core = (
            _like(start, each) for each in (fake.seen.features[stage], fake.real.features[stage], fake.core)
        )
        direction, aim = (end - start) * core, end + PERSONAL * (source - start) + OVERSHOOT * (end - start)
        left = (direction * (aim - output)).sum(1).relu().sum((1, 2))
        terms.append((fake.changes * left / ((direction * (end - start)).sum((1, 2, 3)) + 1e-6)).mean())
    return torch.stack(terms).mean()


def content(fake: Fake) -> Tensor:
    """The change in tone and in features, at each cell's price. It keeps the skin's colour, and the nose.

    Long moves cost too, or a hat would be made room for by stretching the skull.
    """
    tones = (
        F.avg_pool2d(fake.networks.generator.picture(each.image), MASK_STRIDE)
        for each in (fake.seen, fake.real)
    )
    changes = torch.cat([TONE * change_costs(*tones), fake.core * _feature_distances(fake, (1, 2))], 1)
    costs = _per_area(fake.prices * changes, fake.core)
    if fake.flow is None:
        return costs
    moves = (fake.flow / fake.networks.generator.flow_head.most_pixels).square()
    return costs + MOVES * _per_area(F.avg_pool2d(moves, MASK_STRIDE), fake.core)


def style(fake: Fake) -> Tensor:
    """The distance between the output's appearance code and its reference's."""
    codes, both = fake.networks.style_encoder.codes, [(fake.seen, fake.mask), fake.seen_reference()]
    found, asked = (codes(*image, fake.edits.target, mask) for image, mask in both)
    return (found - asked).square().sum((1, 2)).mean()


def inpainting(fake: Fake) -> Tensor:
    """The distance to the source, where that was lost.

    Here the answer is known, and is a real image. That teaches what eyes and mouths look like far sooner
    than the discriminator can.
    """
    output, source = (fake.networks.generator.picture(each.image) for each in (fake.seen, fake.real))
    pixels, hole = F.avg_pool2d((output - source).abs().mean(1, keepdim=True), MASK_STRIDE), fake.core + 0.01
    distance = _per_area(hole * (PIXELS * pixels + _feature_distances(fake, range(len(STRIDES)))), hole)
    if not fake.networks.arch.model.edits_masks:
        return distance
    # Only a cross-entropy still has a gradient where the generator is sure of the wrong class.
    return distance + CLASSES * mask_distance(fake.undecided, fake.source.image)


def outline(fake: Fake) -> Tensor:
    """A mask without a hat should get its reference's. No other term can start a class from nothing."""
    source, reference = fake.source.image, fake.reference.image
    edited = (fake.edited[:, :, None] * fake.networks.generator.softmax.editable).amax(1)[:, :, None, None]
    own, given = ((edited * each).sum(1, keepdim=True) for each in (source, reference))
    wanted, adds = source.lerp(reference, given), 1 - own.amax((2, 3), keepdim=True)
    return -(adds * ((fake.undecided * wanted).sum(1, keepdim=True) + LEAST_PROBABILITY).log()).mean()


def _feature_distances(fake: Fake, stages: Iterable[int]) -> Tensor:
    """Between the output and the source, in each cell of the edit masks."""
    apart = (
        (fake.seen.features[stage] - fake.real.features[stage]).abs().mean(1, keepdim=True)
        for stage in stages
    )
    return torch.stack([_like(fake.core, each) for each in apart]).mean(0)


def _per_area(costs: Tensor, core: Tensor) -> Tensor:
    """So that a small attribute counts as much as a large one."""
    return (costs.sum((1, 2, 3)) / core.sum((1, 2, 3))).mean()


def _like(maps: Tensor, other: Tensor) -> Tensor:
    """In as many cells as the `maps` have."""
    other, (rows, columns) = other.to(maps.dtype), maps.shape[2:]
    if other.shape[2] < rows:
        return F.interpolate(other, (rows, columns))
    return F.avg_pool2d(other, (other.shape[2] // rows, other.shape[3] // columns))
