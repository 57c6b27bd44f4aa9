"""The user's files as the translator takes them: with their masks, and cropped to the face."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from ganshift.applying import faces
from ganshift.misc.classes import Classes
from ganshift.misc.console import log, shown
from ganshift.misc.images import UnreadableImage, read_image
from ganshift.misc.masks import MaskFiles, read_mask
from ganshift.models.translator import Result, Style, Translator


@dataclass(frozen=True)
class Source:
    picture: Image.Image
    mask: Image.Image | None = None
    cut_from: tuple[Image.Image, faces.Box] | None = None

    def translated(
        self, translator: Translator, styles: Sequence[Style]
    ) -> Iterator[tuple[Result, Image.Image]]:
        """Each result, and the whole picture that it makes."""
        for result in translator.render(self.picture, styles, self.mask):
            if self.cut_from:
                yield result, faces.paste_back(self.cut_from[0], result.picture, self.cut_from[1])
            else:
                yield result, result.picture


def read_photo(path: Path, classes: Classes, crop_face: bool, mask: MaskFiles | None = None) -> Source:
    if mask == []:
        raise UnreadableImage(path, "--sem_demo has no mask of that name")
    source = Source(read_image(path), read_mask(mask, classes, path) if mask else None)
    if not crop_face:
        return source
    if not (box := faces.find_face(source.picture)):
        log.warning(f"Found no face in {shown(path)}, so all of it is used.")
        return source
    face = Source(source.picture.crop(box), cut_from=(source.picture, box))
    if source.mask:
        return replace(face, mask=source.mask.resize(source.picture.size, Image.Resampling.NEAREST).crop(box))
    return face


def read_lone_mask(path: Path, classes: Classes) -> Source:
    """Its picture is blank, which tells the painter that there is no photo."""
    mask = read_mask([(path, None)], classes)
    return Source(Image.new("RGB", mask.size), mask)
