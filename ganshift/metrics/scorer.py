"""The one scorer: it translates held-out images once for each edit, and applies a table of metrics."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganshift.config import EvalSettings, Settings
from ganshift.datasets.cache_files import stamp
from ganshift.datasets.dataset import Dataset, Images
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.sources import Reader
from ganshift.inference.translator import TYPICAL, Translator
from ganshift.labels.groups import Groups, Target
from ganshift.media.images import fit, pixels_of, to_pixels, to_tensor
from ganshift.media.pixels import Picture
from ganshift.media.reading import read_header
from ganshift.metrics.distances import FEWEST_FOR_KID
from ganshift.metrics.features import Dino, FeatureCache, ImageSet, inception
from ganshift.metrics.probes import Probed
from ganshift.metrics.table import (
    GAP_REALS,
    Comparison,
    Edit,
    Fid,
    Gap,
    Metric,
    Report,
    Translate,
    apply,
    mean_scores,
)
from ganshift.misc.console import Progress
from ganshift.misc.sizes import Size, in_parts
from ganshift.models.architecture import Architecture
from ganshift.runtime.hardware import Hardware
from ganshift.storage.hub import DownloadFailed

KINDS = ("latent", "reference")
PIXELS_AT_ONCE, MOST_AT_ONCE = 2**19, 32
MOST_REFERENCES, MOST_PAIRS = 1000, 100
SMALLEST_SIDE = 64  # pretrained networks see little in smaller images


@dataclass(frozen=True)
class Protocol:
    sources: int
    """At most this many per value, as with `reals`."""
    reals: int
    styles: int = 1
    seed: int = 0
    most_pairs: int = MOST_PAIRS
    """Of values, each of which is scored both ways."""
    batch_size: int = 8

    def within(self, settings: EvalSettings, size: Size, fewest: int = 1) -> "Protocol":
        batch_size = settings.batch_size or min(MOST_AT_ONCE, max(3, PIXELS_AT_ONCE // math.prod(size)))
        sources = min(self.sources, settings.steps * batch_size) if settings.steps else self.sources
        sources, reals = max(fewest, sources), max(fewest, self.reals)
        return replace(self, sources=sources, reals=reals, batch_size=batch_size)


def edits_to_score(arch: Architecture, most_pairs: int = MOST_PAIRS) -> list[Edit]:
    """Each is next to its reverse, if the model has that."""
    if arch.direction:
        return [Edit(0, *arch.direction)]
    pairs = [
        (group, *two) for group, size in enumerate(arch.groups.sizes) for two in combinations(range(size), 2)
    ]
    sample = pairs[:: math.ceil(len(pairs) / most_pairs)]
    return [Edit(group, *way) for group, a, b in sample for way in ((a, b), (b, a))]


@dataclass
class Scorer:
    """On the images as the data set holds them. Every worker of the cache's group must call `score`."""

    dataset: Dataset
    metrics: Sequence[Metric]
    protocol: Protocol
    cache: FeatureCache
    quiet: bool = False
    notes: list[str] = field(default_factory=list)
    """What a reader of the last scores should know."""

    def score(self, translator: Translator, kind: str = TYPICAL) -> Report:
        """In the target's typical style, or in several styles of one of the `KINDS`."""
        groups, edits = self.dataset.groups, edits_to_score(translator.arch, self.protocol.most_pairs)
        every, self.notes = sum(math.perm(size, 2) for size in groups.sizes), []
        if not self.quiet and 1 < len(edits) < every:
            self.notes.append(
                f"The scores are for a fixed sample of {len(edits)} of the {every:,} directions."
            )
        comparisons, reports = [self._comparison(translator, edit, kind) for edit in edits], []
        for metric in self.metrics:
            metric.prepare(comparisons)
        with Progress(f"Scoring {kind} styles", len(edits), quiet=self.quiet) as progress:
            for first in range(0, len(edits), 2):
                both_ways = comparisons[first : first + 2]
                reports += apply(self.metrics, both_ways, self.protocol.batch_size)
                progress.advance(len(both_ways))
        pairs = {edit.name(groups): report for edit, report in zip(edits, reports, strict=True)}
        return {"mean": mean_scores(reports), "pairs": pairs, **_by_group(reports)}

    def _comparison(self, translator: Translator, edit: Edit, kind: str) -> Comparison:
        def images(side: Images, value: int, most: int) -> ImageSet:
            return _as_seen(self._images(translator.arch, side, {edit.group: value}, most), translator.arch)

        dataset, sources, reals = self.dataset, self.protocol.sources, self.protocol.reals
        training, labels = dataset.train, None
        if any(isinstance(each, Probed) for each in self.metrics):
            training = self._like_sources(edit)
            labels = training.labels
        return Comparison(
            edit,
            images(dataset.held_out, edit.source, sources),
            self._translation(translator, edit, kind),
            images(training, edit.target, reals),
            images(dataset.held_out, edit.target, sources if dataset.paired else reals),
            self.cache,
            self.notes.append,
            dataset.paired,
            labels,
        )

    def _like_sources(self, edit: Edit) -> Images:
        """Most wearers of eyeglasses are men. Against all of them, a woman's gap could not close."""
        train, held_out = self.dataset.train, self.dataset.held_out
        sources = held_out.all_labels[held_out.having({edit.group: edit.source})[: self.protocol.sources]]
        wanted = np.resize(sources, (min(GAP_REALS, self.protocol.reals), sources.shape[1]))
        chosen = train.matching(wanted, {edit.group: edit.target})
        return train.only(np.array(sorted(chosen, key=train.paths.__getitem__)))

    def _images(self, arch: Architecture, side: Images, label: Target, most: int) -> ImageSet:
        return ImageSet.of(side, side.having(label)[:most])

    def _translation(self, translator: Translator, edit: Edit, kind: str) -> Translate:
        held_out, protocol, target = self.dataset.held_out, self.protocol, {edit.group: edit.target}
        numbers = held_out.having({edit.group: edit.source})

        @cache
        def references() -> Tensor:
            chosen = held_out.having(target)[: min(MOST_REFERENCES, protocol.sources)]
            batches = (
                translator.encode(held_out.pixels(each)) for each in in_parts(chosen, protocol.batch_size)
            )
            return torch.cat([translator.reference_vectors(each, target) for each in batches])

        def vectors(number: int) -> Tensor:
            """Keyed by the source, so that neither batches nor workers matter."""
            random = np.random.default_rng([protocol.seed, number])
            if kind == TYPICAL:
                return translator.typical_style(target).vector[None]
            if kind == "reference":
                return references()[np.resize(random.permutation(len(references())), protocol.styles)]
            codes = random.standard_normal((protocol.styles, translator.arch.model.latent_dim))
            return translator.latent_vectors(torch.from_numpy(codes), target)

        def translate(indices: np.ndarray, pixels: Tensor) -> list[Tensor]:
            styles = torch.stack(list(map(vectors, numbers[indices]))).unbind(1)
            if not self.dataset.formats:
                return list(translator.translate_pixels(pixels, styles))
            # High bit depths keep their bands and their fractions.
            translations = translator.translate(translator.encode(pixels), styles)
            return [(each.finished().float().cpu().movedim(1, 3) + 1) * 127.5 for each in translations]

        return translate


