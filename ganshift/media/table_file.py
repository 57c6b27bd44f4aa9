"""The one reader of tables: CelebA's text files, CSV and TSV, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from ganshift.media.images import IMAGE_SUFFIX
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.misc.files import read_text

# CelebA has 202,599 rows of 41 columns, in 27 MB.
MOST_MEGABYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 200, 2_000_000, 2000, 30_000_000
SAMPLE_ROWS = 50
FILE_HEADING = re.compile(
    r"((file|image|img|photo|foto|pic(ture)?|sample|frame|face|datei|bild|fichier|archivo)s?[-_ .]?)*"
    r"(name|id|path|key|index)?",
    re.IGNORECASE,
)
PLAIN_VALUE = re.compile(r"[-+(]?\d[\d.,e+)-]*|yes|no|true|false", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    ends_empty: bool
    """It had empty cells after these."""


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
    # Aligned columns have two spaces between them.
    if text.count("\n") > MOST_ROWS or max(*map(text.count, ",;\t"), text.count(" ") / 2) > MOST_CELLS:
        raise UserError(f"{path} is past the limit for a table: {MOST_ROWS:,} rows, or {MOST_CELLS:,} cells.")
    separator, width = _layout(text, path)
    if width > MOST_COLUMNS:
        raise UserError(f"{path} has {width:,} columns; the limit is {MOST_COLUMNS:,}.")
    rows = list(_rows(text, separator, path, strict=True))
    if not header:
        return _checked(Table(path, [""] * width, [row for row in rows if len(row.cells) > 1]))
    start = _first_data_row(rows[:SAMPLE_ROWS], width)
    counts = [row for row in rows[:start] if len(row.cells) == 1 and row.cells[0].isdecimal()]
    if not (above := [row for row in rows[:start] if row not in counts]):
        raise UserError(f"{path}, line 1: the table has no header. Add a line that names the columns.")
    # A line of dashes may stand between the header and the data.
    names = next((row for row in reversed(above) if re.search(r"\w", "".join(row.cells))), above[-1])
    if separator == " " and (short := next((row for row in rows[start:] if len(row.cells) < width), None)):
        raise UserError(f"{path}, line {short.line}: {len(short.cells)} cells stand under {width} columns.")
    table = _checked(Table(path, _columns(path, names, rows[start:], width, separator), rows[start:]))
    for count in counts:
        if count.cells[0].lstrip("0") != str(len(table.rows)):
            log.warning(
                f"{path}, line {count.line} announces {count.cells[0]} rows, but there are {len(table.rows)}."
            )
    return table


def _columns(path: Path, names: Row, rows: list[Row], width: int, separator: str) -> list[str]:
    """CelebA's and R's headers have no cell above the file names, so one cell more shifts every label."""
    place, unnamed = f"{path}, line {names.line}", [""] * (width - len(names.cells))
    above_files = any(FILE_HEADING.fullmatch(each) for each in names.cells if each)
    firsts = [row.cells[0] for row in rows[:SAMPLE_ROWS]]
    starts_with_files = len(set(firsts)) > max(2, len(firsts) / 2) or any(map(IMAGE_SUFFIX.search, firsts))
    counted = f"{place}: the header names {len(names.cells)} of {width} columns."
    if (
        separator == " "
        and not unnamed
        and (len(names.cells) > width or (starts_with_files and not above_files))
    ):
        raise UserError(
            f"{place}: it is not clear which name belongs to which column. Write _ for a space in a name. "
            f"If '{names.cells[0]}' stands above the file names, call it 'file'."
        )
    if not unnamed:
        return names.cells
    if names.ends_empty and (above_files or not names.cells[0] or not starts_with_files):
        return names.cells + unnamed
    if len(unnamed) > 1:
        raise UserError(counted)
    if names.ends_empty and not all(row.ends_empty for row in rows[:SAMPLE_ROWS]):
        raise UserError(f"{counted} Remove its last separator, or call the column of file names 'file'.")
    return unnamed + names.cells


def _narrow(line: str, path: Path) -> str:
    """Counting is far quicker than parsing."""
    if len(line) > MOST_COLUMNS and '"' not in line:
        separators = max(map(line.count, ",;\t")) or len(line.split(None, MOST_COLUMNS)) - 1
        if separators >= MOST_COLUMNS:
            raise UserError(f"{path} has more than the limit of {MOST_COLUMNS:,} columns.")
    return line


def _rows(text: str, separator: str, path: Path, *, strict: bool = False) -> Iterator[Row]:
    lines = (_narrow(line[0], path) for line in re.finditer(r".*\n?", text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last_line = text.count("\n") if strict else float("inf")
    try:
        for raw in reader:
            if raw and raw[-1].endswith("\n") and reader.line_num >= last_line:
                raise csv.Error("a cell runs to the end of the file")
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells, len(cells) < len(raw))
    except csv.Error as error:
        if strict:
            raise UserError(
                f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed."
            ) from error


def _layout(text: str, path: Path) -> tuple[str, int]:
    """The separator that splits the most lines, and the usual width. `csv.Sniffer` trips on titles."""
    for separators in ("\t;,", " "):
        samples = {each: list(islice(_rows(text, each, path), SAMPLE_ROWS)) for each in separators}
        split = {
            each: [len(row.cells) for row in rows if len(row.cells) > 1] for each, rows in samples.items()
        }
        best = max(separators, key=lambda each: len(split[each]))
        if len(split[best]) >= max(2, len(samples[best]) / 2):
            return best, mode(reversed(split[best]))
    raise UserError(
        f"{path}, line 1: this is not a table. It needs a row per image, and two or more columns "
        "with commas, semicolons, tabs or spaces between them."
    )


def _first_data_row(rows: list[Row], width: int) -> int:
    """Unlike titles and headers, it names an image, holds plain values, or shares a label with others."""
    seen = Counter(cell for row in rows if len(row.cells) > 1 for cell in enumerate(row.cells))
    for at, (_, cells, _) in enumerate(rows):
        names_image = len(cells) > 1 and any(map(IMAGE_SUFFIX.search, cells))
        is_plain = len(cells) >= width and all(map(PLAIN_VALUE.fullmatch, cells[1:]))
        repeats = (
            at > 0 and len(cells) >= width and any(cell[1] and seen[cell] > 1 for cell in enumerate(cells))
        )
        if names_image or is_plain or repeats:
            return at
    return 1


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
