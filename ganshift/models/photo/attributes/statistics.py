"""What is measured of each group before the first step. The discriminator keeps what only training needs."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead
from ganshift.models.method import Examples
from ganshift.models.networks import Networks
from ganshift.models.photo.attributes.edit_masks import cells, feathered, frame_of
from ganshift.models.photo.attributes.generator import NEED_STAGE, smoothed
from ganshift.models.photo.attributes.styles import directions_of_object, distinctive_directions, under_masks
from ganshift.models.photo.backbone import STRIDES, whole_cells
from ganshift.models.photo.discriminator import BANKED_STAGES, ProjectedDiscriminator
from ganshift.models.photo.features import appearance
from ganshift.models.photo.localiser import Localiser

COMMON = 2
EFFECT_STAGES = (0, 1)  # later ones see too far to tell where a difference lies
LEAST_EFFECT = 1e-3
FAINTEST, BROADENING = 0.025, 0.6  # a fraction of the largest effect, and a power
NO_EVIDENCE = -10
LEAST_BESIDE = 2 / 3  # of an object's mask, beside the aligned part; a hat has 0.85 and eyeglasses 0.35

ALIGNED_STAGE = 2
ALIGNED_FROM = 0.25  # of the best cell's alignment
WIDESPREAD, LEAST_OUTSIDE = 0.7, 1 / 3  # fractions of the frame
MOST_ERROR = 0.54  # inside over outside. On faces it is 0.45 to 0.5 for gender, and more for hair
MOST_MATCHED_ERROR = 0.66  # in pairs of one age and gender, it is 0.45 to 0.55, and 0.78 or more for hair
PLAIN_TO_SEE = 0.35  # with less error than this, the outside belongs to the value, as in a painting
FEWEST_TO_CONFINE = 384  # images; fewer would blur the difference

MOST_PAIRS, FEWEST_PAIRS, PAIRS_IN_ALL = 768, 96, 3072  # for a group's probes; the last is at 128 px
RIDGE = 1.5  # times the mean squared length of an image's features
FREE_BIAS = 1000
LEAST_WAY = 0.05  # a probe that tells nothing apart must not give huge fractions


class FeatureMaps(PerHead):
    """A map for each head, in the shape of one stage's features."""

    maps: Tensor

    def __init__(self, arch: Architecture, stage: int) -> None:
        super().__init__()
        width, _ = arch.model.backbone_layout[stage]
        self.register_buffer("maps", torch.zeros(arch.heads, width, *cells(arch, STRIDES[stage])))


class AttributeDiscriminator(ProjectedDiscriminator):
    examples_in_all = 768

    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        super().__init__(arch, features)
        of_photos, widths = not arch.model.edits_masks, [width for width, _ in arch.model.backbone_layout]
        self.means = nn.ModuleList(FeatureMaps(arch, stage) for stage in range(len(STRIDES)))
        self.localiser = Localiser(arch.heads, widths) if of_photos else None
        self.probes = nn.ModuleList(FeatureMaps(arch, stage) for stage in BANKED_STAGES if of_photos)

    def all_heads(self, image: Tensor, features: list[Tensor]) -> list[Tensor]:
        """A part of each logit is common to all heads, since what looks false does so for any value."""
        return [each + COMMON * each.mean(1, keepdim=True) for each in super().all_heads(image, features)]


@torch.no_grad()
def fit_group(networks: Networks, group: int, data: Examples) -> None:
    """Fills the group's rows in the edit masks, the means, the banks, the styles and the localiser."""
    arch, generator, discriminator = networks.arch, networks.generator, networks.discriminator
    count = 2 * discriminator.examples_per_value * arch.groups.sizes[group]
    count, measured = max(count, FEWEST_TO_CONFINE if arch.model.confines else 0), []
    for batch in data.examples(count, group):
        picture = generator.picture(whole_cells(batch.source))
        stages = generator.backbone(picture)
        measured.append((batch.source_label[:, group], appearance(picture, stages), *stages))
    values, patches, *features = map(torch.cat, zip(*measured, strict=True))
    heads, masks, of_photos = arch.heads_of(group), generator.edit_masks, not arch.model.edits_masks
    members = [values == value for value in range(arch.groups.sizes[group])]

    effects = _effects(features, members, masks.effects.shape[1:])
    masks.effects[heads], masks.confined[heads] = _broadened(effects) if of_photos else effects, 0
    if arch.model.confines:
        distinct, core = data.distinct_examples(count, group), masks.cores()[heads.start]
        kept = confinement(features, values, core, distinct, matched=data.has_matched_columns)
        if kept is not None:
            masks.effects[heads] = (masks.effects[heads.start] * kept).clamp(min=LEAST_EFFECT)
            masks.confined[heads] = 1

    mask, used = masks.soft()[heads.start], arch.appearance_dims[group]
    pooled = under_masks(patches, mask.expand(len(patches), 1, -1, -1))[:, 0]
    choose = partial(directions_of_object, colours=1 + arch.channels) if of_photos else distinctive_directions
    for head, own in enumerate(members, heads.start):
        for means, stage in zip(discriminator.means, features, strict=True):
            means.maps[head] = F.adaptive_avg_pool2d(stage[own].mean(0), means.maps.shape[2:])
        for bank, index in zip(discriminator.banks, BANKED_STAGES, strict=True):
            bank.patches[head] = _patches_under(mask, features[index][own], bank.patches.shape[1])
        projection, stds = choose(pooled[own], pooled[~own], max(arch.appearance_dims))
        networks.style_encoder.centres[head] = pooled[own].mean(0)
        networks.style_encoder.projections[head, :, :used] = projection[:, :used]
        networks.mapping.stds[head, :used] = stds[:used]
    if of_photos:
        _fit_localiser(networks, heads, features, values)
    if generator.clearing:
        plan_clearing(networks, heads, features[ALIGNED_STAGE])


