"""How soon input past each limit is refused, and how long large input below the limits takes."""

import gzip
import json
import logging
import multiprocessing
import os
import resource
import struct
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tifffile
import torch
from PIL import Image

from ganshift.config import Settings
from ganshift.datasets.labelling import AttributeTable
from ganshift.datasets.opening import open_dataset
from ganshift.datasets.unpacking import unpack
from ganshift.media.reading import read_file
from ganshift.media.video import video_frames
from ganshift.misc.errors import UserError
from ganshift.settings.files import read_yaml
from ganshift.storage.model_file import load_model
from ganshift.storage.tensor_file import Stored, read_tensor_file, write_tensor_file

MEMORY_CAP = 4 * 2**30
ROWS, FILES = 200_000, 20_000
STORED_MODEL = Path(__file__).parents[1] / "tests/stored/version-2/model.safetensors"


def labels(path: Path, images: int = 2000) -> None:
    found = AttributeTable(path, [f"{number}.jpg" for number in range(images)], quietly=True)
    for name in found.names[:3]:
        found.column(name)


def huge_image(path: Path) -> None:
    Image.new("1", (8, 8)).save(path, "PNG")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 11_000, 11_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


def model_with(key: str, change: dict[str, Any]) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        stored = read_tensor_file(STORED_MODEL)
        header = json.loads(json.dumps(stored.header))
        del header["checksum"]
        write_tensor_file(path, "model", Stored(header | {key: header[key] | change}, stored.tensors))

    return write


def tiff(shape: tuple[int, ...], axes: str) -> Callable[[Path], object]:
    """Its pixels are a hole in the file."""
    options: dict[str, Any] = {
        "photometric": "minisblack",
        "metadata": {"axes": axes},
        "planarconfig": "contig" if "S" in axes else None,
    }
    return lambda path: tifffile.imwrite(path, shape=shape, dtype="uint16", **options)


def huge_frame(path: Path) -> None:
    path.write_bytes(b"YUV4MPEG2 W11000 H11000 F25:1 Cmono\nFRAME\n")
    os.truncate(path, path.stat().st_size + 11_000**2)


def zipped(members: int, size: int) -> Callable[[Path], None]:
    """Its list of members claims that size for each."""

    def write(path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.png", b"")
            archive.filelist[0].file_size = size
            archive.filelist *= members

    return write


def tarred(members: int, size: int) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        (member := tarfile.TarInfo("a.png")).size = size
        with gzip.open(path, "wb", 1) as archive:
            archive.writelines([member.tobuf()] * members)

    return write


def unpacked(path: Path) -> None:
    try:
        unpack(path, path.with_name("unpacked"))
    except ValueError as error:
        raise UserError(error) from error


def text(make: Callable[[], str]) -> Callable[[Path], object]:
    return lambda path: path.write_text(make())


PAST_LIMITS: dict[str, tuple[Callable[[Path], object], Callable[[Path], object]]] = {
    "pixels": (huge_image, read_file),
    "a frame's pixels": (huge_frame, lambda path: next(video_frames(path))),
    "TIFF pixels": (tiff((11_000, 11_000), "YX"), read_file),
    "TIFF bands": (tiff((2000, 2000, 33), "YXS"), read_file),
    "TIFF pages": (tiff((10_001, 64, 64), "ZYX"), read_file),
    "TIFF numbers": (tiff((513, 1024, 1024), "ZYX"), read_file),
    "zip members": (zipped(500_001, 0), unpacked),
    "zip size": (zipped(1, 2**50), unpacked),
    "tar members": (tarred(500_001, 0), unpacked),
    "tar size": (tarred(1, 2**50), unpacked),
    "table bytes": (text(lambda: "x" * 200_000_001), labels),
    "table rows": (text(lambda: "1.jpg,1\n" * 2_000_001), labels),
    "table columns": (text(lambda: ("a," * 2001 + "a\n") * 14_000), labels),
    "table cells": (text(lambda: ("1," * 100 + "1\n") * 300_001), labels),
    "values of a group": (text(lambda: "file,a\n" + "".join(f"{n}.jpg,v{n}\n" for n in range(1001))), labels),
    "YAML bytes": (text(lambda: "#" * 1_000_001), read_yaml),
    "YAML depth": (text(lambda: "[" * 500_000), read_yaml),
    "YAML values": (text(lambda: "- a\n" * 200_000), read_yaml),
    "YAML aliases": (
        text(lambda: "- &0 x" + "".join(f"\n- &{n + 1} [*{n}, *{n}]" for n in range(99))),
        read_yaml,
    ),
    "model header bytes": (model_with("data", {"name": "x" * 10**7}), load_model),
    "model sizes": (
        model_with("architecture", {"base_width": 4096, "max_width": 4096, "bottlenecks": 32}),
        load_model,
    ),
}


def seconds_to_refuse(path: Path) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    seconds = {}
    for name, (write, read) in PAST_LIMITS.items():
        write(path)
        began = time.process_time()
        try:
            read(path)
        except UserError:
            seconds[name] = time.process_time() - began
        assert name in seconds, f"{name} was accepted"
    return seconds


def seconds_for_rows(folder: Path, rows: int) -> float:
    lines = (
        f"{row}.jpg " + " ".join((" 1", "-1")[row >> bit % 8 & 1] for bit in range(40)) for row in range(rows)
    )
    (path := folder / "table.txt").write_text("\n".join([" ".join(f"a{at}" for at in range(40)), *lines]))
    began = time.process_time()
    labels(path, rows)
    return time.process_time() - began


def seconds_for_files(folder: Path, files: int) -> float:
    """Each has noise of its own, since copies would all be held out together."""
    for number in range(files):
        (domain := folder / str(files) / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((16, 16), 64).convert("RGB").save(domain / f"{number}.png")
    values = {
        "data.root": folder / str(files),
        "data.image_size": 16,
        "run.cache_dir": folder,
        "hardware.num_workers": 1,
    }
    began = time.process_time()
    open_dataset(Settings().replace(values))
    return time.process_time() - began


def measure(device: torch.device) -> dict[str, Any]:
    logging.disable()
    with tempfile.TemporaryDirectory() as name, multiprocessing.get_context("spawn").Pool(1) as pool:
        folder = Path(name)
        return {
            "refusals": pool.apply(seconds_to_refuse, (folder / "input",)),
            "rows": seconds_for_rows(folder, ROWS),
            "files": seconds_for_files(folder, FILES),
        }


def report(results: dict[str, Any]) -> str:
    slowest = sorted(results["refusals"].items(), key=lambda each: -each[1])
    (first, longest), (second, long), (_, others) = slowest[:3]
    return (
        f"Input past a [limit](architecture.md#limits) is refused within {others:.2f} s, but for "
        f"{second} ({long:.0f} s) and {first} ({longest:.0f} s). A table of {ROWS:,} rows is read in "
        f"{results['rows']:.0f} s, and {FILES:,} small images are cached in {results['files']:.0f} s.\n"
    )
