"""From what the user asked for to the settings that a run keeps for life."""

import math
from collections.abc import Mapping
from typing import Any

from ganshift.config import DATA_PLACES, LOCK_VERSION, Settings, nest
from ganshift.datasets.defaults import BY_RECIPE, device_defaults
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.yaml_file import to_yaml

LOCKED_SECTIONS = ("data", "model", "train", "loss")
# Places and names may change. What counts is the content, which is compared by itself.
PLACES = (*(f"data.{key}" for key in DATA_PLACES), "data.name", "data.source", "train.pretrained_model")
SCHEDULE = ("run.stop_at", "run.save_every", "eval.every", "eval.patience", "log.every")
ROUNDING = ("hardware.precision", "hardware.accumulate", "hardware.deterministic", "hardware.tf32")


def locked(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.flat().items() if key.startswith(LOCKED_SECTIONS)}


def must_agree(key: str) -> bool:
    """Whether workers that differ in this setting would compute or wait for different things."""
    return (key.startswith(LOCKED_SECTIONS) and key not in PLACES) or key in SCHEDULE


def lock_text(settings: Settings) -> str:
    asked = settings.flat(only_set=True)
    values = locked(settings) | {key: asked[key] for key in ROUNDING if key in asked}
    return to_yaml({"version": LOCK_VERSION, **nest(values)})


def resolve(asked: Settings, earlier: Mapping[str, Any], workers: int, on_gpu: bool) -> Settings:
    """What the user does not give comes from `earlier`, and failing that from the defaults."""
    if asked.eval.patience and not asked.eval.every:
        raise UserError("--patience counts evaluations, and --eval_every 0 makes none. Drop one of the two.")
    given = asked.flat(only_set=True)
    kept = {key: value for key, value in earlier.items() if key not in given}
    new_recipe = "train.recipe" in given and given["train.recipe"] != earlier.get("train.recipe")
    for key in ("data.root", "data.builtin", *(BY_RECIPE if new_recipe else ())):
        kept.pop(key, None)
    settings = device_defaults(asked.fill(kept), on_gpu)
    # Earlier values were scaled when their run began.
    scaled = {key: value for key, value in _scaled(settings, workers).items() if key not in kept}
    unscaled = settings.flat()
    if changes := {key: value for key, value in scaled.items() if value != unscaled[key]}:
        spelt = ", ".join(f"{key} {unscaled[key]} → {value:g}" for key, value in changes.items())
        log.info(f"Scaled for {workers} workers ({settings.train.scaling}): {spelt}")
    settings = settings.replace({**scaled, "train.scaling": "fixed"})
    if workers > settings.train.batch_size:
        raise UserError(
            f"There are {workers} workers but only {settings.train.batch_size} samples in a batch. "
            "Start fewer workers, raise --batch_size, or pass --scaling linear to make it per worker."
        )
    return settings


def _scaled(settings: Settings, workers: int) -> dict[str, float]:
    train = settings.train
    if train.scaling == "fixed":
        return {}
    factor = workers if train.scaling == "linear" else math.sqrt(workers)
    return {
        "train.batch_size": train.batch_size * workers,
        "train.lr": train.lr * factor,
        "train.f_lr": train.f_lr * factor,
    }


def changed_settings(earlier: Mapping[str, Any], settings: Settings) -> list[str]:
    now = locked(settings)
    extended = ("train.steps",) if now["train.steps"] > earlier["train.steps"] else ()
    return [
        f"{key}: {value} → {now[key]}"
        for key, value in earlier.items()
        if key not in (*PLACES, *extended) and value != now[key]
    ]


def changed_files(earlier: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Both map a training file's relative path to a digest of its bytes."""
    kinds = {
        "added": now.keys() - earlier.keys(),
        "removed": earlier.keys() - now.keys(),
        "changed": {path for path in now.keys() & earlier.keys() if now[path] != earlier[path]},
    }
    return [f"training files {kind}: {listing(sorted(paths))}" for kind, paths in kinds.items() if paths]


def accept_changes(changes: list[str], settings: Settings, fits: bool) -> None:
    """`fits` says whether the saved networks have the shape that the new settings need."""
    lines = "".join(f"\n  {change}" for change in changes)
    ways_out = "--restart to move the old run aside and start anew, or choose another --run_dir."
    if not fits:
        raise UserError(
            f"The networks in {settings.run_dir} do not fit this command:{lines}\n"
            f"--allow_changes cannot reshape them, but --pretrained_model takes what fits. Pass {ways_out}"
        )
    if changes and not settings.run.allow_changes:
        raise UserError(
            f"This command differs from the run in {settings.run_dir}:{lines}\n"
            f"Pass --allow_changes to go on with the changes, or {ways_out}"
        )
    if changes:
        log.warning(f"Going on with these changes:{lines}")
