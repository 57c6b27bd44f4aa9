"""What is measured of each group before the first step. The discriminator keeps what only training needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.misc.console import Progress
from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead
from ganshift.models.method import Batch, Examples
from ganshift.models.networks import Networks
from ganshift.models.photo.attributes.edit_masks import MASK_STRIDE, NEED_STAGE, cells, frame_of, widened
from ganshift.models.photo.attributes.generator import smoothed
from ganshift.models.photo.attributes.styles import distinctive_directions, under_masks
from ganshift.models.photo.backbone import STRIDES, whole_cells
from ganshift.models.photo.discriminator import BANKED_STAGES, ProjectedDiscriminator
from ganshift.models.photo.features import appearance

COMMON = 2
MOST_IMAGES, FEWEST_IMAGES, IMAGES_IN_ALL = 768, 192, 4096  # at 128 px; the first two are for a group
RIDGE = 1.5  # times the mean squared length of an image's features
EFFECT_STAGES = (0, 1)  # later ones see too far to tell where a difference lies
LEAST_EFFECT = 1e-3
FAINTEST, BROADENING = 0.04, 0.6  # a fraction of the largest effect, and a power
MARGIN = 1 / 8  # of the frame, around an edit mask: room for what only some images have, such as a brim
ALIGNED_STAGE, ALIGNED_FROM = 2, 0.25  # the second is a fraction of the best cell's alignment
WIDESPREAD = 0.7  # of the frame
FREEDOM = 0.9  # the fraction of its price that a cell is spared, from this effect or difference in colour on:
FREE_EFFECT, FREE_COLOUR = 3.5, 0.25


class Maps(PerHead):
    """One for each head, in the shape of one stage's features."""

    maps: Tensor

    def __init__(self, arch: Architecture, stage: int, width: int | None = None) -> None:
        super().__init__()
        width = width or arch.model.backbone_layout[stage][0]
        self.register_buffer("maps", torch.zeros(arch.heads, width, *cells(arch, STRIDES[stage])))


class AttributeDiscriminator(ProjectedDiscriminator):
    examples_in_all = 768

    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        super().__init__(arch, features)
        self.means = nn.ModuleList(Maps(arch, stage) for stage in range(len(STRIDES)))
        self.prices = Maps(arch, STRIDES.index(MASK_STRIDE), 2)
        """Of a change in tone, and of one in features."""
        self.windows = Maps(arch, STRIDES.index(MASK_STRIDE), 1)
        """Those through which the means and the banks were measured."""
        self.windows.maps.fill_(1)

    def windowed(self, image: Tensor, heads: Tensor | slice) -> Tensor:
        """Grey outside each sample's window."""
        return image * F.interpolate(self.windows.maps[heads], image.shape[2:], mode="bilinear")

    def all_heads(self, image: Tensor, features: list[Tensor]) -> list[Tensor]:
        """A part of each logit is common to all heads, since what looks false does so for any value."""
        return [each + COMMON * each.mean(1, keepdim=True) for each in super().all_heads(image, features)]


@torch.no_grad()
def fit_groups(networks: Networks, data: Examples) -> None:
    """The probes of need learn from every group's images. With fewer, they take dark hair for a hat."""
    arch, groups = networks.arch, range(len(networks.arch.groups.members))
    with Progress("Measuring attributes", len(groups)) as progress:
        seen = [_fit_group(networks, group, data) for group in progress.track(groups)]
    if arch.has_editor and (need := networks.generator.need):
        members, features = map(torch.cat, zip(*seen, strict=True))
        probes, means = ridge_weights(features, members), _means(features, members)
        for heads in map(arch.heads_of, groups):
            need.fit(heads, probes[heads], means[heads], features, members[:, heads])


