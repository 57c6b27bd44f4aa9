"""The table of which update minimises which loss terms.

A term takes its update's pass and gives a mean over the samples, or None where it does not apply. It
compares nothing across samples, so that it does not depend on how a batch is shared out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning import attribute_losses, attribute_terms, losses, photo_losses, value_probes
from ganshift.learning.dials import StepFunction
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

CONTENT_RAMP = 200  # steps; at full weight from the start, `photo` can settle on copying
REPAIR_PIXELS, REPAIR_FEATURES, REALISM = 10, 20, 0.6
OUT_OF_RANGE, OUTLINE = 20, 60


@dataclass(frozen=True)
class Term:
    name: str
    function: Callable[[Any], Tensor | None]
    weight: float | Callable[[Settings], float] | None = None
    """By default, the setting `loss.<name>`."""
    period: Callable[[Settings], int] = lambda _: 1
    """It counts on every n-th step, at n times its weight."""
    first_step: int = 1
    ramp: StepFunction | None = None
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


def _rising(_: Settings, step: int) -> float:
    return min(1, step / CONTENT_RAMP)


RANGE = Term("range", losses.out_of_range, OUT_OF_RANGE)
TERMS: dict[type[Pass], tuple[Term, ...]] = {
    DiscriminatorPass: (
        Term("real", losses.d_real, 1),
        Term("fake", losses.d_fake, 1),
        Term("patches", losses.d_patches, lambda s: float(s.model.patch_heads)),
        Term("r1", losses.r1, period=r1_period, always=True),
        Term("classify", lambda p: losses.cross_entropy(p, p.real_heads, p.real_label).mean()),
    ),
    GeneratorPass: (
        Term("adversarial", losses.adversarial, 1),
        Term("patches", losses.patches, lambda s: float(s.model.patch_heads)),
        # At a period of 2, these two take turns with the cycle.
        Term("style", losses.style, period=lambda s: s.loss.style_every, first_step=0, always=True),
        Term(
            "diversity",
            losses.diversity,
            period=lambda s: s.loss.style_every,
            first_step=0,
            ramp=lambda s, step: -max(0, 1 - (step - 1) / s.loss.diversity_steps),  # it is maximised
            always=True,
        ),
        Term("cycle", losses.cycle, period=lambda s: s.loss.cycle_every),
        Term("imitation", losses.imitation),
        Term("content", losses.content),
        Term("partner", losses.partner),
        Term(
            "classify",
            lambda p: losses.over_groups(losses.cross_entropy(p, p.heads, p.batch.target_label), p.batch),
        ),
        Term("gate", losses.gate),
    ),
    PhotoDiscriminatorPass: (
        Term("real", lambda p: photo_losses.real(p.real_logits, p.real_label, p.loss.smoothing), 1),
        Term("fake", losses.photo_fake, 1),
    ),
    PhotoGeneratorPass: (
        Term("adversarial", losses.photo_adversarial, 1),
        Term("neighbours", losses.neighbours, always=True),
        Term(
            "content",
            lambda p: photo_losses.content(p.fake.image, p.source, p.fake.subject),
            ramp=_rising,
            always=True,
        ),
        Term("structure", losses.structure, always=True),
        Term(
            "style", lambda p: photo_losses.style(p.found_style, p.fake.style, p.shifted_subject), always=True
        ),
        RANGE,
        Term("cycle", losses.photo_cycle),
        Term("partner", losses.photo_partner),
    ),
    AttributeDiscriminatorPass: (
        Term("real", attribute_terms.real, 1),
        Term("fake", attribute_terms.not_real, 1),
    ),
    AttributeGeneratorPass: (
        Term("adversarial", attribute_terms.adversarial, 1, ramp=attribute_terms.as_critics_take_over),
        Term(
            "neighbours",
            lambda p: attribute_losses.neighbours(p.fake, p.networks),
            always=True,
            ramp=attribute_terms.as_neighbours_give_way,
        ),
        Term(
            "contrast",
            lambda p: attribute_losses.contrast(p.fake, p.networks),
            always=True,
            ramp=attribute_terms.while_starting,
        ),
        Term(
            "traces", lambda p: attribute_losses.traces(p.fake, p.networks), ramp=attribute_terms.once_started
        ),
        Term("probe", lambda p: value_probes.probe(p.fake, p.networks), ramp=attribute_terms.started),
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
            ramp=attribute_terms.once_drawn,
        ),
        Term("outline", attribute_terms.outline, OUTLINE),
        RANGE,
    ),
    RepairPass: (
        Term("repair_realism", attribute_terms.repair_realism, lambda s: 1 if s.model.locates else REALISM),
        Term("repair_pixels", attribute_terms.repair_pixels, REPAIR_PIXELS),
        Term("repair_features", attribute_terms.repair_features, REPAIR_FEATURES),
        RANGE,
    ),
    PhotoPaintCriticPass: (
        Term("critic_real", lambda p: losses.passes_for_real(p.real_logits, 1, p.loss.smoothing), 1),
        Term("critic_fake", lambda p: losses.passes_for_real(p.fake_logits, -1, p.loss.smoothing), 1),
    ),
    PhotoPainterPass: (
        Term("painting", lambda p: F.l1_loss(p.fake.image, p.fake.photo), always=True),
        Term("matching", losses.painted_features, lambda s: s.loss.painting),
        Term("realism", lambda p: losses.passes_for_real(p.logits, 1), REALISM),
        RANGE,
    ),
    PaintCriticPass: (
        Term("critic_real", lambda p: F.softplus(-p.real_logits).mean(), 1),
        Term("critic_fake", lambda p: F.softplus(p.fake_logits).mean(), 1),
    ),
    PainterPass: (
        Term("painting", lambda p: F.l1_loss(p.painted, p.photo), lambda s: 2 * s.loss.painting, always=True),
        Term("matching", losses.feature_matching, lambda s: s.loss.painting, always=True),
        Term("realism", lambda p: F.softplus(-p.logits).mean(), 1),
        Term("coverage", losses.coverage, 1),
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
