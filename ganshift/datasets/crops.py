"""Random crops and flips of training images, on their device."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ganshift.misc.sizes import Size

AREA = (0.8, 1.0)
ASPECT = (0.9, 1.1)
CLOSEST = 0.85  # pixels of the image for each of a patch


def crop_windows(draws: np.ndarray, crop: float, flip: float) -> np.ndarray:
    """An affine map per image, (n, 2, 3), from six uniform numbers each."""
    crops, flips, area, aspect, left, top = draws.T
    area = np.where(crops < crop, np.interp(area, (0, 1), AREA), 1)
    aspect = np.where(crops < crop, np.interp(aspect, (0, 1), ASPECT), 1)
    width, height = np.sqrt([area * aspect, area / aspect]).clip(max=1)
    windows = np.zeros((len(draws), 2, 3))
    windows[:, 0, 0] = np.where(flips < flip, -width, width)
    windows[:, 1, 1] = height
    windows[:, 0, 2] = (2 * left - 1) * (1 - width)
    windows[:, 1, 2] = (2 * top - 1) * (1 - height)
    return windows


def patch_windows(draws: np.ndarray, patch_size: int, size: Size, flip: float) -> np.ndarray:
    """The same for squares from about `patch_size` pixels up. More lie near the middle, as subjects do.

    A third show the whole image. From close-ups alone, it never learns a subject that fills the frame.
    """
    _, flips, scale, _, *places = draws.T
    least = CLOSEST * patch_size
    side = least * (min(size) / least) ** np.minimum(1, 1.5 * scale)
    windows = np.zeros((len(draws), 2, 3))
    for axis, (length, place) in enumerate(zip(size[::-1], places, strict=True)):
        triangular = np.sign(place - 0.5) * (1 - np.sqrt(1 - abs(2 * place - 1)))
        windows[:, axis, axis], windows[:, axis, 2] = side / length, triangular * (1 - side / length)
    windows[:, 0, 0] *= np.where(flips < flip, -1, 1)
    return windows


def apply_windows(images: Tensor, windows: Tensor, patch_size: int | None = None) -> Tensor:
    if patch_size:  # every one is resampled, and straight lines would teach a blur
        grid = F.affine_grid(windows, [*images.shape[:2], patch_size, patch_size], align_corners=False)
        return F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False).clamp(-1, 1)
    grid = F.affine_grid(windows, list(images.shape), align_corners=False)
    # Apple's MPS lacks the padding mode "border"; at under a pixel, "reflection" is the same.
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def apply_to_masks(masks: Tensor, windows: Tensor, mirrored: Tensor) -> Tensor:
    """Of (n, height, width) class numbers, by nearest neighbour. `mirrored` swaps left and right classes."""
    grid = F.affine_grid(windows, [len(masks), 1, *masks.shape[1:]], align_corners=False)
    moved = F.grid_sample(masks[:, None].to(grid), grid, "nearest", "reflection", align_corners=False)[
        :, 0
    ].long()
    return mirrored[moved].where(windows[:, :1, :1] < 0, moved)
