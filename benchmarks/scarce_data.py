"""With 100 images in each domain: what augmenting the discriminator's images gains.

Photo sets are used where their variables are set. A curve that is in the work folder is kept.
"""

import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from benchmarks.race import Referee
from benchmarks.setup import WORK, best_hardware, loader_for, table
from benchmarks.time_to_quality import data_sets
from ganshift.datasets.dataset import Images
from ganshift.inference.style_sheets import held_out_sheet
from ganshift.inference.translator import Translator
from ganshift.metrics.overfit import overfit_share
from ganshift.metrics.scoring import KINDS
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.learner import Learner

IMAGES, PHOTO_SIZE = 100, 64
MOST_STEPS = 6000  # a CPU's default for these photos; a GPU's is far longer
SNAPSHOTS = 10  # evenly over the run
SETTLED = 3  # the last snapshots, whose mean evens out their noise
CHANCES = (0.0, 0.4)

Curve = dict[str, dict[str, Any]]


def margin(translator: Translator, held_out: Images) -> float:
    """The mean of the outputs' top row. It is black in every real shoe, so leaked holes would show."""
    sources, codes = held_out.pixels(held_out.having({0: 2})), torch.Generator().manual_seed(0)
    vectors = translator.latent_vectors(torch.randn(len(sources), 16, generator=codes), {0: 0})
    (outputs,) = translator.translate_pixels(sources, [vectors])
    return float(outputs[:, 0].float().mean())


def curve(name: str, chance: float, device: torch.device) -> Curve:
    """The referee compares with all training images, so that memorising earns nothing."""
    if (path := WORK / name / f"scarce-{PHOTO_SIZE}-{device.type}-{chance}.json").exists():
        return json.loads(path.read_text())
    torch.set_num_threads(1)
    data = data_sets(PHOTO_SIZE)[name]
    hardware = best_hardware(device, data) if device.type == "cuda" else Hardware(device)
    referee = Referee(loader_for(data, hardware), hardware)
    percent = 100 * IMAGES * referee.loader.arch.heads / len(referee.loader.dataset.train)
    chosen = ["--set", f"train.augment={chance}"]
    loader = loader_for([*data, "--DATASET_SAMPLED", str(percent), *chosen], hardware)
    train, points = loader.settings.train, {}
    learner = Learner(loader.arch, loader.settings, hardware, ProcessGroup())
    translator = Translator(learner.ema, hardware.without_autocast())
    steps = range(1, min(train.steps, MOST_STEPS) + 1)
    for step, batch in zip(steps, loader.batches(steps, range(train.batch_size)), strict=True):
        learner.step(batch, step)
        if step % (len(steps) // SNAPSHOTS) == 0:
            whole = {"overfit": overfit_share(learner.networks, loader.dataset, translator)}
            if name == "shoes":
                whole["margin"] = margin(translator, referee.loader.dataset.held_out)
            points[str(step)] = {kind: referee.score(learner.ema, kind) for kind in KINDS} | whole
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet = held_out_sheet(translator, loader.dataset.held_out, 0, latent=2, reference=2)
    sheet.save(path.with_suffix(".png"))
    path.write_text(json.dumps(points))
    return points


def measure(device: torch.device) -> dict[str, dict[str, Curve]]:
    """Side by side, since nothing is timed."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        runs = {name: [pool.submit(curve, name, each, device) for each in CHANCES] for name in data_sets()}
    return {
        name: {str(chance): run.result() for chance, run in zip(CHANCES, pair, strict=True)}
        for name, pair in runs.items()
    }


def report(results: dict[str, dict[str, Curve]]) -> str:
    by_styles, by_run = [], []
    for name, curves in results.items():
        without, augmented = ([*curves[str(chance)].values()][-SETTLED:] for chance in CHANCES)
        for kind in KINDS:
            runs = [[point[kind] for point in points] for points in (without, augmented)]
            before, after = (_mean(points, "frechet") for points in runs)
            distances = f"{_both(runs, 'frechet', '.1f')} (**{after / before - 1:+z.0%}**)"
            others = _both(runs, "accuracy", ".0%"), _both(runs, "content_ratio", ".2f")
            by_styles.append((name, kind, distances, *others))
        top_row = _both([without, augmented], "margin", ".1f") if name == "shoes" else "-"
        by_run.append((name, _both([without, augmented], "overfit", ".2f"), top_row))
    return (
        table(("data", "styles", "Fréchet distance", "accuracy", "`content_ratio`"), by_styles)
        + "\n"
        + table(("data", "`overfit`", "top row, of 255"), by_run)
    )


def _mean(points: list[dict[str, Any]], score: str) -> float:
    return statistics.mean(point[score] for point in points)


def _both(runs: list[list[dict[str, Any]]], score: str, form: str) -> str:
    return " → ".join(format(_mean(points, score), form) for points in runs)
