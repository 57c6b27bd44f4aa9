"""What a run says of itself when it starts and when it ends."""

import json
import platform
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from ganshift import __version__
from ganshift.data_loader import Loader
from ganshift.misc.console import log, short_path, suggest
from ganshift.misc.sizes import format_size
from ganshift.models.networks import show_networks
from ganshift.models.recipes import methods_of
from ganshift.settings.files import as_yaml
from ganshift.training.run import Run
from ganshift.training.state import Best

CHECKOUT = Path(__file__).parents[2]
LIBRARIES = ("numpy", "Pillow", "safetensors", "pydantic", "horovod")


def announce_start(run: Run) -> None:
    group, step, folder = run.group, run.state.step, short_path(run.folder.path)
    log.debug(f"Settings:\n{as_yaml(run.settings)}")
    log.debug(f"Versions: {versions()}")
    here = commit_of(Path.cwd()) or "none"
    log.debug(f"Git commit: {own_commit()} of ganshift, {here} of the current folder")
    workers = f", worker {group.rank} of {group.size} through {group.backend}" if group.size > 1 else ""
    for line in describe_plan(run.loader, run.hardware.describe() + workers):
        log.info(line)
    log.info(f"Run:      {folder}" + (f", resumed at step {step}" if step else ""))
    if run.settings.run.dated:
        log.info("          To go on with it later, name that folder with --run_dir.")
    show_networks(run.state.learner.networks, run.settings.inspect)


def describe_plan(loader: Loader, device: str) -> Iterator[str]:
    settings = loader.settings
    data, train, model, epoch = settings.data, settings.train, settings.model, settings.run.steps_per_epoch
    yield f"Data:     {data.name}, {loader.dataset.describe()}"
    kind = loader.arch.describe_pixels()
    kind += ", in pairs" if data.paired else ""
    kind += f", learnt from patches of {train.patch_size} px" if train.patch_size else ""
    yield f"Images:   {format_size(data.image_size)}, {kind}"
    yield f"Networks: {methods_of(loader.arch)[0].describe(loader.arch)}"
    if model.parts != ("editor",) or model.edits_masks:
        yield f"Parts:    {', '.join(train.parts)}, with masks of {len(data.classes)} classes"
    if own := [kind for kind, part in settings.custom if part]:
        yield f"Your own: {', '.join(own)}"
    length = f"{train.steps} steps" + (f" ({train.steps / epoch:.3g} epochs of {epoch})" if epoch else "")
    yield f"Training: {train.recipe}, {length}, batch {train.batch_size}, lr {train.lr:g}"
    if train.schedule != "constant" or settings.custom.scheduler:
        *_, end = train.lengths.values()
        name = "your scheduler" if settings.custom.scheduler else train.schedule
        yield f"Rates:    {name}, until step {end}" + (", and level from there" if end < train.steps else "")
    yield f"Device:   {device}"


def announce_end(run: Run, *, trained: bool) -> None:
    folder, state = run.folder, run.state
    if state.finished:
        why = (
            "A larger --steps extends it."
            if state.step >= run.settings.train.steps
            else "It no longer improves; a larger --patience goes on."
        )
        log.info(f"{'Finished' if trained else 'Already finished'} at step {state.step}. {why}")
    else:
        where = f", and with --run_dir {short_path(folder.path)}" if run.settings.run.dated else ""
        log.info(
            f"Stopped at step {state.step} and saved. To go on, repeat the command with no stop limit{where}."
        )
    log.info(f"Model:    {short_path(folder.model)}")
    if state.best:
        log.info(f"Best:     {short_path(folder.best)}, from step {state.best.step}")
    if folder.samples.exists():
        log.info(f"Samples:  {short_path(folder.samples)}")
    code = ("--config", folder.lock) if state.learner.ema.arch.custom_to_translate else ()
    command = suggest("--mode", "test", "--pretrained_model", folder.path, *code)
    log.info(f"Next, see it on held-out images (--mode eval gives scores):\n  {command}")
    if state.best:
        log.info(trend(state.best))
    elif run.settings.eval.every:
        log.info("It stopped before its first evaluation, too soon to say whether it was still improving.")


def trend(best: Best) -> str:
    if best.evaluations_since == 1:
        return f"It may have stopped improving: the last evaluation did not beat that of step {best.step}."
    if best.evaluations_since:
        return (
            f"It had stopped improving: {best.evaluations_since} evaluations did not beat step {best.step}."
        )
    if best.beat_another:
        return "It was still improving at the last evaluation, so more steps are likely to help."
    return "One evaluation is too few to say whether it was still improving."


def versions() -> str:
    found = [f"ganshift {__version__}", f"Python {platform.python_version()}"]
    found.append(f"torch {torch.__version__}")  # its metadata lacks the build, such as +cu130
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return f"{', '.join(found)} on {platform.platform()}"


def own_commit() -> str:
    """Of the checkout, or the one that pip installed from."""
    if (CHECKOUT / ".git").exists():
        return commit_of(CHECKOUT) or "unknown"
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = metadata.distribution("ganshift").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return "unknown"


def commit_of(folder: Path) -> str | None:
    """With `-dirty` if tracked files differ from it. None outside a repository, or without git."""
    words = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(words, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
