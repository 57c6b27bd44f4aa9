"""Trains one contender against the clock, and keeps snapshots of its weights to score later.

On a CPU a contender gets one core and the clock is its CPU time, so that several can race
at once, or beside other work.
"""

import time
from collections.abc import Callable

import torch
from torch import nn

from benchmarks.plain import PlainNetworks, PlainTrainer
from ganshift.config import Settings
from ganshift.misc.hardware import Hardware
from ganshift.models.architecture import Architecture
from ganshift.models.batch import Batch
from ganshift.models.networks import Networks

Step = Callable[[Batch, int], object]


def clock(device: torch.device) -> float:
    if device.type == "cpu":
        return time.process_time()
    torch.accelerator.synchronize()
    return time.perf_counter()


def plain_contender(
    shape: Architecture, settings: Settings, hardware: Hardware
) -> tuple[Step, dict[str, nn.Module]]:
    weights = Networks(shape, settings.train.seed).to(hardware.device).state_dict()
    trainer = PlainTrainer(PlainNetworks(shape, weights), settings)
    return trainer.step, {"raw": trainer.networks, "averaged": trainer.average}
