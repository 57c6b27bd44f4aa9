"""Finding and reading the files that the user wants translated."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from ganshift.inference.naming import output_stems
from ganshift.media.images import SUFFIXES, UnreadableImage
from ganshift.misc.console import Progress, log
from ganshift.misc.errors import UserError
from ganshift.misc.files import walk

T = TypeVar("T")
Files = dict[str, Path]
"""By the relative path that their outputs get, without its suffix."""


def find_files(path: Path, flag: str, outputs: list[Path], suffixes: Collection[str] = SUFFIXES) -> Files:
    """Earlier `outputs` inside the folder are no inputs."""
    if not path.exists():
        raise UserError(f"{flag}: there is no file or folder {path}. Check the path.")
    if any(path.is_relative_to(place) or (path == place.parent and len(outputs) > 1) for place in outputs):
        raise UserError(f"{path} lies where outputs go, and they could replace it. Choose another --out.")
    root, names = (path, walk(path, suffixes)) if path.is_dir() else (path.parent, [path.name])
    if within := [place for place in outputs if place.is_relative_to(root) and place.exists()]:
        names = [name for name in names if not any(map((root / name).is_relative_to, within))]
    if existing := tuple(os.path.join(place.resolve(), "") for place in outputs if place.exists()):
        for name in names:
            if os.path.join(os.path.realpath(root / name), "").startswith(existing):
                raise UserError(f"{root / name} links to where outputs go. Choose another --out.")
    if not names:
        raise UserError(f"{flag}: {path} holds no images. JPEG, PNG, WebP, BMP, TIFF, GIF and AVIF are read.")
    return {stem: root / name for stem, name in zip(output_stems(names), names, strict=True)}


def read_each(files: Files, title: str, read: Callable[[Path], T]) -> Iterator[tuple[str, T]]:
    """Skips unreadable files, unless there is nothing else."""
    skipped = 0
    with Progress(title, len(files)) as progress:
        for stem, path in files.items():
            try:
                yield stem, read(path)
            except UnreadableImage as error:
                if (skipped := skipped + 1) == len(files):
                    raise UserError(f"{error} No readable image is left. Check the files.") from error
                log.warning(f"Skipped {error.path}: {error.reason}.")
            progress.advance()
