"""Walking folders, and writing files so that a crash or a full disk damages nothing."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from ganshift.misc.errors import UserError
from ganshift.misc.run_paths import LOCK_NAME

PARTIAL_SUFFIX = ".partial"
CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Gives a path to write to. What is written there takes `path`'s place whole, or not at all."""
    partial = path.with_name(f".{os.getpid()}{PARTIAL_SUFFIX}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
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


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def remove_partial_files(folder: Path) -> None:
    """Clears what a killed writer left. The caller must hold the folder's lock."""
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}*"):
        leftover.unlink()


def digest(content: object) -> str:
    """A short name for bytes, or for plain values."""
    return hashlib.sha256(content if isinstance(content, bytes) else ascii(content).encode()).hexdigest()[:16]


def typed_path(text: str | Path) -> Path:
    """`~` is the home folder. Unlike `Path.expanduser`, this leaves `~typo` as it is."""
    return Path(os.path.expanduser(text))


def cache_folder(chosen: Path | None) -> Path:
    return chosen or user_cache_path("ganshift")


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """By name, without what operating systems and notebooks leave behind."""
    with os.scandir(folder) as entries:
        kept = [each for each in entries if each.name[0] != "." and each.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry[str]) -> bool:
    """`is_dir` raises on a link to itself."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def walk(folder: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """Relative POSIX paths of the files at any depth. Links are followed, but not in circles."""

    def visit(place: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if os.path.exists(os.path.join(place, LOCK_NAME)):
            return  # a run's sheets are no data, even where it is kept among the photos
        for entry in visible_entries(place):
            wanted = suffixes is None or os.path.splitext(entry.name)[1].lower() in suffixes
            if wanted and not is_folder(entry):
                yield prefix + entry.name
            elif is_folder(entry) and (real := os.path.realpath(entry)) not in above:
                yield from visit(entry.path, f"{prefix}{entry.name}/", above | {real})

    start = folder.resolve()
    return list(visit(str(folder), "", frozenset(map(str, (start, *start.parents)))))


def safe_name(text: str) -> str:
    """`text` as one path component that is valid on every system."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|[. ]$|^\.', "_", text) or "_"
    reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    return f"_{name}" if reserved else name
