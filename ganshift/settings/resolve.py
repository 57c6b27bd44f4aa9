"""From what the user asked for to the settings that a run keeps for life."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from pydantic import ValidationError

from ganshift.config import Settings
from ganshift.config_types import PARTS, PixelFormat
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.sizes import Size

if TYPE_CHECKING:  # a mistyped command is answered before torch loads
    from torch import Tensor

Defaults = dict[str, Any]
"""By `section.key`."""
OF_METHODS = ("model.", "loss.", "train.augment", "train.backbone", "train.patch_size", "data.matched")
OF_BACKBONE = ("model.backbone_layout", "train.backbone_checksum")  # facts, which no flag changes
# They begin anew when a run changes its recipe. Its networks stay.
BY_RECIPE = (
    "loss.",
    "train.lr",
    "train.f_lr",
    "train.muon",
    "train.beta1",
    "train.layer_rates",
    "train.ema_ramp",
    "train.augment",
)
LONG_RUN = 20_000
NUMBER = r"(\d+\.?\d*|\.\d+)"
EPOCHS = re.compile(rf"(?<![\w.-]){NUMBER} *(?:epochs?|ep)\b", re.IGNORECASE)
LENGTHS = (
    *("train.steps", "train.warmup", "train.milestones", "train.schedule_steps", "loss.diversity_steps"),
    *("run.save_every", "run.stop_at", "log.every", "log.sample_every", "eval.every"),
)


class Survey(Protocol):
    """What defaults can follow of the training images."""

    @property
    def training_images(self) -> int: ...

    @property
    def channels(self) -> int: ...

    @property
    def likeness(self) -> float: ...

    @property
    def alignment(self) -> float: ...

    @property
    def heads(self) -> int: ...

    @property
    def formats(self) -> tuple[PixelFormat, ...]: ...

    def smallest_target(self, direction: str | None) -> int: ...

    def framing(self, size: Size) -> tuple[float, float, float] | None: ...

    def some_images(self, count: int, size: Size) -> list["Tensor"]: ...


Data = TypeVar("Data", bound=Survey)


class Plan:
    """A run's settings while its defaults are adapted. What was given or inherited stays."""

    data: Survey

    def __init__(
        self, asked: Settings, given: Settings, backbone: Mapping[str, "Tensor"], *, on_gpu: bool
    ) -> None:
        self.asked, self._given, self.settings, self.on_gpu = asked, given, given, on_gpu
        self.backbone = backbone

    def is_open(self, key: str) -> bool:
        return not self._given.has(key)

    def suggest(self, reason: str, values: Defaults) -> None:
        """A later suggestion replaces an earlier one. `--mode pass` shows the `reason`."""
        still_open = {key: value for key, value in values.items() if self.is_open(key)}
        self.settings = self.settings.replace(still_open, f"the default for {reason}")


class HasDefaults(Protocol):
    """A method, as far as settings go."""

    @property
    def defaults(self) -> Defaults: ...

    @property
    def gpu_defaults(self) -> Defaults: ...

    def choose_size(self, plan: Plan, usual_size: Callable[[], int]) -> None: ...

    def adapt(self, plan: Plan) -> None: ...


class Inherited(NamedTuple):
    """What a checkpoint, a starting model or the choice of recipe passes on where the command is silent."""

    source: str = ""
    values: Mapping[str, Any] = {}
    backbone: Mapping[str, "Tensor"] = {}
    """Its pretrained tensors, if the recipe has one."""


class Recipes(Protocol):
    def methods_for(self, settings: Settings) -> Sequence[HasDefaults]: ...

    def remedy_for(self, keys: list[str], settings: Settings) -> str: ...


NOTHING = Inherited()


