"""A training step on StarGAN v2's published networks, against the plain step that the tests compare with."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.setup import PUBLISHED, announced, clock, loader_for, timed
from ganshift.models.recipes import build_for_training
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware, choose_hardware
from ganshift.training.learner import Learner
from tests.plain import PlainNetworks, PlainTrainer


def seconds_a_step(name: str, device: torch.device, words: Sequence[str] = ()) -> float:
    """Of a recipe, or of `plain`. That is in float32, with TF32 on a GPU as torch's convolutions have it."""
    on_gpu = device.type == "cuda"
    flags = [*PUBLISHED, "--recipe", "fast" if name == "plain" else name, *words]
    flags += ["--batch_size", "8"] if on_gpu else ["--batch_size", "2", "--cpu", "--precision", "fp32"]
    settings = loader_for(flags, Hardware(device)).settings
    best = choose_hardware(settings, None, ProcessGroup(), training=True)
    hardware = Hardware(device) if name == "plain" else best
    loader = loader_for(flags, hardware)
    batch = loader.to_device(loader.read(1, range(settings.train.batch_size)), 0)
    trainer: PlainTrainer | Learner
    if name == "plain":
        weights = build_for_training(loader.arch, settings.train.seed).to(device).state_dict()
        trainer = PlainTrainer(PlainNetworks(loader.arch, weights), settings)
    else:
        trainer = Learner(loader.arch, settings, hardware, ProcessGroup())

    def take(step: int) -> None:
        trainer.step(batch, step)
        clock(device)  # waits for a GPU, as training does for its stop flags

    # A step with R1 and a step without it, weighted as they occur.
    with_r1 = 1 / settings.loss.r1_every
    fractions = {1: with_r1, 2: 1 - with_r1} if name == "fast" else {1: 1.0}
    warm_up, repeats = (3, 10) if on_gpu else (0, 1)
    return sum(
        fraction * timed(partial(take, step), device, warm_up, repeats)
        for step, fraction in fractions.items()
    )


def measure(device: torch.device) -> dict[str, Any]:
    return announced("step", {name: seconds_a_step(name, device) for name in ("plain", "stargan2", "fast")})


def report(results: dict[str, Any]) -> str:
    return (
        f"On StarGAN v2's published networks at 256 px, a plain step takes {results['plain']:.3g} s, one of "
        f"`stargan2` {results['stargan2']:.3g} s, and one of `fast` {results['fast']:.3g} s.\n"
    )
