"""Gap closed and structure lost: the two scores that a tint cannot fool. docs/scores.md defines them."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.dataset import Dataset, Images
from ganshift.inference.translator import Translator
from ganshift.labels.direction import Direction
from ganshift.labels.groups import DOMAIN
from ganshift.metrics import dino
from ganshift.metrics.distances import FEWEST_FOR_KID, cosine_distance, kernel_distance
from ganshift.metrics.features import Extractor, cached_features
from ganshift.metrics.scoring import Protocol, Report, pairs_to_score
from ganshift.misc.files import cache_folder, typed_path
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.hub import DownloadFailed

FULL = Protocol(styles=1, sources=120, reals=300, seed=0)
SMALLEST_SIDE = 64  # DINOv2 sees little in smaller images


class GapScores(NamedTuple):
    gap_closed: float
    structure_lost: float


def gap_scores(reals: Tensor, sources: dino.Features, outputs: dino.Features) -> GapScores:
    """`reals` are the class tokens of the target's images."""
    before, after = (
        kernel_distance(reals.double(), each.class_tokens.double())[0] for each in (sources, outputs)
    )
    changed, unrelated = (
        float((sources.self_similarities - other).abs().mean())
        for other in (outputs.self_similarities, sources.self_similarities.roll(1, 0))
    )
    # Domains that look alike have no gap, and sources that are all one picture have no structure.
    return GapScores(1 - after / before if before > 0 else 0.0, changed / unrelated if unrelated else 0.0)


def merit(scores: Report) -> float:
    """The gap closed, less a share that is small while the source shows and whole once it is gone.

    Of pairs, the truth is known, and the source may rightly be gone.
    """
    if "partner_distance" in scores:
        return 1 - scores["partner_distance"]
    return scores["gap_closed"] - abs(scores["gap_closed"]) * min(1, scores["structure_lost"]) ** 4


@dataclass
class GapScorer:
    """It runs on one worker, so that the number of workers changes no score."""

    dataset: Dataset
    network: dino.Dino
    protocol: Protocol
    cache: Path
    _sources: dict[int, dino.Features] = field(default_factory=dict)

    def score(self, translator: Translator) -> Report:
        groups, direction = self.dataset.groups, translator.arch.direction
        both_ways = [
            Direction(*way) for _, a, b in pairs_to_score(groups, self.protocol) for way in ((a, b), (b, a))
        ]
        pairs = {
            " → ".join(groups.names[each] for each in way): self._score_way(translator, way)
            for way in ([direction] if direction else both_ways)
        }
        names = (*GapScores._fields, *(["partner_distance"] if self.dataset.paired else []))
        mean = {name: fmean(each[name] for each in pairs.values()) for name in names}
        return {"name": dino.NAME, "weights": self.network.weights, "mean": mean, "pairs": pairs}

    def _score_way(self, translator: Translator, way: Direction) -> Report:
        held_out, size = self.dataset.held_out, translator.arch.image_size
        most = max(FEWEST_FOR_KID, self.protocol.most_sources(size))
        given = held_out.pixels(held_out.having({0: way.source})[:most])
        pixels = translator.as_seen(given)
        random = np.random.default_rng(self.protocol.seed)
        codes = torch.from_numpy(random.standard_normal((len(pixels), translator.arch.model.latent_dim)))
        styles, at_once = translator.latent_vectors(codes, {0: way.target}), self.protocol.at_once(size)
        parts = zip(
            (given if self.dataset.formats else pixels).split(at_once), styles.split(at_once), strict=True
        )
        outputs = torch.cat([next(translator.translate_pixels(part, [own])) for part, own in parts])
        if way.source not in self._sources:
            self._sources[way.source] = self.network.read(pixels)
        reals = self._reals(way.target, self.dataset.train, max(FEWEST_FOR_KID, self.protocol.reals))
        seen = self.network.read(outputs)
        change = float((outputs.float() - pixels.float()).abs().mean()) / 255
        scores = gap_scores(reals, self._sources[way.source], seen)._asdict()
        if self.dataset.paired:
            partners = self._reals(way.target, held_out, len(pixels))
            scores["partner_distance"] = cosine_distance(seen.class_tokens, partners)
        return {**scores, "change": change, "sources": len(pixels), "real": len(reals)}

    def _reals(self, domain: int, images: Images, count: int) -> Tensor:
        network = self.network
        extractor = Extractor(
            dino.NAME,
            f"{network.weights} in {network.precision}",
            dino.SIDE,
            lambda pixels: network.read(pixels).class_tokens,
        )
        return cached_features(
            extractor, images, images.having({0: domain})[:count], self.cache, ProcessGroup()
        )


def gap_scorer(
    dataset: Dataset, settings: Settings, protocol: Protocol, hardware: Hardware
) -> GapScorer | str:
    """The scorer, or a sentence that says why this data cannot be judged."""
    if obstacle := _obstacle(dataset, settings):
        return obstacle
    choice = settings.eval.judge
    try:
        folder = dino.download_dino() if choice.lower() == "dino" else typed_path(choice)
    except DownloadFailed as error:
        return f"{error} Set eval.judge to a folder with a copy."
    return GapScorer(dataset, dino.Dino(folder, hardware), protocol, cache_folder(settings.run.cache_dir))


def _obstacle(dataset: Dataset, settings: Settings) -> str | None:
    sides = (dataset.train, dataset.held_out)
    if settings.eval.judge.lower() == "none":
        return "eval.judge is none."
    if settings.data.builtin:
        return "The built-in sets download no judge."
    if list(dataset.groups.as_dict()) != [DOMAIN] or settings.model.edits_masks:
        return "DINOv2 judges only photos in domain folders."
    if min(settings.data.image_size) < SMALLEST_SIDE:
        return f"DINOv2 judges only images of {SMALLEST_SIDE} px or more."
    if (
        min(len(side.having(each)) for side in sides for each in dataset.groups.each_target())
        < FEWEST_FOR_KID
    ):
        return (
            f"DINOv2 needs {FEWEST_FOR_KID} training and {FEWEST_FOR_KID} held-out images of each domain. "
            "Add images, or raise data.held_out."
        )
    return None
