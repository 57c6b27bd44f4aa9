"""Opening a run. Rank 0 reads the run folder and tells the others, so machines need not share a disk."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ganshift.config import Settings
from ganshift.data_loader import get_loader
from ganshift.learning.learner import Learner
from ganshift.misc.console import log_to
from ganshift.misc.custom_code import placeless
from ganshift.misc.errors import UserError
from ganshift.misc.files import digest, write_text
from ganshift.misc.run_paths import RunPaths, dated_folder
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training import changes, plan
from ganshift.training.announcing import announce_start
from ganshift.training.first_weights import set_first_weights
from ganshift.training.origin import Origin, find_origin
from ganshift.training.recipe_choice import with_recipe
from ganshift.training.run import Run
from ganshift.training.run_folder import RunFolder
from ganshift.training.saving import write_state
from ganshift.training.state import TrainState


@contextmanager
def open_run(asked: Settings, hardware: Hardware, group: ProcessGroup) -> Iterator[Run]:
    """Nothing is written or moved until the settings and the data are known to be good."""
    if asked.inspect.anomalies and hardware.precision == "fp16":
        raise UserError(
            "fp16 overflows by design, which --detect_anomaly would report. Add --precision fp32."
        )
    if asked.run.dated:
        asked = asked.replace({"run.dir": group.from_leader(lambda: dated_folder(asked.run_dir))})
    folder = RunFolder(asked.run_dir)
    with ExitStack() as stack:
        stack.callback(folder.release)
        run = _begin(folder, asked, hardware, group)
        if group.leads:
            stack.enter_context(log_to(folder.log))
        if asked.log.per_rank:
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(log_to(folder.path / f"log-rank{group.rank}.txt"))
        announce_start(run)
        yield run


def _begin(folder: RunFolder, asked: Settings, hardware: Hardware, group: ProcessGroup) -> Run:
    group.from_leader(lambda: folder.claim() if folder.path.exists() else None)
    origin = group.from_leader(lambda: with_recipe(find_origin(folder, asked), asked, folder.backbone))
    planned = plan.resolve(asked, origin.settings, group.size, hardware.device.type != "cpu")
    hardware = hardware.suited_to(planned)
    loader = get_loader(planned, hardware)
    learner = Learner(loader.shape, loader.settings, hardware, group)
    state = TrainState(loader.settings, learner, loader.dataset.training_files())
    _require_agreement(state, group)
    if checkpoint := origin.checkpoint:
        group.from_leader(lambda: changes.check_resume(checkpoint, state))
        state.restore(checkpoint)
    else:
        set_first_weights(state, origin, loader.dataset, hardware, group)
        if origin.goes_back and origin.start and origin.start.shape.groups == loader.shape.groups:
            state.classifier, state.best = origin.start.classifier, origin.best
    run = Run(folder, loader, state, hardware, group)
    group.from_leader(lambda: _move_in(run, origin))
    return run


def _require_agreement(state: TrainState, group: ProcessGroup) -> None:
    """Each machine has its own command line and its own copy of the data."""
    mine = {key: placeless(value) for key, value in state.settings.flat().items() if plan.must_agree(key)}
    mine["the training files"] = digest(state.files)
    first, *others = group.gather(mine)
    for rank, theirs in enumerate(others, 1):
        if differing := [key for key in first if first[key] != theirs.get(key)]:
            raise UserError(
                f"Workers 0 and {rank} disagree on {', '.join(differing)}. "
                "Give every machine the same command and the same data."
            )


def _move_in(run: Run, origin: Origin) -> None:
    folder, settings = run.folder, run.settings
    folder.claim()
    if settings.run.restart or origin.goes_back:
        folder.move_aside()
    if origin.goes_back and settings.train.pretrained_model and run.state.step:
        folder.take_over(RunPaths(settings.train.pretrained_model), with_best=bool(run.state.best))
    if origin.backbone:
        origin.backbone.write(folder.backbone)
    write_text(folder.lock, plan.lock_text(settings))
    write_text(folder.held_out, "".join(f"{path}\n" for path in sorted(run.loader.dataset.held_out.paths)))
    if origin.start and (origin.goes_back or run.state.step):  # so that the same command goes on from here
        write_state(run)
