"""The signals that ask a run to stop."""

import signal
import time

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopSignals:
    def __init__(self) -> None:
        self.received: dict[int, float] = {}

    def note(self, number: int, _frame: object = None) -> None:
        first = self.received.setdefault(number, time.monotonic())
        # A second Ctrl-C means now. A launcher's echo of the first comes sooner than a person's.
        if number == signal.SIGINT and time.monotonic() - first > 1:
            raise KeyboardInterrupt
