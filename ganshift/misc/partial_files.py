"""The names under which files are written before they are whole, and clearing those of killed writers."""

import functools
import os
import re
import socket
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

PARTIAL_SUFFIX = ".partial"
LEFTOVERS = f".*{PARTIAL_SUFFIX}*"
HOST = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
WRITER = re.compile(rf"\.(\d{{1,9}})(?:-([0-9a-f]{{8}}))?\{PARTIAL_SUFFIX}")  # its process and host
ABANDONED_AFTER = 24 * 3600  # seconds; of a writer on another machine, nothing else is known
in_writing: set[Path] = set()


def partial_path(path: Path) -> Path:
    return path.with_name(f".{os.getpid()}-{HOST}{PARTIAL_SUFFIX}{path.suffix}")


def remove_own() -> None:
    for each in list(in_writing):
        with suppress(OSError):
            each.unlink()


def remove_all(folder: Path) -> None:
    """The caller must hold the folder's lock."""
    for leftover in folder.glob(LEFTOVERS):
        if WRITER.match(leftover.name):
            leftover.unlink()


@functools.cache
def remove_abandoned(folder: Path) -> None:
    """Once in a process, since a folder can be large."""
    _sweep(folder.glob(LEFTOVERS))


def remove_abandoned_below(folder: Path) -> None:
    _sweep(folder.rglob(LEFTOVERS))


def _sweep(leftovers: Iterable[Path]) -> None:
    for each in leftovers:
        with suppress(OSError):
            if is_abandoned(each):
                each.unlink()


def is_abandoned(partial: Path) -> bool:
    if not (writer := WRITER.match(partial.name)):
        return False
    if writer[2] in (None, HOST):
        return not psutil.pid_exists(int(writer[1]))
    return time.time() - partial.stat().st_mtime > ABANDONED_AFTER
