"""Labels from a table, and the partition file that goes with one."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ganshift.datasets.splitting import TEST, TRAINING, VALIDATION
from ganshift.labels.groups import NICKNAMES, NO_YES, Group, Groups, folded
from ganshift.media.images import IMAGE_SUFFIX, Matcher
from ganshift.media.table_file import Row, Table, read_table
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing

MOST_VALUES, MOST_VALUES_UNASKED = 1000, 100
TRUTHS = {
    **dict.fromkeys(("1", "yes", "y", "true"), "yes"),
    **dict.fromkeys(("0", "-1", "no", "n", "false"), "no"),
}
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,]000|(,\d{3})+)")
HINTS_AT_FILES = re.compile(r"file|image|img|photo|picture|path", re.IGNORECASE)
SPLITS = {
    **dict.fromkeys(("0", "train", "training"), TRAINING),
    **dict.fromkeys(("1", "val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("2", "test"), TEST),
}
UNLABELLED = -1
MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "?", "-"}


@dataclass(frozen=True)
class Column:
    group: Group
    values: np.ndarray
    """A value's index for each image, or `UNLABELLED`."""

    @classmethod
    def of(cls, name: str, words: Sequence[str | None]) -> "Column":
        values = sorted({word for word in words if word is not None})
        if len(values) == 1 or len(values) > MOST_VALUES:
            raise UserError(
                f"The group '{name}' has {len(values)} value(s) among the images ({listing(values, 3)}), "
                f"and it needs 2 to {MOST_VALUES}. Choose other --attributes."
            )
        indices = {value: index for index, value in enumerate(values)}
        found = [UNLABELLED if word is None else indices[word] for word in words]
        return cls(Group(name, tuple(values)), np.array(found, np.int64))

    def spelt_as(self, known: Groups) -> "Column":
        """macOS and archives change the Unicode form of names, which also changes their order."""
        own = [unicodedata.normalize("NFC", each) for each in self.group.values]
        for group in known.members:
            theirs = [unicodedata.normalize("NFC", each) for each in group.values]
            if group.name == self.group.name and len(set(own)) == len(own) and sorted(own) == sorted(theirs):
                return Column(group, np.array([*map(theirs.index, own), UNLABELLED])[self.values])
        return self


class AttributeTable:
    def __init__(self, path: Path, images: Sequence[str], quietly: bool) -> None:
        self._table, self._images = read_table(path), len(images)
        self._key, self._rows = _join(self._table, images, quietly)

    @property
    def names(self) -> list[str]:
        return [name for at, name in enumerate(self._table.columns) if name and at != self._key]

    def is_label(self, name: str) -> bool:
        """Not a measurement, a remark or a constant."""
        at = self._table.columns.index(name)
        distinct = len({row.cells[at] for _, row in self._rows})
        return 2 <= distinct <= min(MOST_VALUES_UNASKED, len(self._rows) / 3)

    def find(self, name: str) -> str | None:
        """The column that `name` means."""
        meant = (name, NICKNAMES[folded(name)].column) if folded(name) in NICKNAMES else (name,)
        found = (each for wanted in meant for each in self.names if folded(each) == folded(wanted))
        return name if name in self.names else next(found, None)

    def column(self, asked: str) -> Column:
        name = self.find(asked) or asked
        if self._table.columns.count(name) > 1:
            raise UserError(f"{self._table.path} has two columns named '{name}'. Rename one.")
        at = self._table.columns.index(name)
        meanings = _meanings([row.cells[at] for _, row in self._rows])
        self._refuse_stray(at, meanings)
        nickname = NICKNAMES.get(folded(asked))
        if nickname and asked != name and folded(name) == folded(nickname.column):
            name = folded(asked)
            renamed = dict(zip(NO_YES, NICKNAMES[name].values, strict=True))
            meanings = {cell: renamed.get(value, value) for cell, value in meanings.items()}
        words: list[str | None] = [None] * self._images
        for image, row in self._rows:
            if not (value := meanings[row.cells[at]]):
                raise self._table.error(
                    row, f"the cell under '{name}' is empty or NA. Fill it in, or remove the row."
                )
            if words[image] not in (None, value):
                raise self._table.error(
                    row,
                    f"{row.cells[self._key]} has {name}={value} here and {words[image]} above. Keep one row.",
                )
            words[image] = value
        return Column.of(name, words)

    def kinds(self, name: str) -> np.ndarray:
        """For each image, a number that it shares with those of the same value. A blank is a value too."""
        at = self._table.columns.index(name)
        cells = {image: row.cells[at] for image, row in self._rows}
        meanings = _meanings(list(cells.values()))
        words = [meanings[cells[image]] if image in cells else "" for image in range(self._images)]
        return np.unique(words, return_inverse=True)[1]

    def _refuse_stray(self, at: int, meanings: dict[str, str]) -> None:
        """One word among ones and zeros is a slip, and no third value."""
        others = [row for _, row in self._rows if folded(meanings[row.cells[at]]) not in TRUTHS]
        word = meanings[others[0].cells[at]] if len(others) == 1 else ""
        if word and not word.isdecimal() and len(self._rows) > 3:
            raise self._table.error(others[0], f"'{word}' stands in a column of yes and no. Correct it.")


