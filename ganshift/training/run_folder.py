"""The folder that a run lives in."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ganshift.misc.console import log, shown
from ganshift.misc.errors import UserError
from ganshift.misc.files import remove_partial_files
from ganshift.misc.results import LOCK_NAME
from ganshift.misc.tensor_file import DamagedFile, Stored, read_tensor_file, write_tensor_file
from ganshift.models.model_file import MODEL_NAME


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / LOCK_NAME
        self.log = path / "log.txt"
        self.metrics = path / "metrics.jsonl"
        self.held_out = path / "held-out.txt"
        self.model = path / MODEL_NAME
        self.finished = path / "finished"
        self.checkpoints = path / "checkpoints"
        self.samples = path / "samples"
        self._own = [each for each in vars(self).values() if each != path]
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
            remove_partial_files(folder)

    def release(self) -> None:
        self._claim.release(force=True)

    def move_aside(self) -> None:
        """Moves only what a run writes, because the folder may hold the user's own files too."""
        if not self.log.exists() and not self.checkpoints.exists() and not self.model.exists():
            return
        results = {note.parent for note in self.path.glob("*/.ganshift-*.json")}
        places = (self.path.with_name(f"{self.path.name}.old-{number}") for number in count(1))
        aside = next(place for place in places if not place.exists())
        aside.mkdir()
        for entry in (*self._own, *results, *self.path.glob("log-rank*.txt")):
            with suppress(FileNotFoundError):
                entry.rename(aside / entry.name)
        log.info(f"Moved the old run to {shown(aside)}.")

    def saved_checkpoints(self) -> list[Path]:
        """The newest first."""
        return sorted(self.checkpoints.glob("step-" + "[0-9]" * 9 + ".safetensors"), reverse=True)

    def write_checkpoint(self, stored: Stored, keep: int) -> None:
        path = self.checkpoints / f"step-{stored.header['step']:09}.safetensors"
        write_tensor_file(path, "checkpoint", stored)
        # A later step's file is a damaged one that this run fell back from: it must displace none.
        for old in [each for each in self.saved_checkpoints() if each <= path][keep:]:
            old.unlink()

    def read_checkpoint(self) -> Stored | None:
        """The newest that is whole; none where there is no run yet."""
        saved = self.saved_checkpoints()
        for path in saved:
            try:
                return read_tensor_file(path)
            except DamagedFile as error:
                log.warning(f"Passing over the damaged checkpoint {shown(path)} ({error.reason}).")
        if saved or self.model.exists():
            raise UserError(
                f"{self.path} holds a run, but no whole checkpoint to go on from. Pass --restart to move "
                "it aside, or start from its weights with --pretrained_model and another --run_dir."
            )
        return None