@torch.no_grad()
def fit_windows(networks: Networks, data: Examples) -> None:
    """The losses compare what they see through a window with real images that are seen the same way."""
    arch, discriminator = networks.arch, networks.discriminator
    discriminator.windows.maps[:, 0] = networks.generator.edit_masks.windows()
    groups = range(len(arch.groups.members))
    confined = [group for group in groups if discriminator.windows.maps[arch.heads_of(group)].min() < 1]
    with Progress("Measuring attributes in their windows", len(confined)) as progress:
        for group in progress.track(confined):
            heads = arch.heads_of(group)
            batches = data.examples(max(FEWEST_IMAGES, _affordable(arch, group)), group)
            first = slice(heads.start, heads.start + 1)
            seen = (replace(b, source=discriminator.windowed(whole_cells(b.source), first)) for b in batches)
            values, _, *features = _measured(networks, seen)
            _fit_aims(networks, heads, values[:, heads], features)


def _fit_group(networks: Networks, group: int, data: Examples) -> tuple[Tensor, Tensor]:
    """Fills its rows, from pairs that differ in it alone. Returns some of those, for the probes of need."""
    arch, heads, count = networks.arch, networks.arch.heads_of(group), _affordable(networks.arch, group)
    values, colours, *features = _measured(networks, data.examples(max(FEWEST_IMAGES, count), group))
    members, pooled = values[:, heads], _in_cells(arch, features)
    effects = [effects_of(pooled[stage], members) for stage in EFFECT_STAGES]
    _fit_masks(networks, heads, effects, pooled[ALIGNED_STAGE], _means(colours, members))
    _fit_aims(networks, heads, members, features)
    _fit_styles(networks, group, members, appearance(colours, features))
    return values[:count], pooled[NEED_STAGE][:count].clone()  # a view would keep them all


