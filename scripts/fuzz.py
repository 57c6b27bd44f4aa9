"""Feeds damaged tables and model headers to their readers: `python -m scripts.fuzz [SECONDS] [SEED]`."""

import copy
import logging
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from PIL import Image

import ganshift
from ganshift.datasets.labelling import AttributeTable, read_partition
from ganshift.storage.tensor_file import Stored, read_tensor_file, write_tensor_file

IMAGES = [f"a/{number}.jpg" for number in range(6)]
TABLES = (
    "6\nHat Male\n" + "".join(f"{n}.jpg  {n % 2 * 2 - 1} {n // 3}\n" for n in range(6)),
    "file,hat,hair\r\n" + "".join(f'{n},{("no", "yes")[n % 2]},"a,{n % 3}"\r\n' for n in range(6)),
    "".join(f"{n}.jpg;{n % 3}\n" for n in range(6)),
)
PIECES = [
    each.encode() for each in (*',;\t "\n\r\0-.²/\\', "", "1e999", "nan", "9" * 5000, "\ufeff", "1.jpg")
] + [b"\xff"]
VALUES: list[Any] = [
    None,
    True,
    -1,
    0,
    1,
    3,
    4096,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    "a\0",
    "../..",
    [],
    [1],
    ["a", "a"],
    {},
]
MODELS = sorted(Path(__file__).parents[1].glob("tests/stored/*/model.safetensors"))


def try_table(chance: random.Random, path: Path) -> None:
    content = bytearray(chance.choice(TABLES).encode(chance.choice(("utf-8", "utf-8", "utf-16"))))
    for _ in range(chance.randint(1, 6)):
        at = chance.randrange(len(content) + 1)
        content[at : at + chance.choice((0, 1, 1, 8, 60))] = chance.choice(PIECES)
    path.write_bytes(content)
    if chance.random() < 0.3:
        read_partition(path, IMAGES)
        return
    table = AttributeTable(path, IMAGES, quietly=False)
    for name in table.names:
        table.is_label(name)
        table.column(name)


def try_model(chance: random.Random, path: Path) -> None:
    """With a checksum that fits, so that the damage is not caught by that alone."""
    stored = read_tensor_file(chance.choice(MODELS))
    header = {key: value for key, value in stored.header.items() if key != "checksum"}
    holder: Any = header
    key: Any = chance.choice(list(header))
    while isinstance(inner := holder[key], dict | list) and inner and chance.random() < 0.8:
        holder, key = inner, chance.choice(list(inner if isinstance(inner, dict) else range(len(inner))))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.copy(chance.choice(VALUES))
    write_tensor_file(path, "model", Stored(header, stored.tensors))
    model = ganshift.load(path)
    model.translate(Image.new("RGB", (9, 9)), {name: values[0] for name, values in model.groups.items()})


def main(seconds: int = 120, seed: int = 0) -> None:
    logging.disable()
    chance, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for attempt, share in ((try_table, 0.3), (try_model, 0.7)):
            end = time.monotonic() + share * seconds
            while time.monotonic() < end:
                try:
                    attempt(chance, Path(folder, "input"))
                    outcomes[f"{attempt.__name__}: read"] += 1
                except ganshift.UserError:
                    outcomes[f"{attempt.__name__}: refused"] += 1
    print(*(f"{name} {count}" for name, count in sorted(outcomes.items())), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
