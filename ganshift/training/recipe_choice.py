"""Which recipe a run follows, and where its backbone comes from."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ganshift.config import Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.models.recipes import CAUTIONS, default_recipe, methods_in, share_networks
from ganshift.storage.backbone_file import (
    FILE,
    IN_A_MODEL,
    REPOSITORY,
    BackboneWeights,
    download_backbone,
    read_backbone,
)
from ganshift.storage.hub import DownloadFailed
from ganshift.training.origin import Origin, Resume, WarmStart


def with_recipe(origin: Origin, asked: Settings, copy: Path) -> Origin:
    """Adds the recipe to what `origin` passes on, and the backbone. `copy` is where the run keeps that."""
    stored = origin.settings.get("train.recipe")
    recipe = asked.train.recipe if asked.has("train.recipe") else stored or _default(asked)
    if stored and not share_networks(stored, recipe):
        raise UserError(
            f"A model cannot change from the recipe {stored} to {recipe}, which has networks of its own. "
            "Drop --recipe, or start anew with --restart and without --pretrained_model."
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
