"""Sharing work out."""

from itertools import pairwise


def even_shares(count: int, parts: int) -> list[range]:
    """Consecutive ranges that cover `range(count)` and differ in length by one at most."""
    return [range(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]
