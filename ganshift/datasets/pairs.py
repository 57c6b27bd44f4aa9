"""`--paired`: which image of one domain goes with which of the other."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import splitext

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
    return [replace(each, name=f"{each.role or False} {_shared_stem(each)}") for each in entries]


def unpaired(
    items: Sequence[Item],
    names: Sequence[str],
    domains: np.ndarray,
    headers: Sequence[Header],
    usable: np.ndarray,
    warn: Callable[[str], None],
) -> np.ndarray:
    """Which of the `usable` items cannot learn as a pair. Each file is named, with the reason."""
    couples: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index in np.flatnonzero(usable).tolist():
        couples[names[index], items[index].page].append(index)
    faults: dict[str, dict[str, None]] = defaultdict(dict)
    lone = np.zeros(len(items), bool)
    for members in couples.values():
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


def _shared_stem(entry: ImageFile) -> str:
    """CycleGAN's copies of paired sets have `1_A.jpg` and `1_B.jpg`."""
    stem = unicodedata.normalize("NFC", splitext(entry.name)[0]).casefold()
    return re.sub(f"_{re.escape(entry.domain.casefold())}$", "", stem)
