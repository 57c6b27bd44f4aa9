"""What the page's requests ask for, without any of its widgets."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ganshift.config import Settings
from ganshift.inference.outputs import output_suffix
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.sources import Reader, Source
from ganshift.inference.styles import Reference, StyleFactory
from ganshift.inference.translator import Style
from ganshift.labels.groups import Target
from ganshift.media import images
from ganshift.media.pixels import Picture
from ganshift.media.writing import (
    FORMATS,
    SIGNED,
    read_metadata,
    read_signature,
    suffixes_for,
    write_picture,
    write_result,
)
from ganshift.misc.errors import UserError
from ganshift.misc.files import digest, safe_name
from ganshift.misc.sizes import Size, round_to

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
    pipeline: Pipeline
    factory: StyleFactory
    settings: Settings
    folder: Path
    """The only one that is served. Uploads stay in it until the server stops."""
    _originals: dict[str, Path] = field(default_factory=dict)
    """By the signature of the copy that the page shows in its place."""

    def showable(self, upload: str) -> str:
        """The file itself if browsers show it, or else a PNG with its looks and name."""
        path = Path(upload)
        picture = self._read(upload, crop_face=False).picture
        with suppress(images.UnreadableImage), images.opened(path) as image:
            if image.format in BROWSERS_SHOW:
                return upload
        copy, signature = path.parent / "shown" / f"{path.stem}.png", SIGNED + digest(upload)
        write_result(copy, picture.show(), read_metadata(path), signature)
        self._originals[signature] = path
        return str(copy)

    def answer(self, choices: Choices, page: str) -> Answer:
        pipeline = replace(self.pipeline.quick(), strength=choices.strength)
        crop_face = self.settings.demo.crop_face
        reference = self._read(choices.reference, crop_face) if choices.reference else None
        target = self._target(choices.values, reference)
        source = self._read(choices.photo, crop_face, [target])
        (style,) = self._styles(target, reference, _only(choices.number))
        result, folder = _translated(pipeline, source, style), self._new_folder(page)

        name = pipeline.translator.groups.name(target)
        if reference:
            origin, ending = "the reference's style", ["reference"]
        elif choices.number:
            origin, ending = f"style {choices.number}", [f"style{choices.number}"]
        else:
            origin, ending = "the typical style", []
        photo = self._original(choices.photo)
        stem = "-".join(each[:LONGEST_NAME] for each in (photo.stem, name, *ending))
        download = folder / safe_name(stem + self._suffix(photo, result))
        write_picture(download, result, read_metadata(photo), SIGNATURE)
        return Answer(
            _preview(source.whole, folder / "before.webp"),
            _preview(result, folder / "after.webp"),
            download,
            self._thumbnails(pipeline, source, target, styles_beside(choices.number or 1), folder),
            f"{name}, in {origin}, at strength {choices.strength:g}",
        )

    def translate(
        self, photo: str | None, reference: str | None, number: int | None, strength: float, *values: int
    ) -> Image.Image:
        """For programs that call the route `translate`. With `KEEP` everywhere, the reference decides."""
        if not photo:
            raise UserError("Add a picture first.")
        target = {group: value for group, value in enumerate(values) if value != KEEP}
        if values and not target and not reference:
            raise UserError("Choose a target, or add a reference.")
        crop_face = self.settings.demo.crop_face
        (style,) = self._styles(
            target, self._read(reference, crop_face) if reference else None, _only(number)
        )
        source = self._read(photo, crop_face, [style.target])
        return _translated(replace(self.pipeline, strength=strength), source, style).show()

    def forget(self, page: str) -> None:
        shutil.rmtree(self._home(page), ignore_errors=True)

    def _original(self, upload: str) -> Path:
        with suppress(images.UnreadableImage):
            return self._originals.get(read_signature(Path(upload)), Path(upload))
        return Path(upload)

    def _suffix(self, photo: Path, result: Picture) -> str:
        """The one that `--format` asks for, if it can hold the result."""
        asked, able = output_suffix(photo, self.settings.demo.format), suffixes_for(result.encoding)
        if "format" not in self.settings.demo.model_fields_set and read_metadata(photo).layout.needs_tiff:
            return ".tif"
        return asked if asked in able and max(result.size) <= FORMATS[asked].longest_side else able[0]

    def _read(self, upload: str, crop_face: bool, targets: list[Target] | None = None) -> Source:
        reader = Reader(self.pipeline.translator.arch, crop_face, self.factory.label, targets)
        try:
            return reader.read(self._original(upload))
        except images.UnreadableImage as error:  # its own message has the server's path
            raise UserError(
                f"Cannot read {error.path.name}: {error.reason}. Choose a JPEG, PNG, WebP or TIFF picture of "
                f"up to {images.MOST_PIXELS // 10**6} megapixels."
            ) from error

    def _target(self, values: tuple[int, ...], reference: Source | None) -> Target:
        if AS_REFERENCE in values and not reference:
            raise UserError("This style has no reference to take the target from. Choose a target.")
        seen = self.factory.classified(reference) if reference and AS_REFERENCE in values else {}
        chosen = enumerate(values)
        target = {group: seen[group] if at == AS_REFERENCE else at for group, at in chosen if at != KEEP}
        if values and not target:
            raise UserError("Everything is set to stay as it is. Choose what to change.")
        return target

    def _styles(self, target: Target, reference: Source | None, numbers: range | None) -> list[Style]:
        return self.factory.styles(
            self.pipeline.translator.groups.name(target) if target else None,
            [Reference("reference", reference)] if reference else None,
            {},
            numbers,
        )

    def _thumbnails(
        self, pipeline: Pipeline, source: Source, target: Target, numbers: range, folder: Path
    ) -> list[tuple[Path, str]]:
        """At the scale of training, which is quick whatever the working size."""
        translator, styles = pipeline.translator, self._styles(target, None, numbers)
        picture = source.as_in_training(translator.arch).picture
        image = pipeline.shrunk(picture, _within(picture.size, THUMBNAIL_SIDE))
        small = Source(picture._replace(raster=picture.encoding.decode(image)))
        quick = replace(
            pipeline, work_size=None if translator.main.fixed_scale else min(translator.arch.image_size)
        )
        results = (quick.finish(each, small, target) for _, _, each in quick.translate([small], styles))
        return [
            (_preview(result, folder / f"{number}.webp"), f"Style {number}")
            for number, result in zip(numbers, results, strict=True)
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


def _translated(pipeline: Pipeline, source: Source, style: Style) -> Picture:
    if excess := pipeline.excess(source):
        raise UserError(f"The picture is too large: {excess}.")
    return pipeline.apply(source, style)


def _within(size: Size, side: int) -> Size:
    factor = min(1, side / max(size))
    return round_to((size[0] * factor, size[1] * factor), 1)


def _preview(picture: Picture, path: Path) -> Path:
    images.resize(picture.show(), _within(picture.size, PREVIEW_SIDE)).save(path, quality=90, method=0)
    return path
