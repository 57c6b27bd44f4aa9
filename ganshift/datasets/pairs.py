"""`--paired`: which image of one domain goes with which of the other."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from posixpath import commonprefix, splitext

import numpy as np

from ganshift.datasets import folders
from ganshift.datasets.cache import Item
from ganshift.datasets.folders import ImageFile
from ganshift.media.rasters import Header
from ganshift.misc.errors import MOST_NAMED, UserError, listing
from ganshift.misc.sizes import format_size

LAYOUTS = (
    "Give two folders whose files have the same stems, such as trainA/1.jpg and trainB/1.png, or files that "
    "each hold both images side by side."
)


def scan_pairs(root: Path) -> list[ImageFile]:
    """Partners get the same `name`."""
    if not folders.has_domain_folders(root):
        files = folders.scan_without_domains(root)
        return [
            replace(each, domain="AB"[half], half=half, name=each.path) for half in (0, 1) for each in files
        ]
    entries = folders.scan(root)
    if len(domains := sorted({each.domain for each in entries})) != 2:
        raise UserError(f"--paired needs two domains, and {root} has {listing(domains)}. {LAYOUTS}")
    names = [f"{each.role or False} {_shared_stem(each)}" for each in entries]
    by_domain = [
        [name for name, each in zip(names, entries, strict=True) if each.domain == own] for own in domains
    ]
    endings = dict(zip(domains, _endings(*by_domain), strict=True))
    return [
        replace(each, name=name.removesuffix(endings[each.domain]))
        for name, each in zip(names, entries, strict=True)
    ]


def partners_with_gaps(
    items: Sequence[Item], names: Sequence[str], headers: Sequence[Header]
) -> dict[int, Item]:
    """By the index of an item, its partner if that can have missing values."""
    couples = _couples(items, names, range(len(items)))
    both_ways = (way for each in couples if len(each) == 2 for way in (each, each[::-1]))
    return {own: items[other] for own, other in both_ways if headers[other].may_have_gaps}


def unpaired(
    items: Sequence[Item],
    names: Sequence[str],
    domains: np.ndarray,
    headers: Sequence[Header],
    usable: np.ndarray,
    warn: Callable[[str], None],
) -> np.ndarray:
    """Which of the `usable` items cannot learn as a pair. Each file is named, with the reason."""
    faults: dict[str, dict[str, None]] = defaultdict(dict)
    lone = np.zeros(len(items), bool)
    for members in _couples(items, names, np.flatnonzero(usable).tolist()):
        named, sizes = [items[each].path for each in members], [headers[each].size for each in members]
        if sorted(domains[members]) != [0, 1]:
            reason = "without a partner" if len(set(domains[members])) == 1 else "that share their stem"
            page = items[members[0]].page
            faults[reason] |= dict.fromkeys(f"{each} (page {page + 1})" if page else each for each in named)
        elif sizes[0] != sizes[1]:
            both = (f"{path} ({format_size(size)})" for path, size in zip(named, sizes, strict=True))
            faults["in pairs of different sizes"][" and ".join(both)] = None
        else:
            continue
        lone[members] = True
    messages = [
        f"Skipped images {reason}: {listing(list(named), MOST_NAMED)}." for reason, named in faults.items()
    ]
    if not (usable & ~lone).any():
        raise UserError(" ".join(["--paired finds no pair.", *messages, LAYOUTS]))
    for message in messages:
        warn(message)
    return lone


def _couples(items: Sequence[Item], names: Sequence[str], indices: Sequence[int]) -> list[list[int]]:
    """These items, grouped by their name and page."""
    couples: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index in indices:
        couples[names[index], items[index].page].append(index)
    return list(couples.values())


def _endings(first: list[str], second: list[str]) -> tuple[str, str]:
    """Of those that all names of a domain share, the shortest two whose removal makes the most pairs."""

    def without_endings(names: list[str]) -> dict[str, set[str]]:
        # Of the stems after their roles, and never all of one.
        shared = commonprefix([name.partition(" ")[2][:0:-1] for name in names])[::-1]
        endings = (shared[start:] for start in range(len(shared), -1, -1))
        # An ending never cuts a number, or 10 would pair with 11.
        return {
            each: {name.removesuffix(each) for name in names} for each in endings if not each[:1].isdigit()
        }

    one, other = without_endings(first), without_endings(second)
    return max(product(one, other), key=lambda endings: len(one[endings[0]] & other[endings[1]]))


def _shared_stem(entry: ImageFile) -> str:
    """CycleGAN's copies of paired sets have `1_A.jpg` and `1_B.jpg`."""
    stem = unicodedata.normalize("NFC", splitext(entry.name)[0]).casefold()
    return re.sub(f"_{re.escape(entry.domain.casefold())}$", "", stem)
