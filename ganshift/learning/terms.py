"""The table of which update minimises which loss terms, after those that have no module of their own.

A term takes its update's pass and gives a mean over the samples, or None where it does not apply. It
compares nothing across samples, so that it does not depend on how a batch is shared out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning import attribute_losses, attribute_terms, photo_losses
from ganshift.learning.batch import Batch
from ganshift.learning.dials import Course, step_number
from ganshift.learning.fakes import latent_style, only_edited, reference_style
from ganshift.learning.mask_distance import mask_distance
from ganshift.learning.passes import (
    AttributeDiscriminatorPass,
    AttributeGeneratorPass,
    DiscriminatorPass,
    GeneratorPass,
    PaintCriticPass,
    PainterPass,
    Pass,
    PhotoDiscriminatorPass,
    PhotoGeneratorPass,
    PhotoPaintCriticPass,
    PhotoPainterPass,
    RepairPass,
    SegmenterPass,
    r1_period,
)
from ganshift.settings.presets import has_regions

COARSE_CELLS = 8  # along the shorter side
NEARLY_SHUT = -4  # the logit of a gate that lets 2% through
CONTENT_RAMP = 200  # steps; at full weight from the start, `photo` can settle on copying
REPAIR_PIXELS, REPAIR_FEATURES, REALISM = 10, 20, 0.6


@dataclass(frozen=True)
class Term:
    name: str
    function: Callable[[Any], Tensor | None]
    weight: float | Callable[[Settings], float] | None = None
    """By default, the setting `loss.<name>`."""
    period: Callable[[Settings], int] = lambda _: 1
    """It counts on every n-th step, at n times its weight."""
    first_step: int = 1
    ramp: Course | None = None
    """A factor on the weight, by step."""
    always: bool = False
    """It is computed and recorded even at a weight of zero."""

    def is_on(self, settings: Settings) -> bool:
        return self.always or bool(self.weight_in(settings))

    def is_due(self, settings: Settings, step: int) -> bool:
        return self.is_on(settings) and (step - self.first_step) % self.period(settings) == 0

    def weight_in(self, settings: Settings) -> float:
        if self.weight is None:
            return settings.get(f"loss.{self.name}")
        return self.weight(settings) if callable(self.weight) else self.weight


def d_real(p: DiscriminatorPass) -> Tensor:
    return F.softplus((p.fake_logits if p.loss.relativistic else 0) - p.real_logits).mean()


def d_fake(p: DiscriminatorPass) -> Tensor:
    return F.softplus(p.fake_logits - (p.real_logits if p.loss.relativistic else 0)).mean()


def d_patches(p: DiscriminatorPass) -> Tensor | None:
    if not p.real_patches.numel():
        return None
    return F.softplus(-p.real_patches).mean() + F.softplus(p.fake_patches).mean()


def r1(p: DiscriminatorPass) -> Tensor:
    return p.context.updater.input_gradient(p.real_logits.mean(1), p.real).square().sum() / len(p.real) / 2


def adversarial(p: GeneratorPass) -> Tensor:
    with torch.no_grad():
        real_logits = p.networks.discriminator(*p.reals()) if p.loss.relativistic else 0
    return _over_groups(F.softplus(real_logits - p.logits), p.batch)


def patches(p: GeneratorPass) -> Tensor | None:
    return _over_groups(F.softplus(-p.patches).mean(2), p.batch) if p.patches.numel() else None


def style(p: GeneratorPass) -> Tensor:
    found = p.networks.style_encoder(p.fake.image, p.batch.target_label)
    return F.l1_loss(only_edited(found, p.networks, p.batch), p.fake.style)


def diversity(p: GeneratorPass) -> Tensor:
    cell = min(p.source.shape[2:]) // COARSE_CELLS if p.loss.coarse_diversity else 1
    return _pooled_l1(p.fake.image, p.fake.restyled(p.fake.style_source, 1), cell)


def cycle(p: GeneratorPass) -> Tensor:
    networks, batch, model = p.networks, p.batch, p.networks.arch.model
    with torch.set_grad_enabled(p.train_encoder):
        own_style = networks.style_encoder(batch.source, batch.source_label)
    # Else the edit would leave traces of what it removes, to find its way back by.
    start = p.fake.image.detach() if model.blend else p.fake.image
    back = networks.generator(start, only_edited(own_style, networks, batch), batch.mask)
    if model.edits_masks:
        return mask_distance(back, batch.source)
    return _pooled_l1(back, batch.source, p.loss.cycle_cell)


def imitation(p: GeneratorPass) -> Tensor:
    """The energy score, which is least where latent styles are distributed as those of references are."""
    first, second = (latent_style(p.networks, p.batch, which) for which in (0, 1))
    read = reference_style(p.networks, p.batch, 0)
    gaps = (only_edited(gap, p.networks, p.batch) for gap in (first - read, second - read, first - second))
    from_first, from_second, between = (gap.norm(dim=1) for gap in gaps)
    return (from_first + from_second - between).mean()


def content(p: GeneratorPass) -> Tensor:
    moved = (p.fake.image - p.source).abs().mean((1, 2, 3))
    to_references = (p.batch.references - p.source[:, None]).abs().mean((1, 2, 3, 4))
    return (moved - p.loss.content_slack * to_references).relu().mean()


def gate(p: GeneratorPass) -> Tensor | None:
    return None if p.fake.gate is None else F.softplus(NEARLY_SHUT - p.fake.gate).mean()


def photo_fake(p: PhotoDiscriminatorPass) -> Tensor:
    of_reals = p.real_logits, p.real_label, p.other_label
    return photo_losses.fake(p.fake_logits, p.batch.target_label, *of_reals, p.loss.smoothing)


def photo_adversarial(p: PhotoGeneratorPass) -> Tensor:
    return photo_losses.adversarial(p.networks.discriminator.all_heads(*p.fake.shifted), *p.labels)


def neighbours(p: PhotoGeneratorPass) -> Tensor:
    banks = p.networks.discriminator.banks
    return photo_losses.neighbours(p.fake.shifted.features, banks, *p.labels, p.shifted_subject)


def structure(p: PhotoGeneratorPass) -> Tensor:
    return photo_losses.structure(p.fake.shifted.features, p.fake.source.features, p.fake.shifts)


def photo_cycle(p: PhotoGeneratorPass) -> Tensor | None:
    if p.networks.arch.direction:
        return None
    return F.l1_loss(*p.fake.cycled(p.batch.source_label, p.loss.cycle_crop, p.context.dials[step_number]))


def photo_partner(p: PhotoGeneratorPass) -> Tensor | None:
    if not p.context.settings.data.paired:
        return None
    fake = p.fake
    return photo_losses.partner(fake.image, fake.shifted.features, *fake.reference, fake.shifts)


def partner(p: GeneratorPass) -> Tensor | None:
    return F.l1_loss(p.fake.image, p.batch.references[:, 0]) if p.context.settings.data.paired else None


def out_of_range(p: Any) -> Tensor:
    return F.relu(p.fake.unclipped.abs() - 1).mean()


def passes_for_real(logits: Sequence[Tensor], sign: int, smoothing: float = 0) -> Tensor:
    """Summed over critics. With -1, the loss of failing to."""
    return torch.stack([(F.softplus(-sign * each) + smoothing * sign * each).mean() for each in logits]).sum()


def painted_features(p: PhotoPainterPass) -> Tensor:
    return torch.stack(list(map(F.l1_loss, p.fake.shifted.features, p.fake.real.features))).mean()


def feature_matching(p: PainterPass) -> Tensor:
    return torch.stack(list(map(F.l1_loss, p.features, p.real_features))).mean()


def coverage(p: PainterPass) -> Tensor:
    """How far each real style is from the nearest of some random ones (Li and Malik 2018)."""
    codes = torch.cat([p.batch.codes.roll(shift, 2) for shift in range(p.batch.codes.shape[2])], 1)
    distances = (p.networks.painter.mapping(codes) - p.styles.detach()[:, None]).square().mean(3).amin(1)
    return (distances * p.mask.amax((2, 3))).mean()


def _cross_entropy(p: Pass, heads: Tensor, label: Tensor) -> Tensor:
    """Over each group's heads: (samples, groups)."""
    groups = zip(heads[:, :, 0].split(p.networks.arch.groups.sizes, dim=1), label.T, strict=True)
    return torch.stack([F.cross_entropy(*each, reduction="none") for each in groups], 1)


