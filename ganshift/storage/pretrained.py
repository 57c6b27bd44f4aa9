"""The model that a command means: a file, or one of the states that a run folder keeps."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ganshift.config import RestoreSettings, Settings
from ganshift.datasets.opening import domains_of
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError, listing
from ganshift.misc.run_paths import RunPaths, step_of
from ganshift.models.networks import PART_OF, show_networks
from ganshift.storage.migrate import read_stored
from ganshift.storage.model_file import Model, load_model
from ganshift.storage.tensor_file import DamagedFile, Stored, checksum


def find_model(settings: Settings) -> Model:
    """The one that --pretrained_model names, or else the run's own. A data set can name nameless domains."""
    named, run = settings.train.pretrained_model, settings.run.dir
    if named and run and not named.is_relative_to(run) and RunPaths(run).model.exists():
        log.warning(
            f"Using {short_path(named)}. For the run's own model, pass --pretrained_model {short_path(run)}."
        )
    model = chosen_state(named or settings.run_dir, settings.restore)
    model = model.with_code(settings.custom)
    if model.nameless and (settings.data.root or settings.data.builtin):
        model = model.with_domains(domains_of(settings))
    elif model.nameless and settings.data.names:
        model = model.with_domains(settings.data.names)
    model = model.as_asked(settings.data)
    if settings.inspect.modules or settings.inspect.tensors:
        show_networks(model.build(), settings.inspect)
    return model


def chosen_state(path: Path, restore: RestoreSettings, *, to_train: bool = False) -> Model:
    """`to_train` prefers a checkpoint, which has the discriminator and the optimisers too."""
    if not path.is_dir():
        if path.exists() and (restore.at != "last" or restore.average > 1):
            raise UserError(f"--restore and --restore_average choose within a run folder; {path} is a file.")
        return load_model(path)
    run = RunPaths(path).or_latest_dated()
    if restore.at == "best":
        return _best(run, restore, to_train)
    if restore.at != "last" or restore.average > 1:
        paths = _checkpoints(run, restore)
        mean = mean_of(paths)
        if len(paths) > 1:
            steps = ", ".join(str(step_of(each)) for each in paths[::-1])
            log.info(f"Averaged steps {steps} of {short_path(run.path)}.")
        return mean
    for newest in run.saved_checkpoints()[:1] if to_train else ():
        with suppress(DamagedFile):
            return load_model(newest)
    return load_model(run.model)


def _best(run: RunPaths, restore: RestoreSettings, to_train: bool) -> Model:
    if restore.average > 1:
        raise UserError("--restore_average counts back from a step or from the last one, not from the best.")
    if not run.best.exists():
        raise UserError(f"{run.path} has no best model, since no evaluation chose one. Use --restore last.")
    best = load_model(run.best_checkpoint if to_train and run.best_checkpoint.exists() else run.best)
    if not _is_own(best, run):
        raise UserError(f"{best.path} was left by another run. Name the file itself, or use --restore last.")
    return best


def _is_own(best: Model, run: RunPaths) -> bool:
    """Whether a checkpoint has its weights. Where the best has none, the newest must note its step."""
    step, weights = best.stored.header["step"], best.stored.tensors
    with suppress(DamagedFile):
        for twin in (
            load_model(each).stored for each in (run.best_checkpoint, run.checkpoint(step)) if each.exists()
        ):
            torn = twin.header["step"] > step and not run.finished.exists()  # killed between the two files
            if torn or all(
                twin.tensors[name].equal(weights[name]) for name in twin.tensors.keys() & weights.keys()
            ):
                return True
        for newest in run.saved_checkpoints()[:1]:
            known = load_model(newest).stored.header["training"]["best"]
            return bool(known and known[0] == step and not run.best_checkpoint.exists())
    return True


def _checkpoints(run: RunPaths, restore: RestoreSettings) -> list[Path]:
    """The newest first."""
    saved = run.saved_checkpoints()
    steps = list(map(step_of, saved))
    kept = (
        f"{run.path} keeps the checkpoints of steps: {listing(list(map(str, steps[::-1]))) or 'none'}. "
        "A run keeps more with --set run.keep_checkpoints=N."
    )
    if restore.at != "last" and restore.at not in steps:
        raise UserError(f"There is no checkpoint of step {restore.at}. {kept}")
    chosen = saved[steps.index(restore.at) if isinstance(restore.at, int) else 0 :][: restore.average]
    if len(chosen) < restore.average:
        raise UserError(f"There are only {len(chosen)} checkpoints to average, not {restore.average}. {kept}")
    return chosen


def mean_of(paths: list[Path]) -> Model:
    """Of the networks' weights. All else is the newest checkpoint's."""
    model = load_model(paths[0])
    if len(paths) == 1:
        return model
    tensors = model.stored.tensors
    sums = {
        name: tensor.double()
        for name, tensor in tensors.items()
        if name.removeprefix("raw.").partition(".")[0] in PART_OF and tensor.is_floating_point()
    }
    for path in paths[1:]:
        earlier = read_stored(path).tensors
        if any(name not in earlier or earlier[name].shape != total.shape for name, total in sums.items()):
            raise UserError(f"{path} holds other networks than {paths[0]}, so the two have no mean.")
        sums = {name: total + earlier[name] for name, total in sums.items()}
    tensors = tensors | {name: (total / len(paths)).to(tensors[name].dtype) for name, total in sums.items()}
    return replace(model, stored=Stored(model.stored.header | {"checksum": checksum({}, tensors)}, tensors))
