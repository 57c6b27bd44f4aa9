"""With 100 images in each domain: what augmenting the discriminator's images gains.

The flowers are used where FLOWERS names their folder. A curve that is in the work folder is kept.
"""

import json
import os
from typing import Any

import torch

from benchmarks.race import Referee
from benchmarks.setup import WORK, loader_for, ours, table
from ganshift.misc.hardware import Hardware
from ganshift.models.networks import TranslatorNetworks
from ganshift.models.translator import Translator

STEPS = {"shoes": (700, 1400, 2100), "flowers": (1000, 2000, 3000)}
CHANCES = (0.0, 0.6)
IMAGES = 100


def data_sets() -> dict[str, list[str]]:
    flowers = os.environ.get("FLOWERS")
    return {"shoes": []} | ({"flowers": ["--dataset", flowers, "--image_size", "32"]} if flowers else {})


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
    contender = ours([*data, "--DATASET_SAMPLED", str(percent), "--set", f"train.augment={chance}"], hardware)
    steps, samples = range(1, STEPS[name][-1] + 1), range(contender.loader.settings.train.batch_size)
    average, points = contender.weights["averaged"], {}
    assert isinstance(average, TranslatorNetworks)
    for step, batch in zip(steps, contender.loader.batches(steps, samples), strict=True):
        contender.step(batch, step)
        if step in STEPS[name]:
            points[str(step)] = referee.score(average) | {"margin": margin(average, referee)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(points))
    return points


def measure(device: torch.device) -> dict[str, Any]:
    return {
        name: {str(each): curve(name, each, Hardware(device)) for each in CHANCES} for name in data_sets()
    }


def report(results: dict[str, Any]) -> str:
    rows = [
        (
            name,
            chance,
            ", ".join(points),
            ", ".join(f"{point['frechet']:.1f}" for point in points.values()),
            f"{[*points.values()][-1]['margin']:.1f}" if name == "shoes" else "-",
        )
        for name, curves in results.items()
        for chance, points in curves.items()
    ]
    return table(("data", "`train.augment`", "steps", "Fréchet distance", "top row, of 255"), rows)
