"""Translating held-out images for scoring. Only a few numbers per output are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ganshift.inference.translator import Translator
from ganshift.media.images import to_tensor
from ganshift.metrics.evaluators import Evaluators
from ganshift.runtime.custom_functions import CustomFunction


@dataclass(frozen=True)
class Measurements:
    features: np.ndarray
    """(sources, styles, features)."""
    probabilities: np.ndarray
    """(sources, styles, heads)."""
    measures: dict[str, np.ndarray]
    """A number per source."""
    agreement: np.ndarray
    """(sources, groups): how often the classifier reads the output as it reads the source."""

    @classmethod
    def join(cls, parts: Sequence["Measurements"]) -> "Measurements":
        return cls(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.probabilities for part in parts]),
            {name: np.concatenate([part.measures[name] for part in parts]) for name in parts[0].measures},
            np.concatenate([part.agreement for part in parts]),
        )

    def mean(self, name: str) -> float | None:
        return float(self.measures[name].mean(dtype=float)) if name in self.measures else None

    def ratio(self, above: str, below: str) -> float | None:
        numerator, denominator = self.mean(above), self.mean(below)
        return numerator / denominator if numerator is not None and denominator else None


def measure_outputs(
    translator: Translator,
    evaluators: Evaluators,
    sources: Tensor,
    vectors: Tensor,
    rings: list[int],
    at_once: int,
) -> Measurements:
    """`sources` are bytes of one value, in `rings` of these sizes. `vectors` are (sources, styles, n)."""
    batches = zip(sources.split(at_once), vectors.split(at_once), strict=True)
    by_batch = [list(translator.translate_pixels(pixels, own.unbind(1))) for pixels, own in batches]
    outputs = [torch.cat(style) for style in zip(*by_batch, strict=True)]
    features, probabilities = zip(*map(evaluators.read, outputs), strict=True)
    sources = translator.as_seen(sources)
    label = evaluators.classifier.labels(evaluators.classifier.read(sources)[1])
    measures = {"to_own_source": [_l1(output, sources) for output in outputs]}
    if len(sources) > 1:
        neighbours = torch.cat([each.roll(1) for each in torch.arange(len(sources)).split(rings)])
        others = sources[neighbours]
        measures["to_other_source"] = [_l1(output, others) for output in outputs]
        measures["between_outputs"] = [_l1(output, output[neighbours]) for output in outputs]
        measures["between_sources"] = [_l1(sources, others)]
    if len(outputs) > 1:
        measures["diversity"] = [(a - b).square().mean(1).sqrt() for a, b in combinations(features, 2)]
        measures["diversity_l1"] = [_l1(*pair) for pair in combinations(outputs, 2)]
        if evaluators.lpips:
            measures["lpips"] = [evaluators.lpips(*pair) for pair in combinations(outputs, 2)]
    for name, metric in evaluators.metrics.items():
        measures[f"custom {name}"] = [
            _custom_score(metric, translator, output, sources) for output in outputs
        ]
    return Measurements(
        torch.stack(features, 1).numpy(),
        torch.stack(probabilities, 1).numpy(),
        {name: torch.stack(values).mean(0).numpy() for name, values in measures.items()},
        torch.stack([evaluators.classifier.labels(each) == label for each in probabilities])
        .double()
        .mean(0)
        .numpy(),
    )


@torch.no_grad()
def _custom_score(metric: CustomFunction, translator: Translator, output: Tensor, source: Tensor) -> Tensor:
    channels = 1 if translator.arch.channels == 1 and not translator.arch.model.edits_masks else 3
    images = (to_tensor(translator.hardware.upload(each), channels) for each in (output, source))
    return metric.per_sample(*images).float().cpu()


def _l1(first: Tensor, second: Tensor) -> Tensor:
    """Per image, with white at 1."""
    return (torch.maximum(first, second) - torch.minimum(first, second)).float().mean((1, 2, 3)) / 255
