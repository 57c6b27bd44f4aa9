"""How a command differs from the run that it would go on with, and whether it may."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from ganshift.config import EDITORS_NETWORKS, Settings
from ganshift.misc.console import log
from ganshift.misc.custom_code import TARGET
from ganshift.misc.errors import UserError, listing
from ganshift.storage.lock import PLACES, recorded
from ganshift.storage.model_file import described_by
from ganshift.storage.pretrained import chosen_state
from ganshift.storage.tensor_file import Stored
from ganshift.training.state import TrainState, saved_files, saved_settings


def require_code(earlier: Mapping[str, Any], asked: Settings) -> None:
    """A checkpoint names the user's parts, but only a settings file can bring them back."""
    now = recorded(asked)
    lacking = [
        f"{key} ({listing([part[TARGET] for part in ([value] if TARGET in value else value.values())])})"
        for key, value in earlier.items()
        if key.startswith("custom.") and value and not now[key]
    ]
    if lacking and not asked.run.allow_changes:
        raise UserError(
            f"The run in {asked.run_dir} uses code of its own: {', '.join(lacking)}. A checkpoint imports "
            "nothing, so pass the --config that names it, or --allow_changes to go on without it."
        )


def check_resume(checkpoint: Stored, state: TrainState) -> None:
    settings, arch, earlier = state.settings, state.learner.networks.arch, saved_settings(checkpoint)
    _, saved = described_by(checkpoint.header)
    if saved.direction == arch.direction:  # AtoB and horse:zebra are one direction
        earlier |= {"data.direction": settings.data.direction}
    earlier |= {f"model.{key}": value for key, value in saved.model.model_dump(mode="json").items()}
    changes = changed_settings(earlier, settings) + changed_files(saved_files(checkpoint), state.files)
    origin, earlier_origin = settings.train.pretrained_model, earlier["train.pretrained_model"]
    if origin and str(origin) != earlier_origin:
        start = chosen_state(origin, settings.restore, to_train=True)
        if start.identity != checkpoint.header["training"]["started_from"]:
            changes.append(f"train.pretrained_model: {earlier_origin} → {origin} (it serves only a new run)")
    if saved.groups != arch.groups:
        changes.insert(0, f"domains: {listing(saved.groups.names)} → {listing(arch.groups.names)}")
    shapes = [(each.groups, each.image_size, each.channels, each.classes.names) for each in (saved, arch)]
    fits = shapes[0] == shapes[1] and not any(each.startswith("model.") for each in changes)
    _accept(changes, settings, fits and _has_the_same_tensors(checkpoint, state))


def changed_settings(earlier: Mapping[str, Any], settings: Settings) -> list[str]:
    now = recorded(settings)
    extended = ("train.steps",) if now["train.steps"] > earlier["train.steps"] else ()
    return [
        f"{key}: {value} → {now[key]}" + (" (it serves only a new run)" if key.startswith("restore.") else "")
        for key, value in earlier.items()
        if key not in (*PLACES, *extended, "train.extensions") and value != now.get(key, value)
    ]


def changed_files(earlier: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Both map a training file's relative path to a digest of its bytes."""
    earlier, now = ({unicodedata.normalize("NFC", k): v for k, v in each.items()} for each in (earlier, now))
    kinds = {
        "added": now.keys() - earlier.keys(),
        "removed": earlier.keys() - now.keys(),
        "changed": {path for path in now.keys() & earlier.keys() if now[path] != earlier[path]},
    }
    return [f"training files {kind}: {listing(sorted(paths))}" for kind, paths in kinds.items() if paths]


def _has_the_same_tensors(checkpoint: Stored, state: TrainState) -> bool:
    """Settings do not show what the code of the user's networks makes."""
    custom = tuple(
        f"raw.{name}." for name in {*state.settings.custom.networks, *_custom_networks(checkpoint)}
    )
    saved, now = (
        {name: each.shape for name, each in tensors.items() if name.startswith(custom)}
        for tensors in (checkpoint.tensors, state.learner.tensors())
    )
    return saved == now


def _custom_networks(checkpoint: Stored) -> list[str]:
    return [name for name in EDITORS_NETWORKS if saved_settings(checkpoint)[f"custom.{name}"]]


def _accept(changes: list[str], settings: Settings, fits: bool) -> None:
    """`fits` says whether the saved networks have the shape that the new settings need."""
    lines = "".join(f"\n  {change}" for change in changes or ["the code of a custom network"])
    ways_out = "--restart to move the old run aside and start anew, or choose another --run_dir."
    if not fits:
        remedy = "" if settings.restore.strict is False else ", but --no_strict takes what fits"
        raise UserError(
            f"The networks in {settings.run_dir} do not fit this command:{lines}\n"
            f"--allow_changes cannot reshape them{remedy}. Pass {ways_out}"
        )
    if changes and not settings.run.allow_changes:
        raise UserError(
            f"This command differs from the run in {settings.run_dir}:{lines}\n"
            f"Pass --allow_changes to go on with the changes, or {ways_out}"
        )
    if changes:
        log.warning(f"Going on with these changes:{lines}")
