"""StarGAN v2's protocol: each held-out image goes to each other value, in several styles of both kinds."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganshift.config import EvalSettings
from ganshift.datasets.dataset import Dataset
from ganshift.inference.translator import Translator
from ganshift.labels.groups import Groups, Target
from ganshift.metrics.detection import average_precision, f1_score
from ganshift.metrics.distances import FEWEST, Scores, compare
from ganshift.metrics.double_edits import double_accuracy
from ganshift.metrics.evaluators import Evaluators
from ganshift.metrics.features import cached_features
from ganshift.metrics.outputs import Measurements, measure_outputs
from ganshift.misc.console import Progress
from ganshift.misc.shares import in_parts
from ganshift.misc.sizes import Size
from ganshift.runtime.distributed import ProcessGroup

KINDS = ("latent", "reference")
PIXELS_AT_ONCE, MOST_AT_ONCE = 2**19, 32
MOST_REFERENCES, MOST_PAIRS = 1000, 100
WEAKEST_CLASSIFIER = 0.8

Report = dict[str, Any]


@dataclass(frozen=True)
class Protocol:
    styles: int
    sources: int
    """At most this many per value, as with `reals`."""
    reals: int
    seed: int
    kinds: tuple[str, ...] = KINDS
    most_pairs: int = MOST_PAIRS
    """Unordered ones."""
    batch_size: int | None = None
    most_batches: int | None = None

    def within(self, settings: EvalSettings) -> "Protocol":
        return replace(self, batch_size=settings.batch_size, most_batches=settings.steps)

    def at_once(self, size: Size) -> int:
        return self.batch_size or _ring_size(size)

    def most_sources(self, size: Size) -> int:
        return (
            min(self.sources, self.most_batches * self.at_once(size)) if self.most_batches else self.sources
        )


@dataclass
class Scorer:
    """Every worker must call `score`, and each gets the same report."""

    dataset: Dataset
    evaluators: Evaluators
    protocol: Protocol
    cache: Path
    group: ProcessGroup
    _notes: dict[str, None] = field(default_factory=dict)

    def score(self, translator: Translator, *, quietly: bool = False) -> Report:
        self._notes = {}
        direction, kinds = translator.arch.direction, self.protocol.kinds
        pairs = [(0, *direction)] if direction else pairs_to_score(self.dataset.groups, self.protocol)
        every = sum(math.comb(size, 2) for size in self.dataset.groups.sizes)
        if not (direction or quietly) and len(pairs) < every:
            self._note(f"The scores are for a fixed sample of {len(pairs)} of the {every:,} pairs of values.")
        by_pair: dict[str, dict[str, Scores]] = {kind: {} for kind in kinds}
        with Progress("Scoring", 2 * len(kinds) * len(pairs), quiet=quietly) as progress:
            for group, *values in pairs:
                reals = {value: self._real_features({group: value}) for value in values}
                for kind in kinds:
                    by_pair[kind] |= self._score_both_ways(translator, kind, group, reals)
                    progress.advance(2)
        accuracy = self._classifier_accuracy
        if accuracy < WEAKEST_CLASSIFIER:
            self._note(
                f"The classifier gets only {accuracy:.0%} of real images right, so trust its verdicts little."
            )
        most = self.protocol.most_sources(translator.arch.image_size)
        both = double_accuracy(
            translator,
            self.evaluators.classifier,
            self.dataset.held_out,
            most,
            self.protocol.seed,
            self.group,
        )
        report = {
            "protocol": {"styles": self.protocol.styles, "seed": self.protocol.seed},
            "classifier_accuracy": accuracy,
            **({} if both is None else {"double_accuracy": both}),
            **{
                kind: {
                    "mean": _mean(list(scores.values())),
                    "pairs": scores,
                    **_by_group(list(scores.values())),
                }
                for kind, scores in by_pair.items()
            },
            "warnings": list(self._notes),
        }
        return self.group.from_leader(lambda: report)

    @cached_property
    def _classifier_accuracy(self) -> float:
        return self.evaluators.accuracy(self.dataset.held_out)

    def _real_features(self, target: Target) -> Tensor:
        indices = self.dataset.train.having(target)[: self.protocol.reals]
        return cached_features(self.evaluators.extractor, self.dataset.train, indices, self.cache, self.group)

    def _note(self, text: str) -> None:
        self._notes[text] = None

    def _score_both_ways(
        self, translator: Translator, kind: str, group: int, reals: dict[int, Tensor]
    ) -> dict[str, Scores]:
        """`reals` holds the real images' features for two values of the group."""
        groups, direction = self.dataset.groups, translator.arch.direction
        ways = [direction] if direction else list(permutations(reals))
        outputs = {(a, b): self._translate(translator, kind, {group: a}, {group: b}) for a, b in ways}
        if not self.group.is_leader:
            return {}
        return {
            f"{groups.name({group: a})} → {groups.name({group: b})}": {
                **self._describe(outputs[a, b], reals[b]),
                **self._target_scores(outputs[a, b], outputs.get((b, a)), group, b),
                **self._kept_scores(outputs[a, b], group),
            }
            for a, b in ways
        }

    def _translate(self, translator: Translator, kind: str, source: Target, target: Target) -> Measurements:
        held_out, styles = self.dataset.held_out, self.protocol.styles
        references = self._reference_vectors(translator, target) if kind == "reference" else None

        def vectors(index: int) -> Tensor:
            """Keyed by the source, so that neither chunks nor workers matter."""
            random = np.random.default_rng([self.protocol.seed, index])
            if references is not None:
                return references[np.resize(random.permutation(len(references)), styles)]
            codes = random.standard_normal((styles, translator.arch.model.latent_dim))
            return translator.latent_vectors(torch.from_numpy(codes), target)

        def measure(rings: list[np.ndarray]) -> Measurements:
            chunk = np.concatenate(rings)
            chosen, sizes = torch.stack([vectors(index) for index in chunk]), list(map(len, rings))
            return measure_outputs(
                translator, self.evaluators, held_out.pixels(chunk), chosen, sizes, at_once
            )

        size = translator.arch.image_size
        at_once = self.protocol.at_once(size)
        rings = in_parts(held_out.having(source)[: self.protocol.most_sources(size)], _ring_size(size))
        together = math.ceil(at_once / _ring_size(size))
        chunks = [rings[first : first + together] for first in range(0, len(rings), together)]
        return Measurements.join(self.group.map(measure, chunks))

    def _reference_vectors(self, translator: Translator, target: Target) -> Tensor:
        held_out, size = self.dataset.held_out, translator.arch.image_size
        indices = held_out.having(target)[: min(MOST_REFERENCES, self.protocol.most_sources(size))]
        chunks = in_parts(indices, self.protocol.at_once(size))
        return torch.cat(
            [
                translator.reference_vectors(translator.encode(held_out.pixels(chunk)), target)
                for chunk in chunks
            ]
        )

    def _describe(self, outputs: Measurements, real: Tensor) -> Report:
        sources, styles, _ = outputs.features.shape
        if sources < FEWEST:
            self._note(f"A domain has fewer than {FEWEST} held-out images, so its scores are rough.")
        return {
            "samples": {"sources": sources, "generated": sources * styles, "real": len(real)},
            **compare(real, torch.from_numpy(outputs.features).flatten(0, 1), styles, self._note),
            "diversity": outputs.mean("diversity"),
            "diversity_l1": outputs.mean("diversity_l1"),
            **({"lpips": outputs.mean("lpips")} if self.evaluators.lpips else {}),
            "content_l1": outputs.mean("to_own_source"),
            "content_ratio": outputs.ratio("to_own_source", "to_other_source"),
            "spread": outputs.ratio("between_outputs", "between_sources"),
            **{name: outputs.mean(f"custom {name}") for name in self.evaluators.metrics},
        }

    def _target_scores(
        self, outputs: Measurements, opposite: Measurements | None, group: int, value: int
    ) -> Scores:
        """The outputs of the opposite direction are the negatives: they should have left `value`."""
        positives = self._probabilities(outputs, group)
        reached = positives.argmax(1) == value
        scores: Scores = {"accuracy": float(reached.double().mean()), "f1": None, "average_precision": None}
        if opposite is not None:
            negatives = self._probabilities(opposite, group)
            scores["f1"] = f1_score(reached, negatives.argmax(1) == value)
            scores["average_precision"] = average_precision(positives[:, value], negatives[:, value])
        return scores

    def _probabilities(self, outputs: Measurements, group: int) -> Tensor:
        return (
            torch.from_numpy(outputs.probabilities).flatten(0, 1).split(self.dataset.groups.sizes, 1)[group]
        )

    def _kept_scores(self, outputs: Measurements, edited: int) -> Report:
        names = list(self.dataset.groups.as_dict())
        kept = dict(zip(names, outputs.agreement.mean(0).tolist(), strict=True))
        del kept[names[edited]]
        return {"group": names[edited], "kept": kept, "others_kept": fmean(kept.values())} if kept else {}