def _effects(features: Sequence[Tensor], members: Sequence[Tensor], cells: Sequence[int]) -> Tensor:
    """In each cell, the variance between the values' means over that within a value, less its chance part."""
    ratios = []
    for stage in EFFECT_STAGES:
        pooled = F.adaptive_avg_pool2d(features[stage], (cells[0], cells[1]))
        between = torch.stack([pooled[own].mean(0) for own in members]).var(0).sum(0)
        within = torch.stack([pooled[own].var(0) for own in members]).mean(0).sum(0)
        ratios.append(between / (within + within.mean() / 10 + 1e-6) - len(members) / len(pooled))
    return smoothed(torch.stack(ratios).sum(0)[None])[0].clamp(min=LEAST_EFFECT)


def _broadened(effects: Tensor) -> Tensor:
    """A hat's edge lies elsewhere on each head, so its effect is faint beside that of the crown."""
    fractions = ((effects / effects.max() - FAINTEST).relu() / (1 - FAINTEST)) ** BROADENING
    return (effects.max() * fractions).clamp(min=LEAST_EFFECT)


def _patches_under(mask: Tensor, features: Tensor, count: int) -> Tensor:
    """In proportion to the mask."""
    weights = F.adaptive_avg_pool2d(mask[None], (features.shape[2], features.shape[3])).flatten()
    reached = weights.repeat(len(features)).cpu().double().cumsum(0)
    chosen = torch.searchsorted(reached, ((torch.arange(count) + 0.5) * reached[-1] / count).double())
    return F.normalize(features.movedim(1, 3).flatten(0, 2)[chosen], dim=1)


def _fit_localiser(networks: Networks, heads: slice, features: Sequence[Tensor], values: Tensor) -> None:
    """Only objects are looked for. Searching for a smile would erase the nose."""
    localiser, is_object = networks.discriminator.localiser, networks.mapping.stds[heads].any(1)
    networks.generator.edit_masks.objects[heads] = is_object
    fitted = Localiser(len(is_object), networks.generator.backbone.widths).to(localiser.weight)
    fitted.fit(features, values)
    localiser.weight[heads] = fitted.weight * is_object[:, None]
    localiser.bias[heads] = fitted.bias.where(is_object, NO_EVIDENCE)


def plan_clearing(networks: Networks, heads: slice, features: Tensor) -> None:
    """Only an object that lies mostly beside the aligned part is cleared, and only there: never the eyes."""
    masks, clearing = networks.generator.edit_masks, networks.generator.clearing
    objects, core = masks.objects[heads], masks.cores()[heads]
    beside = 1 - aligned_part(features, (core.shape[1], core.shape[2]))
    clears = (1 - objects) * objects.any() * ((core * beside).sum() > LEAST_BESIDE * core.sum())
    clearing.zones[heads] = clears[:, None, None] * masks.with_margins()[heads] * (1 - core.square()) * beside
    clearing.surroundings[heads] = (1 - core) * beside
    weights, localiser = objects / objects.sum().clamp(min=1), networks.discriminator.localiser
    clearing.localiser.weight[heads] = weights @ localiser.weight[heads]
    clearing.localiser.bias[heads] = weights @ localiser.bias[heads]


