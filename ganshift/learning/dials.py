"""The numbers that change from step to step: the share of the rates, and the ramps of loss terms."""

from collections.abc import Callable

import torch
from torch import Tensor

from ganshift.config import Settings

StepFunction = Callable[[Settings, int], float]
"""A number for each step."""


class Dials:
    """With a `device`, each number is a tensor there, since a CUDA graph would freeze a plain one."""

    def __init__(self, settings: Settings, device: torch.device | None = None) -> None:
        self._settings, self._device, self._step = settings, device, 0
        self._tensors: dict[StepFunction, Tensor] = {}

    def turn_to(self, step: int) -> None:
        self._step = step
        for course, tensor in self._tensors.items():
            tensor.fill_(course(self._settings, step))

    def __getitem__(self, course: StepFunction) -> float | Tensor:
        value = course(self._settings, self._step)
        if self._device is None:
            return value
        if course not in self._tensors:
            self._tensors[course] = torch.full((), float(value), device=self._device)
        return self._tensors[course]


def step_number(_: Settings, step: int) -> float:
    return step
