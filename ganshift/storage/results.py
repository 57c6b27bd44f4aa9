"""The folder that a mode other than `train` writes to."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ganshift.config import OutputSettings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import in_writing, write_text
from ganshift.misc.run_paths import ORIGIN_NAME, RunPaths
from ganshift.storage.model_file import Model, load_model
from ganshift.storage.pretrained import mean_of

_held: dict[Path, FileLock] = {}


def run_of(model: Path) -> RunPaths | None:
    """The run that holds this model file or checkpoint."""
    runs = map(RunPaths, model.parents[:2])
    return next((run for run in runs if run.lock.exists()), None)


def results_folder(output: OutputSettings, model: Model | None, mode: str) -> Path:
    """Where a run's usual folder holds results of another of its states, each state gets one of its own."""
    if output.dir or not model or not (run := run_of(model.path)):
        return output.dir or Path.cwd() / "results"
    usual, held = run.path / mode, None
    with suppress(OSError, ValueError, AttributeError):
        held = json.loads((usual / ORIGIN_NAME.format(mode=mode)).read_bytes()).get("model")
    if output.overwrite or held in (None, model.identity):
        return usual
    if model.path != run.model:
        step = f"{model.stored.header['step']}-{model.identity}"  # means of checkpoints share a step
        return run.path / f"{mode}-{'best' if model.path.stem == run.best.stem else step}"
    with suppress(UserError):
        if any(held == each.identity for each in _states(run)):
            return run.path / f"{mode}-last"
    return usual


def _states(run: RunPaths) -> Iterator[Model]:
    """What --restore can choose, and --restore_average back from the last checkpoint."""
    saved = run.saved_checkpoints()
    yield from (load_model(each) for each in (run.best, *saved) if each.exists())
    yield from (mean_of(saved[:count]) for count in range(2, len(saved) + 1))


def claim_results(
    folder: Path, mode: str, origin: Mapping[str, Any], names: Iterable[str], overwrite: bool
) -> None:
    """Notes what makes the results in `folder`. `names` are the files and subfolders that it will write."""
    note, text = folder / ORIGIN_NAME.format(mode=mode), json.dumps(origin)
    if folder.is_file():
        raise UserError(f"--out names a folder to write into, but {folder} is a file.")
    hold(note.with_suffix(".lock"), folder, shared=not note.exists() or _says(note, text))
    # Without a note they are someone else's: a data folder looks just like the results of `demo`.
    in_the_way = [] if _says(note, text) else [name for name in names if (folder / name).exists()]
    if in_the_way and not overwrite:
        raise UserError(
            f"{folder} already holds {listing(in_the_way)}, not made by this model and seed from this data. "
            "Choose another --out, or pass --overwrite to write there all the same."
        )
    write_text(note, text)


def _says(note: Path, text: str) -> bool:
    return note.exists() and note.read_text(errors="replace") == text


def hold(lock_file: Path, place: Path, *, shared: bool) -> None:
    """Keeps other commands from `place` until `holding_claims` ends. If it is `shared`, they take turns."""
    if (lock_file := lock_file.resolve()) in _held:
        return
    lock = FileLock(lock_file)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        if not shared:
            raise UserError(f"Another command is writing to {place}. Choose another --out.") from None
        log.info(f"Waiting for another command that is writing to {place}.")
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"Cannot write {place}: {error.strerror or error}. Check the path and its permissions."
        ) from error
    _held[lock_file] = lock
    in_writing.add(lock_file)  # so that SIGTERM removes it


@contextmanager
def holding_claims() -> Iterator[None]:
    """Around a mode. The system lifts the claims too when this process ends, however it ends."""
    try:
        yield
    finally:
        while _held:
            lock_file, lock = _held.popitem()
            in_writing.discard(lock_file)
            with suppress(OSError):  # Windows removes it on release
                lock_file.unlink()
            lock.release()
