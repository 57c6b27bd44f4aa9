"""The table of metrics. docs/scores.md defines their scores.

A metric keeps a few numbers of each batch of translations, so that memory does not grow with their pixels.
From all those numbers it then gives its scores.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganshift.config_types import PixelFormat
from ganshift.labels.groups import Groups
from ganshift.media.images import as_uint8
from ganshift.media.pixels import from_scale
from ganshift.metrics.distances import (
    FEWEST,
    FEWEST_FOR_KID,
    Scores,
    average_precision,
    compare,
    cosine_distances,
    f1_score,
    frechet_distance,
    kernel_distance,
    pixel_distances,
)
from ganshift.metrics.features import Dino, Extractor, FeatureCache, ImageSet

GAP_SOURCES, GAP_REALS = 120, 300
MOST_KEPT = 1000  # sources, whose self-similarities take 250 MB
SAMPLED_SIDE = 32
PERFECT_PSNR = 100  # dB, where the true one is infinite

Report = dict[str, Any]
Rows = dict[str, Tensor]
"""Each tensor has a row for each source."""
Translate = Callable[[np.ndarray, Tensor], list[Tensor]]
"""From some sources' indices and pixels to their outputs in each style."""


class Edit(NamedTuple):
    """A group goes from one of its values to another. Domains are one group."""

    group: int
    source: int
    target: int

    def name(self, groups: Groups) -> str:
        return " → ".join(groups.name({self.group: each}) for each in (self.source, self.target))


@dataclass
class Comparison:
    """An edit's sources, how to get their outputs, and the real images that those are compared with."""

    edit: Edit
    sources: ImageSet
    translate: Translate
    training: ImageSet
    held_out: ImageSet
    """Of the target, as `training` is."""
    cache: FeatureCache
    note: Callable[[str], None]
    """Hears why a score is missing."""
    paired: bool = False
    """Whether `held_out` holds the sources' true partners, in their order."""
    labels: np.ndarray | None = None
    """Of the `training` images, where those are matched to the sources."""


class Batch:
    """Some sources and their outputs, as (n, height, width, bands) on the scale of bytes."""

    def __init__(self, of: Comparison, indices: np.ndarray) -> None:
        self.of, self.indices, self.sources = of, indices, of.sources.read(indices)
        self.outputs = of.translate(indices, self.sources)
        self._features: dict[Extractor, Tensor] = {}

    def features(self, extractor: Extractor) -> Tensor:
        """Of the outputs, as (n, styles, features). Several metrics can share them."""
        if extractor not in self._features:
            self._features[extractor] = torch.stack(list(map(extractor, self.outputs)), 1)
        return self._features[extractor]


class Metric:
    def prepare(self, comparisons: Sequence[Comparison]) -> None:
        """Sees all the edits before any is measured."""

    def measure(self, batch: Batch) -> Rows:
        raise NotImplementedError

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        """By default, each row's mean. `opposite` is of the reverse edit, if the model has that."""
        return {name: float(values.double().mean()) for name, values in rows.items()}


@dataclass
class Fid(Metric):
    inception: Extractor

    def measure(self, batch: Batch) -> Rows:
        return {"features": batch.features(self.inception)[:, 0]}

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        fake, real = rows["features"].double(), against.cache.features(self.inception, against.held_out)
        samples = {"generated": len(fake), "real": len(real)}
        if min(samples.values()) < FEWEST_FOR_KID:
            against.note(f"FID and KID need {FEWEST_FOR_KID} outputs, and as many held-out real images.")
            return {"fid": None, "kid_x100": None, "samples": samples}
        fid, (kid, _) = frechet_distance(real.double(), fake), kernel_distance(real.double(), fake)
        return {"fid": fid, "kid_x100": 100 * kid, "samples": samples}


