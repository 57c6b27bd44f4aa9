"""What the server's requests ask for, apart from HTTP."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple

from PIL import Image
from pydantic import Field

from ganshift.config import Section, Settings
from ganshift.config_types import FileFormat, Fraction
from ganshift.inference.outputs import output_suffix
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.regions import Region
from ganshift.inference.sources import Reader, Source
from ganshift.inference.styles import Reference, StyleFactory, asked_numbers
from ganshift.inference.translator import Style
from ganshift.labels.groups import Target
from ganshift.media.images import UnreadableImage, opened, resize
from ganshift.media.pixels import Picture
from ganshift.media.reading import read_layout
from ganshift.media.writing import FORMATS, TIFFS, read_metadata, suffixes_for, write_picture
from ganshift.misc.errors import UserError, listing
from ganshift.misc.sizes import Size, round_to

STYLES_SHOWN, LAST_STYLE = 6, 10**9
PREVIEW_SIDE, THUMBNAIL_SIDE = 1600, 256
SIGNATURE = "ganshift"


class Options(Section):
    """A request's query. What it leaves out is as the server's flags say."""

    target: str | None = None
    strength: Fraction | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    style: Annotated[int, Field(ge=0, le=LAST_STYLE)] | None = None
    """The number of a random style, or 0 for the typical one."""
    format: FileFormat | None = None


class Uploads(NamedTuple):
    image: Path
    reference: Path | None = None
    region: Path | None = None
    keep: Path | None = None


@dataclass(frozen=True)
class Service:
    pipeline: Pipeline
    factory: StyleFactory
    settings: Settings

    def __post_init__(self) -> None:
        if self.pipeline.translator.arch.needs_given_masks:
            raise UserError(
                "The page takes plain photos, and this model has no segmenter. Add one with --parts."
            )
        self.factory.require_learnt(self.given_target)

    @property
    def targets(self) -> list[Target]:
        direction = self.factory.only_direction
        return [{0: direction.target}] if direction else self.factory.translator.groups.each_target()

    @property
    def target_names(self) -> list[str]:
        return list(map(self.factory.translator.groups.name, self.targets))

    @property
    def given_target(self) -> Target:
        """By the server's flags, or the model's direction."""
        asked = self.settings.demo.target
        return self.factory.translator.groups.parse(asked) if asked else self.factory.usual_target

    @property
    def first_target(self) -> Target:
        """Where the page starts. The first value, such as `horse` or `no`, is the likelier source."""
        others = (each for each in self.targets[1::-1] if each != self.factory.label)
        return self.given_target or next(others, {})

    def translate(self, uploads: Uploads, options: Options) -> Path:
        """Writes the result beside the uploads."""
        pipeline, source, style = self._prepared(uploads, options)
        result = pipeline.apply(source, style)
        path = uploads.image.with_name(f"result{self._suffix(uploads.image, result, options)}")
        write_picture(path, result, read_metadata(uploads.image), SIGNATURE)
        return path

    def preview(self, uploads: Uploads, options: Options) -> tuple[Image.Image, list[Image.Image]]:
        """The result, and thumbnails of the random styles whose numbers lie around the chosen one."""
        pipeline, source, style = self._prepared(uploads, options)
        first = (max(1, options.style or 1) - 1) // STYLES_SHOWN * STYLES_SHOWN + 1
        seed, translator = self._seed(options), pipeline.translator
        styles = [translator.random_style(style.target, seed, first + at) for at in range(STYLES_SHOWN)]
        return _preview(pipeline.apply(source, style)), _thumbnails(pipeline, source, styles)

    def inspect(self, image: Path) -> tuple[Image.Image, Target]:
        """What an upload looks like, and what the model's classifier sees in it."""
        source = self._reader.read(image)
        return _preview(source.original), self.factory.classified(source) if self.factory.classifier else {}

    @property
    def _reader(self) -> Reader:
        return Reader(self.pipeline.translator.arch, self.settings.demo.crop_face, self.factory.label)

    def _seed(self, options: Options) -> int:
        return self.factory.seed if options.seed is None else options.seed

    def _prepared(self, uploads: Uploads, options: Options) -> tuple[Pipeline, Source, Style]:
        if uploads.region and uploads.keep:
            raise UserError("keep is the inverse of region. Give one of them.")
        style, mask = self._style(uploads.reference, options), uploads.region or uploads.keep
        region = Region.read(mask, keep=bool(uploads.keep), of=uploads.image) if mask else None
        source = replace(self._reader, targets=[style.target], region=region).read(uploads.image)
        if excess := self.pipeline.excess(source):
            raise UserError(f"The picture is too large: {excess}.")
        strength = self.pipeline.strength if options.strength is None else options.strength
        return replace(self.pipeline, strength=strength), source, style

    def _style(self, reference: Path | None, options: Options) -> Style:
        target = options.target or self.settings.demo.target
        is_told = reference and self.factory.classifier
        if self.targets and not (target or is_told or self.factory.usual_target):
            raise UserError(f"Give a target. The targets are: {listing(self.target_names, 40)}.")
        is_random = options.seed is not None or asked_numbers(self.settings) is not None
        number = int(is_random) if options.style is None else options.style
        (style,) = replace(self.factory, seed=self._seed(options)).styles(
            target,
            [Reference("reference", self._reader.read(reference))] if reference else None,
            {},
            range(number, number + 1) if number else None,
        )
        return style

    def _suffix(self, image: Path, result: Picture, options: Options) -> str:
        """The server's `--format` gives way to one that can hold the result, and a request's does not."""
        demo, name = self.settings.demo, image
        if not (options.format or "format" in demo.model_fields_set) and read_layout(image).needs_tiff:
            return TIFFS[0]
        with suppress(UnreadableImage), opened(image) as file:  # a plain body comes without a name
            name = image if image.suffix else image.with_suffix(f".{file.format}")
        asked = output_suffix(name, options.format or demo.format)
        able = [
            each for each in suffixes_for(result.encoding) if max(result.size) <= FORMATS[each].longest_side
        ]
        if asked not in able and options.format not in (None, "same"):
            raise UserError(f"Only {listing(able)} can hold this result. Ask for another format.")
        return asked if asked in able else able[0]


def _thumbnails(pipeline: Pipeline, source: Source, styles: list[Style]) -> list[Image.Image]:
    """At the scale of training, which is quick whatever the working size."""
    arch, is_fixed = pipeline.translator.arch, pipeline.translator.main.fixed_scale
    picture = source.as_in_training(arch).picture
    image = pipeline.shrunk(picture, _within(picture.size, THUMBNAIL_SIDE))
    small = Source(picture._replace(raster=picture.encoding.decode(image)))
    coarse = replace(pipeline, work_size=None if is_fixed else min(arch.image_size))
    return [
        coarse.finish(each, small, styles[at].target).show()
        for _, at, each in coarse.translate([small], styles)
    ]


def _within(size: Size, side: int) -> Size:
    factor = min(1, side / max(size))
    return round_to((size[0] * factor, size[1] * factor), 1)


def _preview(picture: Picture) -> Image.Image:
    return resize(picture.show(), _within(picture.size, PREVIEW_SIDE))
