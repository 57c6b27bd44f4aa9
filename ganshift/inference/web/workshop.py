"""What the page's requests ask for, without any of its widgets."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ganshift.config import Settings
from ganshift.inference.applier import Applier
from ganshift.inference.outputs import output_suffix
from ganshift.inference.sources import Source, read_photo
from ganshift.inference.styles import Reference, StyleFactory
from ganshift.inference.translator import Style
from ganshift.labels.groups import Target
from ganshift.media import images
from ganshift.media.encoding import FORMATS, read_metadata, write_result
from ganshift.misc.errors import UserError
from ganshift.misc.files import safe_name
from ganshift.misc.sizes import round_to

KEEP, AS_REFERENCE = -1, -2  # what a group's menu offers beside its values
STYLES_SHOWN = 6
PREVIEW_SIDE, THUMBNAIL_SIDE = 1600, 256
BROWSERS_SHOW = ("JPEG", "MPO", "PNG", "WEBP")
LONGEST_NAME = 50  # characters for each of a download's stem and target
RESULTS_KEPT = 3  # for each open page, since a download may still be running
SIGNATURE = "ganshift"


class Choices(NamedTuple):
    photo: str
    reference: str | None
    """Only if the style is to come from it."""
    number: int | None
    """Of a random style. With neither, the style is the typical one."""
    strength: float
    values: tuple[int, ...]
    """For each group, a value's index, `KEEP` or `AS_REFERENCE`."""


class Answer(NamedTuple):
    before: Path
    after: Path
    download: Path
    styles: list[tuple[Path, str]]
    """Thumbnails of some random styles, with their numbers."""
    caption: str


def styles_beside(number: int) -> range:
    first = number - (number - 1) % STYLES_SHOWN
    return range(first, first + STYLES_SHOWN)


