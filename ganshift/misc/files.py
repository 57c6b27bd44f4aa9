"""Writing files so that a crash or a full disk damages nothing, reading text, and walking folders."""

import functools
import hashlib
import os
import re
import socket
import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from bs4.dammit import UnicodeDammit
from platformdirs import user_cache_path

from ganshift.misc.errors import UserError
from ganshift.misc.run_paths import LOCK_NAME, files_of_run, results_in

PARTIAL_SUFFIX = ".partial"
LEFTOVERS = f".*{PARTIAL_SUFFIX}*"
HOST = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
WRITER = re.compile(rf"\.(\d{{1,9}})-([0-9a-f]{{8}})\{PARTIAL_SUFFIX}")  # its process and host
ABANDONED_AFTER = 24 * 3600  # seconds; of a writer on another machine, nothing else is known
in_writing: set[Path] = set()

CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Gives a path to write to. What is written there takes `path`'s place whole, or not at all."""
    partial = path.with_name(f".{os.getpid()}-{HOST}{PARTIAL_SUFFIX}{path.suffix}")
    in_writing.add(partial)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(path.parent.absolute())
        yield partial
        if sync:
            _sync(partial, os.O_RDWR)
        partial.replace(path)
        if sync:
            with suppress(OSError):  # Windows and some network disks cannot sync a folder
                _sync(path.parent, os.O_RDONLY)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is whole. "
            "Check the path, its permissions and the free space, then repeat the command."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()
        in_writing.discard(partial)


def _sync(path: Path, flags: int) -> None:
    # In text mode, Windows cuts off a last 0x1A.
    descriptor = os.open(path, flags | getattr(os, "O_BINARY", 0))
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def remove_own_partials() -> None:
    for each in list(in_writing):
        with suppress(OSError):
            each.unlink()


def remove_partials(folder: Path) -> None:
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
            if _is_abandoned(each):
                each.unlink()


def _is_abandoned(partial: Path) -> bool:
    if not (writer := WRITER.match(partial.name)):
        return False
    if writer[2] == HOST:
        return not psutil.pid_exists(int(writer[1]))
    return time.time() - partial.stat().st_mtime > ABANDONED_AFTER


def read_text(path: Path, kind: str, most_megabytes: int) -> str:
    """With `\\n` for every line end. `kind` is what messages call the file."""
    if not path.is_file():
        raise UserError(f"There is no {kind} {path}. Check the path.")
    if path.stat().st_size > most_megabytes * 10**6:
        raise UserError(f"{path} is larger than the limit for a {kind}, {most_megabytes} MB.")
    # A byte order mark decides, and else the first of these that fits. Guessing misreads short UTF-8.
    content = path.read_bytes() or b"\n"  # the library warns of an empty file
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    text = (decoded or "").replace("\r\n", "\n").replace("\r", "\n")
    if re.match(r"\s*<(!doctype|html|head|\?xml)", text, re.IGNORECASE):
        raise UserError(f"{path}, line 1: this is a web page, not a {kind}. Download the file again.")
    if "\0" in text:
        raise UserError(f"{path}, line 1: this is not text. Save the {kind} as plain text or CSV, in UTF-8.")
    return text


def digest(content: object) -> str:
    """A short name for bytes, or for plain values."""
    return hashlib.sha256(content if isinstance(content, bytes) else ascii(content).encode()).hexdigest()[:16]


def typed_path(text: str | Path) -> Path:
    """`~` is the home folder. Unlike `Path.expanduser`, this leaves `~typo` as it is."""
    return Path(os.path.expanduser(text))


def safe_name(text: str) -> str:
    """`text` as one path component that is valid on every system."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|[. ]$|^\.', "_", text) or "_"
    reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    return f"_{name}" if reserved else name


def safe_path(path: str) -> str:
    """The same for each part of a relative path."""
    return "/".join(map(safe_name, path.split("/")))


def cache_folder(chosen: Path | None) -> Path:
    folder = chosen or user_cache_path("ganshift")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise UserError(f"Cannot write to the cache folder {folder}. Name another with --cache_dir.")
    return folder


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """By name, without what operating systems and notebooks leave behind."""
    with os.scandir(folder) as entries:
        kept = [each for each in entries if each.name[0] != "." and each.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry[str]) -> bool:
    """`is_dir` raises on a link to itself."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def walk(folder: Path, suffixes: Collection[str] | None = None, below: str = "") -> list[str]:
    """Relative POSIX paths of the files at any depth. Links are followed, but not in circles.

    Runs and results that are kept among the photos are left out, unless `folder` is itself such results.
    With `below`, only that subfolder is walked.
    """

    def visit(place: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if prefix and is_run(place):
            return
        ours = own | {each.absolute() for each in results_in(Path(place))} if prefix else own
        for entry in visible_entries(place):
            wanted = suffixes is None or os.path.splitext(entry.name)[1].lower() in suffixes
            if ours and Path(entry).absolute() in ours:
                continue
            if wanted and not is_folder(entry):
                yield prefix + entry.name
            elif is_folder(entry) and (real := os.path.realpath(entry)) not in above:
                yield from visit(entry.path, f"{prefix}{entry.name}/", above | {real})

    start = folder.resolve()
    own = files_of_run(folder.absolute()) if is_run(folder) else set()
    above = frozenset(map(str, (start, *start.parents, (folder / below).resolve())))
    return list(visit(str(folder / below), below and f"{below}/", above))


def is_run(folder: str | Path) -> bool:
    return os.path.exists(os.path.join(folder, LOCK_NAME))
