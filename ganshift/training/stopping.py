"""When to save and when to stop. Any worker may ask, and all act on the same step."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from ganshift.config import RunSettings
from ganshift.misc.console import Terminal
from ganshift.models.method import Losses
from ganshift.runtime.spawn import SIGHUP, SIGPIPE, StopSignals, handling_stops
from ganshift.training.updater import Updater


class Verdict(NamedTuple):
    interrupted: bool = False
    terminated: bool = False
    hung_up: bool = False
    pipe_closed: bool = False
    out_of_time: bool = False
    save_due: bool = False
    out_of_memory: bool = False
    diverged: bool = False

    @property
    def stop(self) -> bool:
        return bool(self.status) or self.out_of_time

    @property
    def status(self) -> int:
        numbers = signal.SIGINT, signal.SIGTERM, SIGHUP, SIGPIPE
        return next((128 + number for number, voted in zip(numbers, self, strict=False) if voted), 0)


class StopVote:
    """While open, it turns stop signals and clocks into votes that ride with the gradients."""

    def __init__(self, settings: RunSettings, updater: Updater, started: float) -> None:
        self._settings, self._updater = settings, updater
        self._deadline = started + (settings.limit_sec or float("inf"))
        self._signals = StopSignals()
        self.note_save()
        updater.cast_votes = self._votes

    @contextmanager
    def open(self) -> Iterator["StopVote"]:
        with handling_stops(self._signals.note):
            yield self

    def note_save(self) -> None:
        self._next_save = time.monotonic() + 60 * self._settings.save_minutes

    def count(self, losses: Losses) -> Verdict:
        """The step's one read from the device."""
        updater = self._updater
        return Verdict(*torch.cat([updater.votes > 0, updater.has_diverged(losses)[None]]).tolist())

    def _votes(self) -> list[bool]:
        now, received = time.monotonic(), self._signals.received
        own = Verdict(
            interrupted=signal.SIGINT in received,
            terminated=signal.SIGTERM in received,
            hung_up=SIGHUP in received,
            pipe_closed=Terminal.pipe_closed,
            out_of_time=now > self._deadline,
            save_due=now > self._next_save,
            out_of_memory=self._updater.ran_out_of_memory,
        )
        return list(own[:-1])  # all see divergence in the summed losses, and need no vote on it
