"""Where `demo` writes, and how it knows an output that is done.

Each output carries a signature of all that decided it, so there is no list that a kill could damage.
It ends in marks of the input's content and place, so that an edited or a moved input still knows its own.
"""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from posixpath import splitext
from typing import NamedTuple

from ganshift.config import DemoSettings, OutputSettings
from ganshift.inference.translator import Style
from ganshift.labels.groups import Groups
from ganshift.media import images, video
from ganshift.media.images import UnreadableImage
from ganshift.media.reading import read_header
from ganshift.media.tiff import is_tiff
from ganshift.media.writing import ANIMATIONS, FORMATS, SIGNED, read_signature
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import digest, remove_abandoned_below, replacing, safe_name, safe_path
from ganshift.misc.run_paths import SHEET, SIGNED_MARK, demo_folders
from ganshift.storage.results import claim_results, hold

GLIDE_FOLDER = "glide"
GIF, VIDEO = ".gif", ".mp4"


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


class LoneOutput(Outputs):
    """`--out result.jpg`. No folder's note names its model and seed, so its signature begins with them."""

    def __init__(
        self, path: Path, groups: Groups, styles: list[Style], origin: object, options: object
    ) -> None:
        super().__init__(path.parent, groups, styles, (origin, options))
        self.path, self._origin = path, SIGNED + digest(origin)

    def claim(self, sources: list[Path], demo: DemoSettings, output: OutputSettings) -> None:
        """Refuses a command with several results, or with one that this file cannot or may not hold."""
        path, suffix = self.path, self.path.suffix.lower()
        kind = clip_suffix(sources[0])
        glides = demo.glide and not kind
        if (count := len(sources) * (1 if glides else len(self.subfolders))) > 1:
            raise UserError(
                f"--out names one file, but this command makes {count} results. Name a folder, or give one "
                "input with one --target and one style."
            )
        fitting = [VIDEO] if kind == VIDEO else ANIMATIONS if kind or glides else list(FORMATS)
        if suffix not in fitting:
            raise UserError(f"This result cannot be written as {suffix}. End --out in {listing(fitting)}.")
        asked = FORMATS.get(output_suffix(sources[0], demo.format))
        if "format" in demo.model_fields_set and not (kind or glides) and asked is not FORMATS[suffix]:
            raise UserError(f"--format {demo.format} contradicts --out {path.name}. Drop --format.")
        hold(path.with_name(f".ganshift-{digest(path.name)}.lock"), path, shared=False)
        found = Output(path).found_signature()
        if found is not None and not found.startswith(self._origin) and not output.overwrite:
            raise UserError(
                f"{path} exists, and was not made by this model and seed. Choose another --out, or pass "
                "--overwrite to replace it."
            )

    def _output(self, name: str, style: object, original: Original) -> Output:
        return replace(super()._output(name, style, original), path=self.path, start=f"{self._origin} ")


def names_a_file(place: Path) -> bool:
    return place.suffix.lower() in images.SUFFIXES | video.SUFFIXES and not place.is_dir()


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def clip_suffix(source: Path) -> str | None:
    """Of the result of a video or an animation."""
    if is_video(source):
        return VIDEO
    with suppress(UnreadableImage):  # reading it will say why
        if (suffix := source.suffix.lower()) == GIF or read_header(source).is_animation:
            return suffix if suffix in ANIMATIONS else ".png"
    return None


def output_suffix(source: Path, format: str) -> str:
    """Of the result of a still."""
    if format != "same":
        return f".{format}"
    return suffix if (suffix := source.suffix.lower()) in FORMATS else ".tif" if is_tiff(source) else ".png"


def target_folders(groups: Groups, styles: list[Style]) -> dict[str, str]:
    names = list(dict.fromkeys([*groups.names, *(groups.name(style.target) for style in styles)]))
    return dict(zip(names, distinct([SHEET, *map(safe_name, names)])[1:], strict=True))


def prepare_folder(
    folder: Path, names: list[str], written: list[str], origin: dict[str, object], overwrite: bool
) -> None:
    """`names` are all that the command could write there, and `written` the subfolders that it will."""
    own = {SHEET, *demo_folders(folder), *(each for each in written if not (folder / each).exists())}
    claim_results(folder, "demo", origin, names, overwrite)
    with replacing(folder / SIGNED_MARK) as partial:
        partial.write_bytes(b"".join(os.fsencode(f"{each}\n") for each in sorted(own)))
    for name in names:
        remove_abandoned_below(folder / name)


def content_of(paths: Iterable[Path]) -> str:
    sums = []
    for path in paths:
        try:
            with path.open("rb") as file:
                sums.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise UnreadableImage(path, error.strerror or str(error)) from error
    return " ".join(sums)


def output_stems(paths: Sequence[str]) -> list[str]:
    """Relative paths without their suffixes. Those that would then collide keep them."""
    whole = list(map(safe_path, paths))
    stems = [splitext(path)[0] for path in whole]
    counts = Counter(map(_folded, stems))
    return distinct(
        [stem if counts[_folded(stem)] == 1 else path for stem, path in zip(stems, whole, strict=True)]
    )


def distinct(names: Sequence[str]) -> list[str]:
    """Numbers the repeats, counting as such names that differ only in case or Unicode form."""
    wanted = set(map(_folded, names))
    repeats: Counter[str] = Counter()
    results = []
    for name in names:
        key, result = _folded(name), name
        repeats[key] += 1
        while repeats[key] > 1 and _folded(result := f"{name}~{repeats[key]}") in wanted:
            repeats[key] += 1
        results.append(result)
    return results


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
