"""Starting workers without a launcher, and the signals that stop a run.

torchrun would do, but it hides the workers' exit status behind its own and a traceback.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from ganshift.config import HardwareSettings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.runtime.launchers import listed_gpus

# Windows has no SIGHUP, and under nohup it must stay ignored.
HANG_UP = [
    each for each in signal.Signals if each.name == "SIGHUP" and signal.getsignal(each) != signal.SIG_IGN
]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *HANG_UP)
SIGHUP, SIGPIPE = 1, 13
SPAWNED = "GANSHIFT_SPAWNED"
GRACE_SECONDS = 10


class StopSignals:
    def __init__(self) -> None:
        self.received: dict[int, float] = {}

    def note(self, number: int, _frame: object = None) -> None:
        first = self.received.setdefault(number, time.monotonic())
        # A second Ctrl-C means now. A launcher's echo of the first comes sooner than a person's.
        if number == signal.SIGINT and time.monotonic() - first > 1:
            raise KeyboardInterrupt


@contextmanager
def handling_stops(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Python gives signals to the main thread alone."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def workers_to_start(settings: HardwareSettings) -> int:
    """Zero where this process is the only worker."""
    count = settings.nproc or len(listed_gpus(settings.gpu)) or 1
    if count * settings.nnodes == 1:
        return 0
    if settings.backend == "horovod":
        raise UserError(f"Horovod's workers must be started by it: put 'horovodrun -np {count}' in front.")
    if settings.node_rank >= settings.nnodes:
        raise UserError(f"--node_rank counts from 0, so it must be below --nnodes {settings.nnodes}.")
    if settings.nnodes > 1 and not settings.master_addr:
        raise UserError("Several machines need --master_addr, the address of the one with --node_rank 0.")
    return count


def spawn(words: Sequence[str], count: int, settings: HardwareSettings) -> int:
    """Runs the workers to their end, and gives the status that explains it best."""
    package_home = str(Path(__file__).parents[2])
    start = f"import sys; sys.path[0] = {package_home!r}; sys.argv[0] = {sys.argv[0]!r}; "
    start += "from ganshift.main import main; sys.exit(main())"
    shared = {
        **os.environ,
        SPAWNED: str(os.getpid()),
        "WORLD_SIZE": str(count * settings.nnodes),
        "MASTER_ADDR": settings.master_addr or "127.0.0.1",
        "MASTER_PORT": str(settings.master_port or (29500 if settings.nnodes > 1 else free_port())),
    }
    if settings.nnodes > 1:
        meeting = f"{shared['MASTER_ADDR']}:{shared['MASTER_PORT']}"
        log.info(f"Waiting for {settings.nnodes} machines with {count} worker(s) each to meet at {meeting}.")
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", start, *words],
            env={**shared, "LOCAL_RANK": str(local), "RANK": str(settings.node_rank * count + local)},
            stdin=subprocess.DEVNULL,
        )
        for local in range(count)
    ]

    signals = StopSignals()

    def pass_on(number: int, _: object) -> None:
        # Windows cannot send SIGINT, but its console gives Ctrl-C to every worker.
        for worker in () if sys.platform == "win32" and number == signal.SIGINT else workers:
            worker.send_signal(number)
        signals.note(number)  # a second Ctrl-C ends the spawner, and with it workers that are stuck

    with handling_stops(pass_on):
        return _supervise(workers)


def _supervise(workers: list[subprocess.Popen[bytes]]) -> int:
    deadline = float("inf")
    while None in (statuses := [worker.poll() for worker in workers]):
        if any(statuses):  # the others notice by themselves, unless they have not met yet
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        # A failure that worker 0 has reported needs no echo from the others.
        if time.monotonic() > deadline or statuses[0] in (2, 3):
            break
        time.sleep(0.05)
    for worker in workers:
        worker.kill()
        worker.wait()
    status = max(filter(None, statuses), key=lambda each: each != 1, default=0)
    return 128 - status if status < 0 else status


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def end_with_spawner() -> bool:
    """Says whether there is one. A killed spawner cannot stop its workers, so they look for it."""

    def watch(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            spawner = psutil.Process(pid)
            while spawner.is_running() and spawner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    if spawned := os.environ.pop(SPAWNED, None):
        threading.Thread(target=watch, args=(int(spawned),), daemon=True).start()
    return bool(spawned)
