"""How soon ganshift's defaults reach the best that the plain, published step reaches in a given time.

Name the two photo sets with the variables FLOWERS and GENDER: each a folder with a subfolder per domain.
"""

import json
import os
import statistics
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from benchmarks.race import Point, Referee, curve, race, snapshots
from benchmarks.setup import RESULTS, WORK, loader_for, machine, ours, plain, table
from ganshift.runtime.hardware import Hardware

PUBLISHED = [
    *("--recipe", "stargan2", "--lr", "1e-4", "--batch_size", "8", "--set", "model.base_width=32"),
    *("model.max_width=128", "model.downsamples=1", "model.bottlenecks=2", "model.mapping_width=512"),
]
MARKS = {
    "published": (30, 60, 120, 180, *range(300, 1801, 150)),
    "tuned": tuple(range(60, 541, 60)),
    "ganshift": (*range(10, 101, 10), 120, 150, 180),
}
SEEDS = (10, 11, 12)  # the defaults were chosen on others
TURNS = (0.5, 3, 6, 9, 12)
PLOT = Path(__file__).parents[1] / "docs" / "images" / "time-to-quality.png"


def data_sets(photo_size: int = 32) -> dict[str, list[str]]:
    folders = {name: os.environ.get(name.upper()) for name in ("flowers", "gender")}
    size = ["--image_size", str(photo_size)]
    photos = {name: ["--dataset", path, *size] for name, path in folders.items() if path}
    return {"shoes": [], **photos}


def baseline_words(kind: str, data: list[str], hardware: Hardware) -> list[str]:
    """`tuned` is the published step with ganshift's sizes, batch and optimiser."""
    if kind == "published":
        return [*data, *PUBLISHED]
    defaults = loader_for(data, hardware).settings.flat()
    sizes = ("base_width", "max_width", "downsamples", "bottlenecks", "mapping_width")
    rates = ("batch_size", "lr", "f_lr", "layer_rates", "beta1")
    shared = [*(f"model.{name}" for name in sizes), *(f"train.{name}" for name in rates)]
    return [*data, "--recipe", "stargan2", "--set", *(f"{key}={defaults[key]}" for key in shared)]


def baseline(kind: str, name: str, data: list[str], referee: Referee) -> list[Point]:
    """Raced once, and stored with the speed that the machine had."""
    hardware = referee.hardware
    path = RESULTS / f"baseline-{kind}-{name}{'-gpu' if hardware.device.type == 'cuda' else ''}.json"
    if not path.exists():
        contender = plain(baseline_words(kind, data, hardware), hardware)
        points = curve(contender, snapshots(contender, MARKS[kind], WORK / name / f"{kind}-0"), referee)
        speed = points[-1]["seconds"] / points[-1]["step"]
        raced = {"machine": machine(hardware.device), "seconds_per_step": speed, "points": points}
        path.write_text(json.dumps(raced, indent=1) + "\n")
    return json.loads(path.read_text())["points"]


def relative_cost(kind: str, data: list[str], hardware: Hardware) -> float:
    """Of a baseline's step, in steps of ours. The two take turns, because a machine's speed drifts."""
    racers = (
        race(plain(baseline_words(kind, data, hardware), hardware), TURNS),
        race(ours(data, hardware), TURNS),
    )
    first, *_, last = zip(*racers, strict=True)
    theirs, own = ((end[0] - start[0]) / (end[1] - start[1]) for start, end in zip(first, last, strict=True))
    return theirs / own


def measure(device: torch.device) -> dict[str, Any]:
    hardware, results = Hardware(device), dict[str, Any]()
    for name, data in data_sets().items():
        referee = Referee(loader_for(data, hardware), hardware)
        runs, with_references = [], []
        for seed in SEEDS:
            contender = ours([*data, "--seed", str(seed)], hardware)
            paths = snapshots(contender, MARKS["ganshift"], WORK / name / f"ganshift-{seed}")
            runs.append(curve(contender, paths, referee))
            with_references += curve(contender, paths[-1:], referee, "reference")
        results[name] = {"ganshift": runs, "reference": with_references}
        our_step = statistics.mean(run[-1]["seconds"] / run[-1]["step"] for run in runs)
        for kind in ("published", "tuned"):
            their_step = our_step * relative_cost(kind, data, hardware)
            points = baseline(kind, name, data, referee)
            results[name][kind] = [each | {"seconds": round(each["step"] * their_step, 1)} for each in points]
    plot(results)
    return results


def first_to_match(run: list[Point], goal: Point, *, in_full: bool) -> float | None:
    for point in run:
        others = point["accuracy"] >= goal["accuracy"] and point["content_ratio"] <= goal["content_ratio"]
        if point["frechet"] <= goal["frechet"] and (others or not in_full):
            return point["seconds"]
    return None


def report(results: dict[str, Any]) -> str:
    def scores(point: Point) -> str:
        return f"{point['frechet']:.1f}, {point['accuracy']:.0%}, {point['content_ratio']:.2f}"

    def times(runs: list[list[Point]], goal: Point, in_full: bool) -> str:
        found = [first_to_match(run, goal, in_full=in_full) for run in runs]
        middle = statistics.median(each or float("inf") for each in found)
        gain = f" (**{goal['seconds'] / middle:.1f}×**)" if middle < float("inf") else ""
        return ", ".join(f"{each:.0f}" if each else "no" for each in found) + gain

    races, ends = [], []
    for name, curves in results.items():
        ends.append((name, "latent", *(scores(run[-1]) for run in curves["ganshift"])))
        ends.append((name, "reference", *map(scores, curves["reference"])))
        for kind in ("published", "tuned"):
            goal = min(curves[kind], key=lambda point: point["frechet"])
            reached = (times(curves["ganshift"], goal, in_full) for in_full in (False, True))
            races.append((name, kind, scores(goal), f"{goal['seconds']:.0f}", *reached))
    header = ("data", "baseline", "its best", "after seconds", "our seconds to that distance", "to all three")
    seeds = (f"seed {seed}" for seed in SEEDS)
    return table(header, races) + "\n" + table(("ours at 180 s", "styles", *seeds), ends)


def plot(results: dict[str, Any]) -> None:
    figure = Figure(figsize=(4 * len(results), 3.4), layout="constrained")
    for axes, (name, curves) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        lines = [("ganshift", run) for run in curves["ganshift"]] + [
            (k, curves[k]) for k in ("published", "tuned")
        ]
        for number, (label, points) in enumerate(lines):
            moments = sorted({point["seconds"] for point in points})
            best = [min(point["frechet"] for point in points if point["seconds"] == each) for each in moments]
            colour = f"C{list(MARKS).index(label)}"
            axes.loglog(moments, best, ".-", color=colour, label=None if 0 < number < len(SEEDS) else label)
        axes.set(title=name, xlabel="seconds", ylabel="Fréchet distance")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=80)
