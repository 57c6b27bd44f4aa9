"""Starting, watching and stopping real training processes."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import psutil

from tests.support import CHECKOUT, MAIN, need_module, need_program

SCRIPT = str(CHECKOUT / "main.py")


def launch(launcher, workers, script=SCRIPT):
    """The words that come before ganshift's own."""
    python, hosts = [sys.executable], ["-np", str(workers), "-H", f"localhost:{workers}"]
    meeting = ["--standalone", "--local_addr=127.0.0.1", f"--nproc_per_node={workers}"]
    if launcher.startswith("horovod"):
        need_module("horovod")  # the `horovodrun` on the path may be another environment's
    match launcher:
        case "alone":
            return [*python, script]
        case "nproc":
            return [*MAIN, "--nproc", str(workers)]
        case "torchrun":
            return [*python, "-m", "torch.distributed.run", *meeting, script]
        case "local_rank":
            return [*python, "-m", "torch.distributed.launch", *meeting, script]
        case "horovod":
            return [need_program("horovodrun"), *hosts, "--gloo", *python, script]
        case "horovod-mpi":
            need_program("mpirun")
            return [need_program("horovodrun"), *hosts, "--mpi", *python, script]


def patched(code):
    """A script that runs `code` and then ganshift."""
    lines = ["import os, sys", f"sys.path.insert(0, {str(CHECKOUT)!r})"]
    lines += ["RANK = int(os.environ.get('RANK', os.environ.get('HOROVOD_RANK', 0)))", code]
    Path("patched.py").write_text("\n".join([*lines, "from ganshift.main import main", "sys.exit(main())"]))
    return str(Path("patched.py").resolve())


def fork_server(module):
    """Its processes start with torch and `module` loaded."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["ganshift.train", "torch._dynamo", module])
    # It starts without this process's path, and some installed packages have a `tests` of their own.
    with mock.patch.dict(os.environ, PYTHONPATH=str(CHECKOUT)):
        forkserver.ensure_running()
    return processes


def wait_until(condition, pause=0.02):
    """The limit only keeps a broken test from hanging."""
    limit = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < limit
        time.sleep(pause)


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def recorded(run_dir):
    with suppress(FileNotFoundError):
        return Path(run_dir, "metrics.jsonl").read_text().count("seconds_per_step")
    return 0


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


@contextmanager
def background(command, output="output.txt", **options):
    with open(output, "w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


@contextmanager
def training(command, run_dir="run"):
    """Gives the launcher and all that it started, once steps are being taken."""
    with background(command) as process:
        wait_until(lambda: recorded(run_dir) >= 2 or process.poll() is not None)
        assert process.poll() is None, Path("output.txt").read_text()
        yield process, process.children(recursive=True)
