"""Statistics of a whole picture, for networks that get it tile by tile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

Statistic = tuple[Tensor, Tensor]


class SharedStatistics:
    """The first pass measures each statistic, and later passes get the same ones in the same order."""

    def __init__(self) -> None:
        self._measured: list[Statistic] = []
        self._used = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For one pass."""
        self._used, token = 0, _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def first(self, measure: Callable[[], Statistic]) -> Statistic:
        if self._used == len(self._measured):
            self._measured.append(measure())
        self._used += 1
        return self._measured[self._used - 1]


_current: ContextVar[SharedStatistics | None] = ContextVar("statistics", default=None)


def shared_statistics() -> SharedStatistics | None:
    return None if torch.compiler.is_compiling() else _current.get()