def _pooled_l1(one: Tensor, other: Tensor, cell: int) -> Tensor:
    """Between the means of squares that are `cell` pixels wide."""
    if cell <= 1:
        return F.l1_loss(one, other)
    return F.avg_pool2d(one - other, min(cell, *one.shape[2:])).abs().mean()


def _over_groups(losses: Tensor, batch: Batch) -> Tensor:
    """Half the mean over all groups and half over the edited ones, which many groups would drown."""
    if batch.edited is None:
        return losses.mean()
    return (losses.mean() + ((losses * batch.edited).sum(1) / batch.edited.sum(1)).mean()) / 2


def _rising(_: Settings, step: int) -> float:
    return min(1, step / CONTENT_RAMP)


RANGE = Term("range", out_of_range, 20)
TERMS: dict[type[Pass], tuple[Term, ...]] = {
    DiscriminatorPass: (
        Term("real", d_real, 1),
        Term("fake", d_fake, 1),
        Term("patches", d_patches, lambda s: float(s.model.patch_heads)),
        Term("r1", r1, period=r1_period, always=True),
        Term("classify", lambda p: _cross_entropy(p, p.real_heads, p.real_label).mean()),
    ),
    GeneratorPass: (
        Term("adversarial", adversarial, 1),
        Term("patches", patches, lambda s: float(s.model.patch_heads)),
        # At a period of 2, these two take turns with the cycle.
        Term("style", style, period=lambda s: s.loss.style_every, first_step=0, always=True),
        Term(
            "diversity",
            diversity,
            period=lambda s: s.loss.style_every,
            first_step=0,
            ramp=lambda s, step: -max(0, 1 - (step - 1) / s.loss.diversity_steps),  # it is maximised
            always=True,
        ),
        Term("cycle", cycle, period=lambda s: s.loss.cycle_every),
        Term("imitation", imitation),
        Term("content", content),
        Term("partner", partner),
        Term("classify", lambda p: _over_groups(_cross_entropy(p, p.heads, p.batch.target_label), p.batch)),
        Term("gate", gate),
    ),
    PhotoDiscriminatorPass: (
        Term("real", lambda p: photo_losses.real(p.real_logits, p.real_label, p.loss.smoothing), 1),
        Term("fake", photo_fake, 1),
    ),
    PhotoGeneratorPass: (
        Term("adversarial", photo_adversarial, 1),
        Term("neighbours", neighbours, always=True),
        Term(
            "content",
            lambda p: photo_losses.content(p.fake.image, p.source, p.fake.subject),
            ramp=_rising,
            always=True,
        ),
        Term("structure", structure, always=True),
        Term(
            "style", lambda p: photo_losses.style(p.found_style, p.fake.style, p.shifted_subject), always=True
        ),
        RANGE,
        Term("cycle", photo_cycle),
        Term("partner", photo_partner),
    ),
    AttributeDiscriminatorPass: (
        Term("real", attribute_terms.real, 1),
        Term("fake", attribute_terms.not_real, 1),
    ),
    AttributeGeneratorPass: (
        Term("adversarial", attribute_terms.adversarial, 1),
        Term("neighbours", lambda p: attribute_losses.neighbours(p.fake, p.networks), always=True),
        Term(
            "contrast",
            lambda p: attribute_losses.contrast(p.fake, p.networks),
            always=True,
            ramp=attribute_terms.while_starting,
        ),
        Term("others_kept", lambda p: attribute_losses.others_kept(p.fake, p.networks), always=True),
        Term(
            "content",
            lambda p: attribute_losses.content(p.fake, p.networks),
            always=True,
            ramp=attribute_terms.once_started,
        ),
        Term(
            "structure",
            lambda p: attribute_losses.structure(p.fake, p.networks),
            always=True,
            ramp=attribute_terms.once_started,
        ),
        Term(
            "style",
            lambda p: attribute_losses.style(p.fake, p.networks),
            always=True,
            ramp=attribute_terms.once_started,
        ),
        Term("outline", attribute_terms.outline, 60),
        RANGE,
    ),
    RepairPass: (
        Term("repair_realism", attribute_terms.repair_realism, REALISM),
        Term("repair_pixels", attribute_terms.repair_pixels, REPAIR_PIXELS),
        Term("repair_features", attribute_terms.repair_features, REPAIR_FEATURES),
        RANGE,
    ),
    PhotoPaintCriticPass: (
        Term("critic_real", lambda p: passes_for_real(p.real_logits, 1, p.loss.smoothing), 1),
        Term("critic_fake", lambda p: passes_for_real(p.fake_logits, -1, p.loss.smoothing), 1),
    ),
    PhotoPainterPass: (
        Term("painting", lambda p: F.l1_loss(p.fake.image, p.fake.photo), always=True),
        Term("matching", painted_features, lambda s: s.loss.painting),
        Term("realism", lambda p: passes_for_real(p.logits, 1), REALISM),
        RANGE,
    ),
    PaintCriticPass: (
        Term("critic_real", lambda p: F.softplus(-p.real_logits).mean(), 1),
        Term("critic_fake", lambda p: F.softplus(p.fake_logits).mean(), 1),
    ),
    PainterPass: (
        Term("painting", lambda p: F.l1_loss(p.painted, p.photo), lambda s: 2 * s.loss.painting, always=True),
        Term("matching", feature_matching, lambda s: s.loss.painting, always=True),
        Term("realism", lambda p: F.softplus(-p.logits).mean(), 1),
        Term("coverage", coverage, 1),
    ),
    SegmenterPass: (Term("segmentation", lambda p: mask_distance(p.probabilities, p.mask), 1),),
}


def editor_terms(*, photo: bool, regions: bool) -> list[Term]:
    passes: tuple[type[Pass], ...] = DiscriminatorPass, GeneratorPass
    if photo and regions:
        passes = AttributeDiscriminatorPass, AttributeGeneratorPass, RepairPass
    elif photo:
        passes = PhotoDiscriminatorPass, PhotoGeneratorPass
    return [term for each in passes for term in TERMS[each]]


def names_in_use(settings: Settings, *, photo: bool) -> set[str]:
    """While a term is off, a user's loss may have its name."""
    return {
        term.name for term in editor_terms(photo=photo, regions=has_regions(settings)) if term.is_on(settings)
    }


def term_names(*, photo: bool) -> set[str]:
    return {term.name for regions in (False, True) for term in editor_terms(photo=photo, regions=regions)}
