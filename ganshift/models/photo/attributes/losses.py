"""The losses of attributes. They count patches by how much of the edited groups' masks they hold."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import LEAST_PROBABILITY
from ganshift.models.photo.attributes.edit_masks import MASK_STRIDE
from ganshift.models.photo.attributes.fakes import Fake, Pairs, Shift
from ganshift.models.photo.attributes.generator import blurred, smoothed
from ganshift.models.photo.attributes.statistics import LEAST_WAY
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.discriminator import BANKED_STAGES, patch_weights
from ganshift.models.photo.features import STRUCTURE_STAGES, change_costs, unit_patches

REPULSION = 0.6
OVERSHOOT = 0.15  # half of all real images lie short of their value's mean, where an edit is hard to see
PERSONAL = 0.5  # the fraction of what sets a source apart from its value's mean that its target keeps
USUAL_EVIDENCE, LEAST_EVIDENCE = 1.5, 0.12  # in standard deviations; the second is a mean over the frame
FREE_EFFECT, FREEDOM = 0.25, 0.9  # from this effect on, a cell is spared that fraction of `content`

PAST_THE_MEAN = 0.1
FOR_OBJECTS = 0.3  # of the weight; a probe would blow a hat up until it covers every place where one can be
FURTHER, HARDER = 0.12, 0.4  # for a confined edit, since all around it still shows the old value

COLOUR, MARKS = 2, 55  # weights in a confined edit: of any change of colour, and of new edges
BENDING, LENGTH = 1.5, 0.04  # of the flow's squared slope and length
ON_THE_RIM = 3  # how much a mark counts there, where it would be an ear or an earring on top of the hair
TINT = 55  # of a change of hue on the rim; a red streak has no edges, and still passes for an ear
FINEST = 3  # how much a pattern of single pixels counts, which the discriminator hardly sees
MARK_CELL = 4  # pixels


def neighbours(fake: Fake) -> Tensor:
    """As for domains, with banks of what lies under each value's mask."""
    pairs, (own, target, _), terms = fake.pairs, fake.pairs.edits, []
    for stage, bank in zip(BANKED_STAGES, pairs.networks.discriminator.banks, strict=True):
        patches = unit_patches(fake.seen.features[stage])
        weights = patch_weights(pairs.seen_masks, STRIDES[stage])
        for slot, change in enumerate(pairs.edits.changes.unbind(1)):
            attraction = bank.attraction(patches, own[:, slot], target[:, slot], REPULSION)
            terms.append((change * (1 - (weights[:, slot] * attraction).sum(1))).mean())
    return torch.stack(terms).sum()


def contrast(fake: Fake) -> Tensor:
    """The fraction of the way from its own value's mean features to the target's that an output has left.

    Any first step along it earns something, where the discriminator would punish half a pair of eyeglasses.
    """
    networks, (own, target, _), terms = fake.pairs.networks, fake.pairs.edits, []
    masks = networks.generator.edit_masks
    # An object that overshot would grow to cover every place where one can be.
    no_object = (1 - masks.objects)[:, None, None, None]
    overshoot, personal = OVERSHOOT * no_object[target], PERSONAL * no_object[own]
    # Objects count double, since `probe` cannot give a hat its shape.
    weights = fake.pairs.edits.changes * (1 + masks.objects[own].maximum(masks.objects[target]))
    for stage, means in enumerate(networks.discriminator.means):
        start, end = means.maps[own], means.maps[target]
        cores = _resized(masks.cores()[own][:, :, None], start)
        output, source, (start, end, cores) = in_one_frame(fake, stage, start, end, cores)
        direction = (end - start) * cores
        whole = direction * (end - start)
        if networks.arch.model.edits_masks:
            left = (direction * (end - output)).sum((2, 3, 4)).relu()
        else:  # by cell, so that a caricature of one eye cannot make up for the other
            aim = end + personal * (source - start)
            left = (direction * (aim - output) + overshoot * whole).sum(2).relu().sum((2, 3))
        terms.append((weights * left / (whole.sum((2, 3, 4)) + 1e-6)).sum(1).mean())
    return torch.stack(terms).mean()


def traces(fake: Fake) -> Tensor:
    """How much evidence of the source's value is left anywhere in reach, such as a brim or a temple."""
    pairs, networks = fake.pairs, fake.pairs.networks
    reach = pairs.view.maps(pairs.over_slots(networks.generator.edit_masks.with_margins()))
    evidence = (
        networks.discriminator.localiser(each.features, pairs.edits.own) for each in (fake.seen, pairs.real)
    )
    after, before = (((each - USUAL_EVIDENCE).relu() * reach).mean((1, 2, 3)) for each in evidence)
    return (pairs.edits.changes[:, 0] * after / (before + LEAST_EVIDENCE)).mean()