@dataclass
class Gap(Metric):
    """Gap closed and structure lost, which a tint cannot fool."""

    dino: Dino
    _sources: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """They are the same at each evaluation of a run."""

    def measure(self, batch: Batch) -> Rows:
        if (room := GAP_SOURCES - batch.indices[0]) <= 0:
            return {}
        tokens, similarities = self.dino.read(batch.outputs[0][:room])
        return {"tokens": tokens, "similarities": similarities}

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        real = against.cache.features(self.dino.extractor, against.training.first(GAP_REALS)).double()
        samples = {"gap_generated": len(rows["tokens"]), "gap_real": len(real)}
        if min(samples.values()) < FEWEST_FOR_KID:
            against.note(f"The gap closed needs {FEWEST_FOR_KID} outputs and as many images of the target.")
            return {"gap_closed": None, "structure_lost": None, "samples": samples}
        tokens, similarities = self._read(against.sources.first(GAP_SOURCES))
        before, after = (kernel_distance(real, each.double())[0] for each in (tokens, rows["tokens"]))
        changed, unrelated = (
            float((similarities - other).abs().mean())
            for other in (rows["similarities"], similarities.roll(1, 0))
        )
        # Domains that look alike have no gap, and sources that are all one picture have no structure.
        scores = {
            "gap_closed": 1 - after / before if before > 0 else 0.0,
            "structure_lost": changed / unrelated if unrelated else 0.0,
        }
        if against.paired:
            partners = against.cache.features(self.dino.extractor, against.held_out.first(len(tokens)))
            scores["partner_distance"] = float(cosine_distances(rows["tokens"], partners).mean())
        return {**scores, "samples": samples}

    def _read(self, sources: ImageSet) -> tuple[Tensor, Tensor]:
        if (key := ascii(sources.keys)) in self._sources:
            return self._sources[key]
        found = self.dino.read(sources.read(np.arange(len(sources.keys))))
        if sum(len(tokens) for tokens, _ in self._sources.values()) < MOST_KEPT:
            self._sources[key] = found
        return found


@dataclass
class Partners(Metric):
    extractor: Extractor
    bands: Sequence[int]
    """Of each domain."""

    def measure(self, batch: Batch) -> Rows:
        from skimage.metrics import peak_signal_noise_ratio, structural_similarity  # it takes a second

        partners = batch.of.held_out.read(batch.indices)
        unit = PixelFormat("float64", self.bands[batch.of.edit.target], 0, 1)
        true, found = (from_scale(each.numpy(), unit) for each in (partners, batch.outputs[0]))
        pairs = list(zip(true, found, strict=True))
        with np.errstate(divide="ignore"):
            psnr = [min(PERFECT_PSNR, peak_signal_noise_ratio(*pair, data_range=1)) for pair in pairs]
        ssim = [structural_similarity(*pair, data_range=1, channel_axis=2) for pair in pairs]
        distance = cosine_distances(batch.features(self.extractor)[:, 0], self.extractor(partners))
        return {"psnr": torch.tensor(psnr), "ssim": torch.tensor(ssim), "feature_distance": distance}


@dataclass
class Distances(Metric):
    """Between the outputs and the target's training images, and between the styles of one source."""

    extractor: Extractor

    def measure(self, batch: Batch) -> Rows:
        return {"features": batch.features(self.extractor)}

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        features, real = rows["features"], against.cache.features(self.extractor, against.training)
        sources, styles, _ = features.shape
        if sources < FEWEST:
            against.note(f"A domain has fewer than {FEWEST} held-out images, so its scores are rough.")
        apart = [(a - b).square().mean(1).sqrt() for a, b in combinations(features.unbind(1), 2)]
        return {
            **compare(real, features.flatten(0, 1), styles, against.note),
            "diversity": float(torch.cat(apart).double().mean()) if apart else None,
            "samples": {"generated": sources * styles, "real": len(real)},
        }


@dataclass
class Accuracy(Metric):
    """Whether an edit succeeds and the other groups stay, by any classifier on top of an extractor."""

    extractor: Extractor
    classify: Callable[[Tensor], Tensor]
    """From features to each value's probability within its group."""
    groups: Groups

    def measure(self, batch: Batch) -> Rows:
        outputs = torch.stack(list(map(self.classify, batch.features(self.extractor).unbind(1))), 1)
        return {"outputs": outputs, "sources": self.classify(self.extractor(batch.sources))[:, None]}

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        group, _, target = against.edit
        after, before = (rows[name].split(self.groups.sizes, 2) for name in ("outputs", "sources"))
        positives = after[group].flatten(0, 1)
        reached = positives.argmax(1) == target
        scores: Report = {"accuracy": float(reached.double().mean()), "f1": None, "average_precision": None}
        if opposite:  # its outputs should have left the target
            negatives = opposite["outputs"].split(self.groups.sizes, 2)[group].flatten(0, 1)
            scores["f1"] = f1_score(reached, negatives.argmax(1) == target)
            scores["average_precision"] = average_precision(positives[:, target], negatives[:, target])
        return scores | others_kept(self.groups, group, before, after)


