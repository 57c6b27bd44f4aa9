"""From what the user asked for to the settings that a run keeps for life."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from ganshift.config import Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.settings.lengths import in_steps
from ganshift.settings.presets import (
    DATA_PRESETS,
    FAST,
    PRESETS,
    Facts,
    Preset,
    Rule,
    Survey,
    keys_given_if,
)

Data = TypeVar("Data", bound=Survey)
OF_BACKBONE = ("model.backbone_layout", "train.backbone_checksum")  # facts, which no flag changes
# They begin anew when a run changes between `fast` and `stargan2`. Its networks stay.
BY_RECIPE = {key for key in keys_given_if(FAST) if not key.startswith("model.")} | {
    "train.augment",
    "train.f_lr",
}


class Inherited(NamedTuple):
    """What a checkpoint, a starting model or the choice of recipe passes on where the command is silent."""

    source: str = ""
    values: Mapping[str, Any] = {}


NOTHING = Inherited()


def resolve_run(
    asked: Settings,
    open_data: Callable[[Settings], Data],
    device: str = "cpu",
    workers: int = 1,
    inherited: Inherited = NOTHING,
) -> tuple[Settings, Data]:
    """The user's word wins over what is `inherited`, and that over the presets. The result is final."""
    if asked.eval.patience and not asked.eval.every:
        raise UserError("--patience counts evaluations, and --eval_every 0 makes none. Drop one of the two.")
    kept = _still_valid(inherited.values, asked)
    of_backbone = {key: inherited.values[key] for key in OF_BACKBONE if inherited.values.get(key)}
    settings = asked.fill(kept, inherited.source).replace(of_backbone, "the backbone")
    settings = _with_presets(PRESETS, Facts(settings, device))
    settings = _scaled(_with_learning_parts(settings), workers, unscaled=kept)
    data = open_data(settings)
    settings = _with_lengths_in_steps(settings, data.training_images)
    settings = settings.replace({"data.formats": data.formats}, "the data")
    return _with_presets(DATA_PRESETS, Facts(settings, device, data)), data


def _still_valid(inherited: Mapping[str, Any], asked: Settings) -> dict[str, Any]:
    """A checkpoint must never decide what is imported, nor where the data lies."""
    new_recipe = asked.has("train.recipe") and asked.train.recipe != inherited.get("train.recipe")
    dropped = ("data.root", "data.builtin", *(BY_RECIPE if new_recipe else ()))
    return {
        key: value
        for key, value in inherited.items()
        if not (asked.has(key) or key.startswith("custom.") or key in dropped)
    }


def _with_presets(presets: Iterable[Preset], facts: Facts) -> Settings:
    for name, conditions, values in presets:
        still_open = {key: value for key, value in values.items() if not facts.settings.has(key)}
        if still_open and all(each.compute(facts) for each in conditions):
            found = {key: v.compute(facts) if isinstance(v, Rule) else v for key, v in still_open.items()}
            facts = facts._replace(settings=facts.settings.replace(found, f"the preset '{name}'"))
    return facts.settings


def _with_learning_parts(settings: Settings) -> Settings:
    """A part that came with the starting model stays in the model, whether or not it learns."""
    held = settings.model.parts if settings.has("model.parts") else ()
    source = settings.sources.get("model.parts", "train.parts")
    return settings.replace({"model.parts": (*held, *settings.train.parts)}, source)


def _scaled(settings: Settings, workers: int, unscaled: Collection[str]) -> Settings:
    """Inherited values stay `unscaled`, since they were scaled when their run began."""
    rule = settings.train.scaling
    rate = {"fixed": 1, "linear": workers, "sqrt": math.sqrt(workers)}[rule]
    factors = {"train.batch_size": 1 if rule == "fixed" else workers, "train.lr": rate, "train.f_lr": rate}
    changes = {
        key: settings.get(key) * factor
        for key, factor in factors.items()
        if factor != 1 and key not in unscaled
    }
    if changes:
        spelt = ", ".join(f"{key} {settings.get(key)} → {value:g}" for key, value in changes.items())
        log.info(f"Scaled for {workers} workers ({rule}): {spelt}")
    settings = settings.replace({**changes, "train.scaling": "fixed"}, "--scaling")
    if workers > settings.train.batch_size:
        raise UserError(
            f"There are {workers} workers but only {settings.train.batch_size} samples in a batch. "
            "Start fewer workers, raise --batch_size, or pass --scaling linear to make it per worker."
        )
    return settings


def _with_lengths_in_steps(settings: Settings, training_images: int) -> Settings:
    if settings.in_epochs:
        epoch = settings.run.steps_per_epoch or math.ceil(training_images / settings.train.batch_size)
        lengths = {key: in_steps(value, epoch) for key, value in settings.in_epochs.items()}
        if not settings.run.steps_per_epoch:
            settings = settings.replace({"run.steps_per_epoch": epoch}, "the number of images")
        try:
            settings = settings.replace(lengths)
        except ValidationError as error:
            raise UserError(f"With {epoch} steps in an epoch, train.milestones are out of order.") from error
    if not settings.train.schedule_steps:
        settings = settings.replace({"train.schedule_steps": settings.train.steps}, "train.steps")
    return settings