def probe(fake: Fake) -> Tensor:
    """How much of the way to the target the probes find left, and how far other groups went astray."""
    pairs, (own, target, _), terms = fake.pairs, fake.pairs.edits, []
    discriminator, masks = pairs.networks.discriminator, pairs.networks.generator.edit_masks
    adds_object, confined = masks.objects[target], masks.confined[target]
    past = PAST_THE_MEAN * (1 - adds_object) + FURTHER * confined
    pull = pairs.edits.changes * (1 - (1 - FOR_OBJECTS) * adds_object + HARDER * confined)
    for stage, probes in zip(BANKED_STAGES, discriminator.probes, strict=True):
        weights, means = probes.maps, discriminator.means[stage].maps
        towards = weights[target] - weights[own]
        output, _, (start, end, towards) = in_one_frame(fake, stage, means[own], means[target], towards)
        left = (_fraction(towards, end - output, end - start) + past).relu()
        away, whole = -weights[pairs.all_own], _to_others(pairs, means)
        output, source, (away, whole) = in_one_frame(fake, stage, away, whole)
        astray = _fraction(away, output - source, whole).relu()
        terms.append(((pull * left).sum(1) + ((1 - pairs.edited) * astray).sum(1)).mean())
    return torch.stack(terms).mean()


def others_kept(fake: Fake) -> Tensor:
    """How far the output has gone towards another value, in each group that should stay."""
    pairs, terms = fake.pairs, []
    cores = pairs.networks.generator.edit_masks.cores()[pairs.all_own][:, :, None]
    for stage in STRUCTURE_STAGES:
        away = _to_others(pairs, pairs.networks.discriminator.means[stage].maps)
        output, source, (away, weights) = in_one_frame(fake, stage, away, _resized(cores, away))
        direction = away * weights
        gone = (direction * (output - source)).sum((2, 3, 4)).relu()
        terms.append(((1 - pairs.edited) * gone / ((direction * away).sum((2, 3, 4)) + 1e-6)).sum(1).mean())
    return torch.stack(terms).mean()


def content(fake: Fake) -> Tensor:
    """With a flow, a confined edit also pays for new edges, so that it reshapes a face instead."""
    pairs, generator = fake.pairs, fake.pairs.networks.generator
    output, source = map(generator.picture, (fake.unwarped, fake.start.source))
    weights = F.interpolate(_costs(pairs), output.shape[2:], mode="bilinear")
    cost = (weights * change_costs(output, source)).mean()
    if fake.output.flow is None:
        return cost
    masks = generator.edit_masks
    confined, inside = map(pairs.over_slots, (masks.confined[:, None, None], masks.interiors()))
    return cost + (confined * mark_costs(source, output, inside)).mean() + flow_cost(fake.output.flow)


