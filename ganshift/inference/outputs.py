"""Where `demo` writes, and how it knows an output that is done.

Each output carries a signature of all that decided it, so there is no list that a kill could damage.
It ends in marks of the input's content and place, so that an edited or a moved input still knows its own.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from PIL import Image

from ganshift.inference.naming import distinct
from ganshift.inference.translator import Style
from ganshift.labels.groups import Groups
from ganshift.media import video
from ganshift.media.encoding import FORMATS, SIGNED, Metadata, read_signature, write_result
from ganshift.media.images import UnreadableImage
from ganshift.misc.files import digest, replacing, safe_name
from ganshift.misc.own_files import ORIGIN_NAME, SHEET, SIGNED_MARK, demo_folders
from ganshift.misc.partial_files import remove_abandoned_below
from ganshift.storage.results import claim_results

GLIDE_FOLDER = "glide"
ANIMATION, VIDEO = ".gif", ".mp4"


class Original(NamedTuple):
    """An input."""

    path: Path
    content: str
    """Of it and its masks."""


@dataclass(frozen=True)
class Output:
    path: Path
    start: str = SIGNED
    marks: tuple[str, ...] = ()
    """Whatever has one of them in its signature was made from the same input."""

    @property
    def signature(self) -> str:
        return self.start + " ".join(self.marks)

    def holds_another_inputs_result(self) -> bool:
        found = self.found_signature()
        return bool(found and set(found.split()).isdisjoint(self.marks))

    def found_signature(self) -> str | None:
        """None where there is no file, and empty for a file that is not ganshift's."""
        if not self.path.exists():
            return None
        with suppress(UnreadableImage):
            text = (
                video.video_comment(self.path)
                if self.path.suffix.lower() == VIDEO
                else read_signature(self.path)
            )
            return text if text.startswith(SIGNED) else ""
        return ""

    def write(self, picture: Image.Image, metadata: Metadata) -> None:
        write_result(self.path, picture, metadata, self.signature)


class Outputs:
    def __init__(self, folder: Path, groups: Groups, styles: list[Style], options: object) -> None:
        """`options` is what decides every output alike."""
        self._folder, subfolders = folder, target_folders(groups, styles)
        self.subfolders = [subfolders[groups.name(style.target)] for style in styles]
        counts = Counter(self.subfolders)
        names = distinct(
            [f"{place}/{style.name}" for place, style in zip(self.subfolders, styles, strict=True)]
        )
        self._endings = [
            f"__{PurePath(name).name}" if counts[place] > 1 else ""
            for place, name in zip(self.subfolders, names, strict=True)
        ]
        self._styles = [
            digest((options, each.target, each.name, each.reference and digest(each.reference.tobytes())))
            for each in styles
        ]

    def each(self, stem: str, suffixes: Sequence[str], original: Original) -> list[Output]:
        """One per style and its suffix."""
        return [
            self._output(f"{place}/{stem}{ending}{suffix}", style, original)
            for place, ending, suffix, style in zip(
                self.subfolders, self._endings, suffixes, self._styles, strict=True
            )
        ]

    def glide(self, stem: str, original: Original) -> Output:
        return self._output(f"{GLIDE_FOLDER}/{stem}.gif", self._styles, original)

    def _output(self, name: str, style: object, original: Original) -> Output:
        place = str(original.path.resolve())
        with suppress(ValueError):  # on another drive
            place = os.path.relpath(place, self._folder.resolve())  # so that both can move together
        marks = (style, original.content), original.content, place
        return Output(self._folder / name, marks=tuple(map(digest, marks)))


def output_suffix(source: Path, format: str = "png") -> str:
    suffix = source.suffix.lower()
    if suffix == ANIMATION or suffix in video.SUFFIXES:
        return ANIMATION if suffix == ANIMATION else VIDEO
    if format == "same":
        return suffix if suffix in FORMATS else ".png"
    return f".{format}"


def target_folders(groups: Groups, styles: list[Style]) -> dict[str, str]:
    names = list(dict.fromkeys([*groups.names, *(groups.name(style.target) for style in styles)]))
    return dict(zip(names, distinct([SHEET, *map(safe_name, names)])[1:], strict=True))


def prepare_folder(
    folder: Path, names: list[str], written: list[str], origin: dict[str, object], overwrite: bool
) -> bool:
    """Says whether files without a signature may be replaced, as those from before signatures must be."""
    unsigned = (folder / ORIGIN_NAME.format(mode="demo")).exists() and not (folder / SIGNED_MARK).exists()
    own = {SHEET, *demo_folders(folder), *(each for each in written if not (folder / each).exists())}
    claim_results(folder, "demo", origin, names, overwrite)
    if not unsigned:
        with replacing(folder / SIGNED_MARK) as partial:
            partial.write_bytes(b"".join(os.fsencode(f"{each}\n") for each in sorted(own)))
    for name in names:
        remove_abandoned_below(folder / name)
    return overwrite or unsigned


def content_of(paths: Iterable[Path]) -> str:
    sums = []
    for path in paths:
        try:
            with path.open("rb") as file:
                sums.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise UnreadableImage(path, error.strerror or str(error)) from error
    return " ".join(sums)
