"""Where in an image its label shows: the horse and not the field.

It is fitted to the images' labels alone, as multiple-instance learning: an image has a label if some of
its patches do.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import PerHead, without_autocast

STAGES = (1, 2)
CERTAINTY = 2.5  # the evidence from which a patch is more foreground than not
FITTING_STEPS, FITTING_RATE, RIDGE = 40, 0.1, 2e-3
LABELS_AT_ONCE = 16
ALL_OVER = (1.0, 1.5)  # the median patch's evidence: under 1 for horses and flowers, near 2 for paintings


def foreground_of(evidence: Tensor) -> Tensor:
    return torch.sigmoid(2 * (evidence - CERTAINTY))


class Localiser(PerHead):
    """A linear probe of patches for each head."""

    weight: Tensor
    bias: Tensor

    def __init__(self, heads: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(heads, sum(widths[stage] for stage in STAGES)))
        self.register_buffer("bias", torch.zeros(heads))
        self._split = widths[STAGES[0]]

    def forward(self, features: Sequence[Tensor], heads: Tensor) -> Tensor:
        """The evidence, in standard deviations of other images' patches: (images, 1, rows, columns)."""
        with without_autocast(heads):
            logits = self._logits(self._unit_stages(features), self.weight[heads])
        return logits + self.bias[heads][:, :, None, None]

    def fit(self, features: Sequence[Tensor], labels: Tensor) -> None:
        stages = [each.contiguous() for each in self._unit_stages(features)]
        for chosen in torch.arange(len(self.weight), device=labels.device).split(LABELS_AT_ONCE):
            belongs = labels[:, None] == chosen
            probes = self._probes(stages, belongs.to(self.weight.dtype))
            logits = self._logits(stages, probes)
            for place, head in enumerate(chosen):
                std, mean = torch.std_mean(logits[~belongs[:, place], place])
                scale = 1 / (std + 1e-3)  # plain images do not vary
                self.weight[head], self.bias[head] = probes[place] * scale, -mean * scale
        # If every label shows in most patches, the foreground fills the frame, or changes would be patchy.
        evidence, (low, high) = self(features, labels[:, None]), ALL_OVER
        least = torch.stack([evidence[labels == each].median() for each in labels.unique()]).min()
        self.bias += CERTAINTY * ((least - low) / (high - low)).clamp(0, 1)

    @torch.enable_grad()
    def _probes(self, stages: Sequence[Tensor], belongs: Tensor) -> Tensor:
        probes = self.weight.new_zeros(belongs.shape[1], self.weight.shape[1]).requires_grad_()
        thresholds = probes.new_zeros(len(probes)).requires_grad_()
        optimiser = torch.optim.Adam([probes, thresholds], FITTING_RATE)
        balance = (belongs / belongs.sum(0) + (1 - belongs) / (1 - belongs).sum(0)) / 2
        for _ in range(FITTING_STEPS):
            patches = self._logits(stages, probes).flatten(2).contiguous()
            images = (patches.softmax(2) * patches).sum(2) + thresholds
            loss = F.binary_cross_entropy_with_logits(images, belongs, balance, reduction="sum")
            optimiser.zero_grad()
            (loss + RIDGE * probes.square().sum()).backward()
            optimiser.step()
        return probes.detach()

    def _unit_stages(self, features: Sequence[Tensor]) -> list[Tensor]:
        chosen = (features[stage].to(self.weight.dtype) for stage in STAGES)
        return [F.normalize(each.permute(0, 2, 3, 1), dim=3) for each in chosen]

    def _logits(self, stages: Sequence[Tensor], probes: Tensor) -> Tensor:
        """`probes` are (probes, numbers), or each image's own: (images, probes, numbers)."""
        halves = probes[..., : self._split], probes[..., self._split :]
        fine, coarse = (
            (patches.flatten(1, 2) @ half.transpose(-1, -2))
            .reshape(*patches.shape[:3], -1)
            .permute(0, 3, 1, 2)
            for patches, half in zip(stages, halves, strict=True)
        )
        return fine + F.interpolate(coarse, scale_factor=2, mode="bilinear")