def structure(fake: Fake) -> Tensor:
    """The change in the features under the mask, which keeps a nose where it was."""
    pairs, masks, terms = fake.pairs, fake.pairs.networks.generator.edit_masks, []
    core = pairs.over_slots(masks.cores())
    weights = pairs.view.maps(_costs(pairs) * core)
    # A confined edit has only the face to work with, so it counts as a fraction of the whole frame.
    area = core.mean((1, 2, 3)).maximum(masks.confined[pairs.edits.own].amax(1))
    for stage in STRUCTURE_STAGES:
        real = pairs.real.features[stage]
        if isinstance(pairs.view, Shift):  # under a `Zoom`, it is in that view already
            real = pairs.view.maps(real)
        change = fake.seen.features[stage] - real
        costs = change.abs().mean(1, keepdim=True) * F.avg_pool2d(weights, STRIDES[stage] // MASK_STRIDE)
        terms.append((costs.mean((1, 2, 3)) / area).mean())
    return torch.stack(terms).mean()


def style(fake: Fake) -> Tensor:
    pairs, codes = fake.pairs, fake.pairs.networks.style_encoder.codes
    both = (fake.seen, pairs.view.maps(pairs.masks)), pairs.seen_reference()
    found, asked = (codes(*image, pairs.edits.target, masks) for image, masks in both)
    return ((found - asked).square().sum(2) * (pairs.edits.weights > 0)).sum(1).mean()


def outline(fake: Fake) -> Tensor:
    """A mask without a hat should get its reference's. The discriminator cannot start one from nothing."""
    source, reference = fake.pairs.source.image, fake.pairs.reference.image
    own, given = map(fake.pairs.in_edited_classes, (source, reference))
    wanted, adds = source.lerp(reference, given), 1 - own.amax((2, 3), keepdim=True)
    return -(adds * ((fake.output.image * wanted).sum(1, keepdim=True) + LEAST_PROBABILITY).log()).mean()


def inpainted_pixels(fake: Fake) -> Tensor:
    assert fake.hole is not None
    return _in_hole(fake.image - fake.pairs.source.image, fake.hole)


def inpainted_features(fake: Fake) -> Tensor:
    assert fake.hole is not None
    hole = fake.pairs.view.image(fake.hole)
    stages = zip(fake.seen.features, fake.pairs.real.features, strict=True)
    return torch.stack([_in_hole(found - real, hole) for found, real in stages]).mean()


def mark_costs(source: Tensor, output: Tensor, inside: Tensor) -> Tensor:
    """At each pixel, before the warp. `inside` is the edit mask less its rim, in cells of any size.

    Erasing an edge costs little. Adding one costs much, as stubble, stray hairs and a second jaw do.
    """
    change = output - source
    colour = change.abs().mean(1, keepdim=True)
    tint = (change - change.mean(1, keepdim=True)).abs().mean(1, keepdim=True)
    marks = (_edges(output) - _edges(source)).relu().mean(1, keepdim=True)
    on_rim = 1 - F.interpolate(inside, marks.shape[2:], mode="bilinear")
    return COLOUR * colour + MARKS * marks * (1 + (ON_THE_RIM - 1) * on_rim) + TINT * tint * on_rim


def flow_cost(flow: Tensor) -> Tensor:
    """Were moving free, a caricature would be the easiest way to please the probes."""
    bending = flow.diff(dim=2).square().mean() + flow.diff(dim=3).square().mean()
    return BENDING * bending + LENGTH * flow.square().mean()


def in_one_frame(fake: Fake, stage: int, *maps: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The output's and the source's features at `stage`, and `maps`, so that their cells correspond.

    All are (samples, slots, channels, rows, columns).
    """
    output, source, view = fake.seen.features[stage], fake.pairs.real.features[stage], fake.pairs.view
    if isinstance(view, Shift):
        output, seen = view.undone(output), list(maps)
    else:
        seen = [view.means(each.flatten(1, 2)).view_as(each) for each in maps]
    output, source = (each.to(maps[0].dtype)[:, None] for each in (output, source))
    if output.shape[3:] != maps[0].shape[3:]:  # images that are not aligned have maps of one cell
        output, source = (each.mean((3, 4), keepdim=True) for each in (output, source))
    return output, source, seen


def _to_others(pairs: Pairs, means: Tensor) -> Tensor:
    """For each group, the way from the source's value to the others. With two, it ends at the second."""
    centres = torch.stack([each.mean(0) for each in means.split(pairs.networks.arch.groups.sizes)])
    return 2 * (centres - means[pairs.all_own])


def _fraction(direction: Tensor, part: Tensor, whole: Tensor) -> Tensor:
    return (direction * part).sum((2, 3, 4)) / (direction * whole).sum((2, 3, 4)).clamp(min=LEAST_WAY)


def _costs(pairs: Pairs) -> Tensor:
    """A change is nearly free where the values differ much, and where the source shows its own."""
    by_effect = (pairs.over_slots(pairs.networks.generator.edit_masks.effects) / FREE_EFFECT).clamp(max=1)
    return 1 - FREEDOM * by_effect.maximum(pairs.foreground)


def _in_hole(differences: Tensor, hole: Tensor) -> Tensor:
    weights = F.adaptive_avg_pool2d(hole, (differences.shape[2], differences.shape[3])) + 0.01
    errors = differences.abs().mean(1, keepdim=True) * weights
    return (errors.sum((1, 2, 3)) / weights.sum((1, 2, 3))).mean()


def _edges(image: Tensor) -> Tensor:
    """Their strength in each colour, at two scales."""
    smooth = smoothed(image)
    return torch.cat([FINEST * (image - smooth), smooth - blurred(image, MARK_CELL)], 1).abs()


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    cells = like.shape[3], like.shape[4]
    return F.adaptive_avg_pool2d(maps.flatten(0, 1).to(like.dtype), cells).unflatten(0, maps.shape[:2])
