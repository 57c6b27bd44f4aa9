"""The images that a data set's files hold: a file can be a stack of pages, or a pair side by side."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ganshift.config import Settings
from ganshift.datasets import folders
from ganshift.datasets.cache_files import CachedImage, Row, View, open_views, stamp
from ganshift.datasets.formats import Warn, usual_headers
from ganshift.media.rasters import MAYBE_DEEP, Header, read_header
from ganshift.misc.errors import MOST_NAMED, listing

FEWEST_STACKS = 20  # with fewer in a domain, --sampled draws single pages


class Item(NamedTuple):
    path: str
    page: int = 0
    half: int | None = None
    """0 for the left one."""
    deep: bool = False
    """Whether it is read as a raster, and not as a picture."""

    @property
    def part(self) -> str:
        """Empty for a whole picture."""
        return "" if self == Item(self.path) else f" {self[1:]}"


class Items(NamedTuple):
    """All but `usual` are by item."""

    items: list[Item]
    owners: np.ndarray
    """The index of its entry."""
    headers: list[Header]
    misfits: np.ndarray
    """Whether its file is of another kind than its deep domain's."""
    usual: dict[int, Header]
    """By domain."""


def items_of(
    root: Path,
    entries: list[folders.ImageFile],
    domains: np.ndarray,
    settings: Settings,
    warn: Warn,
    *,
    with_masks: bool,
) -> Items:
    """A run with masks takes one picture from each file. A model of 8-bit images reads any file as such."""
    data, paths = settings.data, [each.path for each in entries]
    looks = data.paired or not data.builtin
    headers = _read_headers(root, paths, settings) if looks else [Header()] * len(paths)
    keeps, is_plain = not with_masks, settings.has("data.formats") and not data.formats
    usual = usual_headers(headers, domains) if keeps and not is_plain else {}
    rows, flattened = [], []
    for owner, (entry, domain) in enumerate(zip(entries, domains.tolist(), strict=True)):
        kind = usual.get(domain, Header())
        header = headers[owner] or kind  # decoding it will say what is wrong
        misfit = not kind.plain and str(header) != str(kind)
        pages = header.pages if keeps and str(header) == str(kind) else 1
        if not misfit and (pages < header.pages or (kind.plain and not header.plain)):
            flattened.append(entry.path)
        deep = not (kind.plain or header.plain)
        rows += [(Item(entry.path, page, entry.half, deep), owner, header, misfit) for page in range(pages)]
    if flattened:
        why = "Runs with masks" if with_masks else "Domains of mostly 8-bit files"
        named = listing(list(dict.fromkeys(flattened)), MOST_NAMED)
        warn(f"{why} take only one 8-bit picture from each of: {named}.")
    items, owners, own_headers, misfits = map(list, zip(*rows, strict=True))
    return Items(items, np.array(owners), own_headers, np.array(misfits), usual)


def _read_headers(root: Path, paths: list[str], settings: Settings) -> list[Header | None]:
    """None for a file that cannot be read. Only pairs need those of files that must be plain."""
    wanted = [
        path for path in dict.fromkeys(paths) if settings.data.paired or path.lower().endswith(MAYBE_DEEP)
    ]
    if not wanted:
        return [Header()] * len(paths)

    def as_entry(header: Header) -> CachedImage:
        return Row(header=header), np.zeros(1, np.uint8)

    view, stamps = (
        View((str(root), settings.data.paired), (1,), as_entry),
        [stamp(f"{root}/{each}", each) for each in wanted],
    )
    rows = open_views(
        "headers", [view], stamps, lambda index: read_header(root / wanted[index]), settings
    ).rows
    found = {
        path: Header(*row.header) if row.header else None for path, row in zip(wanted, rows, strict=True)
    }
    return [found.get(path, Header()) for path in paths]


def keys_of(items: list[Item], names: list[str], domains: np.ndarray) -> list[str]:
    """By which they are ordered and sampled. `names` are their paths, or what partners share."""
    files = Counter(domain for item, domain in zip(items, domains.tolist(), strict=True) if not item.page)
    return [
        f"{name} {item.page}" if item.page and files[domain] < FEWEST_STACKS else name
        for item, name, domain in zip(items, names, domains.tolist(), strict=True)
    ]
