"""The files that `demo` reads, and one worker's part in translating them."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import NamedTuple

from PIL import Image

from ganshift.config import DemoSettings
from ganshift.inference import clips, slides
from ganshift.inference.outputs import (
    Original,
    Output,
    Outputs,
    clip_suffix,
    content_of,
    output_stems,
    output_suffix,
)
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.regions import Region
from ganshift.inference.sources import Reader, Source
from ganshift.inference.style_sheets import StyleSheet
from ganshift.inference.styles import Reference
from ganshift.inference.translator import Style
from ganshift.labels.classes import Classes
from ganshift.media import video
from ganshift.media.images import SUFFIXES, UnreadableImage, name_passed_over
from ganshift.media.masks import MaskFiles, pair_masks
from ganshift.media.pixels import Picture
from ganshift.media.rasters import Header
from ganshift.media.reading import read_file, read_header, read_layout
from ganshift.media.writing import (
    FORMATS,
    JPEG,
    TIFF,
    TIFFS,
    Format,
    Metadata,
    read_metadata,
    suffixes_for,
    write_picture,
    write_stacks,
)
from ganshift.misc.console import Progress, log, short_path
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import walk
from ganshift.storage.model_file import Model

Files = dict[str, Path]
"""By the relative path that their outputs get, without its suffix."""

LONGEST_NAME = 255


@dataclass
class Inputs:
    demo: DemoSettings
    model: Model
    outputs: list[Path]
    """Places that hold no inputs."""

    def __post_init__(self) -> None:
        demo, arch = self.demo, self.model.arch
        if demo.mask and not arch.takes_masks:
            raise UserError("This model edits photos directly, and has no use for --sem_demo. Drop the flag.")
        masks = find_files(demo.mask, "--sem_demo", self.outputs) if demo.mask else {}
        if demo.input is None and not (masks and arch.through_masks):
            raise UserError("Name the image, video or folder to translate with --rgb_demo.")
        if arch.needs_given_masks and not masks:
            raise UserError("This model has no segmenter. Give the inputs' masks with --sem_demo.")
        self.files = (
            find_files(demo.input, "--rgb_demo", self.outputs, SUFFIXES | video.SUFFIXES)
            if demo.input
            else masks
        )
        self.masks = self._paired(demo.mask) if demo.mask and demo.input else {}
        self._regions = self._with_regions(place) if (place := demo.region or demo.keep) else {}

    def region_of(self, path: Path) -> Region | None:
        if not self._regions:
            return None
        if not self._regions[path]:
            raise UnreadableImage(path, f"{self._region_flag} has no mask of that name")
        return Region.read(self._regions[path][0][0], keep=bool(self.demo.keep), of=path)

    def content_of(self, path: Path) -> str:
        masks = [*self.masks.get(path, ()), *self._regions.get(path, ())]
        return content_of([path, *(mask for mask, _ in masks)])

    @property
    def _region_flag(self) -> str:
        return "--keep" if self.demo.keep else "--region"

    def _with_regions(self, place: Path) -> dict[Path, MaskFiles]:
        if self.demo.region and self.demo.keep:
            raise UserError("--keep is the inverse of --region. Give one of them.")
        if not self.demo.input:
            raise UserError(f"{self._region_flag} keeps a part of a photo. Name that with --rgb_demo.")
        find_files(place, self._region_flag, self.outputs)  # for its checks
        return self._masks_in(place, Classes())

    def _paired(self, place: Path) -> dict[Path, MaskFiles]:
        if place.is_file() and len(self.files) > 1:
            raise UserError("--sem_demo is one mask, but there are several inputs. Give a folder of masks.")
        data = self.model.data
        return self._masks_in(place, self.model.arch.classes, data.image_ending, data.mask_ending)

    def _masks_in(self, place: Path, classes: Classes, *endings: str) -> dict[Path, MaskFiles]:
        """Of each input. One file serves them all."""
        paths = list(self.files.values())
        if place.is_file():
            return {path: [(place, None)] for path in paths}
        names = [path.as_posix() for path in paths]
        return dict(zip(paths, pair_masks(place, names, classes, *endings), strict=True))


def read_references(place: Path, reader: Reader, outputs: list[Path]) -> Iterator[Reference]:
    """Skips unreadable files, unless there is nothing else."""
    files, skipped = find_files(place, "--ref_demo", outputs), 0
    with Progress("Reading references", len(files)) as progress:
        for stem, path in progress.track(files.items()):
            try:
                source = reader.lone_mask(path) if reader.arch.needs_given_masks else reader.read(path)
            except UnreadableImage as error:
                if (skipped := skipped + 1) == len(files):
                    raise UserError(f"{error} No readable image is left. Check the files.") from error
                log.warning(f"Skipped {error.path}: {error.reason}.")
                continue
            folders = path.parents[: len(PurePath(stem).parts)]
            yield Reference(PurePath(stem).name, source, [folder.name for folder in folders])


def find_files(path: Path, flag: str, outputs: list[Path], suffixes: Collection[str] = SUFFIXES) -> Files:
    """Earlier `outputs` inside the folder are no inputs."""
    if not path.exists():
        raise UserError(f"{flag}: there is no file or folder {path}. Check the path.")
    if any(path.is_relative_to(place) or (path == place.parent and len(outputs) > 1) for place in outputs):
        raise UserError(f"{path} lies where outputs go, and they could replace it. Choose another --out.")
    root, names = (path, walk(path)) if path.is_dir() else (path.parent, [path.name])
    if within := [place for place in outputs if place.is_relative_to(root) and place.exists()]:
        names = [name for name in names if not any(map((root / name).is_relative_to, within))]
    if path.is_dir():
        name_passed_over(path, names, suffixes)
        names = [name for name in names if PurePath(name).suffix.lower() in suffixes]
    if existing := tuple(os.path.join(place.resolve(), "") for place in outputs if place.exists()):
        for name in names:
            if os.path.join(os.path.realpath(root / name), "").startswith(existing):
                raise UserError(f"{root / name} links to where outputs go. Choose another --out.")
    if not names:
        raise UserError(f"{flag}: {path} holds no images. docs/data.md lists the formats that are read.")
    return {stem: root / name for stem, name in zip(output_stems(names), names, strict=True)}


class Plan(NamedTuple):
    outputs: list[Output]
    header: Header | None
    """None for an animation or a video."""


class Task(NamedTuple):
    stem: str
    missing: dict[int, Output]
    """By the index of the style."""
    on_sheet: bool
    metadata: Metadata = Metadata()


@dataclass
class Tally:
    written: int = 0
    already_done: int = 0
    replaced: int = 0
    skipped: list[str] = field(default_factory=list)


@dataclass
class Job:
    pipeline: Pipeline
    reader: Reader
    styles: list[Style]
    inputs: Inputs
    outputs: Outputs
    sheet: StyleSheet
    replaces_any: bool
    tally: Tally = field(default_factory=Tally)
    _plans: dict[str, Plan] = field(default_factory=dict)

    def in_the_way(self, stems: list[str]) -> list[Path]:
        """The outputs that hold the results of other inputs."""
        with Progress("Checking", len(stems)) as progress:
            for stem in progress.track(stems):
                with suppress(UnreadableImage):  # `run` reports it
                    self._plans[stem] = self._plan(stem)
        outputs = (output for plan in self._plans.values() for output in plan.outputs)
        return [output.path for output in outputs if output.holds_another_inputs_result()]

    def run(self, stems: list[str], sheet_rows: int) -> Tally:
        with Progress("Translating", len(stems)) as progress:
            for batch in self.pipeline.batches(self._stills(progress.track(stems), sheet_rows)):
                tasks, sources = zip(*batch, strict=True)
                for index, style, translation in self.pipeline.translate(sources, self.styles):
                    task, source = tasks[index], sources[index]
                    result = self.pipeline.finish(translation, source, self.styles[style].target)
                    whole = self.pipeline.completed(result, source, self.styles[style])
                    if output := task.missing.get(style):
                        write_picture(output.path, whole, task.metadata, output.signature)
                        self.tally.written += 1
                    if task.on_sheet:
                        self.sheet.add(
                            task.stem, task.stem, *_shown(source, result, whole), translation.masks
                        )
        return self.tally

    def _stills(self, stems: Iterator[str], sheet_rows: int) -> Iterator[tuple[Task, Source]]:
        """What goes through a batch, for its outputs or the sheet. All else is made on the way."""
        for stem in stems:
            try:
                found = self._prepare(stem, self.inputs.files[stem], on_sheet=sheet_rows > 0)
            except UnreadableImage as error:
                self.tally.skipped.append(f"{error.path}: {error.reason}")
                continue
            sheet_rows -= 1
            if found:
                yield found

    def _plan(self, stem: str) -> Plan:
        demo, path = self.inputs.demo, self.inputs.files[stem]
        original = Original(path, self.inputs.content_of(path))
        clip = clip_suffix(path)
        header = None if clip else read_header(path) if demo.input else Header()
        if header and (header.pages > 1 or header.is_slide) and (demo.mask or demo.glide or demo.crop_face):
            what = "is a slide" if header.is_slide else "has several pages"
            raise UnreadableImage(path, f"it {what}, which --sem_demo, --glide and --crop_face cannot take")
        if header and header.is_slide and (demo.region or demo.keep):
            raise UnreadableImage(path, "it is a slide, which --region and --keep cannot take")
        if not header:
            outputs = self.outputs.each(stem, [clip or ""] * len(self.styles), original)
        elif demo.glide:
            outputs = [self.outputs.glide(stem, original)]
        else:
            outputs = self._outputs_of_still(stem, header, original)
        if any(len(os.fsencode(output.path.name)) > LONGEST_NAME for output in outputs):
            raise UnreadableImage(path, "its output's name would be too long")
        return Plan(outputs, header)

    def _outputs_of_still(self, stem: str, header: Header, original: Original) -> list[Output]:
        """A lossless format gives way to one that can hold the result, but a lossy one was a choice."""
        demo, is_picture = self.inputs.demo, header.pages == 1 and not header.is_slide
        suffix = output_suffix(original.path, demo.format)
        if "format" not in demo.model_fields_set and read_layout(original.path).needs_tiff:
            suffix = TIFFS[0]
        encodings = (self.pipeline.encoding_of(style.target) for style in self.styles)
        able = [suffixes_for(each) if is_picture else TIFFS for each in encodings]
        may_give_way = demo.format not in ("jpg", "webp")
        suffixes = [each[0] if may_give_way and suffix not in each else suffix for each in able]
        outputs = self.outputs.each(stem, suffixes, original)
        for output, fitting in zip(outputs, able, strict=True):
            if output.path.suffix.lower() not in fitting:
                raise UnreadableImage(original.path, f"only {listing(fitting)} can hold its result")
        return outputs

    def _prepare(self, stem: str, path: Path, on_sheet: bool) -> tuple[Task, Source] | None:
        outputs, header = self._plans.pop(stem) if stem in self._plans else self._plan(stem)
        demo, missing = self.inputs.demo, self._missing(outputs, path)
        if not missing and not on_sheet:
            return None
        if demo.mask and not header:
            raise UnreadableImage(path, "--sem_demo serves only still images")
        reader = replace(self.reader, region=self.inputs.region_of(path))
        source = self._within_limits(self._first_picture(path, header, reader), path)
        if header and header.pages == 1 and not (header.is_slide or demo.glide):
            metadata = read_metadata(path)
            for name in {output.path.suffix.lower() for output in missing.values()}:
                _check_format(path, source.whole, metadata, FORMATS[name])
            return Task(stem, missing, on_sheet, metadata), source
        for index, output in missing.items():
            style = self.styles[index]
            if not header:
                clips.translate_clip(path, source, output, style, self.pipeline, reader)
            elif demo.glide:
                clips.glide(source, output, self.styles, self.pipeline)
            elif header.is_slide:
                slides.translate_slide(path, output, style, self.pipeline, reader)
            else:
                pages = (self._within_limits(each, path) for each in reader.pages(read_file(path)))
                results = (self.pipeline.apply(each, style) for each in pages)
                write_stacks(output.path, results, read_layout(path), output.signature)
            self.tally.written += 1
        return (Task(stem, {}, on_sheet), source) if on_sheet else None

    def _first_picture(self, path: Path, header: Header | None, reader: Reader) -> Source:
        demo = self.inputs.demo
        if not header:
            return clips.as_source(clips.first_frame(path), path, reader)
        if header.is_slide:
            return slides.middle(path, reader)
        source = reader.read(path, self.inputs.masks.get(path)) if demo.input else reader.lone_mask(path)
        return replace(source, is_frame=demo.glide)

    def _within_limits(self, source: Source, path: Path) -> Source:
        if excess := self.pipeline.excess(source):
            raise UnreadableImage(path, excess)
        return source

    def _missing(self, outputs: list[Output], source: Path) -> dict[int, Output]:
        found = [output.found_signature() for output in outputs]
        if "" in found and not self.replaces_any:
            foreign = outputs[found.index("")].path
            raise UnreadableImage(
                source, f"ganshift did not write {foreign}, and needs --overwrite to replace it"
            )
        missing = {at: output for at, output in enumerate(outputs) if found[at] != output.signature}
        self.tally.already_done += len(outputs) - len(missing)
        self.tally.replaced += sum(found[at] is not None for at in missing)
        return missing


def _shown(source: Source, result: Picture, whole: Picture) -> tuple[Image.Image, Image.Image]:
    """Before and after, for the sheet. Without a region, a cropped face stands for its photo."""
    if source.region is None:
        return source.show(source.picture), source.show(result)
    return source.original.show(), whole.show()


def _check_format(path: Path, picture: Picture, metadata: Metadata, kind: Format) -> None:
    if max(picture.size) > kind.longest_side:
        raise UnreadableImage(
            path, f"{kind.name} holds at most {kind.longest_side:,} px a side; use --format png"
        )
    if kind is not TIFF and metadata.layout.needs_tiff:
        log.warning(
            f"{kind.name} cannot hold the map coordinates, axes or no-data value of {short_path(path)}."
        )
    if kind is JPEG and picture.encoding.is_plain and (picture.raster[..., 3:] < 255).any():
        log.warning(f"JPEG has no transparency, so the result of {short_path(path)} is laid on white.")
