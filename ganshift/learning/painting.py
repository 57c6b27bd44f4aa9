"""The painter's work on a training batch of `photo`."""

import torch

from ganshift.learning.augment import shift
from ganshift.learning.batch import Batch
from ganshift.learning.photo_fakes import Encoded, clipped
from ganshift.models.networks import Networks
from ganshift.models.photo.styles import whole_cells

LARGEST_SHIFT = 1 / 32


class Painting:
    """A photo painted anew from its mask and its own styles. The critics see both shifted alike."""

    def __init__(self, networks: Networks, batch: Batch, layout: torch.memory_format) -> None:
        self.photo, mask = map(whole_cells, batch.photo_and_mask())
        shifts = (2 * batch.augments[:, 1, 2:4] - 1) * LARGEST_SHIFT

        def shown(image: torch.Tensor) -> Encoded:
            image = shift(image, shifts).contiguous(memory_format=layout)
            return Encoded(image, networks.generator.backbone(image))

        self.real = shown(self.photo)
        styles = networks.painter.read_styles(self.real.image, shift(mask, shifts), self.real.features)
        self.unclipped = networks.painter(mask, styles)
        self.image = clipped(self.unclipped, inward=True)
        self.shifted = shown(self.image)
