"""The public faces, which are for research only, and how the benchmarks divide them."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from benchmarks.setup import WORK, read

HOME, SIZE = WORK / "data" / "faces", 128
COLUMNS = {"eyeglasses": "Eyeglasses", "Smiling": "Smiling", "gender": "Male", "hat": "Wearing_Hat"}
GROUPS = tuple(COLUMNS)
OTHERS = "Blond_Hair", "Bangs", "Goatee", "Young"  # the defaults are not tuned on these
# By the faces' numbers. A run sees the first two parts, the probe the third, and only the scores the last.
TRAINING, VALIDATION, PROBE, TEST = (
    range(1, 21501),
    range(21501, 24001),
    range(24001, 27001),
    range(27001, 30001),
)


def folder(variable: str) -> Path:
    return Path(os.environ[variable]).resolve()


def table_file() -> Path:
    return folder("FACES") / "CelebAMask-HQ-attribute-anno.txt"


@cache
def _table() -> dict[str, np.ndarray]:
    _, header, *rows = (line.split() for line in table_file().read_text().splitlines())
    found = np.zeros((len(rows) + 1, len(header)), int)
    for name, *cells in rows:
        found[int(Path(name).stem)] = [each == "1" for each in cells]
    return dict(zip(header, found.T, strict=True))


@cache
def labels(groups: tuple[str, ...] = GROUPS) -> np.ndarray:
    """By a face's number: its value in each of the groups."""
    return np.stack([_table()[COLUMNS.get(each, each)] for each in groups], 1)


def having(part: range, group: str, value: int) -> np.ndarray:
    return np.array(part)[labels((group,))[part, 0] == value]


def pixels(numbers: np.ndarray) -> np.ndarray:
    return read([folder("FACES") / "out_highres" / f"{each}.jpg" for each in numbers], SIZE)


def settings_file(name: str, **data: object) -> str:
    HOME.mkdir(parents=True, exist_ok=True)
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in data.items()}
    (path := HOME / f"{name}.yaml").write_text(yaml.safe_dump({"extends": "CelebA_HQ", "data": plain}))
    return str(path)


def with_attributes(groups: tuple[str, ...] = GROUPS) -> str:
    partition = HOME / "partition.txt"
    path = settings_file(
        "attributes" if groups == GROUPS else "others",
        root=folder("FACES") / "out_highres",
        labels=table_file(),
        masks=None,
        partition=partition,
        attributes=list(groups),
    )
    partition.write_text(
        "".join(
            f"{each}.jpg {(each not in TRAINING) + (each >= PROBE.start)}\n" for each in range(1, TEST.stop)
        )
    )
    return path


def with_masks() -> str:
    """Its groups come from the masks."""
    root = folder("FACE_MASKS")
    return settings_file(
        "masks", root=root / "images", masks=root / "masks", labels=None, attributes=["eyeglasses", "hat"]
    )
