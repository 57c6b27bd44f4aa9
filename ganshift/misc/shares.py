"""Sharing work out."""

from itertools import pairwise

import numpy as np


def even_shares(count: int, parts: int) -> list[range]:
    """Consecutive ranges that cover `range(count)` and differ in length by one at most."""
    return [range(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def in_parts(indices: np.ndarray, most: int) -> list[np.ndarray]:
    """As few even parts as have `most` or fewer each."""
    return np.array_split(indices, -(-len(indices) // most))
