"""The step of the mask networks. They share a batch with the editor, and nothing else."""

from typing import ClassVar

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.models.layers import mask_distance
from ganshift.models.method import Batch, Losses, Method, Step, Terms
from ganshift.settings.resolve import Defaults

TEXTURE_DIM = 8


class MaskNetworks(Method):
    """Its painter has a `mapping` and `read_styles`, for sides that are multiples of its `style_stride`.

    `blends_in` says whether what it paints should take on the tone of the photo around it.
    """

    defaults: ClassVar[Defaults] = {"loss.painting": 10}
    parts = ("painter", "segmenter")

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        return settings.model.parts != ("editor",)

    def step(self, step: Step) -> dict[str, Losses]:
        learning = self.settings.train.parts
        losses = self.painter_step(step) if "painter" in learning else {}
        if "segmenter" in learning:
            losses["segmenter"] = step.update(["segmenter"], self.segmenter_terms)
        return losses

    def painter_step(self, step: Step) -> dict[str, Losses]:
        raise NotImplementedError

    def segmenter_terms(self, batch: Batch) -> Terms:
        photo, mask = map(self.cropped, batch.photo_and_mask())
        probabilities = self.nets.segmenter(photo).to(mask.dtype).softmax(1)
        return {"segmentation": (1, mask_distance(probabilities, mask))}

    def cropped(self, image: Tensor) -> Tensor:
        """To a size that the segmenter takes."""
        return image


def class_means(maps: Tensor, mask: Tensor) -> Tensor:
    """(n, classes, channels), and zero for a class that is not there."""
    return torch.einsum("nchw,nshw->ncs", mask / mask.sum((2, 3), keepdim=True).clamp(min=1e-3), maps)
