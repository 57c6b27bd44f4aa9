"""Where a run comes from: its recipe and backbone, and a checkpoint or another model if it has one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from ganshift.config import RestoreSettings, Settings
from ganshift.datasets.folders import scan
from ganshift.datasets.pairs import scan_pairs
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.run_paths import RunPaths
from ganshift.models.architecture import Architecture
from ganshift.models.recipes import (
    CAUTIONS,
    default_recipe,
    methods_for,
    methods_in,
    methods_of,
    share_networks,
)
from ganshift.settings.resolve import Inherited
from ganshift.storage.backbone_file import (
    FILE,
    IN_A_MODEL,
    REPOSITORY,
    BackboneWeights,
    download_backbone,
    read_backbone,
)
from ganshift.storage.hub import DownloadFailed
from ganshift.storage.model_file import Model, described_by
from ganshift.storage.pretrained import chosen_state
from ganshift.storage.tensor_file import Stored, read_tensor_file
from ganshift.training import changes
from ganshift.training.run_folder import RunFolder
from ganshift.training.state import Best, saved_settings

PLAIN_RESUME = RestoreSettings(strict=True, reset=()).model_dump(mode="json")
# All that a model without an editor passes on.
SIZES = {
    "parts",
    "backbone_layout",
    "base_width",
    "max_width",
    "full_size_width",
    "mapping_width",
    "latent_dim",
}


@dataclass(frozen=True, kw_only=True)
class Origin:
    name: ClassVar[str]
    settings: dict[str, Any] = field(default_factory=dict)
    """What it passes on where the command is silent."""
    backbone: BackboneWeights | None = None

    @property
    def inherited(self) -> Inherited:
        return Inherited(self.name, self.settings, self.backbone.tensors if self.backbone else {})

    @property
    def groups(self) -> Groups | None:
        return None

    def variant(self, settings: Settings) -> Mapping[str, Any]:
        """See `Architecture.variant`."""
        return {}

    def suited(self, settings: Settings, groups: Groups, asked: Settings) -> Settings:
        """With what it passes on once the data's `groups` are known."""
        return settings


class Fresh(Origin):
    name = "the choice of recipe"


@dataclass(frozen=True)
class Resume(Origin):
    name = "the run's checkpoint"
    checkpoint: Stored

    @property
    def groups(self) -> Groups:
        return Groups.of(self.checkpoint.header["groups"])

    def variant(self, settings: Settings) -> Mapping[str, Any]:
        return self.checkpoint.header["variant"]

    def suited(self, settings: Settings, groups: Groups, asked: Settings) -> Settings:
        return _rescheduled(settings, self.settings, self.checkpoint.header["step"])


@dataclass(frozen=True)
class WarmStart(Origin):
    name = "--pretrained_model"
    model: Model

    @property
    def groups(self) -> Groups:
        return self.model.arch.groups

    def variant(self, settings: Settings) -> Mapping[str, Any]:
        arch = self.model.arch
        return arch.variant if methods_of(arch)[0] is methods_for(settings)[0] else {}

    def suited(self, settings: Settings, groups: Groups, asked: Settings) -> Settings:
        changes = methods_for(settings)[0].after(self.model.arch, settings, groups)
        return settings.replace(
            {key: value for key, value in changes.items() if not asked.has(key)}, self.name
        )


@dataclass(frozen=True)
class Rewind(WarmStart):
    """The model is an earlier state of the run in this folder, which must make way."""

    name = "--restore"
    best: Best | None = None
    """Of that run, if it came no later than that state."""

    def suited(self, settings: Settings, groups: Groups, asked: Settings) -> Settings:
        settings = super().suited(settings, groups, asked)
        if "step" in (settings.restore.reset or ()):
            return settings
        return _rescheduled(settings, self.settings, self.model.stored.header["step"])


