"""The type, bands and range of each domain, for data that 8-bit colour cannot hold."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ganshift.config import DataSettings
from ganshift.config_types import EVERY_DOMAIN, PixelFormat
from ganshift.datasets.cache_files import Row, WholeImages
from ganshift.labels.groups import Groups
from ganshift.media.pixels import is_clipped, to_scale
from ganshift.media.rasters import Header
from ganshift.misc.errors import MOST_NAMED, UserError, listing

LEAST_SHARE = 0.25  # of a shared range that each domain must fill
NARROW = 0.02  # of the range; a usual image that fills less is drowned by a few extreme values

Warn = Callable[[str], None]


def domain_indices(labels: np.ndarray) -> np.ndarray:
    """With several groups, all images share one format."""
    return labels[:, 0] if labels.shape[1] == 1 else np.zeros(len(labels), int)


def usual_headers(headers: Sequence[Header | None], domains: np.ndarray) -> dict[int, Header]:
    """The kind of file that each domain has most of."""
    counts: dict[int, Counter[Header]] = {}
    for header, domain in zip(headers, domains.tolist(), strict=True):
        if header:
            kind = Header() if header.plain else header._replace(pages=1, size=(0, 0))
            counts.setdefault(domain, Counter())[kind] += 1
    return {domain: each.most_common(1)[0][0] for domain, each in counts.items()}


def find_formats(
    rows: Sequence[Sequence[Row]], usual: dict[int, Header], groups: Groups, data: DataSettings
) -> tuple[PixelFormat, ...]:
    """`rows` are by domain. The user's range wins over that of a run, and that over the data's own."""
    own = [_own_format(each, usual.get(domain, Header())) for domain, each in enumerate(rows)]
    if data.formats and [each[:2] for each in data.formats] != [each[:2] for each in own]:
        raise UserError(
            f"The model is for {listing(list(map(str, data.formats)))}, but this data has "
            f"{listing(list(map(str, own)))}. Convert the data, or train anew with --restart."
        )
    formats = list(data.formats or (_shared(each, own) for each in own))
    for name, (low, high) in sorted(data.value_range.items()):
        named = groups.find(name) if len(formats) > 1 else None
        if name != EVERY_DOMAIN and not named:
            raise UserError(f"data.value_range names '{name}', but the domains are: {listing(groups.names)}.")
        deep = [at for at, each in enumerate(own) if not each.is_plain]
        for domain in named.values() if named else deep:
            formats[domain] = formats[domain]._replace(low=low, high=high)
    return tuple(formats)


def report_losses(rows: Sequence[Row], paths: Sequence[str], format: PixelFormat, warn: Warn) -> None:
    """Of one domain."""

    def named(chosen: Callable[[Row], bool]) -> str:
        return listing(
            list(dict.fromkeys(p for row, p in zip(rows, paths, strict=True) if chosen(row))), MOST_NAMED
        )

    if gaps := named(lambda row: row.has_gaps):
        warn(f"Values that are not finite count as the lowest of their image in: {gaps}.")
    if clipped := named(lambda row: is_clipped(row.low, row.high, format)):
        warn(f"Values outside {format.low:g} to {format.high:g} are clipped in: {clipped}.")
    spans = [row.span for row in rows]
    if spans and np.median(spans) < NARROW * (format.high - format.low):
        widest = paths[int(np.argmax([row.high - row.low for row in rows]))]
        warn(
            f"Most images fill little of the range {format.low:g} to {format.high:g}. If extreme values, "
            f"as in {widest}, mean nothing, set data.value_range."
        )


@dataclass(frozen=True)
class Scaled:
    """Stands in for a cache's array of rasters, and gives them on the networks' scale."""

    rasters: WholeImages
    formats: Sequence[PixelFormat]
    """By row."""
    channels: int
    size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.formats), *self.size, self.channels

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.stack([self.crop(row, 0, 0) for row in rows])

    def crop(self, row: int, top: int, left: int) -> np.ndarray:
        raster = self.rasters[row][top : top + self.size[0], left : left + self.size[1]]
        return to_scale(raster, self.formats[row], self.channels)


def _own_format(rows: Sequence[Row], header: Header) -> PixelFormat:
    if header.plain:
        return PixelFormat("uint8", 1 if all(row.grey for row in rows) else 3, 0, 255)
    if header.type == "uint8":
        return PixelFormat("uint8", header.bands, 0, 255)
    low, high = min((row.low for row in rows), default=0), max((row.high for row in rows), default=1)
    return PixelFormat(header.type, header.bands, low, high if high > low else low + max(1, abs(low)))


def _shared(format: PixelFormat, every: Sequence[PixelFormat]) -> PixelFormat:
    """Domains of one type get one range, unless theirs lie far apart."""
    alike = [each for each in every if each.type == format.type]
    low, high = min(each.low for each in alike), max(each.high for each in alike)
    fits = all(each.high - each.low >= LEAST_SHARE * (high - low) for each in alike)
    return format._replace(low=low, high=high) if fits else format
