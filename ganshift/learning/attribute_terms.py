"""The terms of attributes that read the critics, a reference or a repair, and their weights at the start."""

import numpy as np
import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning.attribute_losses import changes, in_hole, logistic
from ganshift.learning.mask_distance import LEAST_PROBABILITY, mask_distance
from ganshift.learning.passes import AttributeDiscriminatorPass, AttributeGeneratorPass, RepairPass
from ganshift.learning.photo_losses import CRITIC_WEIGHTS, OTHER_DOMAIN

STARTING = (600, 1500)  # the steps between which the terms of attributes go over to their lasting weights
SHORT_RUN = 2000
PAINT_ALONE, FULL_RUN = 2750, 5000  # the steps before a flow learns, which are fewer in a shorter run
OF_MASKS = 10  # a mask's distance counts all of the frame, and a photo's only the hole


def real(p: AttributeDiscriminatorPass) -> Tensor:
    return logistic(p.real_logits, p.fake.own, 1, p.fake.real_regions, p.fake.shares, p.loss.smoothing).sum()


def not_real(p: AttributeDiscriminatorPass) -> Tensor:
    """A real image counts as a fake of its partner's value, which teaches what sets the values apart."""
    fake, smoothing = p.fake, p.loss.smoothing
    fakes = logistic(p.fake_logits, fake.wanted, -1, fake.shifted_regions, fake.shares, smoothing)
    reals = logistic(p.real_logits, fake.other, -1, fake.real_regions, changes(fake), smoothing)
    return ((1 - OTHER_DOMAIN) * fakes + OTHER_DOMAIN * reals).sum()


def adversarial(p: AttributeGeneratorPass) -> Tensor:
    fake, regions = p.fake, p.fake.shifted_regions
    left = logistic(p.logits, fake.own, -1, regions, changes(fake))
    by_critic = logistic(p.logits, fake.other, 1, regions, fake.shares) + OTHER_DOMAIN * left
    return torch.stack([weight * each for weight, each in zip(CRITIC_WEIGHTS, by_critic, strict=True)]).sum()


def outline(p: AttributeGeneratorPass) -> Tensor | None:
    """A mask without a hat should get its reference's. The critics cannot start one from nothing."""
    if not p.networks.arch.model.edits_masks:
        return None
    own, given = map(p.fake.in_edited_classes, (p.source, p.fake.reference.image))
    wanted, adds = p.source.lerp(p.fake.reference.image, given), 1 - own.amax((2, 3), keepdim=True)
    return -(adds * ((p.fake.unclipped * wanted).sum(1, keepdim=True) + LEAST_PROBABILITY).log()).mean()


def repair_realism(p: RepairPass) -> Tensor:
    return logistic(p.logits, p.fake.own, 1, p.fake.shifted_regions, p.fake.shares).sum()


def repair_pixels(p: RepairPass) -> Tensor:
    if p.networks.arch.model.edits_masks:
        return OF_MASKS * mask_distance(p.fake.unclipped, p.source)
    return in_hole(p.fake.image - p.source, p.fake.hole)


def repair_features(p: RepairPass) -> Tensor:
    hole, pairs = (
        p.fake.view.image(p.fake.hole),
        zip(p.fake.shifted.features, p.fake.real.features, strict=True),
    )
    return torch.stack([in_hole(found - real, hole) for found, real in pairs]).mean()


def started(settings: Settings, step: int) -> float:
    """From 0 to 1 over the steps `STARTING`, which come sooner in a short run."""
    if not settings.loss.lead_in:
        return 1
    return float(np.interp(_paced(settings, step, SHORT_RUN), STARTING, (0, 1)))


def learns_warp(settings: Settings, step: int) -> bool:
    """A flow learns sooner than paint. With both from the start, a woman would keep the shadow of a beard."""
    return settings.model.warps and (
        not settings.loss.lead_in or _paced(settings, step, FULL_RUN) > PAINT_ALONE
    )


def _paced(settings: Settings, step: int, full: int) -> float:
    """A run of fewer than `full` steps counts them faster, so that it reaches `full` at its end."""
    length = settings.train.schedule_steps or settings.train.steps
    return step / min(1, length / full)


def once_started(settings: Settings, step: int) -> float:
    return 0.2 + 0.8 * started(settings, step)


def once_drawn(settings: Settings, step: int) -> float:
    """Asked for a hat's colour too soon, the generator would dye the hair."""
    return started(settings, step) ** 2 if settings.model.locates else once_started(settings, step)


def while_starting(settings: Settings, step: int) -> float:
    """`contrast` gets an edit started, and would then exaggerate it."""
    first = 2 if settings.model.locates else 6
    return first + (1 - first) * started(settings, step)


def as_critics_take_over(settings: Settings, step: int) -> float:
    """Early on they would stop every edit. Later, only they can tell a face from a caricature."""
    return 1 + 2 * started(settings, step) if settings.model.locates else 1


def as_neighbours_give_way(settings: Settings, step: int) -> float:
    return 2 - started(settings, step) if settings.model.locates else 1
