"""How well a classifier's verdicts pick out the images that were meant to show a value."""

import torch
from torch import Tensor


def f1_score(on_positives: Tensor, on_negatives: Tensor) -> float:
    """Both say, per image, whether the classifier found the value."""
    found, wrongly_found = int(on_positives.sum()), int(on_negatives.sum())
    return 2 * found / (len(on_positives) + found + wrongly_found)


def average_precision(positives: Tensor, negatives: Tensor) -> float:
    """Both hold the value's probability per image. Tied images share one threshold."""

    def at_least(scores: Tensor) -> Tensor:
        return len(scores) - torch.searchsorted(scores.sort().values, positives.contiguous()).double()

    return float((at_least(positives) / (at_least(positives) + at_least(negatives))).mean())
