"""Choosing the few numbers of a value's look, from how its region appears in its own and in other images."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.calibration import principal

DIRECTIONS, RIDGE = 16, 0.05
CHANCE = 2.5  # a ratio of variances that two samples of one kind reach in some direction
BEYOND_CHANCE = 4  # from this ratio on, a value is a thing: it brings a look of its own, as a hat does
COLOUR_CHANCE = 1.5  # lower, since colour has few directions to be lucky in
LOOK_SPREAD = 0.5


class Looks(NamedTuple):
    projection: Tensor
    """(numbers, count)."""
    spreads: Tensor
    """Of the value's own images, in each direction. One that is not used has none."""


def looks(own: Tensor, others: Tensor, count: int, chance: float = CHANCE) -> Looks:
    """Along the directions in which `own` varies more than `others` do."""
    deviations = [each.cpu().double() - each.cpu().double().mean(0) for each in (own, others)]
    axes = principal(torch.cat(deviations), max(DIRECTIONS, count))[0].T
    theirs = (deviations[1] @ axes).T.cov()
    ridge = (RIDGE * theirs.diag().mean() + 1e-6) * torch.eye(len(theirs))
    whitening = axes @ torch.linalg.inv(torch.linalg.cholesky(theirs + ridge)).T
    directions, spreads = principal(deviations[0] @ whitening, count)
    kept = LOOK_SPREAD * (1 - chance / spreads.square()).clamp(min=0).sqrt()
    return Looks((whitening @ directions.T * kept / spreads.clamp(min=1)).to(own), kept.to(own))


def looks_of_thing(own: Tensor, others: Tensor, count: int, colours: int) -> Looks:
    """With its colour, which the first numbers give. Left open, all hats would take one colour by turns."""
    found = looks(own, others, count, BEYOND_CHANCE)
    if not found.spreads.any():
        return found
    axes, spreads = principal(own[:, :colours] - own[:, :colours].mean(0), colours)
    axes, spreads = axes[spreads > spreads[0] / 100], spreads[spreads > spreads[0] / 100]
    ratio = (spreads.square() / ((others[:, :colours] @ axes.T).var(0) + 1e-6)).mean().nan_to_num()
    kept = (LOOK_SPREAD * (1 - COLOUR_CHANCE / ratio).clamp(min=0).sqrt()).expand_as(spreads)
    by_colour = F.pad(axes.T * kept / spreads, (0, 0, 0, own.shape[1] - colours))
    largest, chosen = torch.cat([found.spreads, kept]).sort(descending=True, stable=True)
    return Looks(torch.cat([found.projection, by_colour], 1)[:, chosen[:count]], largest[:count])
