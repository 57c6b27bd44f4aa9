"""Which images a data folder holds, and in which domain."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ganshift.media.images import find_images
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import is_folder, is_run, visible_entries, walk
from ganshift.misc.own_files import results_in

TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing")  # the first that exists is used
MOST_DOMAINS = 1000
LAYOUT = "Put each domain's images in a subfolder of its own, such as photos/cat and photos/dog."


@dataclass(frozen=True)
class ImageFile:
    path: str
    """Relative to the data folder."""
    domain: str
    held_out: bool
    name: str = ""
    """Its path below its domain's folder."""
    half: int | None = None
    """Of a file with two images side by side."""


def scan(root: Path) -> list[ImageFile]:
    training, held_out = _domain_folders(root)
    if len(training) > MOST_DOMAINS:
        raise UserError(f"{root} has {len(training)} subfolders; the limit is {MOST_DOMAINS}. {LAYOUT}")
    entries = [
        ImageFile(path, domain, is_held_out, path.removeprefix(f"{folder}/"))
        for is_held_out, folders in ((False, training), (True, held_out))
        for domain, folder in folders.items()
        for path in find_images(root, folder)
    ]
    domains = sorted({entry.domain for entry in entries if not entry.held_out})
    for domain in sorted(training.keys() - set(domains)):
        if is_run(root / training[domain]) and find_images(root / training[domain]):
            log.warning(f"{root / training[domain]} is a run's folder, so the images in it are left out.")
        elif results_in(root / training[domain]):
            log.info(f"{root / training[domain]} holds ganshift's results, so it is not a domain.")
        elif any(
            path.count("/") == training[domain].count("/") + 1 for path in walk(root, below=training[domain])
        ):
            log.warning(f"{root / training[domain]} has no image in a known format, so it is not a domain.")
    if len(domains) < 2:
        found = f"only the domain '{domains[0]}'" if domains else "no subfolder with images"
        raise UserError(f"{root} has {found}, and translation needs two or more. {LAYOUT}")
    if strangers := sorted({entry.domain for entry in entries} - set(domains)):
        raise UserError(
            f"{root} has held-out images of {listing(strangers)}, but training images only of "
            f"{listing(domains)}. Give the subfolders the same names on both sides."
        )
    return entries


def warn_of_inner_splits(root: Path, entries: list[ImageFile]) -> None:
    """In `cat/test`, the inner folder is one more subfolder of a domain."""
    inner = {
        each.path.removesuffix(each.name) + folder
        for each in entries
        if (folder := each.name.partition("/")[0]).lower() in HELD_OUT_NAMES and not each.held_out
    }
    if inner:
        log.warning(
            f"The images in {listing(sorted(inner), 4)} are trained on like any others. To hold them out, "
            f"arrange {root} as train/DOMAIN and val/DOMAIN."
        )


def scan_without_domains(root: Path) -> list[ImageFile]:
    """For images whose labels come from elsewhere. Folders say only what is held out."""
    names = _subfolders(root)
    training, held_out = _with_role(TRAINING_NAMES, names), _with_role(HELD_OUT_NAMES, names)
    sides = {training: False, held_out: True} if training and held_out else {"": False}
    entries = [
        ImageFile(path, "", held) for folder, held in sides.items() for path in find_images(root, folder)
    ]
    if not entries:
        raise UserError(f"{root} holds no images. Check data.root.")
    return entries


def has_domain_folders(root: Path) -> bool:
    names = _subfolders(root)
    training = _with_role(TRAINING_NAMES, names)
    return (
        bool(_subfolders(root / training))
        if training
        else sum(bool(find_images(root, each)) for each in names) > 1
    )


def _domain_folders(root: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each domain's folder for training, and for holding out."""
    names = _subfolders(root)
    if training := _with_role(TRAINING_NAMES, names):
        held_out = _with_role(HELD_OUT_NAMES, names)
        return _inside(root, training), _inside(root, held_out) if held_out else {}
    if len(lettered := _lettered(names, "train")) > 1:
        return lettered, next(filter(None, (_lettered(names, role) for role in HELD_OUT_NAMES)), {})
    # photos/cat and photos/dog beside photos/val/cat
    splits = [
        name
        for name in names
        if name.lower() in HELD_OUT_NAMES and set(_subfolders(root / name)) & set(names)
    ]
    held_out = _with_role(HELD_OUT_NAMES, splits)
    return {name: name for name in names if name not in splits}, _inside(root, held_out) if held_out else {}


def _with_role(roles: tuple[str, ...], names: list[str]) -> str | None:
    return next((name for role in roles for name in names if name.lower() == role), None)


def _subfolders(folder: Path) -> list[str]:
    """But for empty ones, and links back up."""
    folders = filter(is_folder, visible_entries(folder))
    return [
        each.name
        for each in folders
        if not folder.resolve().is_relative_to(os.path.realpath(each)) and _has_files(each.path)
    ]


def _has_files(folder: str) -> bool:
    return any(
        not is_folder(each) or each.is_symlink() or _has_files(each.path) for each in visible_entries(folder)
    )


def _inside(root: Path, split: str) -> dict[str, str]:
    domains = _subfolders(root / split)
    if not domains and split.lower() in TRAINING_NAMES:
        raise UserError(
            f"{root / split} has no subfolders. {LAYOUT} If each file holds a pair side by side, "
            "pass --paired. If 'train' is a domain, rename it."
        )
    return {name: f"{split}/{name}" for name in domains}


def _lettered(names: list[str], role: str) -> dict[str, str]:
    """CycleGAN's layout: trainA, trainB, testA, testB."""
    return {name[-1].upper(): name for name in names if re.fullmatch(f"{role}_?[a-z]", name.lower())}
