"""Which images train and which are held out. A hash of the path decides, so new files move no others."""

import hashlib
import unicodedata

import numpy as np

from ganshift.config import DataSettings
from ganshift.labels.groups import Groups
from ganshift.misc.errors import UserError

FEWEST_HELD_OUT = 2


def hash_uniform(purpose: str, paths: list[str]) -> np.ndarray:
    """A number in [0, 1) for each."""
    keys = (
        f"{purpose} {unicodedata.normalize('NFC', path)}".encode(errors="backslashreplace") for path in paths
    )
    return np.array([int.from_bytes(hashlib.sha256(key).digest()[:6], "big") for key in keys]) / 2**48


def split(
    paths: list[str], labels: np.ndarray, groups: Groups, given: np.ndarray, data: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train on and to hold out, in a random but stable order. `given` are held out already."""
    holding, sampling = hash_uniform("hold out", paths), hash_uniform("sample", paths)
    order = np.argsort(holding, kind="stable")
    values = {
        groups.name({group: value}): order[labels[order, group] == value]
        for group, size in enumerate(groups.sizes)
        for value in range(size)
    } or {"the data set": order}
    held = given.copy()
    for members in values.values():
        if not given[members].any():
            # With several groups, a share of one value would spoil a given split of the others.
            tops_up = given.any() and len(groups.members) > 1
            drawn = 0 if tops_up else (holding[members] < data.held_out).sum()
            held[members[: max(FEWEST_HELD_OUT, min(drawn, len(members) // 2))]] = True

    sampled = np.zeros(len(paths), bool)
    for name, members in values.items():  # by value, so that a rare one is not lost
        free = members[~held[members]]
        if not len(free):
            remedy = (
                "A held-out strip needs an image two crops long: raise --load_size or lower --image_size."
                if data.load_size
                else "For large images, train on crops with --load_size."
            )
            raise UserError(
                f"'{name}' has {len(members)} readable image(s), which leaves none to train on after "
                f"{FEWEST_HELD_OUT} or more are held out. Add images, or leave it out. {remedy}"
            )
        sampled[
            free[np.argsort(sampling[free], kind="stable")][: max(1, round(len(free) * data.sampled / 100))]
        ] = True

    def ordered(chosen: np.ndarray, by: np.ndarray) -> np.ndarray:
        found = np.lexsort((by, labels[:, 0])) if len(groups.members) == 1 else np.argsort(by)
        return found[chosen[found]]

    return ordered(sampled, sampling), ordered(held, holding)
