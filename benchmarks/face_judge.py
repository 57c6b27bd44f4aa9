"""Judging edits of faces in DINOv2's features: a linear probe for each group, and the gap to real faces."""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from benchmarks.face_data import HOME, PROBE, TEST, having, labels, pixels
from ganshift.metrics.distances import kernel_distance

FITTED_ON, RIDGE = 600, 0.03  # faces of each value, at most; the ridge reads real validation faces best
MATCHED = "gender", "Young"
MATCHES = 2  # real faces for each source
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


@cache
def _dino() -> Any:
    from transformers import AutoModel  # it takes seconds

    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


@torch.no_grad()
def tokens(faces: np.ndarray) -> Tensor:
    """Their class tokens."""
    enlarged = torch.tensor(np.array([Image.fromarray(each).resize((224, 224)) for each in faces]))
    parts = (((part / 255 - MEAN) / STD).movedim(3, 1) for part in enlarged.split(8))
    return torch.cat([_dino()(part).pooler_output.clone() for part in parts])


def of_real(numbers: np.ndarray) -> Tensor:
    """Each face's are kept in the work folder."""
    (folder := HOME / "tokens").mkdir(parents=True, exist_ok=True)
    if new := [each for each in numbers if not (folder / f"{each}.npy").exists()]:
        for each, own in zip(new, tokens(pixels(np.array(new))), strict=True):
            np.save(folder / f"{each}.npy", own.numpy())
    return torch.tensor(np.stack([np.load(folder / f"{each}.npy") for each in numbers]))


def sources(group: str, value: int, count: int) -> np.ndarray:
    return having(TEST, group, value)[:count]


@cache
def _probes(groups: tuple[str, ...]) -> tuple[Tensor, Tensor]:
    """Logistic regression, in which both values of a group weigh the same."""
    numbers = np.unique(
        np.concatenate([having(PROBE, group, value)[:FITTED_ON] for group in groups for value in (0, 1)])
    )
    features, truth = of_real(numbers), torch.tensor(labels(groups)[numbers]).float()
    centre, balance = features.mean(0), (truth / truth.sum(0) + (1 - truth) / (1 - truth).sum(0)) / 2
    weight, bias = (torch.zeros(rows, len(groups), requires_grad=True) for rows in (features.shape[1], 1))
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = (features - centre) @ weight + bias
        total = (
            F.binary_cross_entropy_with_logits(logits, truth, balance, reduction="sum")
            + RIDGE * weight.square().sum()
        )
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return weight.detach(), (bias - centre @ weight).detach()


def verdicts(features: Tensor, groups: tuple[str, ...]) -> np.ndarray:
    """(faces, groups) values."""
    weight, bias = _probes(groups)
    return (features @ weight + bias > 0).long().numpy()


def _matches(numbers: np.ndarray, group: str, value: int) -> Tensor:
    """Real faces with that value, matched to the sources in gender and age, unless that is edited."""
    matched = labels(tuple(each for each in MATCHED if each != group))
    pool = having(range(TEST.start - 1, 0, -1), group, value)
    kinds, counts = np.unique(matched[numbers], axis=0, return_counts=True)
    alike = [
        pool[(matched[pool] == kind).all(1)][: MATCHES * count]
        for kind, count in zip(kinds, counts, strict=True)
    ]
    return of_real(np.concatenate(alike))


def accuracy_on_matches(numbers: np.ndarray, groups: tuple[str, ...], group: int, value: int) -> float:
    """What an edit would score if its outputs were real faces."""
    return float((verdicts(_matches(numbers, groups[group], value), groups)[:, group] == value).mean())


def gap_closed(numbers: np.ndarray, outputs: Tensor, group: str, value: int) -> float:
    reals = _matches(numbers, group, value).double()
    before, after = (kernel_distance(reals, each.double())[0] for each in (of_real(numbers), outputs))
    return 1 - after / before
