"""Differentiable augmentation of all that the discriminator sees, so that it cannot memorise.

Reals and fakes get the same kinds of change, and each kind is often skipped. The generator
then gains nothing by imitating them (Karras et al. 2020; Zhao et al. 2020).
"""

import torch
from torch import Tensor


def augment(images: Tensor, draws: Tensor, probability: float, *, recolour: bool = True) -> Tensor:
    """`draws` holds twelve uniform numbers per image."""
    if not probability:
        return images
    hits = (draws[:, :3] < probability).to(draws.dtype)
    if recolour:
        images = _recolour(images, hits[:, :1] * (2 * draws[:, 3:6] - 1))
    images = shift(images, hits[:, 1:2] * (2 * draws[:, 6:8] - 1) / 8)
    return _cut_out(images, draws[:, 8:10], hits[:, 2:3] / 4)


def _recolour(images: Tensor, amounts: Tensor) -> Tensor:
    brightness, saturation, contrast = amounts[:, :, None, None, None].unbind(1)
    grey = images.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True)
    images = images + saturation * (images - grey)
    return images + contrast / 2 * (images - mean) + brightness / 2


def shift(images: Tensor, shares: Tensor) -> Tensor:
    """By whole pixels, with the edge mirrored."""
    for axis, share in zip((2, 3), shares.unbind(1), strict=True):
        last = images.shape[axis] - 1
        places = torch.arange(last + 1, device=images.device) + (share[:, None] * last).round().long()
        places = last - (last - places.abs()).abs()
        index = places[:, None, :, None] if axis == 2 else places[:, None, None, :]
        images = images.gather(axis, index.expand_as(images))
    return images


def _cut_out(images: Tensor, centres: Tensor, reach: Tensor) -> Tensor:
    rows, columns = (
        (torch.linspace(0, 1, side, device=images.device) - centre[:, None]).abs() < reach
        for side, centre in zip(images.shape[2:], centres.unbind(1), strict=True)
    )
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
