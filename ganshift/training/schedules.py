"""The numbers that follow from the step alone, such as the fraction of the learning rates that it gets."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ganshift.config import Settings, TrainSettings
from ganshift.misc.custom_code import TARGET, Part, arguments, build, user_code_errors
from ganshift.misc.errors import UserError
from ganshift.settings.lengths import EPOCHS

LEFT = {  # of the fall, by the share of the run that is done
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "trapezoid": lambda done: min(1, 2 - 2 * done),
}


class ScheduledScalars:
    """With a `device`, each is a tensor there, since a CUDA graph would freeze a plain number."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._device, self._step = device, 0
        self._tensors: dict[Callable[[int], float], Tensor] = {}

    def move_to(self, step: int) -> None:
        self._step = step
        for course, tensor in self._tensors.items():
            tensor.fill_(course(step))

    def __getitem__(self, course: Callable[[int], float]) -> float | Tensor:
        value = course(self._step)
        if self._device is None:
            return value
        if course not in self._tensors:
            self._tensors[course] = torch.full((), float(value), device=self._device)
        return self._tensors[course]


class Schedule:
    def __init__(self, settings: Settings) -> None:
        self._train, custom = settings.train, settings.custom.scheduler
        self._lengths = self._train.lengths
        self._custom = {
            length: _CustomSchedule(custom, self._train, length)
            for length in self._lengths.values()
            if custom
        }

    def share(self, step: int) -> float:
        """Steps count from 1. An extended run goes on at the rates of a run that began with its length."""
        length = self._lengths[max((after for after in self._lengths if after < step), default=0)]
        train, held = self._train, min(step, length)
        share = min(1, step / train.warmup) if train.warmup else 1.0
        fallen = min(1, max(0, (held - train.warmup) / max(1, length - train.warmup)))
        if train.milestones:
            steps, shares = zip(*train.milestones, strict=True)
            share *= float(np.interp(step, steps, shares))
        if train.schedule != "constant":
            share *= train.last_share + (1 - train.last_share) * LEFT[train.schedule](fallen)
        return share * self._custom[length].share(held - 1) if self._custom else share


class _CustomSchedule:
    """A torch scheduler on an optimiser of its own. After a resume it runs again from its start.

    On the real ones, a scheduler that sets a rate outright would level those of all layers and networks.
    """

    def __init__(self, part: Part, train: TrainSettings, length: int) -> None:
        self._name, self._lr, self._done = part[TARGET], train.lr, 0
        if EPOCHS.search(str(arguments(part))):
            raise UserError(f"{self._name} counts in steps. For epochs, use train.milestones.")
        self._optimiser = torch.optim.Adam([torch.zeros(1)], train.lr, (train.beta1, train.beta2))
        self._scheduler = build(part, self._optimiser, steps=length, total_steps=length)
        self._optimiser.step()  # torch warns if the scheduler steps first

    def share(self, done: int) -> float:
        with user_code_errors(
            f"The scheduler {self._name} failed", "It must follow from the number of steps alone."
        ):
            while self._done < done:
                self._scheduler.step()
                self._done += 1
        return float(self._optimiser.param_groups[0]["lr"]) / self._lr