def confinement(
    features: Sequence[Tensor],
    values: Tensor,
    core: Tensor,
    distinct: list[int] | slice = slice(None),
    *,
    matched: bool = False,
) -> Tensor | None:
    """How far each cell of `core` may stay in the mask, if the aligned part tells the values far better.

    Men and women differ in hair and collars too, but an edit that redraws those must invent a background.
    The probes see only the `distinct` images, since they would know a second copy by heart. `matched` says
    that pairs agree in `data.matched`, so that a face does not give away a hair colour by its gender.
    """
    if core.mean() < WIDESPREAD:
        return None
    size = core.shape[0], core.shape[1]
    inside = aligned_part(features[ALIGNED_STAGE], size)
    soft = feathered(inside[None], max(1, min(size) // 16))[0]
    if (outside := soft < 0.5).float().mean() < LEAST_OUTSIDE:
        return None
    stage = F.adaptive_avg_pool2d(features[1][distinct], size)
    within, without = (left_out_error(stage * part, values[distinct]) for part in (inside, outside))
    most = MOST_MATCHED_ERROR if matched else MOST_ERROR
    return soft.square() if without > PLAIN_TO_SEE and within < most * without else None


def aligned_part(features: Tensor, cells: tuple[int, int]) -> Tensor:
    """The cells in which all images show the same thing, and another than elsewhere."""
    own = (features.mean(0) - features.mean((0, 2, 3))[:, None, None]).square().sum(0)
    variance = features.var(0).sum(0)
    alignment = own / (variance + variance.mean() / 100 + 1e-6)
    resized = F.interpolate(alignment[None, None], cells, mode="bilinear")[0, 0]
    return (resized > ALIGNED_FROM * alignment.max()).to(features.dtype)


@torch.no_grad()
def fit_probes(networks: Networks, group: int, data: Examples) -> None:
    """Linear probes that read the group's value from the features within reach of its edits.

    The difference of two values' means lies mostly in what varies anyway, such as the length of the hair. A
    probe discounts that, and weighs what tells the values apart: brows, lips and the jaw.
    """
    arch, generator, probes = networks.arch, networks.generator, networks.discriminator.probes
    (height, width), heads, measured = frame_of(arch), arch.heads_of(group), []
    pairs = PAIRS_IN_ALL * 128**2 // (height * width * len(arch.groups.sizes))
    reach = generator.edit_masks.with_margins()[heads.start, None]
    sizes = [each.maps.shape[2:] for each in probes]
    for batch in data.examples(2 * max(FEWEST_PAIRS, min(MOST_PAIRS, pairs)), group):
        stages = generator.features(whole_cells(batch.source))
        pooled = map(F.adaptive_avg_pool2d, (stages[each] for each in BANKED_STAGES), sizes)
        measured.append((batch.source_label[:, group], *pooled))
    values, *features = map(torch.cat, zip(*measured, strict=True))
    for probe, stage in zip(probes, features, strict=True):
        within = F.adaptive_avg_pool2d(reach, (stage.shape[2], stage.shape[3]))
        probe.maps[heads] = ridge_weights(stage * within, values, arch.groups.sizes[group]) * within
    if generator.need:
        fit_need(networks, heads)


def fit_need(networks: Networks, heads: slice) -> None:
    """It is 0 at a value's mean features, and 1 at the mean of its group's other values."""
    discriminator, need = networks.discriminator, networks.generator.need
    weight = discriminator.probes[BANKED_STAGES.index(NEED_STAGE)].maps[heads]
    end = discriminator.means[NEED_STAGE].maps[heads]
    start = (end.sum(0) - end) / (len(end) - 1)
    way = (weight * (end - start)).sum((1, 2, 3)).clamp(min=LEAST_WAY)
    need.weight[heads] = -weight / way[:, None, None, None]
    need.bias[heads] = (weight * end).sum((1, 2, 3)) / way


def ridge_weights(features: Tensor, values: Tensor, count: int) -> Tensor:
    """For each of `count` values, in the shape of one image's features."""
    deviations = (features - features.mean(0)).flatten(1)
    duals = _inverse(deviations) @ F.one_hot(values.cpu(), count).double()
    return (duals.T.to(deviations) @ deviations).view(count, *features.shape[1:])


def left_out_error(features: Tensor, values: Tensor) -> float:
    """The squared error on each image of a fit to all the others, over that of guessing the mean."""
    inverse, truth = _inverse((features - features.mean(0)).flatten(1)), F.one_hot(values.cpu()).double()
    errors = inverse @ truth / inverse.diag()[:, None]
    return float(errors.square().mean() / truth.var(0, correction=0).mean())


def _inverse(deviations: Tensor) -> Tensor:
    """Of the images' Gram matrix, with the ridge and a bias."""
    gram = (deviations @ deviations.T).cpu().double()
    scale = gram.diag().mean() + 1e-6
    return torch.linalg.inv(gram + scale * (RIDGE * torch.eye(len(gram)) + FREE_BIAS))
