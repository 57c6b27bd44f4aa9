"""Opening a run: new, from another model, or where it left off.

Rank 0 reads the run folder and tells the others, so machines need not share a disk.
"""

import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import torch

from ganshift import __version__
from ganshift.config import Settings, as_yaml
from ganshift.data_loader import Loader, get_loader
from ganshift.misc.console import log, log_to, shown
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import digest, write_text
from ganshift.misc.hardware import Hardware
from ganshift.misc.sizes import spell
from ganshift.misc.tensor_file import Stored
from ganshift.models.learner import Learner
from ganshift.models.model_file import described_by
from ganshift.training import plan
from ganshift.training.run_folder import RunFolder
from ganshift.training.state import TrainState, saved_files, saved_settings
from ganshift.training.warm_start import inherited_settings, load_start, require_fitting_parts, warm_start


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


@contextmanager
def open_run(asked: Settings, hardware: Hardware, group: ProcessGroup) -> Iterator[Run]:
    """Nothing is written or moved until the settings and the data are known to be good."""
    folder = RunFolder(asked.run_dir)
    with ExitStack() as stack:
        stack.callback(folder.release)
        run = _prepare(folder, asked, hardware, group)
        group.from_leader(lambda: _move_in(run))
        if group.leads:
            stack.enter_context(log_to(folder.log))
        if asked.log.per_rank:
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(log_to(folder.path / f"log-rank{group.rank}.txt"))
        _announce(run)
        yield run


def _prepare(folder: RunFolder, asked: Settings, hardware: Hardware, group: ProcessGroup) -> Run:
    checkpoint = group.from_leader(lambda: _find_checkpoint(folder, asked))
    origin = asked.train.pretrained_model
    start = group.from_leader(lambda: load_start(origin)) if origin and not checkpoint else None
    earlier = saved_settings(checkpoint) if checkpoint else inherited_settings(start) if start else {}

    loader = get_loader(plan.resolve(asked, earlier, group.size, hardware.device.type != "cpu"), hardware)
    settings, files = loader.settings, loader.dataset.training_files()
    state = TrainState(settings, Learner(loader.shape, settings, hardware, group), files)
    _require_agreement(state, group)
    if checkpoint:
        group.from_leader(lambda: _check_resume(checkpoint, state))
        state.restore(checkpoint)
    elif start:
        require_fitting_parts(loader.shape, settings.train.parts, start)
        warm_start(state.learner, start)
        state.started_from = start.identity
    return Run(folder, loader, state, hardware, group)


def _find_checkpoint(folder: RunFolder, asked: Settings) -> Stored | None:
    if not folder.path.exists():
        return None
    folder.claim()
    return None if asked.run.restart else folder.read_checkpoint()


def _require_agreement(state: TrainState, group: ProcessGroup) -> None:
    """Each machine has its own command line and its own copy of the data."""
    settings = state.settings
    mine = {key: value for key, value in settings.flat().items() if plan.must_agree(key)}
    mine["the training files"] = digest(state.files)
    first, *others = group.gather(mine)
    for rank, theirs in enumerate(others, 1):
        if differing := [key for key in first if first[key] != theirs.get(key)]:
            raise UserError(
                f"Workers 0 and {rank} disagree on {', '.join(differing)}. "
                "Give every machine the same command and the same data."
            )


def _check_resume(checkpoint: Stored, state: TrainState) -> None:
    settings, shape, earlier = state.settings, state.learner.networks.shape, saved_settings(checkpoint)
    changes = plan.changed_settings(earlier, settings) + plan.changed_files(
        saved_files(checkpoint), state.files
    )
    origin, earlier_origin = settings.train.pretrained_model, earlier["train.pretrained_model"]
    if (
        origin
        and str(origin) != earlier_origin
        and load_start(origin).identity != checkpoint.header["training"]["started_from"]
    ):
        changes.append(f"train.pretrained_model: {earlier_origin} → {origin} (it serves only a new run)")
    _, saved = described_by(checkpoint.header)
    fits = replace(saved, classes=shape.classes) == shape and saved.classes.names == shape.classes.names
    if saved.groups != shape.groups:
        changes.insert(0, f"domains: {listing(saved.groups.names)} → {listing(shape.groups.names)}")
    plan.accept_changes(changes, settings, fits)


def _move_in(run: Run) -> None:
    run.folder.claim()
    if run.settings.run.restart:
        run.folder.move_aside()
    write_text(run.folder.lock, plan.lock_text(run.settings))
    write_text(
        run.folder.held_out, "".join(f"{path}\n" for path in sorted(run.loader.dataset.held_out.paths))
    )


def _announce(run: Run) -> None:
    group, step = run.group, run.state.step
    log.debug(f"Settings:\n{as_yaml(run.settings)}")
    log.debug(
        f"Versions: ganshift {__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    )
    workers = f", worker {group.rank} of {group.size} through {group.backend}" if group.size > 1 else ""
    for line in describe_plan(run.loader, run.hardware.describe() + workers):
        log.info(line)
    log.info(f"Run:      {shown(run.folder.path)}" + (f", resumed at step {step}" if step else ""))


def describe_plan(loader: Loader, device: str) -> Iterator[str]:
    data, train, model = loader.settings.data, loader.settings.train, loader.settings.model
    yield f"Data:     {data.name}, {loader.dataset.describe()}"
    yield f"Images:   {spell(data.image_size)}, {'grey' if data.channels == 1 else 'colour'}"
    yield f"Networks: {model.base_width} to {model.max_width} channels, {model.downsamples} halvings"
    if model.parts != ("editor",) or model.edits_masks:
        yield f"Parts:    {', '.join(train.parts)}, with masks of {len(data.classes)} classes"
    yield f"Training: {train.recipe}, {train.steps} steps, batch {train.batch_size}, lr {train.lr:g}"
    yield f"Device:   {device}"
