"""Fitting the subject finder to the images' domains alone, as multiple-instance learning.

An image belongs to a domain if some of its patches do.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.adam import Adam
from ganshift.models.photo.subjects import CERTAINTY, SubjectFinder

FITTING_STEPS, FITTING_RATE, RIDGE = 40, 0.1, 2e-3
DOMAINS_AT_ONCE = 16
ALL_OVER = (1.0, 1.5)  # the median patch's evidence: under 1 for horses and flowers, near 2 for paintings


def fit_finder(finder: SubjectFinder, features: Sequence[Tensor], domains: Tensor) -> None:
    stages = [each.contiguous() for each in finder.unit_stages(features)]
    for chosen in torch.arange(len(finder.weight), device=domains.device).split(DOMAINS_AT_ONCE):
        belongs = domains[:, None] == chosen
        probes = _probes(finder, stages, belongs.to(finder.weight.dtype))
        logits = finder.logits(stages, probes)
        for place, domain in enumerate(chosen):
            spread, mean = torch.std_mean(logits[~belongs[:, place], place])
            scale = 1 / (spread + 1e-3)  # plain images have no spread
            finder.weight[domain], finder.bias[domain] = probes[place] * scale, -mean * scale
    finder.bias += _widening(finder(features, domains[:, None]), domains)


def _widening(evidence: Tensor, domains: Tensor) -> Tensor:
    """If every domain shows in most patches, the subject fills the frame. Otherwise it changes in patches."""
    least = torch.stack([evidence[domains == each].median() for each in domains.unique()]).min()
    low, high = ALL_OVER
    return CERTAINTY * ((least - low) / (high - low)).clamp(0, 1)


@torch.enable_grad()
def _probes(finder: SubjectFinder, stages: Sequence[Tensor], belongs: Tensor) -> Tensor:
    probes = finder.weight.new_zeros(belongs.shape[1], finder.weight.shape[1]).requires_grad_()
    thresholds = probes.new_zeros(len(probes)).requires_grad_()
    optimiser = Adam([probes, thresholds], FITTING_RATE, (0.9, 0.999))
    balance = (belongs / belongs.sum(0) + (1 - belongs) / (1 - belongs).sum(0)) / 2
    for _ in range(FITTING_STEPS):
        patches = finder.logits(stages, probes).flatten(2).contiguous()
        images = (patches.softmax(2) * patches).sum(2) + thresholds
        loss = F.binary_cross_entropy_with_logits(images, belongs, balance, reduction="sum")
        optimiser.zero_grad()
        (loss + RIDGE * probes.square().sum()).backward()
        optimiser.step()
    return probes.detach()
