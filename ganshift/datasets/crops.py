"""Random crops and flips of training images, on their device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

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


def cut_patches(pixels: Tensor, draws: np.ndarray, patch_size: int, flip: float) -> Tensor:
    """A square of each, from about `patch_size` pixels up. More lie near the middle, as subjects do.

    A third show the whole image. From close-ups alone, it never learns a subject that fills the frame.
    """
    least, size, patches = CLOSEST * patch_size, np.array(pixels.shape[1:3]), []
    for image, (_, flips, scale, _, *places) in zip(pixels.movedim(3, 1).split(1), draws, strict=True):
        side = round(least * (size.min() / least) ** min(1, 1.5 * scale))
        off_centre = 2 * np.array(places) - 1
        triangular = np.sign(off_centre) * (1 - np.sqrt(1 - abs(off_centre)))
        top, left = ((1 + triangular) / 2 * (size - side)).round().astype(int)
        square = image[:, :, top : top + side, left : left + side]
        patch = F.interpolate(square, patch_size, mode="bicubic", antialias=True).clamp(0, 255)
        patches.append(patch.flip(3) if flips < flip else patch)
    return torch.cat(patches).movedim(1, 3)


def apply_windows(images: Tensor, windows: Tensor) -> Tensor:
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
