"""One way between two domains, such as from horse to zebra."""

import re
from typing import NamedTuple

from ganshift.labels.groups import Groups
from ganshift.misc.errors import UserError, listing


class Direction(NamedTuple):
    """Value indices of the only group."""

    source: int
    target: int


def parse_direction(text: str | None, groups: Groups) -> Direction | None:
    """`horse:zebra`, or `AtoB` with the domains lettered in order."""
    if text is None:
        return None
    if len(groups.members) != 1:
        raise UserError("--direction needs data with one group of labels, such as a folder for each domain.")
    # A name may hold a colon itself, so each one is tried.
    halves = [(text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)]
    readings = [[found[0] for half in pair if (found := groups.find(half))] for pair in halves]
    if letters := re.fullmatch(r"([a-z])(?:to|2|:)([a-z])", text.strip().lower()):
        readings.append([_by_letter(each, groups) for each in letters.groups()])
    for values in readings:
        if len(set(values)) == 2 and max(values) < groups.sizes[0]:
            return Direction(*values)
    advice = " --names gives them other names." if groups.is_lettered else ""
    raise UserError(
        f"--direction takes two different domains, such as {':'.join(groups.names[:2])} or AtoB, "
        f"not '{text}'. The domains are: {listing(groups.names, 40)}.{advice}"
    )


def _by_letter(letter: str, groups: Groups) -> int:
    named = groups.find(letter)
    return named[0] if named else ord(letter) - ord("a")
