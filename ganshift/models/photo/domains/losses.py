"""The generator's work on a training batch of domains, and the losses that read it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import shift
from ganshift.models.method import Batch
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import STRIDES, whole_cells
from ganshift.models.photo.discriminator import BANKED_STAGES, Edits, PatchBank
from ganshift.models.photo.features import (
    STRUCTURE_STAGES,
    Content,
    Encoded,
    change_costs,
    channels_last,
    clipped,
    encoded,
    moved,
    references,
    unit_patches,
)
from ganshift.models.photo.localiser import foreground_of

LARGEST_SHIFT = 1 / 16
REPULSION = 0.4
FAITHFULNESS = 0.7  # at twice this, a painting looks like a photo on canvas
FOREGROUNDS_FREEDOM = 0.7  # the fraction of `content` that it is spared
STYLE_FADES_BELOW = 0.15  # the fraction of the image that the foreground fills
CYCLE_CROP = 0.5  # of each side, which saves time
PARTNER_PIXELS = 0.5


class Fake:
    """Each source in its reference's style. `from_afar`, the losses see both at half of their size.

    Seen only up close, the finest stripes that pass would cover an animal of any size.
    """

    def __init__(
        self, networks: Networks, batch: Batch, *, mutual: bool, small_foreground: float, from_afar: bool
    ) -> None:
        generator, encoder = networks.generator, networks.style_encoder

        def encode(image: Tensor) -> Encoded:
            return encoded(image, generator.backbone)

        self.batch, self.source = batch, encode(whole_cells(batch.source))
        self.edits = Edits(batch.source_label, batch.target_label)
        self.reference = references(batch, self.source, encode, mutual)
        self.style = encoder.read(*self.reference, batch.target_label)
        mask = None if batch.mask is None else whole_cells(batch.mask)
        # With its noise always in one place, the generator could learn a motif by heart.
        self.unclipped = generator.generate(Content(*self.source, mask), self.style, batch.augments[:, 0, :2])
        # Where the whole frame must change, inward gradients alone would keep the source's brightness.
        self.image = seen = clipped(self.unclipped, inward=networks.arch.model.subjects)
        self.shifts = (2 * batch.augments[:, 1, :2] - 1) * LARGEST_SHIFT
        self.foreground: Tensor | None = None
        """Each patch's fraction of the source's, if the model finds one: (samples, 1, rows, columns)."""
        self.seen_foreground: Tensor | None = None
        if encoder.localiser:
            self.foreground = foreground_of(encoder.localiser(self.source.features, batch.source_label))
            self.seen_foreground = moved(self.foreground, self.shifts)
            self.seen_foreground = _halved(self.seen_foreground) if from_afar else self.seen_foreground
            seen = _spare_background(self.image, self.foreground, small_foreground)
        seen, self.from_afar = shift(seen, self.shifts), from_afar
        self.real, self.seen_reference = self.source, self.reference
        if from_afar:
            self.real = encode(_halved(self.source.image))
            self.seen_reference = references(batch, self.real, lambda each: encode(_halved(each)), mutual)
        self.seen = encode(_halved(seen) if from_afar else seen)
        """The output moved by `shifts`, so that a pattern on the backbone's grid earns nothing."""


def neighbours(networks: Networks, fake: Fake) -> Tensor:
    """Draws each patch to the most similar real one of the target, and from that of the source's domain.

    Unlike a discriminator's, this pull is right from the first step, and never fades. It is three times as
    strong on the foreground as beside it.
    """
    terms, (own, target), foreground = [], fake.edits, fake.seen_foreground
    repulsion = REPULSION * (own != target)[:, :, None]
    for stage, bank in zip(BANKED_STAGES, networks.discriminator.banks, strict=True):
        patches = unit_patches(fake.seen.features[stage])
        expected = _expected(bank, fake, stage) if networks.arch.model.palettes else 0
        attraction = bank.attraction(patches, expected, own[:, 0], target[:, 0], repulsion)
        cell = STRIDES[stage] // STRIDES[1]
        weights = 1 if foreground is None else 0.5 + F.avg_pool2d(foreground, cell).flatten(1)
        terms.append(1 - (weights * attraction).mean())
    return torch.stack(terms).sum()


