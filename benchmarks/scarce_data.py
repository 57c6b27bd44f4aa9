"""With 100 shoes of each kind: what augmenting the discriminator's images gains."""

from typing import Any

import torch

from benchmarks.race import Referee
from benchmarks.setup import loader_for, ours, table
from ganshift.misc.hardware import Hardware
from ganshift.models.networks import TranslatorNetworks
from ganshift.models.translator import Translator

STEPS = (700, 1400, 2100)
CHANCES = (0.0, 0.6)


def margin(networks: TranslatorNetworks, referee: Referee) -> float:
    """The mean of the outputs' top row. It is black in every real shoe, so a leak of any kind would show."""
    translator, held_out = Translator(networks, referee.hardware), referee.loader.dataset.held_out
    sources, codes = held_out.pixels(held_out.having({0: 2})), torch.Generator().manual_seed(0)
    vectors = translator.latent_vectors(torch.randn(len(sources), 16, generator=codes), {0: 0})
    (outputs,) = translator.translate_pixels(sources, [vectors])
    return float(outputs[:, 0].float().mean())


def curve(chance: float, referee: Referee) -> dict[int, Any]:
    contender = ours(["--DATASET_SAMPLED", "10", "--set", f"train.augment={chance}"], referee.hardware)
    steps, samples = range(1, STEPS[-1] + 1), range(contender.loader.settings.train.batch_size)
    average, points = contender.weights["averaged"], {}
    assert isinstance(average, TranslatorNetworks)
    for step, batch in zip(steps, contender.loader.batches(steps, samples), strict=True):
        contender.step(batch, step)
        if step in STEPS:
            points[step] = referee.score(average) | {"margin": margin(average, referee)}
    return points


def measure(device: torch.device) -> dict[str, Any]:
    """The referee compares with all thousand of each kind, so that memorising earns nothing."""
    referee = Referee(loader_for([], Hardware(device)), Hardware(device))
    return {str(chance): curve(chance, referee) for chance in CHANCES}


def report(results: dict[str, Any]) -> str:
    rows = [
        (
            chance,
            *(f"{point['frechet']:.1f}" for point in points.values()),
            f"{[*points.values()][-1]['margin']:.1f}",
        )
        for chance, points in results.items()
    ]
    return table(("`train.augment`", *(f"Fréchet at step {step}" for step in STEPS), "top row, of 255"), rows)
