"""Data that ships in the package. It is unpacked to a folder, and then read like any other."""

import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image


def unpack(name: str, home: Path) -> Path:
    folder = home / "builtin" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            with np.load(Path(__file__).with_name(f"{name}.npz")) as archive:
                for subfolder, images in archive.items():
                    (partial / subfolder).mkdir(parents=True)
                    for number, image in enumerate(images):
                        Image.fromarray(image).save(partial / subfolder / f"{number:04}.png")
            partial.rename(folder)
    return folder
