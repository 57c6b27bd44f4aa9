"""Styles, which are measured and not learnt, so that they cannot collapse.

A style is its strength, then a look, then its domain's code. The look is the colour and texture of an
image's subject, along the directions in which the training images differ most.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.photo.backbone import STRIDES, Backbone

BRIGHTNESS, HUE = 6, 21  # weights that let a few colour numbers count beside a hundred of texture
FOCUS = 3  # the higher, the less the background counts


def look_of(shape: Architecture) -> slice:
    """Where the look stands in a style."""
    return slice(1, 1 + min(shape.model.latent_dim, shape.style_dim // 2))


def appearance(image: Tensor, features: list[Tensor]) -> Tensor:
    """Mean colour and shallow features, weighted by how strongly the last stage responds."""
    first, second, _, last = (each.to(image.dtype) for each in features)
    response = F.interpolate(last.detach().square().mean(1, keepdim=True), scale_factor=4, mode="bilinear")
    weights = (response / response.amax((2, 3), keepdim=True)) ** FOCUS
    colour = F.avg_pool2d(image, STRIDES[1])
    grey = colour.mean(1, keepdim=True)
    planes = torch.cat([BRIGHTNESS * grey, HUE * (colour - grey), F.avg_pool2d(first, 2), second], 1)
    return (planes * weights).sum((2, 3)) / weights.sum((2, 3))


def whole_cells(image: Tensor) -> Tensor:
    """The middle part whose sides are multiples of the backbone's stride."""
    height, width = (int(side) for side in image.shape[2:])
    top, left = (side % STRIDES[-1] // 2 for side in (height, width))
    return image[:, :, top : top + height - height % STRIDES[-1], left : left + width - width % STRIDES[-1]]


class PhotoStyleEncoder(nn.Module):
    projection: Tensor
    offsets: Tensor

    def __init__(self, shape: Architecture, backbone: Backbone) -> None:
        super().__init__()
        self._features = backbone.forward  # not as a child, so that a model file holds it once
        numbers = 1 + shape.channels + sum(backbone.widths[:2])
        self.register_buffer("projection", torch.zeros(numbers, shape.style_dim))
        self.register_buffer("offsets", torch.zeros(shape.heads, shape.style_dim))

    def read(self, image: Tensor, features: list[Tensor], label: Tensor) -> Tensor:
        with torch.autocast(image.device.type, enabled=False):  # the offsets cancel large numbers
            return appearance(image, features) @ self.projection + self.offsets[label[:, 0]]

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        image = whole_cells(image)
        return self.read(image, self._features(image), label)


class PhotoMapping(nn.Module):
    """For each domain, a normal distribution with the mean and spread of its images' styles."""

    spreads: Tensor
    means: Tensor

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.register_buffer("spreads", torch.zeros(shape.heads, shape.model.latent_dim, shape.style_dim))
        self.register_buffer("means", torch.zeros(shape.heads, shape.style_dim))

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        return (code[:, :, None] * self.spreads[label[:, 0]]).sum(1) + self.means[label[:, 0]]