def _rescheduled(settings: Settings, saved: dict[str, Any], step: int) -> Settings:
    """From `step` on, the schedule suits the run's new length. Its past stays, for the lock to repeat."""
    steps, before, extensions = settings.train.steps, saved["train.steps"], saved["train.extensions"]
    length = extensions[-1][1] if extensions else saved["train.schedule_steps"]
    if settings.train.schedule_steps != saved["train.schedule_steps"]:  # the user's own choice
        extensions = []
    elif steps > max(before, length) or steps < before == length:
        extensions = [*(each for each in extensions if each[0] < step), (step, steps)]
    return settings.replace({"train.extensions": extensions}, "train.steps")


def find_origin(folder: RunFolder, asked: Settings) -> Origin:
    requested = {
        f"restore.{name}": value
        for name, value in asked.restore.model_dump(mode="json", exclude={"checksum"}).items()
        if value not in (None, PLAIN_RESUME[name])
    }
    in_place = bool(requested) and not asked.train.pretrained_model
    checkpoint = folder.read_checkpoint() if in_place or not asked.run.restart else None
    if not checkpoint:
        if in_place:
            raise UserError(
                f"{folder.path} holds no run to restore. Name one with --run_dir or --pretrained_model."
            )
        return from_another_model(asked)
    saved = saved_settings(checkpoint)
    changes.require_code(saved, asked)
    passed_on = saved | _networks_of(described_by(checkpoint.header)[1])
    passed_on["run.steps_per_epoch"] = checkpoint.header["training"]["steps_per_epoch"]
    is_done = all(saved[key] == value for key, value in requested.items())
    if in_place and (asked.run.restart or not is_done):
        source = saved["train.pretrained_model"]
        return _rewind(folder, Path(source) if is_done and source else None, asked.restore, passed_on)
    if not is_done and saved["restore.checksum"]:
        raise UserError(
            f"The run in {folder.path} began from {asked.train.pretrained_model} in another way. "
            "To begin anew, pass --restart. To go back within the run, add --set train.pretrained_model=null."
        )
    if in_place:
        log.info("This run was restored that way already. To restore it again, add --restart.")
    return Resume(checkpoint, settings=passed_on)


def _rewind(folder: RunFolder, again: Path | None, restore: RestoreSettings, saved: dict[str, Any]) -> Origin:
    """`again` is the run that was restored from in the same way before."""
    source = again or folder.path
    start = chosen_state(source, restore, to_train=True)
    settings = saved | {f"restore.{name}": value for name, value in PLAIN_RESUME.items()}
    settings |= {
        "train.pretrained_model": str(again or folder.place_aside()),
        "restore.checksum": start.identity,
    }
    if "step" in (restore.reset or ()):
        return Rewind(start, settings=settings | {"train.schedule_steps": None, "train.extensions": ()})
    best, file = start.stored.header.get("training", {}).get("best"), RunPaths(source).best
    is_whole = not restore.networks and restore.strict is not False
    stands = best and is_whole and file.exists() and read_tensor_file(file).header["step"] == best[0]
    return Rewind(start, Best(*best) if stands else None, settings=settings)


def from_another_model(asked: Settings) -> Origin:
    """With the sizes under which the most weights fit."""
    if not (path := asked.train.pretrained_model):
        return Fresh()
    start = chosen_state(path, asked.restore, to_train=True)
    if asked.restore.checksum not in (None, start.identity):
        raise UserError(
            f"{path} no longer holds the weights that the locked run began from. Give --pretrained_model "
            "those weights, or pass --set restore.checksum=null to begin from these."
        )
    arch = start.arch
    restore = {
        "restore.strict": False,
        "restore.reset": ("optimisers", "step"),
        "restore.checksum": start.identity,
    }
    data = {"data.image_size": arch.image_size, "data.names": _names_from(start, asked)}
    return WarmStart(start, settings=data | {"train.recipe": arch.recipe} | _networks_of(arch) | restore)


def _networks_of(arch: Architecture) -> dict[str, Any]:
    """The `model` settings that its methods have."""
    own = {"model.parts"}.union(*(method.defaults for method in methods_of(arch)))
    values = arch.model.model_dump(include=None if arch.has_editor else SIZES)
    return {f"model.{key}": value for key, value in values.items() if f"model.{key}" in own}