def read_partition(path: Path, images: Sequence[str]) -> np.ndarray:
    """`TRAINING`, `VALIDATION`, `TEST` or `UNLABELLED` for each image."""
    table = read_table(path, header=False)
    splits: dict[int, int] = {}
    key, rows = _join(table, images, quietly=True)
    columns = [at for at in range(len(table.columns)) if at != key]
    words = {word for word in SPLITS if word.isalpha()}
    in_words = [at for at in columns if all(folded(row.cells[at]) in words for _, row in rows)]
    if len(candidates := in_words or columns) > 1:
        raise table.error(
            rows[0][1], "it is not clear which column holds the split. Write train, val and test."
        )
    for image, row in rows:
        word = row.cells[candidates[0]]
        if folded(word) not in SPLITS:
            raise table.error(row, f"'{word}' is none of 0 or train, 1 or val, 2 or test.")
        if splits.setdefault(image, SPLITS[folded(word)]) != SPLITS[folded(word)]:
            raise table.error(row, f"an earlier row puts {images[image]} in another split. Keep one of them.")
    return np.array([splits.get(at, UNLABELLED) for at in range(len(images))])


def _meanings(cells: list[str]) -> dict[str, str]:
    """Cells that differ only in letter case or number format are one value."""
    spellings: dict[str, str] = {}
    meanings, distinct = {}, sorted(set(cells), reverse=True)
    large = any(re.fullmatch(r"-?[1-9]\d+", cell) for cell in distinct)  # beside 100, 1,000 is no 1
    large &= all(THOUSANDS.fullmatch(cell) for cell in distinct if re.search(r"\d[.,]\d", cell))
    for cell in distinct:
        plain = re.sub("[.,]", "", cell) if large and THOUSANDS.fullmatch(cell) else cell
        word = _whole_number(plain) or unicodedata.normalize("NFC", cell)
        meanings[cell] = "" if folded(word) in MISSING else spellings.setdefault(folded(word), word)
    three_way = {"-1", "0", "1"} <= spellings.keys()
    if spellings.keys() <= TRUTHS.keys() and not three_way:
        return {cell: TRUTHS.get(folded(word), "") for cell, word in meanings.items()}
    return meanings


def _whole_number(cell: str) -> str | None:
    """However a spreadsheet formats it: `1,00`, `1E+00`, `(1)`, `1-`."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace(",", ".")
    with suppress(ValueError):
        number = float(re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text))
        if number.is_integer() and abs(number) < 10**9:
            return str(int(number))
    return None


def _join(table: Table, images: Sequence[str], quietly: bool) -> tuple[int, list[tuple[int, Row]]]:
    """The column of file names, and each row with the index of its image."""
    matcher, sample = Matcher(images), table.rows[:: max(1, len(table.rows) // 100)]

    def fitness(at: int) -> tuple[int, bool, int, bool]:
        """Row numbers can look like the stems of numbered files, so a suffix and a heading count too."""
        names = {row.cells[at] for row in sample}
        suffixed = sum(bool(IMAGE_SUFFIX.search(name)) for name in names)
        found = sum(bool(matcher.find(name)) for name in names)
        named_so = found > len(sample) / 2 and bool(HINTS_AT_FILES.search(table.columns[at]))
        return suffixed, named_so, found, bool(table.columns[at])

    fits = [fitness(at) for at in range(len(table.columns))]
    best = max(fits)
    key, *rivals = (at for at, fit in enumerate(fits) if fit == best)
    for rival in rivals:
        if any(matcher.find(row.cells[key]) != matcher.find(row.cells[rival]) for row in sample):
            raise table.error(sample[0], "two columns could name the images. Call the right one 'file'.")
    joined, strays = [], []
    for row in table.rows:
        found = matcher.find(row.cells[key])
        if len(found) > 1:
            candidates = listing([images[each] for each in found], 3)
            raise table.error(row, f"'{row.cells[key]}' could be any of {candidates}. Write its whole path.")
        if found:
            joined.append((found[0], row))
        else:
            strays.append(row.cells[key])
    if not joined:
        raise UserError(
            f"No row of {table.path} names an image: it has {listing(strays, 3)}, and the folder has "
            f"{listing(images, 3)}. Check that the two belong together."
        )
    if strays and not quietly:
        log.warning(f"{len(strays)} row(s) of {table.path} have no image: {listing(strays, 5)}.")
    return key, joined