def _affordable(arch: Architecture, group: int) -> int:
    """Of its images."""
    sizes = arch.groups.sizes
    count = min(MOST_IMAGES, IMAGES_IN_ALL // len(sizes)) * 128**2 // max(128**2, prod(frame_of(arch)))
    return max(count, 8 * sizes[group])


def _in_cells(arch: Architecture, features: list[Tensor]) -> list[Tensor]:
    stages = zip(features, STRIDES, strict=True)
    return [F.adaptive_avg_pool2d(each, cells(arch, stride)) for each, stride in stages]


def _measured(networks: Networks, batches: Iterable[Batch]) -> list[Tensor]:
    """The images' values in every group, one-hot, their colours by cell, and their features."""
    generator, rows = networks.generator, []
    for batch in batches:
        picture = generator.picture(whole_cells(batch.source))
        values = torch.cat(list(map(F.one_hot, batch.source_label.T, networks.arch.groups.sizes)), 1)
        rows.append((values.to(picture), F.avg_pool2d(picture, MASK_STRIDE), *generator.backbone(picture)))
    return list(map(torch.cat, zip(*rows, strict=True)))


def _means(maps: Tensor, members: Tensor) -> Tensor:
    return torch.einsum("nv,nchw->vchw", members / members.sum(0).clamp(min=1), maps)


def effects_of(features: Tensor, members: Tensor) -> Tensor:
    """What each cell adds to the scores of probes, a ridge regression for each value.

    The difference of two means lies mostly in what varies anyway, such as the length of the hair, and a probe
    discounts that. Each half of the images judges the other half's probes, so that noise has no effect.
    """
    halves = list(zip(features.tensor_split(2), members.tensor_split(2), strict=True))
    probes = torch.stack([ridge_weights(*half) for half in halves])
    means = torch.stack([_means(*half) for half in reversed(halves)])
    effects = (probes * (means - means.mean(1, keepdim=True))).sum((1, 2)).mean(0) / (members.shape[1] - 1)
    return effects * effects.numel()


def ridge_weights(features: Tensor, members: Tensor) -> Tensor:
    """For each value, in the shape of one image's features."""
    deviations, truth = (features - features.mean(0)).flatten(1), (members - members.mean(0)).cpu().double()
    gram = (deviations @ deviations.T).cpu().double()
    duals = torch.linalg.solve(gram + (RIDGE * gram.diag().mean() + 1e-6) * torch.eye(len(gram)), truth)
    return (duals.T.to(deviations) @ deviations).view(-1, *features.shape[1:])


def _fit_masks(
    networks: Networks, heads: slice, effects: Sequence[Tensor], features: Tensor, colours: Tensor
) -> None:
    """And the prices. `colours` are each value's mean."""
    masks = networks.generator.edit_masks
    size = masks.effects.shape[1:]
    effect = smoothed(torch.stack([F.adaptive_avg_pool2d(each[None], size) for each in effects]).mean(0))[0]
    # A hat's edge lies elsewhere on each head, so its effect is faint beside that of the crown.
    largest = effect.max().clamp(min=LEAST_EFFECT)
    effect = largest * ((effect / largest - FAINTEST).relu() / (1 - FAINTEST)) ** BROADENING
    masks.effects[heads] = effect.clamp(min=LEAST_EFFECT)
    masks.reach[heads] = widened(masks.cores()[heads], max(1, round(MARGIN * min(size))))

    aligned = aligned_part(features, size)
    # Men and women differ in hair and collars too, but an edit that redraws those must invent a background.
    if (
        masks.cores()[heads].mean() > WIDESPREAD
        and (effect * aligned).mean() > effect.mean() * aligned.mean()
    ):
        confined = effect * aligned.square()
        masks.effects[heads] = (confined * effect.sum() / confined.sum()).clamp(min=LEAST_EFFECT)
        masks.reach[heads] = masks.cores()[heads]

    # Where all images show the same thing, as they show skin, its tone may change only as the means' does.
    apart = F.adaptive_avg_pool2d((colours.amax(0) - colours.amin(0)).mean(0, keepdim=True), size)
    of_tone = masks.cores()[heads] * (apart / FREE_COLOUR).square().clamp(max=1).maximum(1 - aligned)
    of_features = (masks.effects[heads] / FREE_EFFECT).clamp(max=1)
    networks.discriminator.prices.maps[heads] = 1 - FREEDOM * torch.stack([of_tone, of_features], 1)


def aligned_part(features: Tensor, size: Sequence[int]) -> Tensor:
    """How far each cell shows the same thing in all images, and another than elsewhere."""
    own = (features.mean(0) - features.mean((0, 2, 3))[:, None, None]).square().sum(0)
    variance = features.var(0).sum(0)
    alignment = own / (variance + variance.mean() / 100 + 1e-6)
    resized = F.interpolate(alignment[None, None], size, mode="bilinear")[0]
    return smoothed((resized > ALIGNED_FROM * alignment.max()).to(features.dtype))[0]


def _fit_aims(networks: Networks, heads: slice, members: Tensor, features: list[Tensor]) -> None:
    """Each value's mean features, and its banks of patches from under the group's mask."""
    discriminator, mask = networks.discriminator, networks.generator.edit_masks.soft()[heads.start]
    for stored, own in zip(discriminator.means, _in_cells(networks.arch, features), strict=True):
        stored.maps[heads] = _means(own, members)
    for head, own in enumerate(members.bool().T, heads.start):
        for bank, stage in zip(discriminator.banks, BANKED_STAGES, strict=True):
            bank.patches[head] = _patches_under(mask, features[stage][own], bank.patches.shape[1])


def _fit_styles(networks: Networks, group: int, members: Tensor, appearances: Tensor) -> None:
    """From what lies under the group's mask."""
    arch, encoder, heads = networks.arch, networks.style_encoder, networks.arch.heads_of(group)
    mask, used = networks.generator.edit_masks.soft()[heads.start], arch.appearance_dims[group]
    pooled = under_masks(appearances, mask.expand(len(appearances), 1, -1, -1))[:, 0]
    for head, own in enumerate(members.bool().T, heads.start):
        projection, stds = distinctive_directions(pooled[own], pooled[~own], max(arch.appearance_dims))
        encoder.centres[head], encoder.projections[head, :, :used] = pooled[own].mean(0), projection[:, :used]
        networks.mapping.stds[head, :used] = stds[:used]


def _patches_under(mask: Tensor, features: Tensor, count: int) -> Tensor:
    """In proportion to the mask."""
    weights = F.adaptive_avg_pool2d(mask[None], (features.shape[2], features.shape[3])).flatten()
    reached = weights.repeat(len(features)).cpu().double().cumsum(0)
    chosen = torch.searchsorted(reached, ((torch.arange(count) + 0.5) * reached[-1] / count).double())
    return F.normalize(features.movedim(1, 3).flatten(0, 2)[chosen], dim=1)
