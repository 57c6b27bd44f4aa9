"""Which recipe a run follows, and where the backbone of `photo` comes from."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ganshift.config import Settings
from ganshift.learning.terms import names_in_use, term_names
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.settings.presets import PHOTO, has_regions, keys_given_if
from ganshift.storage.backbone_file import (
    FILE,
    IN_A_MODEL,
    REPOSITORY,
    BackboneWeights,
    download_backbone,
    read_backbone,
)
from ganshift.storage.hub import DownloadFailed
from ganshift.training.origin import Fresh, Origin, Resume, WarmStart

DEFAULT_FROM = 64  # pixels
OF_REGIONS_ALONE = {
    *("model.aligned", "model.locates", "model.symmetric", "model.probes", "model.confines"),
    *("model.erases", "model.clears", "model.warps", "data.matched", "loss.lead_in"),
    *("loss.probe", "loss.traces", "loss.contrast", "loss.others_kept"),
}
OF_PHOTO = {
    *OF_REGIONS_ALONE,
    *keys_given_if(PHOTO),
    *(f"loss.{name}" for name in term_names(photo=True)),
    *("model.style_dim", "model.latent_dim", "model.backbone_layout", "model.parts"),
    *("model.edits_masks", "model.modulated", "model.split_style", "model.guided", "loss.painting"),
}
OF_PHOTO_ALONE = {
    *(f"loss.{name}" for name in term_names(photo=True) - term_names(photo=False)),
    *OF_REGIONS_ALONE,
    *("train.backbone", "model.subjects", "model.full_size_width", "model.sub_pixel", "model.demodulate"),
    *("loss.small_subject", "loss.cycle_crop", "loss.smoothing", "loss.clip_inward"),
}
OF_DOMAINS_ALONE = {
    "model.subjects",
    "loss.cycle",
    "loss.cycle_crop",
    "loss.small_subject",
    "loss.clip_inward",
}
OF_FAST = "That recipe is for small, simple images, and does poorly on photos."
REMEDY = f"Copy {FILE} from huggingface.co/{REPOSITORY} to this machine, and add --backbone with its path."


def with_recipe(origin: Origin, asked: Settings, copy: Path) -> Origin:
    """Adds the recipe to what `origin` passes on, and the backbone. `copy` is where the run keeps that."""
    named = asked.train.recipe if asked.has("train.recipe") else origin.settings.get("train.recipe")
    _require_same_networks(origin, asked, named == "photo")
    if not (named == "photo" or (not named and isinstance(origin, Fresh) and _defaults_to_photo(asked))):
        anew = "" if isinstance(origin, Fresh) else " and --restart, with no --pretrained_model"
        _refuse(asked, OF_PHOTO_ALONE, "Only the recipe photo uses", f"pass --recipe photo{anew}")
        return origin
    if obstacle := _obstacle(asked):
        raise UserError(f"The recipe photo {obstacle}. Change that, or pass --recipe fast. {OF_FAST}")
    _refuse(asked, _foreign(asked), "The recipe photo has no use for", "pass --recipe fast", OF_FAST)
    if not (has_regions(asked) or origin.settings.get("model.regions")):
        _refuse(asked, OF_REGIONS_ALONE, "Only a run with model.regions uses", "train on attributes")
    try:
        backbone = _backbone(origin, asked, copy)
    except DownloadFailed as error:
        raise UserError(
            f"The recipe photo needs its backbone. {error} {REMEDY} Or pass --recipe fast. {OF_FAST}"
        ) from error
    found = {"model.backbone_layout": backbone.layout, "train.backbone_checksum": backbone.checksum}
    return replace(origin, settings=origin.settings | {"train.recipe": "photo"} | found, backbone=backbone)


def _require_same_networks(origin: Origin, asked: Settings, photo: bool) -> None:
    layouts = [] if isinstance(origin, Fresh) else [origin.settings.get("model.backbone_layout")]
    layouts += [asked.model.backbone_layout] if asked.has("model.backbone_layout") else []
    if any(bool(layout) != photo for layout in layouts):
        raise UserError(
            "A model or a lock cannot change to or from --recipe photo, which has networks of its own. Drop "
            "--recipe, or start anew with --restart and without --pretrained_model or the lock."
        )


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


def _defaults_to_photo(asked: Settings) -> bool:
    if asked.data.builtin:
        reason = f"the built-in {asked.data.builtin}"
    elif min(asked.data.image_size) < DEFAULT_FROM:
        reason = f"images under {DEFAULT_FROM} px"
    elif asked.custom.networks:
        reason = "custom networks"
    else:
        return True
    log.info(f"Using the recipe fast, which is the default for {reason}.")
    return False


def _obstacle(asked: Settings) -> str | None:
    if asked.custom.networks:
        return "takes no custom networks"
    by_presets = {"traces", "probe"} if has_regions(asked) else set()  # which have not turned them on yet
    if clashes := sorted(asked.custom.losses.keys() & (names_in_use(asked, photo=True) | by_presets)):
        return f"has a loss called {clashes[0]} already"
    if min(asked.data.image_size) < 32 or asked.model.style_dim < 8:
        return "needs images of 32 px or more, and a model.style_dim of 8 or more"
    return None


def _foreign(asked: Settings) -> list[str]:
    """The settings that only the other recipes have."""
    keys = [key for key in asked.flat() if key.startswith(("model.", "loss.")) or key == "train.augment"]
    own = OF_PHOTO - OF_DOMAINS_ALONE if has_regions(asked) else OF_PHOTO
    return [key for key in keys if key not in own]


def _refuse(asked: Settings, keys: Collection[str], start: str, remedy: str, caution: str = "") -> None:
    if chosen := [key for key in asked.flat() if key in keys and asked.chose(key)]:
        raise UserError(f"{start} {listing(chosen)}. Leave that out, or {remedy}. {caution}".strip())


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
