"""The user's own data set. Its items are written to a folder, and then read like any other's."""

import csv
import io
import json
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from torch import Tensor

from ganshift.config import Settings
from ganshift.media.conversion import as_picture
from ganshift.misc.console import Progress
from ganshift.misc.custom_code import TARGET, Part, build, user_code_errors
from ganshift.misc.errors import UserError
from ganshift.misc.files import cache_folder, digest, replacing, safe_name, write_text
from ganshift.runtime.hardware import Hardware

ITEMS = "It needs a length, and each item must be an image and its label."


def with_custom_dataset(settings: Settings) -> Settings:
    """Settings that say where the items now lie. Each start reads them all, and writes those that changed."""
    if not (part := settings.custom.dataset):
        return settings
    folder = cache_folder(settings.run.cache_dir) / "custom" / digest(sorted(part.items()))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        labels = _write_images(part, folder)
        if not labels:
            raise UserError(f"The data set {part[TARGET]} has no items.")
        places = {"data.root": folder / "images", "data.builtin": None}
        if any(labels.values()):
            write_text(folder / "labels.csv", _table(labels))
            places["data.labels"] = folder / "labels.csv"
    return settings.replace(places, "custom.dataset")


def _write_images(part: Part, folder: Path) -> dict[str, dict[str, str]]:
    """Gives each file's attributes. A domain is a subfolder."""
    Hardware().reseed(0)
    items, index = build(part), folder / "index.json"
    known = json.loads(index.read_text()) if index.exists() else {}
    index.unlink(missing_ok=True)  # if this is cut short, the next start trusts no file
    labels, digests = {}, {}
    with (
        user_code_errors(f"The data set {part[TARGET]} failed", ITEMS),
        Progress("Reading items", len(items)) as progress,
    ):
        for number in progress.track(range(len(items))):
            Hardware().reseed(number)
            image, label = items[number]
            named = isinstance(label, Mapping)
            name = f"{number:07}.png" if named else f"{safe_name(_word(label, items))}/{number:07}.png"
            picture = as_picture(_on_the_scale_of_bytes(image))
            labels[name] = {str(group): _word(value, None) for group, value in label.items()} if named else {}
            digests[name] = digest(picture.tobytes() + str(picture.size).encode())
            if known.get(name) != digests[name] or not (folder / "images" / name).exists():
                with replacing(folder / "images" / name, sync=False) as partial:
                    picture.save(partial, compress_level=1)
    for stale in set((folder / "images").rglob("*.png")) - {folder / "images" / name for name in digests}:
        stale.unlink()
    write_text(index, json.dumps(digests))
    return labels


def _on_the_scale_of_bytes(image: Any) -> Any:
    """torch's data sets give floats from 0 to 1, where the API's tensors start at -1."""
    if isinstance(image, Tensor) and image.is_floating_point():
        if image.min() < -0.01 or image.max() > 1.01:
            raise ValueError("an image's floats must lie between 0 and 1, so leave out any normalisation")
        return (255 * image).round().clamp(0, 255).byte()
    return image


def _word(label: Any, items: Any) -> str:
    """A number is a place in the data set's `classes`, if it has them."""
    label = label.item() if isinstance(label, Tensor | np.generic) else label
    return str(items.classes[label] if isinstance(label, Integral) and hasattr(items, "classes") else label)


def _table(labels: Mapping[str, Mapping[str, str]]) -> str:
    text, groups = io.StringIO(), dict.fromkeys(group for label in labels.values() for group in label)
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(["file", *groups])
    rows.writerows([name, *map(label.get, groups)] for name, label in labels.items())
    return text.getvalue()
