"""Where in an image its domain shows: the horse and not the field."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.blocks import PerHead

STAGES = (1, 2)
CERTAINTY = 2.5  # the evidence from which a patch is more subject than not


def share_of_subject(evidence: Tensor) -> Tensor:
    return torch.sigmoid(2 * (evidence - CERTAINTY))


class SubjectFinder(nn.Module):
    """A linear probe of patches for each domain."""

    weight: Tensor
    bias: Tensor

    def __init__(self, domains: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(domains, sum(widths[stage] for stage in STAGES)))
        self.register_buffer("bias", torch.zeros(domains))
        self._split = widths[STAGES[0]]

    def forward(self, features: Sequence[Tensor], label: Tensor) -> Tensor:
        """The evidence, in standard deviations of other domains' patches: (images, 1, rows, columns)."""
        with torch.autocast(label.device.type, enabled=False):
            logits = self.logits(self.unit_stages(features), self.weight[label])
        return logits + self.bias[label][:, :, None, None]

    def unit_stages(self, features: Sequence[Tensor]) -> list[Tensor]:
        chosen = (features[stage].to(self.weight.dtype) for stage in STAGES)
        return [F.normalize(each.permute(0, 2, 3, 1), dim=3) for each in chosen]

    def logits(self, stages: Sequence[Tensor], probes: Tensor) -> Tensor:
        """`probes` are (probes, numbers), or each image's own: (images, probes, numbers)."""
        halves = probes[..., : self._split], probes[..., self._split :]
        fine, coarse = (
            (patches.flatten(1, 2) @ half.transpose(-1, -2))
            .reshape(*patches.shape[:3], -1)
            .permute(0, 3, 1, 2)
            for patches, half in zip(stages, halves, strict=True)
        )
        return fine + F.interpolate(coarse, scale_factor=2, mode="bilinear")


class ValueFinder(SubjectFinder, PerHead):
    """Where in an image each value shows."""