@dataclass(frozen=True)
class Workshop:
    applier: Applier
    settings: Settings
    folder: Path
    """The only one that is served. Uploads stay in it until the server stops."""

    def showable(self, upload: str) -> str:
        """The file itself if browsers show it, or else a PNG with its pixels, name and capture data."""
        path = Path(upload)
        picture = self._read(upload, crop_face=False).picture
        with images.opened(path) as image:
            if image.format in BROWSERS_SHOW:
                return upload
        copy = path.parent / "shown" / f"{path.stem}.png"
        write_result(copy, picture, read_metadata(path), SIGNATURE)
        return str(copy)

    def answer(self, choices: Choices, page: str) -> Answer:
        applier, crop_face = replace(self.applier, strength=choices.strength), self.settings.demo.crop_face
        source = self._read(choices.photo, crop_face)
        reference = self._read(choices.reference, crop_face) if choices.reference else None
        target = self._target(choices.values, reference)
        (style,) = self._styles(target, reference, _only(choices.number))
        result, folder = _translated(applier, source, style), self._new_folder(page)

        name = applier.translator.groups.name(target)
        if reference:
            origin, ending = "the reference's style", ["reference"]
        elif choices.number:
            origin, ending = f"style {choices.number}", [f"style{choices.number}"]
        else:
            origin, ending = "the typical style", []
        parts = Path(choices.photo).stem, name, *ending
        suffix = output_suffix(Path(choices.photo), self.settings.demo.format)
        fits = suffix in FORMATS and max(result.size) <= FORMATS[suffix].longest_side
        download = folder / safe_name(
            "-".join(p[:LONGEST_NAME] for p in parts) + (suffix if fits else ".png")
        )
        write_result(download, result, read_metadata(Path(choices.photo)), SIGNATURE)
        return Answer(
            _preview(source.whole, folder / "before.webp"),
            _preview(result, folder / "after.webp"),
            download,
            self._thumbnails(applier, source, target, styles_beside(choices.number or 1), folder),
            f"{name}, in {origin}, at strength {choices.strength:g}",
        )

    def translate(
        self, photo: str | None, reference: str | None, number: int | None, strength: float, *values: int
    ) -> Image.Image:
        """For programs that call the route `translate`. With `KEEP` everywhere, the reference decides."""
        if not photo:
            raise UserError("Add a picture first.")
        source, *others = (
            self._read(each, self.settings.demo.crop_face) for each in (photo, reference) if each
        )
        target = {group: value for group, value in enumerate(values) if value != KEEP}
        if values and not target and not reference:
            raise UserError("Choose a target, or add a reference.")
        (style,) = self._styles(target, next(iter(others), None), _only(number))
        return _translated(replace(self.applier, strength=strength), source, style)

    def forget(self, page: str) -> None:
        shutil.rmtree(self._home(page), ignore_errors=True)

    def _read(self, upload: str, crop_face: bool) -> Source:
        try:
            return read_photo(Path(upload), self.applier.translator.arch.classes, crop_face)
        except images.UnreadableImage as error:  # its own message has the server's path
            raise UserError(
                f"Cannot read {error.path.name}: {error.reason}. Choose a JPEG, PNG, WebP or TIFF picture of "
                f"up to {images.MOST_PIXELS // 10**6} megapixels."
            ) from error

    def _target(self, values: tuple[int, ...], reference: Source | None) -> Target:
        if AS_REFERENCE in values and not reference:
            raise UserError("This style has no reference to take the target from. Choose a target.")
        seen = self.applier.classified(reference) if reference and AS_REFERENCE in values else {}
        chosen = enumerate(values)
        target = {group: seen[group] if at == AS_REFERENCE else at for group, at in chosen if at != KEEP}
        if values and not target:
            raise UserError("Everything is set to stay as it is. Choose what to change.")
        return target

    def _styles(self, target: Target, reference: Source | None, numbers: range | None) -> list[Style]:
        return StyleFactory(self.applier, self.settings.train.seed).styles(
            self.applier.translator.groups.name(target) if target else None,
            [Reference("reference", reference)] if reference else None,
            {},
            numbers,
        )

    def _thumbnails(
        self, applier: Applier, source: Source, target: Target, numbers: range, folder: Path
    ) -> list[tuple[Path, str]]:
        """At the scale of training, which is quick whatever the working size."""
        small = Source(_shrunk(applier.as_in_training(source).picture, THUMBNAIL_SIDE))
        arch = applier.translator.arch
        quick = replace(
            applier, work_size=None if applier.translator.main.fixed_scale else min(arch.image_size)
        )
        results = quick.apply([small], [style.vector for style in self._styles(target, None, numbers)])
        return [
            (_preview(result.picture, folder / f"{numbers[at]}.webp"), f"Style {numbers[at]}")
            for _, at, result in results
        ]

    def _home(self, page: str) -> Path:
        return self.folder / "results" / safe_name(page)

    def _new_folder(self, page: str) -> Path:
        """Each result has an address of its own, so that no browser shows an old one from its cache."""
        (home := self._home(page)).mkdir(parents=True, exist_ok=True)
        for old in sorted(home.iterdir(), key=lambda each: -each.stat().st_mtime_ns)[RESULTS_KEPT - 1 :]:
            shutil.rmtree(old, ignore_errors=True)
        return Path(tempfile.mkdtemp(dir=home))


def _only(number: int | None) -> range | None:
    return range(number, number + 1) if number else None


def _translated(applier: Applier, source: Source, style: Style) -> Image.Image:
    if excess := applier.excess(source):
        raise UserError(f"The picture is too large: {excess}.")
    ((_, _, result),) = applier.apply([source], [style.vector])
    return source.made_whole(result.picture)


def _shrunk(picture: Image.Image, side: int) -> Image.Image:
    factor = min(1, side / max(picture.size))
    return images.resize(picture, round_to((picture.height * factor, picture.width * factor), 1))


def _preview(picture: Image.Image, path: Path) -> Path:
    _shrunk(picture, PREVIEW_SIDE).save(path, quality=90, method=0)
    return path
