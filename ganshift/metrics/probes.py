"""Edits of attributes, judged by linear probes on DINOv2's class token."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.labels.groups import Groups
from ganshift.metrics.table import GAP_REALS, GAP_SOURCES, Comparison, Gap, Report, Rows, others_kept

RIDGE, FITTING_STEPS = 0.01, 100


@dataclass(kw_only=True)
class Probed(Gap):
    """Beside the gap: how often an edit succeeds, and how often the other attributes stay."""

    groups: Groups

    def prepare(self, comparisons: Sequence[Comparison]) -> None:
        """The probes learn from the real images that the gaps are measured against."""
        reals = [
            each.cache.features(self.dino.extractor, each.training.first(GAP_REALS)) for each in comparisons
        ]
        labels = [each.labels[:GAP_REALS] for each in comparisons if each.labels is not None]
        self._probes = fit_probes(
            torch.cat(reals), torch.from_numpy(np.concatenate(labels)), self.groups.sizes
        )

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        group, _, target = against.edit
        sources, _ = self._read(against.sources.first(GAP_SOURCES))
        reals = against.cache.features(self.dino.extractor, against.held_out.first(GAP_SOURCES))
        before, after, of_reals = (
            F.linear(each, *self._probes).split(self.groups.sizes, 1)
            for each in (sources, rows["tokens"], reals)
        )
        passed, possible = (
            float((each[group].argmax(1) == target).double().mean()) for each in (after, of_reals)
        )
        # Outputs that pass more often than real images must not make up for another edit's failures.
        scores = {"success": min(1, passed / possible) if possible else 0.0, "accuracy": passed}
        kept = others_kept(self.groups, group, before, after)
        return super().score(rows, against, opposite) | scores | {"real_accuracy": possible} | kept


@torch.enable_grad()
def fit_probes(features: Tensor, labels: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """The weight and bias of a logistic regression for each group, in which all its values weigh the same."""
    centre = features.mean(0)
    weight, bias = (
        torch.zeros(sum(sizes), len(centre), requires_grad=True),
        torch.zeros(sum(sizes), requires_grad=True),
    )
    balances = [
        1 / own.bincount(minlength=size).clamp(min=1) for own, size in zip(labels.T, sizes, strict=True)
    ]
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=FITTING_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = F.linear(features - centre, weight, bias).split(sizes, 1)
        total = sum(map(F.cross_entropy, logits, labels.T, balances), RIDGE * weight.square().sum())
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return weight.detach(), (bias - weight @ centre).detach()
