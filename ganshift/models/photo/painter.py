"""The painter: it fills a mask with flat colours, and decodes the backbone's features of that sketch.

A class's style is measured, not learnt: its mean colour, and its texture along the directions in which the
training photos differ most.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.mask_networks import TEXTURE_DIM
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.decoder import Decoder, painted_over
from ganshift.models.photo.layers import STYLE_WIDTH


def class_means(planes: Tensor, mask: Tensor) -> Tensor:
    """(n, classes, planes), and zero for a class that is not there."""
    return torch.einsum("nchw,nshw->ncs", mask / mask.sum((2, 3), keepdim=True).clamp(min=1e-3), planes)


def textures(features: list[Tensor], mask: Tensor) -> Tensor:
    return class_means(features[0].to(mask.dtype), F.avg_pool2d(mask, STRIDES[0]))


class PhotoPainter(Decoder):
    centres: Tensor
    projections: Tensor
    means: Tensor
    spreads: Tensor

    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        model, classes, numbers = arch.model, len(arch.classes), arch.channels + TEXTURE_DIM
        super().__init__(
            model, nn.Identity(), classes + numbers, arch.channels + 1, shapes=True, styled=False
        )
        self._features, self.channels, (width, _) = features, arch.channels, model.backbone_layout[0]
        self.register_buffer("centres", torch.zeros(classes, width))
        self.register_buffer("projections", torch.zeros(classes, width, TEXTURE_DIM))
        self.register_buffer("means", torch.zeros(classes, numbers))
        self.register_buffer("spreads", torch.zeros(model.latent_dim, classes, numbers))

    def mapping(self, codes: Tensor) -> Tensor:
        """Random styles, in which classes go together as in the training photos: a neck with its face."""
        return self.means + torch.einsum("nl,lcs->ncs", codes, self.spreads)

    def read_styles(self, photo: Tensor, mask: Tensor, features: list[Tensor] | None = None) -> Tensor:
        """(n, classes, numbers). `features` are the photo's, where the caller has them already."""
        features = features or self._features(photo)
        with torch.autocast(photo.device.type, enabled=False):
            texture = torch.einsum("ncs,csk->nck", textures(features, mask) - self.centres, self.projections)
            return torch.cat([class_means(photo, mask), texture], 2)

    def forward(self, mask: Tensor, styles: Tensor) -> Tensor:
        """Not yet clipped. Styles act only through their own classes, so that hair cannot tint the skin."""
        spread = torch.einsum("nchw,ncs->nhws", mask, styles).movedim(3, 1).to(mask.dtype)
        sketch = spread[:, : self.channels].contiguous(memory_format=torch.channels_last)
        planes = torch.cat([spread.movedim(1, 3), 2 * mask.movedim(1, 3)], 3).movedim(3, 1)
        if mask.is_mps:  # its gradients can be wrong with the channels last
            sketch, planes = sketch.contiguous(), planes.contiguous()
        return painted_over(
            sketch, self.decode(planes, self._features(sketch), mask.new_zeros(1, STYLE_WIDTH))[0]
        )
