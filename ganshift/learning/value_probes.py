"""Linear probes that read each group's value from the backbone's features, and the term that asks them.

The difference of two values' means lies mostly in what varies anyway, such as the length of the hair. A
probe discounts that, and weighs what tells the values apart: brows, lips and the jaw.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.attribute_losses import changes, in_one_frame
from ganshift.learning.batch import Batch
from ganshift.learning.ridge import ridge_weights
from ganshift.models.architecture import Architecture
from ganshift.models.networks import Networks
from ganshift.models.photo.discriminator import MATCHED_STAGES
from ganshift.models.photo.regions import frame_of
from ganshift.models.photo.styles import whole_cells
from ganshift.models.photo.warping import NEED_STAGE

MOST_PAIRS, FEWEST_PAIRS, PAIRS_IN_ALL = 768, 96, 3072  # for a group; the last is at 128 px
PAST_THE_MEAN = 0.1
FOR_THINGS = 0.3  # of the weight; a probe would blow a hat up until it covers every place where one can be
FURTHER, HARDER = 0.12, 0.4  # for a confined edit, since all around it still shows the old value
LEAST_WAY = 0.05  # a probe that tells nothing apart must not give huge shares


def examples_per_probe(arch: Architecture) -> int:
    height, width = frame_of(arch)
    pairs = PAIRS_IN_ALL * 128**2 // (height * width * len(arch.groups.sizes))
    return 2 * max(FEWEST_PAIRS, min(MOST_PAIRS, pairs))


@torch.no_grad()
def fit_probes(networks: Networks, group: int, examples: Iterable[Batch]) -> None:
    """By ridge regression, on what lies within reach of the group's edits."""
    generator, probes, measured = networks.generator, networks.discriminator.probes, []
    first, size = sum(networks.arch.groups.sizes[:group]), networks.arch.groups.sizes[group]
    reach, cells = generator.regions.reaches()[first, None], [each.weight.shape[2:] for each in probes]
    for batch in examples:
        stages = generator.see(whole_cells(batch.source))[1]
        pooled = map(F.adaptive_avg_pool2d, (stages[each] for each in MATCHED_STAGES), cells)
        measured.append((batch.source_label[:, group], *pooled))
    values, *features = map(torch.cat, zip(*measured, strict=True))
    for probe, stage in zip(probes, features, strict=True):
        within = F.adaptive_avg_pool2d(reach, (stage.shape[2], stage.shape[3]))
        probe.weight[first : first + size] = ridge_weights(stage * within, values, size) * within
    if generator.need:
        measure_need(networks, slice(first, first + size))


def measure_need(networks: Networks, heads: slice) -> None:
    """It is 0 at a value's mean features, and 1 at the mean of its group's other values."""
    critic, need = networks.discriminator, networks.generator.need
    weight = critic.probes[MATCHED_STAGES.index(NEED_STAGE)].weight[heads]
    end = critic.means[NEED_STAGE].features[heads]
    start = (end.sum(0) - end) / (len(end) - 1)
    way = (weight * (end - start)).sum((1, 2, 3)).clamp(min=LEAST_WAY)
    need.weight[heads], need.bias[heads] = (
        -weight / way[:, None, None, None],
        (weight * end).sum((1, 2, 3)) / way,
    )


def probe(fake: AttributeFake, networks: Networks) -> Tensor | None:
    """How much of the way to the target the probes find left, and how far other groups went astray."""
    critic, terms = networks.discriminator, []
    regions = networks.generator.regions
    adds_thing, confined = regions.things[fake.other], regions.confined[fake.other]
    past = PAST_THE_MEAN * (1 - adds_thing) + FURTHER * confined
    pull = changes(fake) * (1 - (1 - FOR_THINGS) * adds_thing + HARDER * confined)
    for stage, probes in zip(MATCHED_STAGES, critic.probes, strict=False):
        weights, means = probes.weight, critic.means[stage].features
        start, end = means[fake.own], means[fake.other]
        output, _, (start, end, towards) = in_one_frame(
            fake, stage, start, end, weights[fake.other] - weights[fake.own]
        )
        left = (_share(towards, end - output, end - start) + past).relu()
        centres = torch.stack([each.mean(0) for each in means.split(networks.arch.groups.sizes)])
        output, source, (away, whole) = in_one_frame(
            fake, stage, -weights[fake.all_own], 2 * (centres - means[fake.all_own])
        )
        astray = _share(away, output - source, whole).relu()
        terms.append(((pull * left).sum(1) + ((1 - fake.edited) * astray).sum(1)).mean())
    return torch.stack(terms).mean() if terms else None


def _share(direction: Tensor, part: Tensor, whole: Tensor) -> Tensor:
    """Along `direction`. All three are (samples, slots, planes, rows, columns)."""
    return (direction * part).sum((2, 3, 4)) / (direction * whole).sum((2, 3, 4)).clamp(min=LEAST_WAY)
