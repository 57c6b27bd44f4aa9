"""Which files `demo` reads, and how."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from ganshift.config import DemoSettings
from ganshift.inference.deep import UnfitRaster, as_reference
from ganshift.inference.finding import find_files, read_each
from ganshift.inference.sources import Source, read_lone_mask, read_photo
from ganshift.inference.stacks import read_pages
from ganshift.inference.styles import Reference
from ganshift.media import video
from ganshift.media.images import SUFFIXES, UnreadableImage
from ganshift.media.masks import MaskFiles, pair_masks
from ganshift.misc.errors import UserError
from ganshift.storage.model_file import Model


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
        if arch.formats and (demo.glide or demo.crop_face):
            raise UserError(
                "--glide and --crop_face work on 8-bit pictures, and this model's are deep. Drop them."
            )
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

    def read(self, path: Path) -> Source:
        classes = self.model.arch.classes
        if self.demo.input is None:
            return read_lone_mask(path, classes)
        return read_photo(path, classes, self.demo.crop_face, self.masks.get(path))

    def _paired(self, place: Path) -> dict[Path, MaskFiles]:
        paths, data = list(self.files.values()), self.model.data
        if place.is_file():
            if len(paths) > 1:
                raise UserError(
                    "--sem_demo is one mask, but there are several inputs. Give a folder of masks."
                )
            return {path: [(place, None)] for path in paths}
        names, classes = [path.as_posix() for path in paths], self.model.arch.classes
        return dict(
            zip(paths, pair_masks(place, names, classes, data.image_ending, data.mask_ending), strict=True)
        )


def read_references(place: Path, model: Model, crop_face: bool, outputs: list[Path]) -> Iterator[Reference]:
    files, arch = find_files(place, "--ref_demo", outputs), model.arch

    def read(path: Path) -> Source:
        if arch.needs_given_masks:
            return read_lone_mask(path, arch.classes)
        if not arch.formats:
            return read_photo(path, arch.classes, crop_face)
        try:
            return as_reference(read_pages(path)[0], arch)
        except UnfitRaster as error:
            raise UnreadableImage(path, error.reason) from error

    for stem, source in read_each(files, "Reading references", read):
        folders = files[stem].parents[: len(PurePath(stem).parts)]
        yield Reference(PurePath(stem).name, source, [folder.name for folder in folders])
