"""From what the user asked for to the settings that a run keeps for life."""

import math
from collections.abc import Mapping
from typing import Any

from ganshift.config import DATA_PLACES, LOCK_VERSION, Settings, nest
from ganshift.misc.console import log
from ganshift.misc.custom_code import placeless
from ganshift.misc.errors import UserError
from ganshift.settings.presets import BY_RECIPE, device_defaults
from ganshift.settings.yaml_file import to_yaml

LOCKED_SECTIONS = ("data", "model", "train", "loss", "custom", "restore")
WATCHING = ("custom.metrics", "custom.loggers")
# Places and names may change. What counts is the content, which is compared by itself.
PLACES = (
    *(f"data.{key}" for key in DATA_PLACES),
    *("data.name", "data.source", "train.pretrained_model", "train.backbone"),
)
SCHEDULE = ("run.stop_at", "run.save_every", "eval.every", "eval.patience", "log.every", "custom.metrics")
ROUNDING = (
    "hardware.precision",
    "hardware.accumulate",
    "hardware.deterministic",
    "hardware.tf32",
    "hardware.compile",
)
OF_BACKBONE = ("model.backbone_layout", "train.backbone_checksum")  # facts, which no wish changes
EARLY_END = ("eval.patience", "eval.every", "eval.judge", "eval.features", "eval.steps", "eval.batch_size")


def locked(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.flat().items() if _is_locked(key)}


def recorded(settings: Settings) -> dict[str, Any]:
    """What a checkpoint holds of them."""
    return placeless(locked(settings))


def _is_locked(key: str) -> bool:
    return key.startswith(LOCKED_SECTIONS) and key not in WATCHING


def must_agree(key: str) -> bool:
    """Whether workers that differ in this setting would compute or wait for different things."""
    return (_is_locked(key) and key not in PLACES) or key in SCHEDULE


def lock_text(settings: Settings) -> str:
    asked = settings.flat(only_set=True)
    deciding = (*ROUNDING, *(EARLY_END if settings.eval.patience else ()))
    values = locked(settings) | {key: asked[key] for key in deciding if key in asked}
    if settings.train.schedule_steps in (None, settings.train.steps):
        del values["train.schedule_steps"]  # so that the schedule suits another --steps too
    return to_yaml({"version": LOCK_VERSION, **nest(values)})


def resolve(asked: Settings, earlier: Mapping[str, Any], workers: int, on_gpu: bool) -> Settings:
    """What the user does not give comes from `earlier`, and failing that from the defaults."""
    if asked.eval.patience and not asked.eval.every:
        raise UserError("--patience counts evaluations, and --eval_every 0 makes none. Drop one of the two.")
    # `earlier` may come from a checkpoint, which must never decide what is imported.
    kept = {key: v for key, v in earlier.items() if not asked.has(key) and not key.startswith("custom.")}
    new_recipe = asked.has("train.recipe") and asked.train.recipe != earlier.get("train.recipe")
    for key in ("data.root", "data.builtin", *(BY_RECIPE if new_recipe else ())):
        kept.pop(key, None)
    found = {key: earlier[key] for key in OF_BACKBONE if earlier.get(key)}
    settings = device_defaults(asked.fill(kept).replace(found), on_gpu)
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
