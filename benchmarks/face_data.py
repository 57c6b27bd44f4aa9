"""The public faces, which are for research only, and how the benchmarks divide them."""

import os
from pathlib import Path

import yaml

from benchmarks.setup import WORK

HOME, SIZE = WORK / "data" / "faces", 128
# By the faces' numbers. Defaults are chosen on those between the two.
TRAINING, TEST = range(1, 21501), range(27001, 30001)


def folder(variable: str) -> Path:
    return Path(os.environ[variable]).resolve()


def settings_file(name: str, **data: object) -> str:
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in data.items()}
    HOME.mkdir(parents=True, exist_ok=True)
    (path := HOME / f"{name}.yaml").write_text(yaml.safe_dump({"extends": "CelebA_HQ", "data": plain}))
    return str(path)


def with_attributes() -> str:
    """A run holds out the test faces, so that `eval` scores those."""
    root, partition = folder("FACES"), HOME / "partition.txt"
    labels = root / "CelebAMask-HQ-attribute-anno.txt"
    path = settings_file(
        "attributes", root=root / "out_highres", labels=labels, masks=None, partition=partition
    )
    parts = {each: 0 if each in TRAINING else 1 if each in TEST else 2 for each in range(1, TEST.stop)}
    partition.write_text("".join(f"{each}.jpg {part}\n" for each, part in parts.items()))
    return path


def with_masks() -> str:
    """Its groups come from the masks."""
    root = folder("FACE_MASKS")
    return settings_file(
        "masks", root=root / "images", masks=root / "masks", labels=None, attributes=["eyeglasses", "hat"]
    )
