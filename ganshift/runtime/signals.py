"""The signals that ask a run to stop."""

import signal
import time

# Windows has no SIGHUP, and under nohup it must stay ignored.
HANG_UP = [
    each for each in signal.Signals if each.name == "SIGHUP" and signal.getsignal(each) != signal.SIG_IGN
]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *HANG_UP)
SIGHUP, SIGPIPE = 1, 13


class StopSignals:
    def __init__(self) -> None:
        self.received: dict[int, float] = {}

    def note(self, number: int, _frame: object = None) -> None:
        first = self.received.setdefault(number, time.monotonic())
        # A second Ctrl-C means now. A launcher's echo of the first comes sooner than a person's.
        if number == signal.SIGINT and time.monotonic() - first > 1:
            raise KeyboardInterrupt
