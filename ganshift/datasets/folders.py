"""Which images a data folder holds, and in which domain."""

import re
from dataclasses import dataclass
from pathlib import Path

from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import visible_entries
from ganshift.misc.images import find_images

HELD_OUT_NAMES = ("val", "valid", "validation", "test")  # the first that exists is used
MOST_DOMAINS = 1000
LAYOUT = "Put each domain's images in a subfolder of its own, such as photos/cat and photos/dog."


@dataclass(frozen=True)
class Entry:
    path: str
    """Relative to the data folder."""
    domain: str
    held_out: bool


def scan(root: Path) -> list[Entry]:
    training, held_out = _domain_folders(root)
    if len(training) > MOST_DOMAINS:
        raise UserError(f"{root} has {len(training)} subfolders; the limit is {MOST_DOMAINS}. {LAYOUT}")
    entries = [
        Entry(f"{folder}/{name}", domain, is_held_out)
        for is_held_out, folders in ((False, training), (True, held_out))
        for domain, folder in folders.items()
        for name in find_images(root / folder)
    ]
    domains = sorted({entry.domain for entry in entries if not entry.held_out})
    for domain in sorted(training.keys() - set(domains)):
        if any(entry.is_file() for entry in visible_entries(root / training[domain])):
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


def scan_without_domains(root: Path) -> list[Entry]:
    """For images whose labels come from elsewhere. Folders say only what is held out."""
    by_role = {name.lower(): name for name in _subfolders(root)}
    held_out = next((by_role[role] for role in HELD_OUT_NAMES if role in by_role), None)
    sides = (
        {f"{by_role['train']}/": False, f"{held_out}/": True}
        if held_out and "train" in by_role
        else {"": False}
    )
    entries = [
        Entry(folder + name, "", held)
        for folder, held in sides.items()
        for name in find_images(root / folder)
    ]
    if not entries:
        raise UserError(f"{root} holds no images. Check data.root.")
    return entries


def _domain_folders(root: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each domain's folder for training, and for holding out."""
    names = _subfolders(root)
    by_role = {name.lower(): name for name in names}
    if "train" in by_role:
        held_out = next((by_role[role] for role in HELD_OUT_NAMES if role in by_role), None)
        return _inside(root, by_role["train"]), _inside(root, held_out) if held_out else {}
    if {"traina", "trainb"} <= by_role.keys():
        lettered = (_lettered(names, role) for role in HELD_OUT_NAMES)
        return _lettered(names, "train"), next(filter(None, lettered), {})
    for name in names:  # photos/cat and photos/dog beside photos/val/cat
        if name.lower() in HELD_OUT_NAMES and set(_subfolders(root / name)) & set(names):
            return {each: each for each in names if each != name}, _inside(root, name)
    return {name: name for name in names}, {}


def _subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in visible_entries(folder) if entry.is_dir()]


def _inside(root: Path, split: str) -> dict[str, str]:
    domains = _subfolders(root / split)
    if not domains and split.lower() == "train":
        raise UserError(f"{root / split} has no subfolders. {LAYOUT} If 'train' is a domain, rename it.")
    return {name: f"{split}/{name}" for name in domains}


def _lettered(names: list[str], role: str) -> dict[str, str]:
    """CycleGAN's layout: trainA, trainB, testA, testB."""
    return {name[-1].upper(): name for name in names if re.fullmatch(f"{role}[a-z]", name.lower())}
