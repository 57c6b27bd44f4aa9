"""Which images a data set has, and where each group's labels come from: folders, a table or masks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ganshift.config import Settings
from ganshift.datasets import folders
from ganshift.datasets.attributes import AttributeTable, Column, read_partition
from ganshift.datasets.cache import open_mask_cache
from ganshift.datasets.cache_files import ImageCache
from ganshift.datasets.pairs import scan_pairs
from ganshift.datasets.splitting import TEST, VALIDATION
from ganshift.labels.classes import Classes
from ganshift.labels.groups import DOMAIN, NICKNAMES, NO_YES, USUALLY_MATCHED, folded, same_group
from ganshift.media.masks import pair_masks
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, did_you_mean, listing

MOST_GROUPS_UNASKED = 8


@dataclass
class Labelling:
    """Each source is read only when a group or a network needs it."""

    root: Path
    settings: Settings
    quietly: bool

    def __post_init__(self) -> None:
        data = self.settings.data
        labelled_elsewhere = data.labels or data.mask_groups or "editor" not in self.settings.model.parts
        if data.paired and (labelled_elsewhere or self.settings.needs_masks or self.settings.model.regions):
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
