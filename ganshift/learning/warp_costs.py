"""What a confined edit pays as a part of `content`, so that it reshapes a face rather than paints on it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.photo.erasing import blurred

PAINT, MARKS = 2, 55  # weights: of any change of colour, and of new edges
BENDING, LENGTH = 1.5, 0.04  # of the flow's squared slope and length
ON_THE_RIM = 3  # how much a mark counts there, where it would be an ear or an earring on top of the hair
TINT = 55  # of a change of hue on the rim; a red streak has no edges, and still passes for an ear
FINEST = 3  # how much a pattern of single pixels counts, which the critics hardly see
MARK_CELL = 4  # pixels


def paint_cost(source: Tensor, painted: Tensor, inside: Tensor) -> Tensor:
    """At each pixel, before the warp. `inside` is the region less its rim, in cells of any size.

    Erasing an edge costs little. Adding one costs much, as stubble, stray hairs and a second jaw do.
    """
    change = painted - source
    paint = change.abs().mean(1, keepdim=True)
    tint = (change - change.mean(1, keepdim=True)).abs().mean(1, keepdim=True)
    marks = (_edges(painted) - _edges(source)).relu().mean(1, keepdim=True)
    on_rim = 1 - F.interpolate(inside, marks.shape[2:], mode="bilinear")
    return PAINT * paint + MARKS * marks * (1 + (ON_THE_RIM - 1) * on_rim) + TINT * tint * on_rim


def flow_cost(flow: Tensor) -> Tensor:
    """Were moving free, a caricature would be the easiest way to please the probes."""
    bending = flow.diff(dim=2).square().mean() + flow.diff(dim=3).square().mean()
    return BENDING * bending + LENGTH * flow.square().mean()


def _edges(image: Tensor) -> Tensor:
    """Their strength in each colour, at two scales."""
    smooth = F.avg_pool2d(F.pad(image, (1, 1, 1, 1), "replicate"), 3, 1)
    return torch.cat([FINEST * (image - smooth), smooth - blurred(image, MARK_CELL)], 1).abs()
