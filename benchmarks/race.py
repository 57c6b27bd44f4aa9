"""Trains one contender against the clock, and scores snapshots of its weights.

On a CPU a contender gets one core and the clock is its CPU time, so that two can race at once.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.setup import Contender, clock
from ganshift.data_loader import Loader
from ganshift.inference.translator import Translator
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.evaluators import make_evaluators
from ganshift.metrics.scoring import KINDS, Protocol, Scorer
from ganshift.misc.files import cache_folder
from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware

PROTOCOL = Protocol(styles=3, sources=100, reals=1000, seed=0)
KEPT = ("frechet", "accuracy", "content_ratio", "diversity_l1")

Point = dict[str, Any]


@dataclass
class Referee:
    """Judges in the features of the data set's classifier, which no contender ever sees."""

    loader: Loader
    hardware: Hardware

    def __post_init__(self) -> None:
        settings = self.loader.settings
        judge = make_evaluators(dataset_classifier(settings), settings, self.hardware.device)
        home = cache_folder(settings.run.cache_dir)
        self._scorers = {
            kind: Scorer(self.loader.dataset, judge, replace(PROTOCOL, kinds=(kind,)), home, ProcessGroup())
            for kind in KINDS
        }

    def score(self, networks: Networks, kind: str = "latent") -> Point:
        translator = Translator(networks, self.hardware.without_autocast())
        mean = self._scorers[kind].score(translator, quietly=True)[kind]["mean"]
        return {name: round(mean[name], 4) for name in KEPT}


def race(contender: Contender, marks: Sequence[float]) -> Iterator[tuple[float, int]]:
    """Pauses at each mark with the seconds and steps so far. Loading counts, and pauses do not."""
    loader, device = contender.loader, contender.hardware.device
    samples, steps = range(loader.settings.train.batch_size), itertools.count(1)
    spent, step = 0.0, 0
    for mark in marks:
        began = clock(device) - spent
        while spent < mark:
            step = next(steps)
            contender.step(loader.to_device(loader.read(step, samples), 0), step)
            spent = clock(device) - began
        yield spent, step


def snapshots(contender: Contender, marks: Sequence[float], folder: Path) -> list[Path]:
    """Races only if `folder` lacks the last snapshot, so that scoring can be repeated cheaply."""
    paths = [folder / f"{mark:05}.pt" for mark in marks]
    if not paths[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path, (seconds, step) in zip(paths, race(contender, marks), strict=True):
            weights = {kind: each.state_dict() for kind, each in contender.weights.items()}
            torch.save({"seconds": seconds, "step": step, "weights": weights}, path)
    return paths


def curve(
    contender: Contender, paths: Sequence[Path], referee: Referee, styles: str = "latent"
) -> list[Point]:
    points = []
    for path in paths:
        snapshot = torch.load(path)
        for kind, weights in snapshot["weights"].items():
            networks = build_networks(contender.loader.arch)
            networks.load_state_dict({name: weights[name] for name in networks.state_dict()})
            moment = {"seconds": round(snapshot["seconds"], 1), "step": snapshot["step"], "weights": kind}
            points.append(moment | referee.score(networks, styles))
    return points