@dataclass(kw_only=True)
class DemoScorer(Scorer):
    """On what `demo` writes for whole files with no flag but the target, cut to `size`."""

    size: Size

    def _images(self, arch: Architecture, side: Images, label: Target, most: int) -> ImageSet:
        paths, reader = self._files(arch, side, label, most)
        keys = [(stamp(str(path), str(path)), reader.half, self.size) for path in paths]
        return ImageSet(keys, lambda indices: self._fitted(reader.read(paths[at]).picture for at in indices))

    def _translation(self, translator: Translator, edit: Edit, kind: str) -> Translate:
        source, held_out = {edit.group: edit.source}, self.dataset.held_out
        paths, reader = self._files(translator.arch, held_out, source, self.protocol.sources)
        pipeline, style = Pipeline(translator), translator.typical_style({edit.group: edit.target})
        if min(self.size) <= min(translator.arch.image_size):  # shrinking takes the finer detail away again
            pipeline = pipeline.quick()
        return lambda indices, _: [
            self._fitted(pipeline.apply(reader.read(paths[at]), style) for at in indices)
        ]

    def _files(self, arch: Architecture, side: Images, label: Target, most: int) -> tuple[list[Path], Reader]:
        """By name, so that anyone can take the same first ones from the folder. Partners stay in step."""
        names = list(dict.fromkeys(side.paths[each] for each in side.having(label)))[:most]  # crops share one
        side_by_side = self.dataset.paired and np.ptp(side.labels[np.isin(side.paths, names[0])]) > 0
        paths = [self.dataset.root / name for name in (names if self.dataset.paired else sorted(names))]
        return paths, Reader(arch, crop_face=False, half=label[0] if side_by_side else None)

    def _fitted(self, pictures: Iterable[Picture]) -> Tensor:
        return torch.cat([pixels_of(fit(each.show().convert("RGBA"), self.size)) for each in pictures])


