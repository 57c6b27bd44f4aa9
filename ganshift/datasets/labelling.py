"""Which images a data set has, and where each group's labels come from: folders, a table or masks."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ganshift.config import Settings
from ganshift.datasets import folders
from ganshift.datasets.cache import open_mask_cache
from ganshift.datasets.cache_files import ImageCache
from ganshift.datasets.pairs import scan_pairs
from ganshift.datasets.splitting import TEST, TRAINING, VALIDATION
from ganshift.labels.classes import Classes
from ganshift.labels.groups import (
    DOMAIN,
    NICKNAMES,
    NO_YES,
    USUALLY_MATCHED,
    Group,
    Groups,
    folded,
    same_group,
)
from ganshift.media.images import IMAGE_SUFFIX, Matcher
from ganshift.media.masks import pair_masks
from ganshift.media.table_file import Row, Table, read_table
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, did_you_mean, listing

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
MOST_GROUPS_UNASKED = 8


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
    """Cells that differ only in letter case or width, a last full stop, or number format are one value."""
    spellings: dict[str, str] = {}
    meanings, distinct = {}, sorted(known := set(cells), reverse=True)
    large = any(re.fullmatch(r"-?[1-9]\d+", cell) for cell in distinct)  # beside 100, 1,000 is no 1
    large &= all(THOUSANDS.fullmatch(cell) for cell in distinct if re.search(r"\d[.,]\d", cell))
    for cell in distinct:
        plain = re.sub("[.,]", "", cell) if large and THOUSANDS.fullmatch(cell) else cell
        bare = unicodedata.normalize("NFKC", cell).removesuffix(".")
        word = _whole_number(plain) or unicodedata.normalize("NFC", bare if bare in known else cell)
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


@dataclass
class Labelling:
    """Each source is read only when a group or a network needs it."""

    root: Path
    settings: Settings
    quietly: bool

    def __post_init__(self) -> None:
        data = self.settings.data
        labelled_elsewhere = data.labels or data.mask_groups or "editor" not in self.settings.model.parts
        if data.paired and (labelled_elsewhere or self.settings.needs_masks):
            raise UserError("--paired is for two domains, and does not go with attributes or masks. Drop it.")
        if labelled_elsewhere:
            self.entries = folders.scan_without_domains(self.root)
        elif data.paired:
            self.entries = scan_pairs(self.root)
        else:
            self.entries = folders.scan(self.root)
        if data.masks and data.masks != self.root and data.masks.is_relative_to(self.root):
            inside = f"{data.masks.relative_to(self.root).as_posix()}/"
            self.entries = [entry for entry in self.entries if not entry.path.startswith(inside)]
        self._names = [] if labelled_elsewhere else [DOMAIN]
        self.paths = [entry.path for entry in self.entries]
        self.uses_masks = self.settings.needs_masks

    def columns(self) -> list[Column]:
        if "editor" not in self.settings.model.parts:
            return []
        columns: list[Column] = []
        for column in map(self._column, self._wanted()):
            if not any(_repeats(column, earlier) for earlier in columns):
                columns.append(column)
        if not columns:
            raise UserError(
                f"No column of {self.settings.data.labels} holds labels. Name one with --attributes."
            )
        if not self.quietly:
            self._check_edited_classes()
        return columns

    def matched(self) -> np.ndarray:
        """(images, columns): those of `data.matched` that the table has, and that vary."""
        asked, found = self.settings.data.matched, []
        for name in asked:
            if self._table and (column := self._table.find(name)):
                found.append(self._table.kinds(column))
            elif not self.quietly and asked != USUALLY_MATCHED:
                hint = did_you_mean(name, self._table.names if self._table else ())
                log.warning(f"data.matched names '{name}', which is no column of data.labels.{hint}")
        return np.array([each for each in found if each.any()], np.int64).reshape(-1, len(self.paths)).T

    def splits(self) -> np.ndarray:
        """`TRAINING`, `VALIDATION` for what is held out, `TEST` for what is not used, or `UNLABELLED`."""
        if not (partition := self.settings.data.partition):
            return np.array(folders.splits(self.entries))
        splits = read_partition(partition, self.paths)
        return splits if VALIDATION in splits else np.where(splits == TEST, VALIDATION, splits)

    @cached_property
    def masks(self) -> ImageCache:
        data, classes = self.settings.data, Classes.of(self.settings.data)
        if not data.masks or len(classes) < 2:
            raise UserError(
                "This needs semantic masks. In the data set's YAML, name their folder in data.masks and "
                "their classes in data.classes (docs/attributes-and-masks.md)."
            )
        if not data.masks.is_dir():
            raise UserError(f"There is no mask folder {data.masks}. {data.source or 'Check data.masks.'}")
        files = pair_masks(data.masks, self.paths, classes, data.image_ending, data.mask_ending)
        if not any(files):
            raise UserError(
                f"No mask in {data.masks} has the stem of an image, such as {self.paths[0]}. "
                "If the stems end differently, set data.image_ending and data.mask_ending."
            )
        return open_mask_cache([self.root / path for path in self.paths], files, classes, self.settings)

    @cached_property
    def _table(self) -> AttributeTable | None:
        data = self.settings.data
        if data.labels and not data.labels.exists() and data.source:
            raise UserError(f"There is no table {data.labels}. {data.source}")
        return AttributeTable(data.labels, self.paths, self.quietly) if data.labels else None

    def _check_edited_classes(self) -> None:
        """A YAML file may name groups that this copy of the data lacks, so only a near miss is reported."""
        data = self.settings.data
        known = [DOMAIN, *data.mask_groups, *(self._table.names if self._table else ())]
        for name in data.edited_classes.keys() - NICKNAMES.keys():
            if not any(same_group(name, each) for each in known) and (hint := did_you_mean(name, known)):
                log.warning(f"data.edited_classes names '{name}', which is no group.{hint}")

    def _wanted(self) -> list[str]:
        data = self.settings.data
        named = list(data.attributes or (() if data.all_attributes else data.usual_attributes))
        if named and not data.all_attributes:
            return named
        in_table = filter(self._table.is_label, self._table.names) if self._table else ()
        every = [*self._names, *in_table, *data.mask_groups]
        if len(every) > MOST_GROUPS_UNASKED and not data.all_attributes:
            raise UserError(
                f"Choose groups with --attributes, or pass --ALL_ATTR. There are: {listing(every, 50)}."
            )
        return named + every

    def _column(self, name: str) -> Column:
        data = self.settings.data
        if self._table and self._table.find(name):
            return self._table.column(name)
        for group, class_names in data.mask_groups.items():
            if same_group(name, group):
                self.uses_masks = True
                bits = sum(1 << index for index in set(Classes.of(data).indices(class_names, "mask_groups")))
                words = [None if row.problem else NO_YES[bool(row.classes & bits)] for row in self.masks.rows]
                return Column.of(group, words)
        if folded(name) == DOMAIN:
            if self._names:
                return Column.of(DOMAIN, [entry.domain for entry in self.entries])
            domains = {entry.path: entry.domain for entry in folders.scan(self.root)}
            return Column.of(DOMAIN, [domains.get(path) for path in self.paths])
        known = [*self._names, *(self._table.names if self._table else ()), *data.mask_groups]
        hint = did_you_mean(name, known) or ("" if self._table else " Name a table in data.labels.")
        raise UserError(f"There is no attribute '{name}'. Choose from: {listing(known, 50)}.{hint}")


def _repeats(column: Column, earlier: Column) -> bool:
    """Under the same name, or as a nickname and its column: `hair` is `Bald` turned round."""
    turned = np.where(earlier.values < 0, earlier.values, 1 - earlier.values)
    alike = (column.values == earlier.values).all() or (column.values == turned).all()
    return column.group.name == earlier.group.name or (
        alike and same_group(column.group.name, earlier.group.name)
    )
