"""The lock: the settings that decide a run's result, which it keeps for life."""

import re
from collections.abc import Mapping
from typing import Any

from ganshift.config import DATA_PLACES, FORMAT_VERSION, Settings, nest
from ganshift.misc.custom_code import FOLDER, without_folders
from ganshift.settings.files import to_yaml
from ganshift.settings.resolve import OF_METHODS

LOCKED_SECTIONS = ("data", "model", "train", "loss", "custom", "restore")
WATCHING = ("custom.metrics", "custom.loggers")
# Places and names may change. What counts is the content, which is compared by itself.
PLACES = (
    *(f"data.{key}" for key in DATA_PLACES),
    *("data.name", "data.source", "data.url", "data.checksum", "train.pretrained_model", "train.backbone"),
)
SCHEDULE = ("run.stop_at", "run.save_every", "eval.every", "eval.patience", "log.every", "custom.metrics")
ROUNDING = (
    "hardware.precision",
    "hardware.accumulate",
    "hardware.deterministic",
    "hardware.tf32",
    "hardware.compile",
)
EARLY_END = ("eval.patience", "eval.every", "eval.judge", "eval.features", "eval.steps", "eval.batch_size")
ABSOLUTE = re.compile(r"(^|[\s=,;:'\"(\[])(~\w*)?[/\\]\S")  # at the start of a word, a drive or an address
HIDDEN = "(a path)"


def locked(settings: Settings) -> dict[str, Any]:
    """Without the settings of other methods."""
    return {
        key: value
        for key, value in settings.flat().items()
        if is_locked(key) and (settings.has(key) or not key.startswith(OF_METHODS))
    }


def recorded(settings: Settings) -> dict[str, Any]:
    """What a checkpoint holds of them."""
    return without_folders(locked(settings))


def without_paths(value: Any) -> Any:
    """For settings that leave the run folder. A path can hold the user's name, and an address a password."""
    if isinstance(value, Mapping):
        return {name: without_paths(each) for name, each in value.items() if name != FOLDER}
    if isinstance(value, list | tuple):
        return list(map(without_paths, value))
    return HIDDEN if isinstance(value, str) and ABSOLUTE.search(value) else value


def is_locked(key: str) -> bool:
    return key.startswith(LOCKED_SECTIONS) and key not in WATCHING


def must_agree(key: str) -> bool:
    """Whether workers that differ in this setting would compute or wait for different things."""
    return (is_locked(key) and key not in PLACES) or key in SCHEDULE


def lock_text(settings: Settings) -> str:
    asked = settings.flat(only_set=True)
    deciding = (*ROUNDING, *(EARLY_END if settings.eval.patience else ()))
    values = locked(settings) | {key: asked[key] for key in deciding if key in asked}
    if not settings.train.extensions:
        del values["train.extensions"]
        if settings.train.schedule_steps == settings.train.steps:
            del values["train.schedule_steps"]  # so that the schedule follows an edit of `steps`
    return to_yaml({"version": FORMAT_VERSION, **nest(values)})
