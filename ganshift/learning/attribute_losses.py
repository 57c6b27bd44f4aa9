"""The terms that `photo` minimises on attributes. Each is a mean over samples.

They count patches by how much of the edited groups' regions they hold. Heads are (samples, slots), and
`regions` are (samples, slots, rows, columns).
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.photo_losses import SMALL_CHANGE, STRUCTURE_STAGES, unit_patches
from ganshift.learning.views import Shift
from ganshift.learning.warp_costs import flow_cost, paint_cost
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.discriminator import MATCHED_STAGES

CRITIC_STRIDES = (16, 8, 8, 16, 32)
LEAST_WEIGHT = 0.02
REPULSION = 0.6
OVERSHOOT = 0.15  # half of all real images lie short of their value's mean, where an edit is hard to see
PERSONAL = 0.5  # the share of what sets a source apart from its value's mean that its target keeps
MORE_FOR_THINGS = 1.0  # `probe` takes over part of this term's work, but cannot give a hat its shape
USUAL_EVIDENCE, LEAST_EVIDENCE = 1.5, 0.12  # in standard deviations; the second is a mean over the frame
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
    terms, cores = [], networks.generator.regions.cores()[fake.own][:, :, None]
    # A thing that overshot would grow to cover every place where one can be.
    no_thing = (1 - networks.generator.regions.things)[:, None, None, None]
    overshoot, personal = OVERSHOOT * no_thing[fake.other], PERSONAL * no_thing[fake.own]
    shares = changes(fake)
    if networks.arch.model.probes:
        things = networks.generator.regions.things
        shares = shares * (1 + MORE_FOR_THINGS * things[fake.own].maximum(things[fake.other]))
    for stage, means in enumerate(networks.discriminator.means):
        start, end = means.features[fake.own], means.features[fake.other]
        output, source, (start, end, weights) = in_one_frame(fake, stage, start, end, _resized(cores, start))
        weighted = (end - start) * weights
        whole = weighted * (end - start)
        if networks.arch.model.probes:
            end = end + personal * (source - start)
        # By cell, a caricature of one eye cannot make up for the other.
        if networks.arch.model.locates:
            left = (weighted * (end - output) + overshoot * whole).sum(2).relu().sum((2, 3))
        else:
            left = (weighted * (end - output)).sum((2, 3, 4)).relu()
        terms.append((shares * left / (whole.sum((2, 3, 4)) + 1e-6)).sum(1).mean())
    return torch.stack(terms).mean()


def traces(fake: AttributeFake, networks: Networks) -> Tensor | None:
    """How much evidence of the source's value is left anywhere in reach, such as a brim or a temple."""
    if not (finder := networks.discriminator.finder):
        return None
    gate = fake.view.maps(fake.over_slots(networks.generator.regions.reaches()))
    after, before = (
        ((finder(each.features, fake.own) - USUAL_EVIDENCE).relu() * gate).mean((1, 2, 3))
        for each in (fake.shifted, fake.real)
    )
    return (changes(fake)[:, 0] * after / (before + LEAST_EVIDENCE)).mean()


def others_kept(fake: AttributeFake, networks: Networks) -> Tensor:
    """How far the output has gone towards another value, in each group that should stay."""
    terms, cores = [], networks.generator.regions.cores()[fake.all_own][:, :, None]
    for stage in STRUCTURE_STAGES:
        means = networks.discriminator.means[stage].features
        centres = torch.stack([each.mean(0) for each in means.split(networks.arch.groups.sizes)])
        away = 2 * (centres - means[fake.all_own])  # with two values, from the own one to the other
        output, source, (away, weights) = in_one_frame(fake, stage, away, _resized(cores, away))
        weighted = away * weights
        gone = (weighted * (output - source)).sum((2, 3, 4)).relu()
        terms.append(((1 - fake.edited) * gone / ((weighted * away).sum((2, 3, 4)) + 1e-6)).sum(1).mean())
    return torch.stack(terms).mean()


