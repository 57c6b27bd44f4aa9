"""The one scorer: it translates held-out images once for each edit, and applies a table of metrics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganshift.config import EvalSettings, Settings
from ganshift.datasets.cache_files import stamp
from ganshift.datasets.dataset import Dataset, Images
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.sources import Reader
from ganshift.inference.translator import TYPICAL, Translator
from ganshift.labels.groups import DOMAIN
from ganshift.media.images import fit, pixels_of, to_pixels, to_tensor
from ganshift.media.rasters import read_header
from ganshift.metrics.distances import FEWEST_FOR_KID
from ganshift.metrics.features import Dino, FeatureCache, ImageSet, inception
from ganshift.metrics.table import (
    Comparison,
    Edit,
    Fid,
    Gap,
    Metric,
    PairedGap,
    Report,
    Translations,
    mean_scores,
    measure_all,
    score_all,
)
from ganshift.misc.console import Progress
from ganshift.misc.shares import in_parts
from ganshift.misc.sizes import Size
from ganshift.models.architecture import Architecture
from ganshift.runtime.hardware import Hardware
from ganshift.storage.hub import DownloadFailed

KINDS = ("latent", "reference")
PIXELS_AT_ONCE, MOST_AT_ONCE = 2**19, 32
MOST_REFERENCES, MOST_PAIRS = 1000, 100
SMALLEST_SIDE = 64  # pretrained networks see little in smaller images
SWITCHED_OFF = "eval.judge is none."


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
    demo_size: Size | None = None
    """At which the files that `demo` would write are scored. Without it, the data set's crops are."""

    def within(self, settings: EvalSettings, size: Size, fewest: int = 1) -> "Protocol":
        batch_size = settings.batch_size or min(MOST_AT_ONCE, max(3, PIXELS_AT_ONCE // math.prod(size)))
        sources = min(self.sources, settings.steps * batch_size) if settings.steps else self.sources
        return replace(
            self, sources=max(fewest, sources), reals=max(fewest, self.reals), batch_size=batch_size
        )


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
    """Every worker of the cache's group must call `score`."""

    dataset: Dataset
    metrics: Sequence[Metric]
    protocol: Protocol
    cache: FeatureCache
    quiet: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    """What a reader of the scores should know, once each."""

    def score(self, translator: Translator, kind: str = TYPICAL) -> Report:
        """In the target's typical style, or in several styles of one of the `KINDS`."""
        groups, edits = self.dataset.groups, edits_to_score(translator.arch, self.protocol.most_pairs)
        every = sum(math.perm(size, 2) for size in groups.sizes)
        if not self.quiet and 1 < len(edits) < every:
            self.note(f"The scores are for a fixed sample of {len(edits)} of the {every:,} directions.")
        pairs = {}
        with Progress(f"Scoring {kind} styles", len(edits), quiet=self.quiet) as progress:
            for _, both_ways in groupby(edits, lambda edit: (edit.group, {edit.source, edit.target})):
                comparisons = [self._comparison(translator.arch, edit) for edit in both_ways]
                rows = [
                    measure_all(
                        self.metrics,
                        self._translating(translator, kind, each),
                        each,
                        self.protocol.batch_size,
                    )
                    for each in progress.track(comparisons)
                ]
                for index, against in enumerate(comparisons):
                    opposite = rows[1 - index] if len(rows) == 2 else None
                    pairs[against.edit.name(groups)] = score_all(self.metrics, rows[index], against, opposite)
        return {"mean": mean_scores(pairs.values()), "pairs": pairs, **_by_group(list(pairs.values()))}

    def note(self, text: str) -> None:
        self.notes[text] = None

    def _comparison(self, arch: Architecture, edit: Edit) -> Comparison:
        def image_set(images: Images, value: int, most: int) -> ImageSet:
            indices = images.having({edit.group: value})
            if size := self.protocol.demo_size:
                return self._files(arch, images, indices, most, value).fitted(size)
            return as_seen(ImageSet.of(images, indices[:most]), arch)

        train, held_out, protocol = self.dataset.train, self.dataset.held_out, self.protocol
        return Comparison(
            image_set(held_out, edit.source, protocol.sources),
            image_set(train, edit.target, protocol.reals),
            # Partners stay in step only if both sides are cut alike.
            image_set(held_out, edit.target, protocol.sources if self.dataset.paired else protocol.reals),
            self.cache,
            self.note,
            edit,
        )

    def _files(
        self, arch: Architecture, images: Images, indices: np.ndarray, most: int, value: int
    ) -> "Files":
        """In the order of their names, so that anyone can take the same first ones from the folder."""
        names = list(dict.fromkeys(images.paths[each] for each in indices))[:most]  # crops share a file
        side_by_side = np.ptp(images.labels[np.isin(images.paths, names[0])]) > 0  # one file, two domains
        paths = [self.dataset.root / name for name in (names if self.dataset.paired else sorted(names))]
        return Files(paths, Reader(arch, half=value if side_by_side else None))

    def _translating(
        self, translator: Translator, kind: str, against: Comparison
    ) -> Callable[[np.ndarray], Translations]:
        edit, held_out, protocol = against.edit, self.dataset.held_out, self.protocol
        target, numbers = {edit.group: edit.target}, held_out.having({edit.group: edit.source})

        @cache
        def references() -> Tensor:
            parts = in_parts(
                held_out.having(target)[: min(MOST_REFERENCES, protocol.sources)], protocol.batch_size
            )
            return torch.cat(
                [translator.reference_vectors(translator.encode(held_out.pixels(p)), target) for p in parts]
            )

        def vectors(number: int) -> Tensor:
            """Keyed by the source, so that neither batches nor workers matter."""
            random = np.random.default_rng([protocol.seed, number])
            if kind == TYPICAL:
                return translator.typical_style(target).vector[None]
            if kind == "reference":
                return references()[np.resize(random.permutation(len(references())), protocol.styles)]
            codes = random.standard_normal((protocol.styles, translator.arch.model.latent_dim))
            return translator.latent_vectors(torch.from_numpy(codes), target)

        def translate(indices: np.ndarray) -> Translations:
            sources = against.sources.read(indices)
            if size := protocol.demo_size:
                files = self._files(translator.arch, held_out, numbers, protocol.sources, edit.source)
                outputs = [torch.cat([files.translated(index, translator, edit, size) for index in indices])]
            else:
                styles = torch.stack([vectors(number) for number in numbers[indices]]).unbind(1)
                outputs = _translate_pixels(translator, sources, styles)
            partners = against.held_out.read(indices) if self.dataset.paired else None
            return Translations(indices[0], sources, outputs, partners)

        return translate


class Files(NamedTuple):
    """Whole files, as `demo` reads and translates them."""

    paths: list[Path]
    reader: Reader

    def fitted(self, size: Size) -> ImageSet:
        def read(indices: np.ndarray) -> Tensor:
            return torch.cat(
                [_middle(self.reader.read(self.paths[each]).picture.show(), size) for each in indices]
            )

        keys = [(stamp(str(path), str(path)), self.reader.half, size) for path in self.paths]
        return as_seen(ImageSet(keys, read), self.reader.arch)

    def translated(self, index: int, translator: Translator, edit: Edit, size: Size) -> Tensor:
        """What `demo` writes with no flag but the target."""
        style = translator.typical_style({edit.group: edit.target})
        return _middle(Pipeline(translator).apply(self.reader.read(self.paths[index]), style).show(), size)


def has_whole_files(dataset: Dataset) -> bool:
    """Whether each held-out image is a file of ordinary pixels, and not a page or a strip of one."""
    names = set(dataset.held_out.paths)
    if dataset.formats or not names.isdisjoint(dataset.train.paths):
        return False
    return all(read_header(dataset.root / name).pages == 1 for name in names)


def as_seen(images: ImageSet, arch: Architecture) -> ImageSet:
    """Grey, for a grey model of a colour data set."""
    if arch.generator_channels != 1 or arch.formats:
        return images
    return ImageSet(
        [(key, "grey") for key in images.keys], lambda at: to_pixels(to_tensor(images.read(at), 1))
    )


def _middle(picture: Image.Image, size: Size) -> Tensor:
    return pixels_of(fit(picture.convert("RGBA"), size))


def _translate_pixels(translator: Translator, pixels: Tensor, vectors: Sequence[Tensor]) -> list[Tensor]:
    """High bit depths keep their bands and their fractions."""
    if not translator.arch.formats:
        return list(translator.translate_pixels(pixels, vectors))
    translations = translator.translate(translator.encode(pixels), vectors)
    return [(each.finished().float().cpu().movedim(1, 3) + 1) * 127.5 for each in translations]


def _by_group(pairs: list[Report]) -> Report:
    """Of several groups: how often each one's edit succeeds, and how often each other one survives it."""
    groups = {}
    for name in dict.fromkeys(pair["group"] for pair in pairs if "group" in pair):
        own = [pair for pair in pairs if pair["group"] == name]
        kept = mean_scores(pair["kept"] for pair in own)
        groups[name] = {"success": fmean(pair["accuracy"] for pair in own), "kept": kept}
    return {"groups": groups} if groups else {}


class Pretrained(NamedTuple):
    metrics: list[Metric]
    weights: dict[str, dict[str, str]]
    """By network."""
    missing: list[str]
    """A sentence for each one that could not be had."""


def pretrained_metrics(
    settings: Settings, hardware: Hardware, *, fid: bool = True, gap: bool = True, paired: bool = False
) -> Pretrained:
    found = Pretrained([], {}, [])
    try:
        if fid:
            found.metrics.append(Fid(extractor := inception(hardware.device)))
            found.weights["inception"] = extractor.described()
    except DownloadFailed as error:
        found.missing.append(f"{error} FID and KID need it: copy Hugging Face's cache from another machine.")
    try:
        if gap:
            found.metrics.append((PairedGap if paired else Gap)(dino := Dino(settings.eval.judge, hardware)))
            found.weights["dino"] = dino.extractor.described()
    except DownloadFailed as error:
        found.missing.append(f"{error} The gap closed needs it: set eval.judge to a folder with a copy.")
    return found


def why_not_pretrained(dataset: Dataset, arch: Architecture, settings: Settings) -> str | None:
    """Why Inception and DINOv2 do not score this model, if they do not."""
    if settings.eval.judge.lower() == "none":
        return SWITCHED_OFF
    if settings.data.builtin:
        return "The built-in sets download no Inception or DINOv2."
    if list(dataset.groups.as_dict()) != [DOMAIN] or arch.through_masks:
        return "Inception and DINOv2 score only photos in domain folders."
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
