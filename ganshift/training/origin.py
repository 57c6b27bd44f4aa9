"""Where a run comes from: nothing, its own checkpoint, another model, or an earlier state of its own."""

from dataclasses import dataclass, field
from typing import Any

from ganshift.config import RestoreSettings, Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.misc.tensor_file import Stored
from ganshift.models.model_file import Model
from ganshift.pretrained import chosen_state
from ganshift.training import changes
from ganshift.training.run_folder import RunFolder
from ganshift.training.state import saved_settings

PLAIN_RESUME = RestoreSettings(strict=True, reset=()).model_dump(mode="json")


@dataclass(frozen=True)
class Origin:
    settings: dict[str, Any] = field(default_factory=dict)
    """What it passes on where the command is silent."""
    checkpoint: Stored | None = None
    """To resume from."""
    start: Model | None = None
    """To begin a new run from."""
    goes_back: bool = False
    """The start is a state of the run in this folder, which must make way."""


def find_origin(folder: RunFolder, asked: Settings) -> Origin:
    wish = {
        f"restore.{name}": value
        for name, value in asked.restore.model_dump(mode="json").items()
        if value not in (None, PLAIN_RESUME[name])
    }
    in_place = bool(wish) and not asked.train.pretrained_model
    checkpoint = folder.read_checkpoint() if in_place or not asked.run.restart else None
    if not checkpoint:
        if in_place:
            raise UserError(f"There is no run to restore in {folder.path}. Name one with --pretrained_model.")
        return from_another_model(asked)
    saved = saved_settings(checkpoint)
    changes.require_code(saved, asked)
    if in_place and (asked.run.restart or any(saved[key] != value for key, value in wish.items())):
        start = chosen_state(folder.path, asked.restore, to_train=True)
        fresh = {f"restore.{name}": value for name, value in PLAIN_RESUME.items()}
        origin = {"train.pretrained_model": str(folder.place_aside()), "restore.checksum": start.identity}
        return Origin(saved | fresh | origin, start=start, goes_back=True)
    if in_place:
        log.info("This run was restored that way already, and goes on. To restore it again, add --restart.")
    return Origin(saved, checkpoint)


def from_another_model(asked: Settings) -> Origin:
    """With the sizes under which the most weights fit."""
    if not (path := asked.train.pretrained_model):
        return Origin()
    start = chosen_state(path, asked.restore, to_train=True)
    if asked.restore.checksum not in (None, start.identity):
        raise UserError(
            f"{path} no longer holds the weights that the locked run began from. Give --pretrained_model "
            "those weights, or pass --set restore.checksum=null to begin from these."
        )
    shape = start.shape
    of_editor = set() if "editor" in shape.model.parts else {"edits_masks", "blend", "styled_end"}
    sizes = {f"model.{key}": value for key, value in shape.model.model_dump(exclude=of_editor).items()}
    restore = {
        "restore.strict": False,
        "restore.reset": ("optimisers", "step"),
        "restore.checksum": start.identity,
    }
    return Origin({"data.image_size": shape.image_size, **sizes, **restore}, start=start)