def has_whole_files(dataset: Dataset) -> bool:
    """Whether each held-out image is a file of ordinary pixels, and not a page or a strip of one."""
    names = set(dataset.held_out.paths)
    if dataset.formats or not names.isdisjoint(dataset.train.paths):
        return False
    return all(read_header(dataset.root / name).pages == 1 for name in names)


def _as_seen(images: ImageSet, arch: Architecture) -> ImageSet:
    """Grey, for a grey model of a colour data set."""
    if arch.generator_channels != 1 or arch.formats:
        return images
    keys = [(key, "grey") for key in images.keys]
    return ImageSet(keys, lambda indices: to_pixels(to_tensor(images.read(indices), 1)))


def _by_group(pairs: list[Report]) -> Report:
    """Of several groups: how often each one's edit succeeds, and how often each other one survives it."""
    groups = {}
    for name in dict.fromkeys(pair["group"] for pair in pairs if "group" in pair):
        own = [pair for pair in pairs if pair["group"] == name]
        kept = mean_scores(pair["kept"] for pair in own)
        groups[name] = {
            "success": fmean(pair["success" if "success" in pair else "accuracy"] for pair in own),
            "kept": kept,
        }
    return {"groups": groups} if groups else {}


class Pretrained(NamedTuple):
    metrics: list[Metric]
    weights: dict[str, dict[str, str]]
    """By network."""
    missing: list[str]
    """A sentence for each one that could not be had."""


def pretrained_metrics(
    settings: Settings, hardware: Hardware, groups: Groups | None = None, *, fid: bool, gap: bool
) -> Pretrained:
    """Edits of these `groups` are probed too, if they are attributes."""
    found = Pretrained([], {}, [])
    try:
        if fid:
            found.metrics.append(Fid(extractor := inception(hardware.device)))
            found.weights["inception"] = extractor.described()
    except DownloadFailed as error:
        found.missing.append(f"{error} FID and KID need it: copy Hugging Face's cache from another machine.")
    try:
        if gap:
            dino = Dino(settings.eval.judge, hardware)
            found.metrics.append(
                Probed(dino, groups=groups) if groups and groups.are_attributes else Gap(dino)
            )
            found.weights["dino"] = dino.extractor.described()
    except DownloadFailed as error:
        found.missing.append(f"{error} The gap closed needs it: set eval.judge to a folder with a copy.")
    return found


def why_not_pretrained(dataset: Dataset, arch: Architecture, settings: Settings) -> str | None:
    """Why Inception and DINOv2 do not score this model, if they do not."""
    if settings.eval.judge.lower() == "none":
        return "eval.judge is none."
    if settings.data.builtin:
        return "The built-in sets download no Inception or DINOv2."
    if arch.through_masks:
        return "Inception and DINOv2 score only photos."
    if min(arch.image_size) < SMALLEST_SIDE:
        return f"Inception and DINOv2 score only images of {SMALLEST_SIDE} px or more."
    for group, source, target in edits_to_score(arch):
        counts = len(dataset.held_out.having({group: source})), len(dataset.train.having({group: target}))
        if min(counts) < FEWEST_FOR_KID:
            return (
                f"Inception and DINOv2 need {FEWEST_FOR_KID} held-out sources and {FEWEST_FOR_KID} training "
                "images of the target. Add images, or raise data.held_out."
            )
    return None
