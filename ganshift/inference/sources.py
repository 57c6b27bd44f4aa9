"""The user's files as the pipeline takes them: page by page, with their masks, and cropped to the face."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from ganshift.config_types import MATTE, Form, PixelFormat
from ganshift.inference.detail import on_white
from ganshift.inference.mask_translator import BLANK
from ganshift.inference.regions import Region, blended
from ganshift.inference.scales import working_size
from ganshift.labels.groups import Target
from ganshift.media import faces
from ganshift.media.images import UnreadableImage, fit
from ganshift.media.masks import MaskFiles, fit_mask, read_mask
from ganshift.media.pixels import Colour, Encoding, Levels, OneHot, Picture, check_range
from ganshift.media.rasters import by_band, filled, gaps_of, with_gaps
from ganshift.media.reading import Contents, read_file
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError, listing
from ganshift.misc.sizes import Box
from ganshift.models.architecture import Architecture

NO_FACE = "it shows no face. To edit it whole, set demo.crop_face=false (in Python, crop_face=False)"
SEAM = 0.03


@dataclass(frozen=True)
class Source:
    picture: Picture
    mask: Image.Image | None = None
    cut_from: tuple[Picture, Box] | None = None
    has_photo: bool = True
    """A lone mask has only a `BLANK` one."""
    gaps: np.ndarray | None = None
    """Where the whole picture had no values before it was filled."""
    region: np.ndarray | None = None
    """How much of each pixel of the whole picture is translated, in bytes."""
    is_frame: bool = False
    """Of a video, an animation or a glide."""
    more_faces: tuple[Box, ...] = ()
    """Those to edit after the one that it is cut to."""

    @property
    def whole(self) -> Picture:
        return self.cut_from[0] if self.cut_from else self.picture

    def cut_to(self, box: Box) -> "Source":
        """Past the picture, its edge repeats."""
        picture, (left, top, right, bottom) = self.picture, box
        mask = self.mask and self.mask.resize(picture.size[::-1], Image.Resampling.NEAREST).crop(box)
        rows = picture.raster.take(range(top, bottom), 0, mode="clip")
        part = Picture(rows.take(range(left, right), 1, mode="clip"), picture.encoding)
        return replace(self, picture=part, mask=mask, cut_from=(picture, box))

    def cut_to_faces(self, boxes: Sequence[Box]) -> "Source":
        """A mask that the user gave is one face's."""
        return replace(self.cut_to(boxes[0]), more_faces=() if self.mask else tuple(boxes[1:]))

    def show(self, picture: Picture) -> Image.Image:
        """Its own picture or a result, without what was filled in."""
        return (picture if self.cut_from else self.made_whole(picture)).show()

    def made_whole(self, result: Picture) -> Picture:
        """With the input's gaps."""
        return Picture(with_gaps(self._pasted(result).raster, self.gaps), result.encoding)

    def _pasted(self, result: Picture) -> Picture:
        """With a soft seam. Where the result is a mask, all around it is the first class."""
        if not self.cut_from:
            return result
        (whole, box), face = self.cut_from, result.show()
        if isinstance(result.encoding, OneHot):
            image = face.crop((-box[0], -box[1], whole.size[1] - box[0], whole.size[0] - box[1]))
        else:
            seam, inside = round(SEAM * face.width), Image.new("L", face.size)
            ImageDraw.Draw(inside).rectangle((seam, seam, face.width - 1 - seam, face.height - 1 - seam), 255)
            image = whole.show()
            image.paste(face.convert(image.mode), box, inside.filter(ImageFilter.BoxBlur(seam)))
        return Picture(np.atleast_3d(np.asarray(image)), result.encoding)

    @property
    def original(self) -> Picture:
        """The whole picture, with its gaps."""
        return Picture(with_gaps(self.whole.raster, self.gaps), self.whole.encoding)

    def completed(self, result: Picture) -> Picture:
        """Made whole, and with the input's own pixels outside the region."""
        whole = self.made_whole(result)
        return whole if self.region is None else blended(self.whole, whole, self.region)

    def within(self, region: Region | None, name: Path) -> "Source":
        return replace(self, region=region.fitted(self.whole.size, name)) if region else self

    def as_in_training(self, arch: Architecture) -> "Source":
        """A model that learnt from crops reads a reference from one too: the middle."""
        if not arch.load_size:
            return self
        height, width = self.picture.size
        factor = height / working_size((height, width), arch.image_size, arch.load_size)[0]
        rows, columns = (max(1, round(side * factor)) for side in arch.image_size)
        left, top = max(0, width - columns) // 2, max(0, height - rows) // 2
        return self.cut_to((left, top, min(width, left + columns), min(height, top + rows)))

    def fitted(self, arch: Architecture) -> tuple[Tensor, Tensor | None]:
        """Its image and its mask at the model's size, made as those of training were."""
        seen, size = self.as_in_training(arch), arch.image_size
        picture, mask = seen.picture, torch.tensor(fit_mask(seen.mask, size))[None] if seen.mask else None
        if isinstance(picture.encoding, Colour) and picture.size != size and arch.channels != MATTE:
            return Colour(arch.channels).encode(np.atleast_3d(np.asarray(fit(picture.show(), size)))), mask
        values = on_white(picture.encode(), arch.channels)[0].movedim(0, 2).numpy()
        return torch.from_numpy(by_band(lambda band: fit(band, size), values)).movedim(2, 0)[None], mask


