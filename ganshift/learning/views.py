"""How the losses of attributes see an image: a little moved, so that fooling the backbone does not pay."""

import torch
from torch import Tensor

from ganshift.learning.augment import shift
from ganshift.learning.photo_losses import moved

LARGEST_SHIFT = 1 / 32
LEAST_SPAN, MOST_SPAN = 0.84, 1.08  # of the frame, in a zoomed view


class Shift:
    """By whole pixels. `draws` holds uniform numbers for each sample."""

    def __init__(self, draws: Tensor, largest: float = LARGEST_SHIFT) -> None:
        self.shares = (2 * draws[:, :2] - 1) * largest

    def image(self, image: Tensor) -> Tensor:
        return shift(image, self.shares)

    def maps(self, maps: Tensor) -> Tensor:
        return moved(maps, self.shares)

    def undone(self, features: Tensor) -> Tensor:
        places = (
            (torch.arange(side, device=features.device) - share[:, None] * side).clamp(0, side - 1)
            for side, share in zip(features.shape[2:], self.shares.unbind(1), strict=True)
        )
        return _resampled(features, *places)


class Zoom:
    """Shifted, scaled and perhaps mirrored. Only what looks right in every view earns anything."""

    def __init__(self, draws: Tensor, *, mirrors: bool) -> None:
        span = LEAST_SPAN + (MOST_SPAN - LEAST_SPAN) * draws[:, 2:3]
        self._spans = span, span.where(draws[:, 3:4] < 0.5, -span) if mirrors else span
        self._shares = ((2 * draws[:, :2] - 1) * LARGEST_SHIFT).split(1, 1)

    def image(self, image: Tensor) -> Tensor:
        places = []
        for side, span, share in zip(image.shape[2:], self._spans, self._shares, strict=True):
            last = side - 1
            wanted = (torch.arange(side, device=image.device) - last / 2) * span + last / 2 + share * side
            places.append((last - (last - wanted.abs()).abs()).clamp(0, last))  # the edge is mirrored
        return _resampled(image, *places)

    def maps(self, maps: Tensor) -> Tensor:
        return self.image(maps)

    def means(self, means: Tensor) -> Tensor:
        """Statistics of all images, which hold for their mirror images as they are.

        A mirrored map of features would be wrong, since the backbone tells a left edge from a right one.
        """
        return self.image(means.where(self._spans[1][:, :, None, None] > 0, means.flip(3)))


def _resampled(planes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Bilinearly at each sample's places. By matrices, since `grid_sample` has no deterministic gradient."""
    down, across = (
        (1 - (places[:, None, :, None] - torch.arange(places.shape[1], device=planes.device)).abs()).relu()
        for places in (rows, columns)
    )
    with torch.autocast(planes.device.type, enabled=False):
        return down @ planes.to(down.dtype) @ across.mT
