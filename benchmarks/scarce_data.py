"""With 100 images in each domain: what augmenting the discriminator's images gains.

Photo sets are used where their variables are set. A curve that is in the work folder is kept.
"""

import json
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

STEPS = {"shoes": (700, 1400, 2100), "flowers": (2000, 4000, 6000), "gender": (2000, 4000, 6000, 8000)}
WIDEST = {"shoes": 32, "flowers": 32, "gender": 128}  # wider layers memorise sooner
CHANCES = {
    "shoes": (0.0, SCARCE_AUGMENT),
    "flowers": (0.0, SCARCE_AUGMENT),
    "gender": (0.0, SCARCE_AUGMENT, 0.6),
}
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
    chosen = ["--set", f"train.augment={chance}", f"model.max_width={WIDEST[name]}"]
    loader = loader_for([*data, "--DATASET_SAMPLED", str(percent), *chosen], hardware)
    learner, points = Learner(loader.shape, loader.settings, hardware, Alone()), {}
    steps, samples = range(1, STEPS[name][-1] + 1), range(loader.settings.train.batch_size)
    for step, batch in zip(steps, loader.batches(steps, samples), strict=True):
        learner.step(batch, step)
        if step in STEPS[name]:
            overfit = overfit_share(learner.networks, loader.dataset, Translator(learner.average, hardware))
            leak = {"margin": margin(learner.average, referee)} if name == "shoes" else {}
            points[str(step)] = referee.score(learner.average) | {"overfit": overfit, **leak}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(points))
    return points


def measure(device: torch.device) -> dict[str, Any]:
    return {
        name: {str(each): curve(name, each, Hardware(device)) for each in CHANCES[name]}
        for name in data_sets()
    }


def report(results: dict[str, Any]) -> str:
    rows = []
    for name, curves in results.items():
        for chance, points in curves.items():
            last = [*points.values()][-1]
            distances = ", ".join(f"{point['frechet']:.1f}" for point in points.values())
            scores = f"{last['accuracy']:.0%}", f"{last['content_ratio']:.2f}", f"{last['overfit']:.2f}"
            top_row = f"{last['margin']:.1f}" if "margin" in last else "-"
            rows.append(
                (f"{name}, {WIDEST[name]} wide", chance, ", ".join(points), distances, *scores, top_row)
            )
    ends = ("accuracy", "`content_ratio`", "`overfit`", "top row, of 255")
    return table(("data", "`train.augment`", "steps", "Fréchet distance", *ends), rows)
