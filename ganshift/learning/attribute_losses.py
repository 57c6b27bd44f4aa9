"""The terms that `photo` minimises on attributes. Each is a mean over samples.

They count patches by how much of the edited groups' regions they hold. Heads are (samples, slots), and
`regions` are (samples, slots, rows, columns).
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.photo_losses import SMALL_CHANGE, STRUCTURE_STAGES, moved, unit_patches
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.discriminator import MATCHED_STAGES

CRITIC_STRIDES = (16, 8, 8, 16, 32)
LEAST_WEIGHT = 0.02
REPULSION = 0.6
FREE_EFFECT, FREEDOM = 0.25, 0.9  # from this effect on, a cell is spared that share of `content`


def logistic(
    logits: Sequence[Tensor], heads: Tensor, sign: int, regions: Tensor, shares: Tensor, smoothing: float = 0
) -> Tensor:
    """The loss of passing for `heads`, or with -1 of failing to, for each critic."""
    terms = []
    for each, stride in zip(logits, CRITIC_STRIDES, strict=True):
        picked = sign * each.take_along_dim(heads[:, :, None], 1)
        by_slot = ((F.softplus(-picked) + smoothing * picked) * _weights(regions, stride)).sum(2)
        terms.append((by_slot * shares).sum(1).mean())
    return torch.stack(terms)


def changes(fake: AttributeFake) -> Tensor:
    """The slots' shares, where they ask for another value than the source has."""
    return fake.shares * (fake.own != fake.other)


def neighbours(fake: AttributeFake, networks: Networks) -> Tensor:
    """As for domains, with banks of each value's region."""
    terms = []
    for stage, bank in zip(MATCHED_STAGES, networks.discriminator.banks, strict=True):
        patches, weights = (
            unit_patches(fake.shifted.features[stage]),
            _weights(fake.shifted_regions, STRIDES[stage]),
        )
        for slot, share in enumerate(changes(fake).unbind(1)):
            towards, away = (bank.nearest(patches, each[:, slot]) for each in (fake.other, fake.own))
            pull = towards - REPULSION * away
            terms.append((share * (1 - (weights[:, slot] * (patches * pull).sum(2)).sum(1))).mean())
    return torch.stack(terms).sum()


def contrast(fake: AttributeFake, networks: Networks) -> Tensor:
    """The share of the way from its own value's mean features to the target's that an output has left to go.

    Any first step along it earns something, where the critics would punish half a pair of eyeglasses.
    """
    terms, gates = [], networks.generator.regions.gates()[fake.own][:, :, None]
    for means, features in zip(networks.discriminator.means, fake.shifted.features, strict=True):
        start, end = means.features[fake.own], means.features[fake.other]
        weighted = (end - start) * _resized(gates, start)
        left = (weighted * (end - _unshifted(features, fake, start))).sum((2, 3, 4)).relu()
        terms.append(
            (changes(fake) * left / ((weighted * (end - start)).sum((2, 3, 4)) + 1e-6)).sum(1).mean()
        )
    return torch.stack(terms).mean()


def others_kept(fake: AttributeFake, networks: Networks) -> Tensor:
    """How far the output has gone towards another value, in each group that should stay."""
    terms, gates = [], networks.generator.regions.gates()[fake.all_own][:, :, None]
    for stage in STRUCTURE_STAGES:
        means = networks.discriminator.means[stage].features
        centres = torch.stack([each.mean(0) for each in means.split(networks.arch.groups.sizes)])
        away = 2 * (centres - means[fake.all_own])  # with two values, from the own one to the other
        weighted, before = away * _resized(gates, away), _resized(fake.source.features[stage][:, None], away)
        gone = (
            (weighted * (_unshifted(fake.shifted.features[stage], fake, away) - before)).sum((2, 3, 4)).relu()
        )
        terms.append(((1 - fake.edited) * gone / ((weighted * away).sum((2, 3, 4)) + 1e-6)).sum(1).mean())
    return torch.stack(terms).mean()


def content(fake: AttributeFake, networks: Networks) -> Tensor:
    """Concave, so that one bold change costs less than a tint of the whole region."""
    output, source = map(networks.generator.picture, (fake.image, fake.source.image))
    change = (output - source).abs().mean(1, keepdim=True)
    costs = F.interpolate(_costs(fake, networks), change.shape[2:], mode="bilinear")
    return (costs * torch.log1p(change / SMALL_CHANGE)).mean()


def structure(fake: AttributeFake, networks: Networks) -> Tensor:
    """The change in the region's features, which keeps a nose where it was."""
    terms, gate = [], fake.over_slots(networks.generator.regions.gates())
    weights = moved((_costs(fake, networks) * gate).expand_as(fake.regions[:, :1]), fake.shifts)
    for stage in STRUCTURE_STAGES:
        change = fake.shifted.features[stage] - moved(fake.source.features[stage], fake.shifts)
        costs = change.abs().mean(1, keepdim=True) * F.avg_pool2d(weights, STRIDES[stage] // STRIDES[1])
        terms.append((costs.mean((1, 2, 3)) / gate.mean((1, 2, 3))).mean())
    return torch.stack(terms).mean()


def style(fake: AttributeFake, networks: Networks) -> Tensor:
    found, asked = (
        networks.style_encoder.looks(
            networks.generator.picture(each.image), each.features, fake.other, regions
        )
        for each, regions in ((fake.shifted, fake.shifted_regions), (fake.reference, fake.regions))
    )
    return ((found - asked).square().sum(2) * (fake.shares > 0)).sum(1).mean()


def in_hole(differences: Tensor, hole: Tensor) -> Tensor:
    weights = F.adaptive_avg_pool2d(hole, (differences.shape[2], differences.shape[3])) + 0.01
    return (
        (differences.abs().mean(1, keepdim=True) * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3))
    ).mean()


def _costs(fake: AttributeFake, networks: Networks) -> Tensor:
    """A change is nearly free where the values differ much, against how images of one value differ."""
    return 1 - FREEDOM * (fake.over_slots(networks.generator.regions.effects) / FREE_EFFECT).clamp(max=1)


def _weights(regions: Tensor, stride: int) -> Tensor:
    """(samples, slots, patches), which add up to one."""
    weights = F.avg_pool2d(regions, stride // STRIDES[1]).flatten(2) + LEAST_WEIGHT
    return weights / weights.sum(2, keepdim=True)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    """Of (samples, slots, planes, rows, columns)."""
    cells = like.shape[3], like.shape[4]
    return F.adaptive_avg_pool2d(maps.flatten(0, 1).to(like.dtype), cells).unflatten(0, maps.shape[:2])


def _unshifted(features: Tensor, fake: AttributeFake, like: Tensor) -> Tensor:
    """By matrices, since `moved` and adaptive pooling have no deterministic gradient on a GPU."""
    mixers = []
    for side, shift in zip(features.shape[2:], fake.shifts.unbind(1), strict=True):
        cells = torch.arange(side, device=features.device)
        places = (cells - shift[:, None] * side).clamp(0, side - 1)
        mixers.append((1 - (places[:, None, :, None] - cells).abs()).relu())
    with torch.autocast(features.device.type, enabled=False):
        back = (mixers[0] @ features.to(like.dtype) @ mixers[1].mT)[:, None]
    return back if back.shape[3:] == like.shape[3:] else back.mean((3, 4), keepdim=True)
