"""What `photo` measures of each group of attributes before its first step, and then keeps."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.batch import Batch
from ganshift.learning.confinement import ALIGNED_STAGE, FEWEST_IMAGES, aligned_part, confinement
from ganshift.learning.looks import looks, looks_of_thing
from ganshift.learning.subject_probes import fit_finder
from ganshift.models.architecture import Architecture
from ganshift.models.networks import Networks
from ganshift.models.photo.attribute_styles import in_regions
from ganshift.models.photo.discriminator import MATCHED_STAGES, PatchBank, examples_per_domain
from ganshift.models.photo.styles import appearance, whole_cells
from ganshift.models.photo.subjects import SubjectFinder

REGION_STAGES = (0, 1)  # later ones see too far to tell where a difference lies
LEAST_EFFECT = 1e-3
FAINTEST, BROADENING = 0.025, 0.6  # a share of the largest effect, and a power
NO_EVIDENCE = -10
LEAST_BESIDE = 2 / 3  # of a thing's region, beside the aligned part; a hat has 0.85 and eyeglasses 0.35


def contrasts_of(arch: Architecture, group: int) -> int:
    """How many images are measured."""
    usual = 2 * examples_per_domain(arch) * arch.groups.sizes[group]
    return max(usual, FEWEST_IMAGES) if arch.model.confines else usual


@torch.no_grad()
def describe_group(
    networks: Networks,
    group: int,
    examples: Iterable[Batch],
    distinct: list[int] | slice = slice(None),
    *,
    matched: bool = False,
) -> None:
    """Fills the group's rows in the regions, the means, the banks, the finder and the styles."""
    generator, critic, measured = networks.generator, networks.discriminator, []
    for batch in examples:
        picture, stages = generator.see(whole_cells(batch.source))
        measured.append((batch.source_label[:, group], appearance(picture, stages), *stages))
    values, patches, *features = map(torch.cat, zip(*measured, strict=True))
    first, size = sum(networks.arch.groups.sizes[:group]), networks.arch.groups.sizes[group]
    members, regions = [values == value for value in range(size)], generator.regions
    locates = networks.arch.model.locates
    effects = _effects(features, members, regions.effects.shape[1:])
    regions.effects[first : first + size] = _broadened(effects) if locates else effects
    if networks.arch.model.confines:
        kept = confinement(features, values, regions.cores()[first], distinct, matched=matched)
        regions.confined[first : first + size] = kept is not None
        if kept is not None:
            regions.effects[first : first + size] = (regions.effects[first] * kept).clamp(min=LEAST_EFFECT)
    shares = regions.shares()[first]
    pooled = in_regions(patches, shares.expand(len(patches), 1, -1, -1))[:, 0]
    choose = partial(looks_of_thing, colours=1 + picture.shape[1]) if locates else looks
    for head, own in enumerate(members, first):
        for means, stage in zip(critic.means, features, strict=True):
            means.features[head] = F.adaptive_avg_pool2d(stage[own].mean(0), means.features.shape[2:])
        for bank, index in zip(critic.banks, MATCHED_STAGES, strict=True):
            _fill(bank, head, features[index][own], shares)
        projection, spreads = choose(pooled[own], pooled[~own], max(networks.arch.look_dims))
        used = networks.arch.look_dims[group]
        networks.style_encoder.centres[head] = pooled[own].mean(0)
        networks.style_encoder.projections[head, :, :used] = projection[:, :used]
        networks.mapping.spreads[head, :used] = spreads[:used]
    if locates:
        _fit_finder(networks, slice(first, first + size), features, values)
    if locates and generator.clearing:
        plan_clearing(networks, slice(first, first + size), features[ALIGNED_STAGE])


def plan_clearing(networks: Networks, heads: slice, features: Tensor) -> None:
    """Only a thing that lies mostly beside the aligned part is cleared, and only there: never the eyes."""
    regions, clearing = networks.generator.regions, networks.generator.clearing
    things, core = regions.things[heads], regions.cores()[heads]
    beside = 1 - aligned_part(features, (core.shape[1], core.shape[2]))
    clears = (1 - things) * things.any() * ((core * beside).sum() > LEAST_BESIDE * core.sum())
    clearing.zones[heads] = clears[:, None, None] * regions.reaches()[heads] * (1 - core.square()) * beside
    clearing.surroundings[heads] = (1 - core) * beside
    shares, finder = things / things.sum().clamp(min=1), networks.discriminator.finder
    clearing.finder.weight[heads] = shares @ finder.weight[heads]
    clearing.finder.bias[heads] = shares @ finder.bias[heads]


def _fit_finder(networks: Networks, heads: slice, features: Sequence[Tensor], values: Tensor) -> None:
    """Only things are looked for. Searching for a smile would erase the nose."""
    finder, is_thing = networks.discriminator.finder, networks.mapping.spreads[heads].any(1)
    networks.generator.regions.things[heads] = is_thing
    fitted = SubjectFinder(len(is_thing), networks.generator.backbone.widths).to(finder.weight)
    fit_finder(fitted, features, values)
    finder.weight[heads] = fitted.weight * is_thing[:, None]
    finder.bias[heads] = fitted.bias.where(is_thing, NO_EVIDENCE)


def _effects(features: Sequence[Tensor], members: Sequence[Tensor], cells: Sequence[int]) -> Tensor:
    """In each cell, the variance between the values' means over that within a value, less its chance part."""
    ratios = []
    for stage in REGION_STAGES:
        pooled = F.adaptive_avg_pool2d(features[stage], (cells[0], cells[1]))
        between = torch.stack([pooled[own].mean(0) for own in members]).var(0).sum(0)
        within = torch.stack([pooled[own].var(0) for own in members]).mean(0).sum(0)
        ratios.append(between / (within + within.mean() / 10 + 1e-6) - len(members) / len(pooled))
    effects = F.pad(torch.stack(ratios).sum(0)[None], (1, 1, 1, 1), "replicate")
    return F.avg_pool2d(effects, 3, 1)[0].clamp(min=LEAST_EFFECT)


def _broadened(effects: Tensor) -> Tensor:
    """A hat's edge lies elsewhere on each head, so its effect is faint beside that of the crown."""
    shares = ((effects / effects.max() - FAINTEST).relu() / (1 - FAINTEST)) ** BROADENING
    return (effects.max() * shares).clamp(min=LEAST_EFFECT)


def _fill(bank: PatchBank, head: int, features: Tensor, shares: Tensor) -> None:
    """With patches of the region, in proportion to its shares."""
    weights = F.adaptive_avg_pool2d(shares[None], (features.shape[2], features.shape[3])).flatten()
    reached = weights.repeat(len(features)).cpu().double().cumsum(0)
    marks = (torch.arange(bank.patches.shape[1]) + 0.5) * reached[-1] / bank.patches.shape[1]
    chosen = torch.searchsorted(reached, marks.double())
    bank.patches[head] = F.normalize(features.movedim(1, 3).flatten(0, 2)[chosen], dim=1)