def _expected(bank: PatchBank, fake: Fake, stage: int) -> Tensor:
    """The source's patches, moved as far as the domains' means differ, which suits only a whole frame."""
    means, (own, target) = bank.patches.mean(1), fake.edits
    return FAITHFULNESS * (
        unit_patches(moved(fake.real.features[stage], fake.shifts)) + means[target] - means[own]
    )


def content(fake: Fake) -> Tensor:
    costs = change_costs(fake.image, fake.source.image)
    if fake.foreground is not None:
        costs = costs * (
            1 - FOREGROUNDS_FREEDOM * F.interpolate(fake.foreground, costs.shape[2:], mode="bilinear")
        )
    return costs.mean()


def structure(fake: Fake) -> Tensor:
    """The change in which patches resemble which (Kolkin et al. 2019)."""
    terms = []
    for stage in STRUCTURE_STAGES:
        after = unit_patches(fake.seen.features[stage])
        before = unit_patches(moved(fake.real.features[stage], fake.shifts))
        terms.append((after @ after.mT - before @ before.mT).to(after.dtype).abs().mean())
    return torch.stack(terms).sum()


def style(networks: Networks, fake: Fake) -> Tensor:
    """It fades as the foreground shrinks. Otherwise an empty field would be painted to meet the style."""
    foreground = fake.seen_foreground
    found = networks.style_encoder.read(*fake.seen, fake.edits.target, foreground)
    presence = 1 if foreground is None else (foreground.mean((1, 2, 3)) / STYLE_FADES_BELOW).clamp(max=1) ** 2
    return (presence * (found - fake.style).square().sum(1)).mean()


def cycle(networks: Networks, fake: Fake, step: float | Tensor) -> Tensor:
    """A crop of the output, translated back in the source's own style, against that of the source."""
    own_style = networks.style_encoder.read(*fake.source, fake.edits.own)
    maps = [shift(fake.source.image, fake.shifts), fake.seen.image, *fake.seen.features]
    source, output, *features = map(channels_last, crops(maps, CYCLE_CROP, step))
    return F.l1_loss(networks.generator.generate(Content(output, features), own_style), source)


def partner(fake: Fake) -> Tensor:
    """Pixels alone would blur whatever the source does not tell."""
    stages = zip(fake.seen.features, fake.seen_reference.features, strict=True)
    in_features = torch.stack([(own - moved(true, fake.shifts)).abs().mean() for own, true in stages]).mean()
    return PARTNER_PIXELS * F.l1_loss(fake.image, fake.reference.image) + in_features


def crops(maps: list[Tensor], fraction: float, step: float | Tensor) -> list[Tensor]:
    """The same part of each, in whole cells of the last. Steps take the possible places in turn."""
    for axis in (2, 3):
        cells = maps[-1].shape[axis]
        length = max(1, round(fraction * cells))
        step, start = step // (cells - length + 1), step % (cells - length + 1)
        chosen = (torch.arange(length, device=maps[0].device) + start).long()
        maps = [
            each.unflatten(axis, (cells, -1)).index_select(axis, chosen).flatten(axis, axis + 1)
            for each in maps
        ]
    return maps


def _halved(maps: Tensor) -> Tensor:
    """The weights 1, 3, 3, 1 keep fine stripes from turning into wide ones."""
    maps = F.pad(maps, (1, 1, 1, 1), "replicate")
    for stride in (1, 1, 2):
        maps = F.avg_pool2d(maps, 2, stride)
    return maps


def _spare_background(image: Tensor, foreground: Tensor, small: float) -> Tensor:
    """The same pixels. Beside a foreground that fills less than the fraction `small`, their gradient fades.

    The discriminator would otherwise reward painting a whole zebra into an empty field.
    """
    if not small:
        return image
    presence = (foreground.mean((1, 2, 3), keepdim=True) / small).clamp(max=1) ** 2
    passed = F.interpolate(presence + (1 - presence) * foreground, image.shape[2:], mode="bilinear")
    return image.detach().lerp(image, passed.to(image.dtype))
