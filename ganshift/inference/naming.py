"""Naming outputs after their inputs, so that no two share a file on any system."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from posixpath import splitext

from ganshift.misc.files import safe_name


def output_stems(paths: Sequence[str]) -> list[str]:
    """Relative paths without their suffixes. Those that would then collide keep them."""
    whole = ["/".join(map(safe_name, path.split("/"))) for path in paths]
    stems = [splitext(path)[0] for path in whole]
    counts = Counter(map(_folded, stems))
    return distinct(
        [stem if counts[_folded(stem)] == 1 else path for stem, path in zip(stems, whole, strict=True)]
    )


def distinct(names: Sequence[str]) -> list[str]:
    """Numbers the repeats, counting as such names that differ only in case or Unicode form."""
    wanted = set(map(_folded, names))
    repeats: Counter[str] = Counter()
    results = []
    for name in names:
        key, result = _folded(name), name
        repeats[key] += 1
        while repeats[key] > 1 and _folded(result := f"{name}~{repeats[key]}") in wanted:
            repeats[key] += 1
        results.append(result)
    return results


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
