"""The one reader of tables: CelebA's text files, CSV and TSV, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.misc.text_file import read_text

# CelebA has 202,599 rows of 41 columns, in 27 MB.
MOST_MEGABYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 200, 2_000_000, 2000, 30_000_000
SEPARATORS = ("\t", ";", ",", " ")
SAMPLE_ROWS = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]

    def error(self, row: Row, problem: str) -> UserError:
        return UserError(f"{self.path}, line {row.line}: {problem}")


def read_table(path: Path, *, header: bool = True) -> Table:
    """With `header`, lines above the header are passed over: a title, or a count of the rows."""
    text = read_text(path, "table", MOST_MEGABYTES)
    if text.count("\n") > MOST_ROWS or max(map(text.count, ",;\t")) + text.count(" ") / 2 > MOST_CELLS:
        raise UserError(f"{path} is past the limit for a table: {MOST_ROWS:,} rows, or {MOST_CELLS:,} cells.")
    separator, width = _layout(text, path)
    if width > MOST_COLUMNS:
        raise UserError(f"{path} has {width:,} columns; the limit is {MOST_COLUMNS:,}.")
    rows = list(_rows(text, separator, path, strict=True))
    if not header:
        return _checked(Table(path, [""] * width, [row for row in rows if len(row.cells) > 1]))
    start = next((at for at in range(len(rows)) if _is_header(rows[at : at + 3], width)), 0)
    columns = [""] * (width - len(rows[start].cells)) + rows[start].cells
    table = _checked(Table(path, columns, rows[start + 1 :]))
    for line, (first, *rest) in rows[:start]:
        if first.isdecimal() and not rest and first.lstrip("0") != str(len(table.rows)):
            log.warning(f"{path}, line {line} announces {first} rows, but there are {len(table.rows)}.")
    return table


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n?", text))


def _rows(text: str, separator: str, path: Path, *, strict: bool = False) -> Iterator[Row]:
    """Without empty rows, and without the empty cells that end a row."""
    lines = (line.replace("\t", " ") if separator == " " else line for line in _lines(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            if strict and raw and raw[-1].endswith("\n") and reader.line_num >= text.count("\n"):
                raise csv.Error("a cell runs to the end of the file")
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed."
        ) from error


def _layout(text: str, path: Path) -> tuple[str, int]:
    """The separator and the number of columns. `csv.Sniffer` is misled by titles and by aligned spaces."""
    for separator in SEPARATORS:
        sample = list(islice(_rows(text, separator, path), SAMPLE_ROWS))
        widths = Counter(len(row.cells) for row in reversed(sample) if len(row.cells) > 1)
        if widths.total() > 1 and widths.total() >= len(sample) / 2:
            usual = widths.most_common(1)[0][0]
            if separator == " ":
                return separator, usual
            # A header is wider than rows whose last cells are empty.
            return separator, max(usual, *(len(row.cells) for row in sample[:5]))
    raise UserError(
        f"{path}, line 1: this is not a table. It needs a row per image, and two or more columns "
        "with commas, semicolons, tabs or spaces between them."
    )


def _is_header(rows: list[Row], width: int) -> bool:
    """Of the first of `rows`. CelebA's and R's headers have no cell above the file names."""
    first, *below = (row.cells for row in rows)
    if len(first) not in (width, width - 1) or (len(first) == 1 and first[0].isdecimal()):
        return False
    header_follows = len(below) == 2 and len(below[0]) >= width - 1 and not _has_data(below[0])
    return not (header_follows and _has_data(below[1]))


def _has_data(cells: list[str]) -> bool:
    """A number or a file's name."""
    return any(re.fullmatch(r"-?\d+|.*\.\w{3,4}", cell) for cell in cells)


def _checked(table: Table) -> Table:
    if not table.rows:
        raise UserError(f"{table.path}, line 1: the table has a header but no rows.")
    if len(table.columns) * len(table.rows) > MOST_CELLS:
        raise table.error(table.rows[0], f"the limit for a table is {MOST_CELLS:,} cells.")
    for row in table.rows:
        if len(row.cells) > len(table.columns):
            raise table.error(row, f"{len(row.cells)} cells stand under {len(table.columns)} columns.")
        row.cells.extend([""] * (len(table.columns) - len(row.cells)))
    return table