def pairs_to_score(groups: Groups, protocol: Protocol) -> list[tuple[int, int, int]]:
    """A group and two of its values."""
    pairs = [(group, *two) for group, size in enumerate(groups.sizes) for two in combinations(range(size), 2)]
    return pairs[:: math.ceil(len(pairs) / protocol.most_pairs)]


def _by_group(pairs: list[Report]) -> Report:
    """Of several groups: how often each one's edit succeeds, and how often each other one survives it."""
    by_name: dict[str, list[Report]] = {}
    for pair in pairs:
        if "group" in pair:
            by_name.setdefault(pair["group"], []).append(pair)
    groups = {
        name: {
            "success": fmean(pair["accuracy"] for pair in own),
            "kept": {other: fmean(pair["kept"][other] for pair in own) for other in own[0]["kept"]},
        }
        for name, own in by_name.items()
    }
    return {"groups": groups} if groups else {}


def _ring_size(size: Size) -> int:
    """Each source is compared with its neighbour in a ring, which is the same at any batch size."""
    return min(MOST_AT_ONCE, max(3, PIXELS_AT_ONCE // math.prod(size)))


def _mean(pairs: list[Scores]) -> Scores:
    """A score that some pair lacks has no mean: one over the rest would not compare."""
    means: Scores = {}
    for name in pairs[0] if pairs else ():
        values = [value for pair in pairs if (value := pair[name]) is not None]
        if name not in ("samples", "group", "kept"):
            means[name] = sum(values) / len(values) if len(values) == len(pairs) else None
    return means