def content(fake: AttributeFake, networks: Networks) -> Tensor:
    """Concave, so that one bold change costs less than a tint of the whole region."""
    output, source = map(networks.generator.picture, (fake.unwarped, fake.start.source))
    change = (output - source).abs().mean(1, keepdim=True)
    costs = F.interpolate(_costs(fake, networks), change.shape[2:], mode="bilinear")
    cost = (costs * torch.log1p(change / SMALL_CHANGE)).mean()
    if fake.flow is None:
        return cost
    regions = networks.generator.regions
    confined, inside = map(fake.over_slots, (regions.confined[:, None, None], regions.interiors()))
    return cost + (confined * paint_cost(source, output, inside)).mean() + flow_cost(fake.flow)


def structure(fake: AttributeFake, networks: Networks) -> Tensor:
    """The change in the region's features, which keeps a nose where it was."""
    terms, gate = [], fake.over_slots(networks.generator.regions.cores())
    weights = fake.view.maps(_costs(fake, networks) * gate)
    # A confined edit has only the face to work with, so it counts as a share of the whole frame.
    area = gate.mean((1, 2, 3)).maximum(networks.generator.regions.confined[fake.own].amax(1))
    for stage in STRUCTURE_STAGES:
        real = fake.real.features[stage]
        change = fake.shifted.features[stage] - (
            fake.view.maps(real) if isinstance(fake.view, Shift) else real
        )
        costs = change.abs().mean(1, keepdim=True) * F.avg_pool2d(weights, STRIDES[stage] // STRIDES[1])
        terms.append((costs.mean((1, 2, 3)) / area).mean())
    return torch.stack(terms).mean()


def style(fake: AttributeFake, networks: Networks) -> Tensor:
    found, asked = (
        networks.style_encoder.looks(
            networks.generator.picture(each.image), each.features, fake.other, regions
        )
        for each, regions in ((fake.shifted, fake.view.maps(fake.regions)), fake.seen_reference())
    )
    return ((found - asked).square().sum(2) * (fake.shares > 0)).sum(1).mean()


def in_hole(differences: Tensor, hole: Tensor) -> Tensor:
    weights = F.adaptive_avg_pool2d(hole, (differences.shape[2], differences.shape[3])) + 0.01
    return (
        (differences.abs().mean(1, keepdim=True) * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3))
    ).mean()


def _costs(fake: AttributeFake, networks: Networks) -> Tensor:
    """A change is nearly free where the values differ much, and where the source shows its own."""
    by_effect = (fake.over_slots(networks.generator.regions.effects) / FREE_EFFECT).clamp(max=1)
    return 1 - FREEDOM * by_effect.maximum(fake.subject)


def _weights(regions: Tensor, stride: int) -> Tensor:
    """(samples, slots, patches), which add up to one."""
    weights = F.avg_pool2d(regions, stride // STRIDES[1]).flatten(2) + LEAST_WEIGHT
    return weights / weights.sum(2, keepdim=True)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    """Of (samples, slots, planes, rows, columns)."""
    cells = like.shape[3], like.shape[4]
    return F.adaptive_avg_pool2d(maps.flatten(0, 1).to(like.dtype), cells).unflatten(0, maps.shape[:2])


def in_one_frame(fake: AttributeFake, stage: int, *maps: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The output's and the source's features at `stage`, and `maps`, so that their cells correspond."""
    output, source, view = fake.shifted.features[stage], fake.real.features[stage], fake.view
    if isinstance(view, Shift):
        output, seen = view.undone(output), list(maps)
    else:
        in_view = view.means if fake.arch.model.probes else view.maps
        seen = [in_view(each.flatten(1, 2)).view_as(each) for each in maps]
    output, source = (each.to(maps[0].dtype)[:, None] for each in (output, source))
    if output.shape[3:] != maps[0].shape[3:]:  # images that are not aligned have maps of one cell
        output, source = (each.mean((3, 4), keepdim=True) for each in (output, source))
    return output, source, seen