def resolve_run(
    asked: Settings,
    recipes: Recipes,
    open_data: Callable[[Settings], Data],
    usual_size: Callable[[Settings], int],
    device: str = "cpu",
    workers: int = 1,
    inherited: Inherited = NOTHING,
) -> tuple[Settings, Data]:
    """The user's word wins over what is `inherited`, and that over the defaults. The result is final."""
    if asked.eval.patience and not asked.eval.every:
        raise UserError("--patience counts evaluations, and --eval_every 0 makes none. Drop one of the two.")
    kept = _still_valid(inherited.values, asked)
    of_backbone = {key: inherited.values[key] for key in OF_BACKBONE if inherited.values.get(key)}
    given = _with_parts(asked.fill(kept, inherited.source).replace(of_backbone, "the backbone"))
    methods = recipes.methods_for(given)
    foreign = _foreign(given, methods)
    if chosen := list(filter(asked.chose, foreign)):  # others came along with a lock or a model
        remedy = recipes.remedy_for(chosen, given)
        raise UserError(f"Here the recipe {given.train.recipe} has no use for {listing(chosen)}. {remedy}")

    plan = Plan(asked, given.without(foreign), inherited.backbone, on_gpu=device != "cpu")
    for method in methods:
        plan.suggest(f"the recipe {given.train.recipe}", method.defaults)
        plan.suggest("a GPU", method.gpu_defaults if plan.on_gpu else {})
    methods[0].choose_size(plan, lambda: usual_size(plan.settings))
    plan.data = data = open_data(plan.settings)
    for method in methods:
        method.adapt(plan)
    plan.suggest("these images", {"data.channels": data.channels})
    plan.suggest("data.load_size", {"data.crop": 0} if plan.settings.data.load_size else {})

    plan.settings = _with_lengths_in_steps(_scaled(plan.settings, workers, kept), data.training_images)
    if plan.settings.train.steps > LONG_RUN:
        plan.suggest("a long run", {"eval.every": 2000, "log.sample_every": 2000})
    return plan.settings.replace({"data.formats": data.formats}, "the data"), data


def _still_valid(inherited: Mapping[str, Any], asked: Settings) -> dict[str, Any]:
    """A checkpoint must never decide what is imported, nor where the data lies."""
    new_recipe = asked.has("train.recipe") and asked.train.recipe != inherited.get("train.recipe")
    dropped = ("custom.", "data.root", "data.builtin", *(BY_RECIPE if new_recipe else ()))
    return {key: value for key, value in inherited.items() if not (asked.has(key) or key.startswith(dropped))}


def _with_parts(settings: Settings) -> Settings:
    """A part that came with the starting model stays in the model, whether or not it learns."""
    model = settings.model
    needed = PARTS if model.edits_masks else ("editor", "segmenter") if model.guided else ("editor",)
    settings = settings.fill({"train.parts": needed}, "--TRAIN_MASK and --FAN")
    held = model.parts if settings.has("model.parts") else ()
    source = settings.sources.get("model.parts", "train.parts")
    return settings.replace({"model.parts": (*held, *settings.train.parts)}, source)


def _foreign(given: Settings, methods: Sequence[HasDefaults]) -> list[str]:
    """The settings that only other methods have."""
    own = {"model.parts", "train.backbone_checksum"}.union(*(method.defaults for method in methods))
    return [key for key in given.flat() if given.has(key) and key.startswith(OF_METHODS) and key not in own]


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


def is_in_epochs(key: str, value: Any) -> bool:
    return key in LENGTHS and bool(EPOCHS.search(str(value)))


def in_steps(value: Any, steps_per_epoch: int) -> Any:
    """With each `2.5 epochs` in it as the nearest number of steps. Only 0 epochs become 0 steps."""

    def steps(match: re.Match[str]) -> str:
        epochs = float(match[1])
        return str(max(round(epochs * steps_per_epoch), int(epochs > 0)))

    if isinstance(value, dict):
        return in_steps(list(value.items()), steps_per_epoch)
    if isinstance(value, list | tuple):
        return [in_steps(each, steps_per_epoch) for each in value]
    return EPOCHS.sub(steps, value) if isinstance(value, str) else value
