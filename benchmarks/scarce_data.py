"""With 100 shoes of each kind: what augmenting the discriminator's images gains."""

from typing import Any

import torch

from benchmarks.race import Referee
from benchmarks.setup import loader_for, ours, table
from ganshift.misc.hardware import Hardware
from ganshift.models.networks import TranslatorNetworks

STEPS = (1000, 2000, 3000)
CHANCES = (0.0, 0.4)


def curve(chance: float, referee: Referee) -> dict[int, Any]:
    contender = ours(["--DATASET_SAMPLED", "10", "--set", f"train.augment={chance}"], referee.hardware)
    steps, samples = range(1, STEPS[-1] + 1), range(contender.loader.settings.train.batch_size)
    average, points = contender.weights["averaged"], {}
    assert isinstance(average, TranslatorNetworks)
    for step, batch in zip(steps, contender.loader.batches(steps, samples), strict=True):
        contender.step(batch, step)
        if step in STEPS:
            points[step] = referee.score(average)
    return points


def measure(device: torch.device) -> dict[str, Any]:
    """The referee compares with all thousand of each kind, so that memorising earns nothing."""
    referee = Referee(loader_for([], Hardware(device)), Hardware(device))
    return {str(chance): curve(chance, referee) for chance in CHANCES}


def report(results: dict[str, Any]) -> str:
    rows = [
        (chance, *(f"{point['frechet']:.1f}" for point in points.values()))
        for chance, points in results.items()
    ]
    return table(("`train.augment`", *(f"Fréchet at step {step}" for step in STEPS)), rows)