@dataclass(frozen=True)
class Reader:
    arch: Architecture
    crop_face: bool | None = None
    label: Target | None = None
    """What the sources show, as far as the user has said."""
    targets: Sequence[Target] | None = None
    """What they are to become, which may tell what they are. References have none."""
    half: int | None = None
    """Which of two images side by side is the input, if files hold such pairs."""
    region: Region | None = None

    def read(self, path: Path, mask: MaskFiles | None = None) -> Source:
        """The first page."""
        if mask == []:
            raise UnreadableImage(path, "--sem_demo has no mask of that name")
        source = next(self.pages(contents := read_file(path), checks=self.targets is not None))
        if len(contents.pages) > 1:  # a view would keep its whole stack in memory
            source = replace(source, picture=source.picture._replace(raster=source.picture.raster.copy()))
        source = replace(source, mask=read_mask(mask, self.arch.classes, path)) if mask else source
        return self.on_faces(source, path)

    def on_faces(self, source: Source, name: Path) -> Source:
        if not self.seeks_faces(source.picture):
            return source
        if boxes := self.faces_in(source.picture):
            return source.cut_to_faces(boxes)
        if self.arch.model.framing:
            raise UnreadableImage(name, NO_FACE)
        log.warning(f"Found no face in {short_path(name)}, so all of it is used.")
        return source

    def seeks_faces(self, picture: Picture) -> bool:
        """A model of faces does so unless the picture is framed as its training images were."""
        if self.crop_face is not None or not (framing := self.arch.model.framing):
            return bool(self.crop_face)
        return not faces.is_framed(picture.show(), faces.Framing(*framing), self.arch.image_size)

    def faces_in(self, picture: Picture) -> list[Box]:
        """With `crop_face`, only the largest."""
        if framing := self.arch.model.framing:
            boxes = faces.find_faces(picture.show(), faces.Framing(*framing), self.arch.image_size)
        else:
            usual = faces.find_faces(picture.show(), faces.USUAL, (1, 1))
            boxes = [faces.moved_within(each, picture.size) for each in usual]
        return boxes[:1] if self.crop_face else boxes

    def pages(
        self, contents: Contents, windows: Sequence[np.ndarray] = (), *, checks: bool = False
    ) -> Iterator[Source]:
        """A file's own, or these `windows` of a slide. One call for each input `checks` its values."""
        path, header, rasters = contents.path, contents.header, windows or contents.pages
        if self.arch.formats and not header.plain:
            yield from self.sources(list(map(self._input_half, rasters)), path, checks=checks)
            return
        for number, raster in enumerate(map(contents.in_colour, rasters)):
            if checks and not (header.plain or number):
                log.warning(f"{short_path(path)} has {header}. This model takes it as 8-bit colour.")
            yield self.frame(self._input_half(raster), path)

    def frame(self, colours: np.ndarray, path: Path) -> Source:
        """Of 8-bit RGB or RGBA. To a model of scientific images, what is transparent is missing."""
        if self.arch.formats and colours.shape[2] == 4:
            colours = with_gaps(colours[..., :3], np.asarray(colours)[..., 3] == 0)
        return next(self.sources([colours], path))

    def sources(self, rasters: list[np.ndarray], name: Path, *, checks: bool = False) -> Iterator[Source]:
        """Of one pixel format."""
        encoding: Encoding = Colour(self.arch.channels, form=Form(alpha=self.arch.channels == MATTE))
        if self.arch.formats:
            encoding = Levels(self._format_of(rasters[0], name), self.arch.channels)
            if checks:
                check_range(name, rasters, encoding.format)
        for raster in rasters:
            yield Source(Picture(filled(raster), encoding), gaps=gaps_of(raster)).within(self.region, name)

    def lone_mask(self, path: Path) -> Source:
        mask = read_mask([(path, None)], self.arch.classes)
        blank = np.broadcast_to(np.array(BLANK, np.uint8), (mask.height, mask.width, 3))
        return Source(Picture(blank, Colour(self.arch.channels)), mask, has_photo=False)

    def _input_half(self, raster: np.ndarray) -> np.ndarray:
        return raster if self.half is None else np.array_split(raster, 2, axis=1)[self.half]

    def _format_of(self, raster: np.ndarray, name: Path) -> PixelFormat:
        """That of the domain which the input shows. It is never guessed from the values."""
        arch, kind, bands = self.arch, raster.dtype.name, raster.shape[2]
        if not (domains := fitting_domains(arch, raster)):
            own = "8-bit colour or grey" if (kind, bands) == ("uint8", 3) else f"{bands} band(s) of {kind}"
            known = listing(list(dict.fromkeys(map(str, arch.formats))))
            raise UnreadableImage(name, f"it has {own}, and the model knows {known}")
        if self.targets is None:
            return arch.formats[domains[0]]
        said = (self.label or {}).get(0, arch.direction.source if arch.direction else None)
        aims = {target.get(0) for target in self.targets}
        others = [each for each in domains if {each} != aims]
        formats = {arch.formats[each] for each in ([said] if said in domains else others or domains)}
        if len(formats) > 1:
            raise UserError(
                "The model's domains have different ranges. Say which one the inputs show, with --rgb_label "
                "or --direction (in Python, label)."
            )
        return formats.pop()


def fitting_domains(arch: Architecture, raster: np.ndarray) -> list[int]:
    """Those with its type and bands; or else those that can hold its numbers, as floats can hold integers."""
    kind, bands = raster.dtype.name, raster.shape[2]
    alike = [
        domain
        for domain, each in enumerate(arch.formats)
        if (each.type == "uint8") == (kind == "uint8")
        and (each.bands == bands or (each.is_plain and bands in (1, 3)))
    ]
    return [domain for domain in alike if arch.formats[domain].type == kind] or alike
