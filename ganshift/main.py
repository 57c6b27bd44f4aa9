"""From the command line to a mode: parse, claim a device, join the other workers, run."""

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pkgutil import resolve_name

from ganshift.config import Settings
from ganshift.misc.console import Progress, log, quoted, start_logging
from ganshift.misc.errors import GanshiftError, UserError
from ganshift.misc.files import remove_own_partials
from ganshift.runtime.launchers import Placement, claim_gpu, detect, meeting_point
from ganshift.runtime.spawn import STOP_SIGNALS, end_with_spawner, spawn, workers_to_start
from ganshift.settings import parser
from ganshift.settings.flags import TRAINING_MODES, modes_reading
from ganshift.settings.merge import gather_settings

ECHO_SECONDS = 4


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    placement = Placement()
    # Every write survives a kill, and an exception raised from a handler can be swallowed.
    on_sigterm = signal.signal(signal.SIGTERM, _exit_at_once)
    try:
        placement = detect(os.environ)
        start_logging(placement.rank == 0)
        command = parser.parse(words)
        placement = detect(os.environ, command.local_rank)
        log.debug(f"Command: {quoted([sys.argv[0], *words])}")
        settings = gather_settings(command)
        Progress.bars = settings.log.progress
        if not placement.launcher and (workers := workers_to_start(settings.hardware)):
            return spawn(words, workers, settings.hardware)
        spawned = end_with_spawner()
        if (
            placement.launcher
            and not spawned
            and (settings.hardware.nproc or 1) * settings.hardware.nnodes > 1
        ):
            log.warning(f"--nproc and --nnodes start no workers under {placement.launcher}.")
        if placement.size > 1:  # Python's handlers cannot run while it waits for other workers
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
        return run_mode(command.mode, settings, placement, own_process=argv is None)
    except GanshiftError as error:
        return _report(error, placement)
    except OSError as error:
        return _report(UserError(f"{error}. Check the path, its permissions and the free space."), placement)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)


def run_mode(mode: str, settings: Settings, placement: Placement, *, own_process: bool = False) -> int:
    for key, source in settings.sources.items():  # gather_settings says the same of flags
        if source == "--set" and mode not in (modes := modes_reading(key) or (mode,)):
            log.warning(f"{key} has no effect here: it is for --mode {' or '.join(modes)}.")
    wanted = settings.hardware
    gpu = claim_gpu(wanted.gpu, placement)
    if placement.launcher:
        os.environ.update(meeting_point(os.environ, wanted.master_addr, wanted.master_port))

    # torch loads only now: mistakes are answered at once, and CUDA sees the claimed GPU alone.
    with _uncollected() if own_process else nullcontext():
        from ganshift.runtime.distributed import join
        from ganshift.runtime.hardware import choose_hardware, is_out_of_memory
        from ganshift.storage.results import holding_claims

        mode_class = resolve_name(f"ganshift.{parser.MODES[mode]}")
    group = join(placement, wanted.backend, gpu, wanted.timeout)
    try:
        hardware = choose_hardware(settings, gpu, group, training=mode in TRAINING_MODES)
        with holding_claims():
            status: int = mode_class(settings, hardware, group).run()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "Out of memory. Free the device of other programs, or lower --image_size or model.base_width. "
            "If it struck in training's quick evaluation, --eval_every 0 switches that off."
        ) from error
    group.gather(None)  # some launchers kill every worker when the first one ends
    group.close()
    return status


@contextmanager
def _uncollected() -> Iterator[None]:
    """What torch loads stays to the end. Searching it for garbage takes a third of a short command's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


def _exit_at_once(number: int, _frame: object) -> None:
    remove_own_partials()
    os._exit(128 + number)


def _report(error: GanshiftError, placement: Placement) -> int:
    if placement.local_rank:
        # Most errors strike every worker. The first one reports it and the launcher then ends
        # the others, so a worker that outlives this wait has news of its own.
        time.sleep(ECHO_SECONDS)
    speaker = f" (worker {placement.rank})" if placement.rank else ""
    with suppress(OSError):  # the status still tells
        print(f"ganshift{speaker}: {error}", file=sys.stderr, flush=True)
    return error.status
