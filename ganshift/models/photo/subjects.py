"""Where in an image its domain shows: the horse and not the field.

It is learnt from the images' domains alone, as multiple-instance learning: an image belongs to a domain if
some of its patches do.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.adam import Adam

STAGES = (1, 2)
CERTAINTY = 2.5  # the evidence from which a patch is more subject than not
FITTING_STEPS, FITTING_RATE, RIDGE = 40, 0.1, 2e-3
DOMAINS_AT_ONCE = 16
ALL_OVER = (1.0, 1.5)  # the median patch's evidence: under 1 for horses and flowers, near 2 for paintings


def share_of_subject(evidence: Tensor) -> Tensor:
    return torch.sigmoid(2 * (evidence - CERTAINTY))


def _widening(evidence: Tensor, domains: Tensor) -> Tensor:
    """If every domain shows in most patches, the subject fills the frame. Otherwise it changes in patches."""
    least = torch.stack([evidence[domains == each].median() for each in domains.unique()]).min()
    low, high = ALL_OVER
    return CERTAINTY * ((least - low) / (high - low)).clamp(0, 1)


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
            logits = self._logits(self._unit_stages(features), self.weight[label][:, None])
        return logits + self.bias[label][:, :, None, None]

    def fit(self, features: Sequence[Tensor], domains: Tensor) -> None:
        stages = [each.contiguous() for each in self._unit_stages(features)]
        for chosen in torch.arange(len(self.weight), device=domains.device).split(DOMAINS_AT_ONCE):
            belongs = domains[:, None] == chosen
            probes = self._probes(stages, belongs.to(self.weight.dtype))
            logits = self._logits(stages, probes)
            for place, domain in enumerate(chosen):
                spread, mean = torch.std_mean(logits[~belongs[:, place], place])
                scale = 1 / (spread + 1e-3)  # plain images have no spread
                self.weight[domain], self.bias[domain] = probes[place] * scale, -mean * scale
        self.bias += _widening(self(features, domains[:, None]), domains)

    @torch.enable_grad()
    def _probes(self, stages: Sequence[Tensor], belongs: Tensor) -> Tensor:
        probes = self.weight.new_zeros(belongs.shape[1], self.weight.shape[1]).requires_grad_()
        thresholds = probes.new_zeros(len(probes)).requires_grad_()
        optimiser = Adam([probes, thresholds], FITTING_RATE, (0.9, 0.999))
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
        chosen = (features[stage].detach().to(self.weight.dtype) for stage in STAGES)
        return [F.normalize(each.permute(0, 2, 3, 1), dim=3) for each in chosen]

    def _logits(self, stages: Sequence[Tensor], probes: Tensor) -> Tensor:
        halves = probes[..., : self._split], probes[..., self._split :]
        fine, coarse = (
            (patches @ half.transpose(-1, -2)).permute(0, 3, 1, 2)
            for patches, half in zip(stages, halves, strict=True)
        )
        return fine + F.interpolate(coarse, scale_factor=2, mode="bilinear")
