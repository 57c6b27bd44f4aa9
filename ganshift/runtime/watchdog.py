"""Ending a worker that waits for a frozen one. MPI has no time-out, and no backend can be interrupted."""

import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

TICKS = 20  # in a time-out; counting them leaves out the time for which all workers were suspended


class WorkerProcess(NamedTuple):
    host: str
    pid: int

    @classmethod
    def own(cls) -> "WorkerProcess":
        return cls(socket.gethostname(), os.getpid())

    def is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return (
                self.host == socket.gethostname()
                and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
            )
        return False


class Watchdog:
    def __init__(self, seconds: float, rank: int, workers: Sequence[WorkerProcess]) -> None:
        self.seconds, self._rank, self._workers = seconds, rank, workers
        self._ticks: int | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._ticks = 0
        try:
            yield
        finally:
            self._ticks = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(self.seconds / TICKS):
            if (ticks := self._ticks) is not None:
                self._ticks = ticks + 1
                if ticks >= TICKS:
                    self._give_up()

    def _give_up(self) -> None:
        others = [rank for rank in range(len(self._workers)) if rank != self._rank]
        known = others if len(others) == 1 else [rank for rank in others if self._workers[rank].is_stopped()]
        who = f"Worker {', '.join(map(str, known))}" if known else "Another worker"
        with suppress(OSError):
            print(
                f"ganshift (worker {self._rank}): {who} has been silent for {self.seconds:g} s. What was "
                "saved stands: repeat the command to go on. If it is only slow, raise hardware.timeout.",
                file=sys.stderr,
                flush=True,
            )
        os._exit(1)
