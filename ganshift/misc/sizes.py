"""Arithmetic on (height, width) pairs, and on the sizes of shares of work."""

from itertools import pairwise

import numpy as np

Size = tuple[int, int]
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, as Pillow has them."""
CLASSIFIER_SIDE = 32


def nominal_size(size: Size) -> int:
    """The largest power of two that is not above the shorter side."""
    return 1 << (min(size).bit_length() - 1)


def round_to(size: tuple[float, float], multiple: int) -> Size:
    height, width = (max(1, round(side / multiple)) * multiple for side in size)
    return height, width


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def even_shares(count: int, parts: int) -> list[range]:
    """Consecutive ranges that cover `range(count)` and differ in length by one at most."""
    return [range(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def in_parts(indices: np.ndarray, most: int) -> list[np.ndarray]:
    """As few even parts as have `most` or fewer each."""
    return np.array_split(indices, -(-len(indices) // most))
