"""Which images a data folder holds, and in which domain."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ganshift.datasets.splitting import TEST, TRAINING, VALIDATION
from ganshift.media.images import find_images
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import is_folder, is_run, visible_entries, walk
from ganshift.misc.run_paths import results_in

TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing")  # the first that exists is used
SET_APART = re.compile(f"((?i:{'|'.join(HELD_OUT_NAMES)}))(_?[A-Z]|_[a-z]|[ab])?")  # with CycleGAN's letter
MOST_DOMAINS = 1000
OWN_PHOTOS = "To learn the look of these pictures, add a folder of your own photos, a hundred or more."
LAYOUT = "Put each domain's images in a subfolder of its own, such as photos/cat and photos/dog."


@dataclass(frozen=True)
class ImageFile:
    path: str
    """Relative to the data folder."""
    domain: str
    name: str = ""
    """Its path below its domain's folder."""
    role: str = ""
    """Which of `HELD_OUT_NAMES` sets it apart, if any does."""
    half: int | None = None
    """Of a file with two images side by side."""


def scan(root: Path) -> list[ImageFile]:
    training, apart = _domain_folders(root)
    if len(training) > MOST_DOMAINS:
        raise UserError(f"{root} has {len(training)} subfolders; the limit is {MOST_DOMAINS}. {LAYOUT}")
    entries = _files_in(root, training)
    domains = sorted({entry.domain for entry in entries})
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
        lone = f" {OWN_PHOTOS}" if domains or find_images(root) else ""
        raise UserError(f"{root} has {found}, and translation needs two or more.{lone} {LAYOUT}")
    held_out, *unused = [_files_in(root, folders, role) for role, folders in apart] or [[]]
    if strangers := sorted({entry.domain for entry in held_out} - set(domains)):
        raise UserError(
            f"{root} has held-out images of {listing(strangers)}, but training images only of "
            f"{listing(domains)}. Give the subfolders the same names on both sides."
        )
    # The unused ones are read so that their copies can be kept from training.
    return entries + held_out + [entry for each in unused for entry in each if entry.domain in domains]


def scan_without_domains(root: Path) -> list[ImageFile]:
    """For images whose labels come from elsewhere. Folders say only what is held out."""
    names = _subfolders(root)
    training, apart = _with_role(TRAINING_NAMES, names)[:1], _with_role(HELD_OUT_NAMES, names)
    folders = training + apart if training and apart else [""]
    entries = [
        ImageFile(path, "", path, _role(path)) for folder in folders for path in find_images(root, folder)
    ]
    if not entries:
        raise UserError(f"{root} holds no images. Check data.root.")
    return entries


def splits(entries: list[ImageFile]) -> list[int]:
    roles = [entry.role for entry in entries]
    used = min(set(roles) - {""}, key=HELD_OUT_NAMES.index, default=None)
    return [VALIDATION if role == used else TEST if role else TRAINING for role in roles]


def refuse_test_domain(root: Path, entries: list[ImageFile]) -> None:
    """Beside one other domain, `test` can only be a name."""
    domains = sorted({entry.domain for entry in entries})
    if len(domains) > 2 and (apart := _with_role(HELD_OUT_NAMES, domains)):
        raise UserError(
            f"'{apart[0]}' in {root} would be trained on as a domain. To hold its images out, arrange "
            f"them as {apart[0]}/DOMAIN. If it is a domain, rename it."
        )


def has_domain_folders(root: Path) -> bool:
    names = _subfolders(root)
    training = _with_role(TRAINING_NAMES, names)
    return (
        bool(_subfolders(root / training[0]))
        if training
        else sum(bool(find_images(root, each)) for each in names) > 1
    )


def _files_in(root: Path, folders: dict[str, str], role: str = "") -> list[ImageFile]:
    return [
        ImageFile(path, domain, name := path.removeprefix(f"{folder}/"), role or _role(name))
        for domain, folder in folders.items()
        for path in find_images(root, folder)
    ]


def _domain_folders(root: Path) -> tuple[dict[str, str], list[tuple[str, dict[str, str]]]]:
    """Each domain's folder for training, and the same for each split that is set apart."""
    names = _subfolders(root)
    apart = _with_role(HELD_OUT_NAMES, names)
    if training := _with_role(TRAINING_NAMES, names):
        return _inside(root, training[0]), [(each.lower(), _inside(root, each)) for each in apart]
    if len(lettered := _lettered(names, "train")) > 1:
        return lettered, [(role, found) for role in HELD_OUT_NAMES if (found := _lettered(names, role))]
    # photos/cat and photos/dog beside photos/val/cat
    apart = [name for name in apart if set(_subfolders(root / name)) & set(names)]
    domains = {name: name for name in names if name not in apart}
    return domains, [(each.lower(), _inside(root, each)) for each in apart]


def _with_role(roles: tuple[str, ...], names: list[str]) -> list[str]:
    return [name for role in roles for name in names if name.lower() == role]


def _role(path: str) -> str:
    """By the folders on it, at any depth."""
    folders = path.split("/")[:-1]
    return next((found[1].lower() for found in map(SET_APART.fullmatch, folders) if found), "")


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