def others_kept(groups: Groups, edited: int, before: Sequence[Tensor], after: Sequence[Tensor]) -> Report:
    """How often a classifier still reads the same value. Each group's logits have its values last."""
    names = list(groups.as_dict())
    kept = {
        name: float((after[other].argmax(-1) == before[other].argmax(-1)).double().mean())
        for other, name in enumerate(names)
        if other != edited
    }
    return {"group": names[edited], "kept": kept, "others_kept": fmean(kept.values())} if kept else {}


class Content(Metric):
    """How much of its source an output keeps, in pixels. An even sample of those serves for the ratios."""

    def measure(self, batch: Batch) -> Rows:
        sources = as_uint8(batch.sources)[:, None]
        outputs = torch.stack(list(map(as_uint8, batch.outputs)), 1)
        every = slice(None, None, math.ceil(min(sources.shape[2:4]) / SAMPLED_SIDE))
        return {
            "content_l1": pixel_distances(outputs, sources),
            "sources": sources[:, :, every, every].clone(),
            "outputs": outputs[:, :, every, every].clone(),
        }

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        def ratio(above: tuple[Tensor, Tensor], below: tuple[Tensor, Tensor]) -> float | None:
            numerator, denominator = (float(pixel_distances(*pair).mean()) for pair in (above, below))
            return numerator / denominator if denominator and len(sources) > 1 else None

        sources, outputs = rows["sources"], rows["outputs"]
        others = sources.roll(1, 0)
        return {
            "content_l1": float(rows["content_l1"].double().mean()),
            "content_ratio": ratio((outputs, sources), (outputs, others)),
            "spread": ratio((outputs, outputs.roll(1, 0)), (sources, others)),
        }


@dataclass
class Diversity(Metric):
    """The mean distance between the outputs of one source."""

    name: str
    distance: Callable[[Tensor, Tensor], Tensor]

    def measure(self, batch: Batch) -> Rows:
        apart = [self.distance(*pair) for pair in combinations(map(as_uint8, batch.outputs), 2)]
        return {self.name: torch.stack(apart, 1)} if apart else {}

    def score(self, rows: Rows, against: Comparison, opposite: Rows | None) -> Report:
        return {self.name: None} | super().score(rows, against, opposite)


@dataclass
class PerImage(Metric):
    """The mean of a function of the output and its source, such as the user's own."""

    name: str
    function: Callable[[Tensor, Tensor], Tensor]

    def measure(self, batch: Batch) -> Rows:
        values = [self.function(as_uint8(each), as_uint8(batch.sources)) for each in batch.outputs]
        return {self.name: torch.stack(values, 1)}


@torch.no_grad()
def apply(metrics: Sequence[Metric], comparisons: Sequence[Comparison], batch_size: int) -> list[Report]:
    """The scores of an edit, or of an edit and its reverse. Every worker of their cache must call it."""

    def measure(against: Comparison, indices: np.ndarray) -> list[Rows]:
        batch = Batch(against, indices)
        return [metric.measure(batch) for metric in metrics]

    def joined(parts: Sequence[Rows]) -> Rows:
        return {name: torch.cat([part[name] for part in parts if part]) for name in parts[0]}

    measured = []
    for against in comparisons:
        by_batch = against.cache.group.map(partial(measure, against), against.sources.batches(batch_size))
        measured.append(list(map(joined, zip(*by_batch, strict=True))))
    reports: list[Report] = []
    for own, against in enumerate(comparisons):
        report: Report = {}
        samples = {"sources": len(against.sources.keys)}
        for metric, *rows in zip(metrics, *measured, strict=True):
            report |= metric.score(rows[own], against, rows[1 - own] if len(rows) == 2 else None)
            samples |= report.pop("samples", {})
        reports.append(report | {"samples": samples})
    return reports


def mean_scores(reports: Iterable[Report]) -> Scores:
    """A score that some report lacks has no mean: one over the rest would not compare."""
    columns: dict[str, list[Any]] = {}
    for report in reports:
        for name, value in report.items():
            if not isinstance(value, dict | str):
                columns.setdefault(name, []).append(value)
    return {name: None if None in values else fmean(values) for name, values in columns.items()}
