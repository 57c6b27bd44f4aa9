"""The user's pictures as the translator takes them: with their masks, and cropped to the face."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ganshift.inference import faces
from ganshift.inference.mask_translator import BLANK
from ganshift.labels.classes import Classes
from ganshift.media.images import UnreadableImage, read_image
from ganshift.media.masks import MaskFiles, read_mask
from ganshift.misc.console import log, short_path
from ganshift.misc.sizes import Box


@dataclass(frozen=True)
class Source:
    picture: Image.Image
    mask: Image.Image | None = None
    cut_from: tuple[Image.Image, Box] | None = None
    raster: np.ndarray | None = None
    """For a model of deep images: the file's own numbers, of which `picture` is only a view."""

    @property
    def whole(self) -> Image.Image:
        return self.cut_from[0] if self.cut_from else self.picture

    @property
    def pixel_count(self) -> int:
        return self.whole.width * self.whole.height

    def cut_to(self, box: Box | None) -> "Source":
        if box is None:
            return self
        mask = self.mask and self.mask.resize(self.picture.size, Image.Resampling.NEAREST).crop(box)
        raster = None if self.raster is None else self.raster[box[1] : box[3], box[0] : box[2]]
        return Source(self.picture.crop(box), mask, (self.picture, box), raster)

    def made_whole(self, result: Image.Image) -> Image.Image:
        return faces.paste_back(self.cut_from[0], result, self.cut_from[1]) if self.cut_from else result


def read_photo(path: Path, classes: Classes, crop_face: bool, mask: MaskFiles | None = None) -> Source:
    if mask == []:
        raise UnreadableImage(path, "--sem_demo has no mask of that name")
    source = Source(read_image(path), read_mask(mask, classes, path) if mask else None)
    box = faces.find_face(source.picture) if crop_face else None
    if crop_face and not box:
        log.warning(f"Found no face in {short_path(path)}, so all of it is used.")
    return source.cut_to(box)


def read_lone_mask(path: Path, classes: Classes) -> Source:
    """Its picture is blank, which tells the painter that there is no photo."""
    mask = read_mask([(path, None)], classes)
    return Source(Image.new("RGB", mask.size, BLANK), mask)
