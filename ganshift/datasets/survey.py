"""Facts about a data set's files that training does not need, but a user wants to check."""

from collections import Counter
from posixpath import splitext

from ganshift.datasets.dataset import Dataset
from ganshift.media.images import SUFFIXES
from ganshift.media.rasters import read_header
from ganshift.misc.errors import listing
from ganshift.misc.files import walk
from ganshift.misc.sizes import Size, format_size

MOST_MEASURED = 2000


def describe_sizes(dataset: Dataset, wanted: Size) -> str:
    """From the headers of an even sample."""
    paths = dataset.train.paths[:: -(-len(dataset.train) // MOST_MEASURED)]
    sizes, kinds = [], Counter[str]()
    for path in paths:
        header = read_header(dataset.root / path)
        sizes.append(header.size)
        kinds[f"{splitext(path)[1][1:].upper()} {header}"] += 1
    by_area = sorted(sizes, key=lambda size: size[0] * size[1])
    small = sum(min(size) < min(wanted) for size in sizes) / len(sizes)
    smallest, middle, largest = (format_size(by_area[at]) for at in (0, (len(sizes) - 1) // 2, -1))
    return f"{smallest} to {largest}, median {middle}; {small:.0%} will be enlarged. " + listing(
        [f"{kind} {count / len(paths):.0%}" for kind, count in kinds.most_common()], 6
    )


def other_files(dataset: Dataset) -> list[str]:
    return [path for path in walk(dataset.root) if splitext(path)[1].lower() not in SUFFIXES]
