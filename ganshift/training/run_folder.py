"""The folder that a run lives in: claiming it, clearing it, and keeping its checkpoints."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError
from ganshift.misc.files import remove_partials, replacing, write_text
from ganshift.misc.run_paths import RunPaths, files_of_run
from ganshift.storage.migrate import read_stored
from ganshift.storage.tensor_file import DamagedFile, Stored, write_tensor_file

# A new run is written in the first, and is renamed as it becomes whole and as the old one has left.
DRAFT, WHOLE, ARRIVING = ".next-draft", ".next-whole", ".next-arriving"
ASIDE = ".aside"


class RunFolder(RunPaths):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._claim = FileLock(path / ".in-use", blocking=False)

    def claim(self) -> None:
        """The system lifts the claim when this process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._claim.acquire()
        except Timeout:
            raise UserError(
                f"Another run is training in {self.path}. Stop it, or choose another --run_dir."
            ) from None
        for folder in (self.path, self.checkpoints, self.samples):
            remove_partials(folder)
        shutil.rmtree(self.path / DRAFT, ignore_errors=True)
        self._finish_succession()

    def release(self) -> None:
        self._claim.release(force=True)

    def place_aside(self) -> Path:
        places = (self.path.with_name(f"{self.path.name}.old-{number}") for number in count(1))
        return next(place for place in places if not place.exists())

    @contextmanager
    def successor(self) -> Iterator["RunFolder"]:
        """Gives a folder for a new run's first files. Only when all are written does the old run make way."""
        draft = self.path / DRAFT
        try:
            yield RunFolder(draft)
            write_text(draft / ASIDE, self.place_aside().name.rpartition("-")[2])
            if files_of_run(self.path):
                self.place_aside().mkdir()
            draft.rename(self.path / WHOLE)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._finish_succession()

    def _finish_succession(self) -> None:
        """After a kill or a failure, it goes on where it was."""
        whole, arriving = self.path / WHOLE, self.path / ARRIVING
        if whole.exists():
            aside = self.path.with_name(f"{self.path.name}.old-{(whole / ASIDE).read_text()}")
            if old := files_of_run(self.path):
                _move(old, self.path, aside)
                log.info(f"Moved the old run to {short_path(aside)}.")
            whole.rename(arriving)
        if arriving.exists():
            _move(files_of_run(arriving), arriving, self.path)
            shutil.rmtree(arriving)

    def take_over(self, earlier: RunPaths, *, with_best: bool) -> None:
        """Copies its records, of which the logger keeps those that still hold."""
        files = [(earlier.metrics, self.metrics)]
        if with_best:
            files += [(earlier.best, self.best), (earlier.best_checkpoint, self.best_checkpoint)]
        for old, new in files:
            if old.exists():
                with replacing(new) as partial:
                    shutil.copyfile(old, partial)

    def write_checkpoint(self, stored: Stored, keep: int) -> None:
        path = self.checkpoint(stored.header["step"])
        write_tensor_file(path, "checkpoint", stored)
        # A later step's file is a damaged one that this run fell back from: it must displace none.
        for old in [each for each in self.saved_checkpoints() if each <= path][keep:]:
            old.unlink()

    def read_checkpoint(self) -> Stored | None:
        """The newest that is whole; none where there is no run yet."""
        saved = self.saved_checkpoints()
        for path in saved:
            try:
                return read_stored(path)
            except DamagedFile as error:
                log.warning(f"Passing over the damaged checkpoint {short_path(path)} ({error.reason}).")
        if saved or self.model.exists() or (self.metrics.exists() and not self.lock.exists()):
            raise UserError(
                f"{self.path} holds a run, but no whole checkpoint to go on from. Pass --restart to move "
                "it aside, or start from its weights with --pretrained_model and another --run_dir."
            )
        return None


def _move(entries: set[Path], source: Path, target: Path) -> None:
    """Hidden ones last, since they say whose the others are. A folder that is left empty goes too."""
    for entry in sorted(entries, key=lambda each: each.name.startswith(".")):
        place = target / entry.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(entry, place)  # `checkpoints` may be a link to another disk
    for folder in {each.parent for each in entries} - {source}:
        with suppress(OSError):
            folder.rmdir()
