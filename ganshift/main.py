"""From the command line to a mode: parse, claim a device, join the other workers, run."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module

from ganshift.config import Settings
from ganshift.layers import gather_settings
from ganshift.misc import options
from ganshift.misc.console import log, speak
from ganshift.misc.errors import GanshiftError, UserError
from ganshift.misc.gpus import claim_gpu
from ganshift.misc.launchers import Placement, detect, meeting_point
from ganshift.misc.spawn import STOP_SIGNALS, end_with_spawner, spawn, workers_to_start

MODES = {
    "train": ("train", "Train"),
    "test": ("test", "Test"),
    "demo": ("demo", "Demo"),
    "eval": ("evaluate", "Eval"),
}
ECHO_SECONDS = 4


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    placement = Placement()
    on_sigterm = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        placement = detect(os.environ)
        speak(placement.rank == 0)
        command = options.parse(words)
        placement = detect(os.environ, command.local_rank)
        log.debug(f"Command: {shlex.join([sys.argv[0], *words])}")
        settings = gather_settings(command)
        if not placement.launcher and (workers := workers_to_start(settings.hardware)):
            return spawn(words, workers, settings.hardware)
        end_with_spawner()
        if placement.size > 1:  # Python's handlers cannot run while it waits for other workers
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
        return _run(command.mode, settings, placement)
    except GanshiftError as error:
        return _report(error, placement)
    except OSError as error:
        return _report(UserError(f"{error}. Check the path, its permissions and the free space."), placement)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)


def _run(mode: str, settings: Settings, placement: Placement) -> int:
    wanted = settings.hardware
    gpu = claim_gpu(wanted.gpu, placement)
    if placement.launcher:
        os.environ.update(meeting_point(os.environ, wanted.master_addr, wanted.master_port))

    # torch loads only now: mistakes are answered at once, and CUDA sees the claimed GPU alone.
    from ganshift.misc.distributed import join
    from ganshift.misc.hardware import choose_hardware

    module, name = MODES[mode]
    mode_class = getattr(import_module(f"ganshift.{module}"), name)
    group = join(placement, wanted.backend, gpu)
    hardware = choose_hardware(settings, gpu, group, training=mode == "train")
    status: int = mode_class(settings, hardware, group).run()
    group.gather(None)  # some launchers kill every worker when the first one ends
    group.close()
    return status


def _report(error: GanshiftError, placement: Placement) -> int:
    if placement.local_rank:
        # Most errors strike every worker. The first one reports it and the launcher then ends
        # the others, so a worker that outlives this wait has news of its own.
        time.sleep(ECHO_SECONDS)
    speaker = f" (worker {placement.rank})" if placement.rank else ""
    print(f"ganshift{speaker}: {error}", file=sys.stderr, flush=True)
    return error.status
