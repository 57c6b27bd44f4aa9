"""Rebuilds ganshift/datasets/shoes.npz from Debian's package dataset-fashion-mnist."""

import gzip
import sys
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = {"sandal": 5, "sneaker": 7, "boot": 9}
SPLITS = {"train": ("train", 1000), "val": ("t10k", 100)}


def read_shoes(folder: Path, split: str) -> dict[str, np.ndarray]:
    """Every image of the three classes, padded to 32 px."""

    def read(name: str, header: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    images = np.pad(read("images-idx3", 16).reshape(-1, 28, 28), ((0, 0), (2, 2), (2, 2)))
    labels = read("labels-idx1", 8)
    return {name: images[labels == number] for name, number in CLASSES.items()}


if __name__ == "__main__":
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else DEBIAN_FOLDER
    arrays = {
        f"{ours}/{name}": images[:count]
        for ours, (theirs, count) in SPLITS.items()
        for name, images in read_shoes(source, theirs).items()
    }
    np.savez_compressed(
        Path(__file__).parents[1] / "ganshift/datasets/shoes.npz", allow_pickle=False, **arrays
    )
