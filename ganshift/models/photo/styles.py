"""Styles, which are measured and not learnt, so that they cannot collapse.

A style is its strength, then a look, then its domain's code. The look is the colour and texture of an
image's subject, along the directions in which the training images differ most.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.models.photo.subjects import SubjectFinder

BRIGHTNESS, HUE = 6, 21  # weights that let a few colour numbers count beside a hundred of texture


def look_of(arch: Architecture) -> slice:
    """Where the look stands in a style."""
    return slice(1, 1 + min(arch.model.latent_dim, arch.style_dim // 2))


def appearance(image: Tensor, features: list[Tensor]) -> Tensor:
    """Each patch's colour and shallow features: (images, numbers, rows, columns)."""
    first, second = (each.to(image.dtype) for each in features[:2])
    colour = F.avg_pool2d(image, STRIDES[1])
    grey = colour.mean(1, keepdim=True)
    return torch.cat([BRIGHTNESS * grey, HUE * (colour - grey), F.avg_pool2d(first, 2), second], 1)


def pooled(patches: Tensor, weights: Tensor) -> Tensor:
    return (patches * weights).sum((2, 3)) / weights.sum((2, 3))


def by_evidence(evidence: Tensor) -> Tensor:
    """Weights that favour a subject's core, since the patches on its outline are half background."""
    return evidence.relu() ** 4 + 1e-2


def by_response(features: list[Tensor], dtype: torch.dtype) -> Tensor:
    """Weights for a model without a subject finder: how strongly the last stage responds."""
    response = features[-1].detach().to(dtype).square().mean(1, keepdim=True)
    response = F.interpolate(response, scale_factor=4, mode="bilinear")
    return (response / response.amax((2, 3), keepdim=True)) ** 3


def whole_cells(image: Tensor) -> Tensor:
    """The middle part whose sides are multiples of the backbone's stride."""
    height, width = (int(side) for side in image.shape[2:])
    top, left = (side % STRIDES[-1] // 2 for side in (height, width))
    return image[:, :, top : top + height - height % STRIDES[-1], left : left + width - width % STRIDES[-1]]


class PhotoStyleEncoder(nn.Module):
    projection: Tensor
    offsets: Tensor

    def __init__(self, arch: Architecture, backbone: Backbone) -> None:
        super().__init__()
        self._features = backbone.forward  # not as a child, so that a model file holds it once
        numbers = 1 + arch.channels + sum(backbone.widths[:2])
        self.register_buffer("projection", torch.zeros(numbers, arch.style_dim))
        self.register_buffer("offsets", torch.zeros(arch.heads, arch.style_dim))
        self.finder = SubjectFinder(arch.heads, backbone.widths) if arch.model.subjects else None

    def read(
        self, image: Tensor, features: list[Tensor], label: Tensor, within: Tensor | None = None
    ) -> Tensor:
        """`within` narrows down which patches count."""
        with torch.autocast(image.device.type, enabled=False):  # the offsets cancel large numbers
            weights = self.weights(features, label)
            found = pooled(
                appearance(image, features), weights if within is None else weights * (within + 1e-6)
            )
            return found @ self.projection + self.offsets[label[:, 0]]

    def weights(self, features: list[Tensor], label: Tensor) -> Tensor:
        if self.finder:
            return by_evidence(self.finder([each.detach() for each in features], label))
        return by_response(features, self.offsets.dtype)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        image = whole_cells(image)
        return self.read(image, self._features(image), label)


class PhotoMapping(nn.Module):
    """For each domain, a normal distribution with the mean and spread of its images' styles."""

    spreads: Tensor
    means: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.register_buffer("spreads", torch.zeros(arch.heads, arch.model.latent_dim, arch.style_dim))
        self.register_buffer("means", torch.zeros(arch.heads, arch.style_dim))

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        return (code[:, :, None] * self.spreads[label[:, 0]]).sum(1) + self.means[label[:, 0]]
