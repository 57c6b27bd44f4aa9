"""With 100 images in each domain: what augmenting the discriminator's images gains.

Photo sets are used where their variables are set. A curve that is in the work folder is kept.
"""

import json
import statistics
from typing import Any

import torch

from benchmarks.race import Referee
from benchmarks.setup import WORK, loader_for, table
from benchmarks.time_to_quality import data_sets
from ganshift.defaults import SCARCE_AUGMENT
from ganshift.metrics.overfit import overfit_share
from ganshift.misc.distributed import Alone
from ganshift.misc.hardware import Hardware
from ganshift.models.learner import Learner
from ganshift.models.networks import TranslatorNetworks
from ganshift.models.translator import Translator
from ganshift.showcase import held_out_sheet

SNAPSHOTS = 10  # evenly over the run's default length
SETTLED = 3  # the last snapshots, whose mean evens out their noise
SHOWN = ("frechet", "accuracy", "content_ratio", "overfit")
IMAGES = 100


def margin(networks: TranslatorNetworks, referee: Referee) -> float:
    """The mean of the outputs' top row. It is black in every real shoe, so leaked brightening would show."""
    translator, held_out = Translator(networks, referee.hardware), referee.loader.dataset.held_out
    sources, codes = held_out.pixels(held_out.having({0: 2})), torch.Generator().manual_seed(0)
    vectors = translator.latent_vectors(torch.randn(len(sources), 16, generator=codes), {0: 0})
    (outputs,) = translator.translate_pixels(sources, [vectors])
    return float(outputs[:, 0].float().mean())


def curve(name: str, chance: float, hardware: Hardware) -> dict[str, Any]:
    """The referee compares with all training images, so that memorising earns nothing."""
    if (path := WORK / name / f"scarce-{chance}.json").exists():
        return json.loads(path.read_text())
    data = data_sets()[name]
    referee = Referee(loader_for(data, hardware), hardware)
    percent = 100 * IMAGES * referee.loader.shape.heads / len(referee.loader.dataset.train)
    chosen = ["--set", f"train.augment={chance}"]
    loader = loader_for([*data, "--DATASET_SAMPLED", str(percent), *chosen], hardware)
    learner, points = Learner(loader.shape, loader.settings, hardware, Alone()), {}
    steps, samples = range(1, loader.settings.train.steps + 1), range(loader.settings.train.batch_size)
    for step, batch in zip(steps, loader.batches(steps, samples), strict=True):
        learner.step(batch, step)
        if step % (len(steps) // SNAPSHOTS) == 0:
            overfit = overfit_share(learner.networks, loader.dataset, Translator(learner.average, hardware))
            leak = {"margin": margin(learner.average, referee)} if name == "shoes" else {}
            points[str(step)] = referee.score(learner.average) | {"overfit": overfit, **leak}
    path.parent.mkdir(parents=True, exist_ok=True)
    translator = Translator(learner.average, hardware)
    held_out_sheet(translator, loader.dataset.held_out, 0, latent=2, reference=2).save(
        path.with_suffix(".png")
    )
    path.write_text(json.dumps(points))
    return points


def measure(device: torch.device) -> dict[str, Any]:
    return {
        name: {str(each): curve(name, each, Hardware(device)) for each in (0.0, SCARCE_AUGMENT)}
        for name in data_sets()
    }


def report(results: dict[str, Any]) -> str:
    rows = []
    for name, curves in results.items():
        without = _settled(curves["0.0"], "frechet")
        for chance, points in curves.items():
            distances = ", ".join(f"{point['frechet']:.0f}" for point in points.values())
            distance, accuracy, content, overfit = (_settled(points, score) for score in SHOWN)
            change = f" ({distance / without - 1:+.0%})" if float(chance) else ""
            top_row = f"{_settled(points, 'margin'):.1f}" if name == "shoes" else "-"
            scores = f"{distance:.1f}{change}", f"{accuracy:.0%}", f"{content:.2f}", f"{overfit:.2f}"
            rows.append((name, chance, distances, *scores, top_row))
    ends = ("Fréchet distance", "accuracy", "`content_ratio`", "`overfit`", "top row, of 255")
    return table(("data", "`train.augment`", "distance after each tenth of the run", *ends), rows)


def _settled(points: dict[str, Any], score: str) -> float:
    return statistics.mean(point[score] for point in [*points.values()][-SETTLED:])