def _names_from(start: Model, asked: Settings) -> tuple[str, ...]:
    """`trainA` and `trainB` keep what the model calls them, and a further folder keeps its letter."""
    names, data = start.data.names, asked.data
    if not (names and data.root and data.root.is_dir()) or asked.has("data.names") or asked.task != "domains":
        return ()
    with suppress(UserError):  # opening the data will say what is wrong
        domains = sorted({entry.domain for entry in (scan_pairs if data.paired else scan)(data.root)})
        if Groups.of({DOMAIN: domains}).is_lettered and len(domains) >= len(names):
            log.info(f"The domains keep the model's names: {listing(names)}. --names gives others.")
            return (*names, *domains[len(names) :])
    return ()


def with_recipe(origin: Origin, asked: Settings, copy: Path) -> Origin:
    """Adds the recipe to what `origin` passes on, and the backbone. `copy` is where the run keeps that."""
    stored = origin.settings.get("train.recipe")
    recipe = asked.train.recipe if asked.has("train.recipe") else stored or _default(asked)
    if stored and not share_networks(stored, recipe):
        raise UserError(
            f"A model cannot change from the recipe {stored} to {recipe}, which has networks of its own. "
            "Drop --recipe, or start anew with --restart and without --pretrained_model."
        )
    is_locked = asked.has("model.parts") and not asked.chose("model.parts")
    if is_locked and bool(asked.model.backbone_layout) != methods_in(recipe)[0].has_backbone:
        raise UserError(
            f"A lock cannot change to the recipe {recipe}, since its settings suit other networks. "
            "Drop --recipe, or name the data with --dataset in place of the lock."
        )
    settings = {"train.recipe": recipe} | origin.settings
    if not methods_in(recipe)[0].has_backbone:
        return replace(origin, settings=settings)
    try:
        backbone = _backbone(origin, asked, copy)
    except DownloadFailed as error:
        raise UserError(
            f"The recipe {recipe} needs its backbone. {error} Copy {FILE} from huggingface.co/{REPOSITORY} "
            f"to this machine, and add --backbone with its path. Or pass --recipe fast. {CAUTIONS['fast']}"
        ) from error
    found = {"model.backbone_layout": backbone.layout, "train.backbone_checksum": backbone.checksum}
    return replace(origin, settings=settings | found, backbone=backbone)


def _default(asked: Settings) -> str:
    recipe, reason = default_recipe(asked)
    if reason:
        log.info(f"Using the recipe {recipe}, which is the default for {reason}.")
    return recipe


def _backbone(origin: Origin, asked: Settings, copy: Path) -> BackboneWeights:
    if isinstance(origin, Resume | WarmStart):
        stored = origin.checkpoint if isinstance(origin, Resume) else origin.model.stored
        backbone, named = BackboneWeights.among(stored.tensors, IN_A_MODEL), asked.train.backbone
        if named and named.exists() and read_backbone(named).checksum != backbone.checksum:
            raise UserError(
                f"A model keeps the backbone that it learnt with, and {named} is another. Drop --backbone."
            )
    else:
        backbone = _find(asked, copy)
    if asked.train.backbone_checksum not in (None, backbone.checksum):
        raise UserError(
            "The backbone is not the one that the locked run had. Give --backbone that run's "
            f"{copy.name}, or pass --set train.backbone_checksum=null to use this one."
        )
    return backbone


def _find(asked: Settings, copy: Path) -> BackboneWeights:
    wanted, kept = asked.train.backbone_checksum, None
    with suppress(UserError):
        kept = read_backbone(copy)
    if kept and kept.checksum == wanted:
        return kept
    if asked.train.backbone:
        return read_backbone(asked.train.backbone)
    try:
        return download_backbone()
    except DownloadFailed:
        if kept:
            return kept
        raise
