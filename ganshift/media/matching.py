"""Finding the file that a name means, however it is written."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from ganshift.media.images import SUFFIXES

IMAGE_SUFFIX = re.compile(f"({'|'.join(map(re.escape, sorted(SUFFIXES)))})$", re.IGNORECASE)


class Matcher:
    """A name may lack folders or the suffix, or have other ones, another case or leading zeros."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._exact = paths, {path: index for index, path in enumerate(paths)}
        self._folders = {
            name for folder in {path.rpartition("/")[0] for path in paths} for name in _parts(folder)
        }
        self._indices: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def find(self, name: str) -> list[int]:
        """The closest matches: more than one if `name` is ambiguous."""
        if name in self._exact:
            return [self._exact[name]]
        parts = _parts(name)
        for start in range(len(parts)):
            for spell in (str, _stem, _numbered):
                found = self._index(spell).get(spell("/".join(parts[start:])), [])
                if start and parts[start - 1] in self._folders:  # cat/1.jpg is never dog/1.jpg
                    found = [each for each in found if self._paths[each].count("/") < len(parts) - start]
                if found:
                    return found
        return []

    def _index(self, spell: Callable[[str], str]) -> dict[str, list[int]]:
        if spell not in self._indices:
            index = self._indices[spell] = {}
            for number, parts in enumerate(map(_parts, self._paths)):
                for start in range(len(parts)):
                    index.setdefault(spell("/".join(parts[start:])), []).append(number)
        return self._indices[spell]


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _stem(name: str) -> str:
    return IMAGE_SUFFIX.sub("", name)


def _numbered(name: str) -> str:
    """A spreadsheet drops the zeros of `00012`, and CelebAMask-HQ adds them."""
    return re.sub(r"(?<![^/])0+(?=\d+$)", "", _stem(name))
