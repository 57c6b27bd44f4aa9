"""Opening a run. Rank 0 reads the run folder and tells the others, so machines need not share a disk."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from ganshift.config import Settings
from ganshift.data_loader import get_loader
from ganshift.datasets.dataset import Dataset
from ganshift.datasets.opening import open_dataset, usual_size
from ganshift.misc.console import log_to
from ganshift.misc.custom_code import without_folders
from ganshift.misc.errors import UserError
from ganshift.misc.files import digest, write_text
from ganshift.misc.run_paths import RunPaths, dated_folder
from ganshift.models import recipes
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.settings.resolve import resolve_run
from ganshift.storage import lock
from ganshift.training import changes
from ganshift.training.announcing import announce_start
from ganshift.training.first_weights import set_first_weights
from ganshift.training.learner import Learner
from ganshift.training.origin import Origin, Resume, Rewind, WarmStart, find_origin, with_recipe
from ganshift.training.run import Run, write_state
from ganshift.training.run_folder import RunFolder
from ganshift.training.run_split import checksums_of, inherited_split, with_former, write_held_out
from ganshift.training.state import TrainState


@contextmanager
def open_run(asked: Settings, hardware: Hardware, group: ProcessGroup) -> Iterator[Run]:
    """Nothing is written or moved until the settings and the data are known to be good."""
    if asked.inspect.anomalies and hardware.precision == "fp16":
        raise UserError(
            "fp16 overflows by design, which --detect_anomaly would report. Add --precision fp32."
        )
    if asked.run.dated:
        asked = asked.replace({"run.dir": group.from_rank_zero(lambda: dated_folder(asked.run_dir))})
    folder = RunFolder(asked.run_dir)
    with ExitStack() as stack:
        stack.callback(folder.release)
        run = _begin(folder, asked, hardware, group)
        if group.is_rank_zero:
            stack.enter_context(log_to(folder.log))
        if asked.log.per_rank:
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(log_to(folder.path / f"log-rank{group.rank}.txt"))
        announce_start(run)
        yield run


def _begin(folder: RunFolder, asked: Settings, hardware: Hardware, group: ProcessGroup) -> Run:
    group.from_rank_zero(lambda: folder.claim() if folder.path.exists() else None)
    origin = group.from_rank_zero(lambda: with_recipe(find_origin(folder, asked), asked, folder.backbone))
    earlier = group.from_rank_zero(lambda: inherited_split(origin, folder))
    open_data = partial(open_dataset, known=origin.groups, earlier=earlier)
    settings, dataset = resolve_run(
        asked, recipes, open_data, usual_size, hardware.device.type, group.size, origin.inherited
    )
    settings = origin.suited(settings, dataset.groups, asked)
    _require_own_folder(folder, dataset)
    hardware = hardware.suited_to(settings, has_backbone=bool(origin.backbone))
    hardware.require_same(group)
    loader = get_loader(settings, hardware, dataset, origin.variant(settings))
    learner = Learner(loader.arch, settings, hardware, group)
    files = dataset.training_files()
    state = TrainState(settings, learner, with_former(files, earlier.former))
    _require_agreement(state, group)
    if isinstance(origin, Resume):
        checkpoint = origin.checkpoint
        group.from_rank_zero(lambda: changes.check_resume(checkpoint, state))
    set_first_weights(state, origin, loader, group)
    state.files = with_former(files, earlier.learnt.difference(checksums_of(files).values()))
    if isinstance(origin, Rewind) and origin.model.arch.groups == dataset.groups:
        state.classifier, state.best = origin.model.classifier, origin.best
    run = Run(folder, loader, state, hardware, group)
    group.from_rank_zero(lambda: _set_up_folder(run, origin))
    return run


def _require_agreement(state: TrainState, group: ProcessGroup) -> None:
    """Each machine has its own command line and its own copy of the data."""
    mine = {
        key: without_folders(value) for key, value in state.settings.flat().items() if lock.must_agree(key)
    }
    mine["the training files"] = digest(state.files)
    first, *others = group.gather(mine)
    for rank, theirs in enumerate(others, 1):
        if differing := [key for key in first if first[key] != theirs.get(key)]:
            raise UserError(
                f"Workers 0 and {rank} disagree on {', '.join(differing)}. "
                "Give every machine the same command and the same data."
            )


def _require_own_folder(folder: RunFolder, dataset: Dataset) -> None:
    """Later scans pass over a run's folder, unless it is the data's own."""
    if folder.path != dataset.root and folder.path.is_relative_to(dataset.root):
        inside = f"{folder.path.relative_to(dataset.root).as_posix()}/"
        if any(path.startswith(inside) for path in (*dataset.train.paths, *dataset.held_out.paths)):
            raise UserError(f"{folder.path} holds images of the data. Choose another --run_dir.")


def _set_up_folder(run: Run, origin: Origin) -> None:
    folder = run.folder
    folder.claim()
    repeats = folder.lock.exists() and folder.lock.read_text(errors="replace") == lock.lock_text(run.settings)
    foreign_best = folder.best.exists() and not (isinstance(origin, Resume) or repeats)
    if run.settings.run.restart or isinstance(origin, Rewind) or foreign_best:
        with folder.successor() as staged:
            _write_first_files(replace(run, folder=staged), origin, folder)
    else:
        _write_first_files(run, origin, folder)


def _write_first_files(run: Run, origin: Origin, old: RunPaths) -> None:
    folder, settings, rewinds = run.folder, run.settings, isinstance(origin, Rewind)
    if rewinds and (aside := settings.train.pretrained_model) and run.state.step:
        folder.take_over(RunPaths(aside) if aside.exists() else old, with_best=bool(run.state.best))
    write_text(folder.lock, lock.lock_text(settings))
    if origin.backbone:
        origin.backbone.write(folder.backbone)
    write_held_out(folder, run.loader.dataset)
    if rewinds or (isinstance(origin, WarmStart) and run.state.step):
        write_state(run)  # so that the same command goes on from here
