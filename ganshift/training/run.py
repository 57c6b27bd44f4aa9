"""An open run, and saving it after checking that what would be saved is sound."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from ganshift.config import Settings
from ganshift.data_loader import Loader
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import Diverged, GanshiftError
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware, phase
from ganshift.storage.tensor_file import checksum, write_tensor_file
from ganshift.training.run_folder import RunFolder
from ganshift.training.state import TrainState


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    loader: Loader
    state: TrainState
    hardware: Hardware
    group: ProcessGroup

    @property
    def settings(self) -> Settings:
        return self.state.settings


def save(run: Run) -> None:
    require_finite(run)
    _compare_replicas(run)
    run.group.from_rank_zero(lambda: write_state(run))


@contextmanager
def rescuing(run: Run) -> Iterator[None]:
    """Between steps the state is whole, so a failure there need cost none of them."""
    try:
        yield
    except Exception:
        if run.group.is_rank_zero and run.state.is_finite():  # alone: the others may be gone or out of step
            write_state(run)
        raise


@phase("save")
def write_state(run: Run) -> None:
    run.folder.write_checkpoint(run.state.as_checkpoint(), run.settings.run.keep_checkpoints)
    write_model(run)
    log.debug(f"Saved step {run.state.step}.")


def write_model(run: Run) -> None:
    write_tensor_file(run.folder.model, "model", run.state.as_model())


def write_best(run: Run) -> None:
    write_tensor_file(run.folder.best_checkpoint, "checkpoint", run.state.as_checkpoint())
    write_tensor_file(run.folder.best, "model", run.state.as_model())


def require_finite(run: Run) -> None:
    if not all(run.group.gather(run.state.is_finite())):
        report_divergence(run)


def report_divergence(run: Run) -> NoReturn:
    saved = run.folder.saved_checkpoints()
    standing = f"The last good checkpoint stands: {short_path(saved[0])}." if saved else "Nothing was saved."
    consent = "--allow_changes and " if saved else ""
    precision = ", or with --precision fp32" if run.hardware.precision in ("fp16", "bf16") else ""
    raise Diverged(
        f"Training diverged at step {run.state.step}: a loss or weight is NaN or infinite. {standing} "
        f"Repeat the command with {consent}a lower --lr than {run.settings.train.lr:g}{precision}."
    )


def _compare_replicas(run: Run) -> None:
    if run.group.size == 1:
        return
    sums = run.group.gather(checksum({}, run.state.learner.networks.state_dict()))
    if strays := [str(rank) for rank, each in enumerate(sums) if each != sums[0]]:
        raise GanshiftError(
            f"At step {run.state.step} the weights of worker {', '.join(strays)} differ from worker 0's, so "
            "nothing was saved. Check that all have the same kind of device and the same torch, and that "
            "none is faulty. Then repeat the command to go on from the last checkpoint."
        )
