"""Data that ships in the package. It is unpacked to a folder, and then read like any other."""

import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from ganshift.datasets.portraits import write_portraits


def places(name: str, home: Path) -> dict[str, Path]:
    """Where its images lie, and its labels and masks if it has any."""
    folder = unpack(name, home)
    if name == "shoes":
        return {"data.root": folder}
    return {
        "data.root": folder / "images",
        "data.labels": folder / "labels.csv",
        "data.masks": folder / "masks",
    }


def unpack(name: str, home: Path) -> Path:
    folder = home / "builtin" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            (_write_shoes if name == "shoes" else write_portraits)(partial)
            partial.rename(folder)
    return folder


def _write_shoes(folder: Path) -> None:
    with np.load(Path(__file__).with_name("shoes.npz")) as archive:
        for subfolder, images in archive.items():
            (folder / subfolder).mkdir(parents=True)
            for number, image in enumerate(images):
                Image.fromarray(image).save(folder / subfolder / f"{number:04}.png")
