"""The one reader of semantic masks, and how they pair with images."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import splitext

import numpy as np
from PIL import ExifTags, Image, ImageFilter, ImageOps

from ganshift.labels.classes import Classes
from ganshift.media.images import Matcher, Unfit, UnreadableImage, find_images, opened, turned_upright
from ganshift.misc.errors import UserError, listing
from ganshift.misc.sizes import Size

VOID = 255
COLOUR_TOLERANCE, PALETTE_TOLERANCE = 40, 8
FLAT = 3  # between neighbours in an area of one colour, after JPEG

MaskFiles = list[tuple[Path, int | None]]
"""One file of all classes, or a file for each of some, with its class."""


def pair_masks(
    folder: Path, images: Sequence[str], classes: Classes, image_ending: str = "", mask_ending: str = ""
) -> list[MaskFiles]:
    """For each image; empty where it has none."""
    by_stem = _find_masks(folder, classes, mask_ending)
    stems = list(by_stem)
    matcher, owners, paired = Matcher(stems), dict[int, str](), []
    for image in (splitext(each)[0].removesuffix(image_ending) for each in images):
        found = matcher.find(image)
        if len(found) > 1 or (found and owners.setdefault(found[0], image) != image):
            raise UserError(
                f"It is not clear whether {image} has the mask {listing([stems[each] for each in found], 3)} "
                f"in {folder}. Give the masks the same subfolders as the images."
            )
        paired.append(by_stem[stems[found[0]]] if found else [])
    return paired


def _find_masks(folder: Path, classes: Classes, ending: str) -> dict[str, MaskFiles]:
    """By stem. `a_hat.png` counts as the mask of `a_hat`, and as a part of that of `a`."""
    stems = {name: splitext(name)[0] for name in find_images(folder)}
    stems = {name: stem.removesuffix(ending) for name, stem in stems.items() if stem.endswith(ending)}
    parts: dict[str, MaskFiles] = {}
    for part, class_name in enumerate(classes.names):
        for name, stem in stems.items():
            if stem.endswith(f"_{class_name}"):
                parts.setdefault(stem.removesuffix(f"_{class_name}"), []).append((folder / name, part))
    return parts | {stem: [(folder / name, None)] for name, stem in stems.items()}


def read_mask(files: MaskFiles, classes: Classes, photo: Path | None = None) -> Image.Image:
    """Class numbers, upright. Of a file per class, a later class covers an earlier one."""
    mask = None
    for path, part in files:
        with opened(path) as image:
            upright = _upright(image, photo)
            if part is None:
                return Image.fromarray(_numbers(upright, classes))
            mask = mask or Image.new("L", upright.size)
            shown = Image.fromarray(_shown(upright)).resize(mask.size, Image.Resampling.NEAREST)
            mask.paste(part, mask=shown)
    assert mask
    return mask


def fit_mask(mask: Image.Image, size: Size) -> np.ndarray:
    """With the same crop as `fit` gives its photo."""
    return np.asarray(ImageOps.fit(mask, size[::-1], Image.Resampling.NEAREST))


def _upright(mask: Image.Image, photo: Path | None) -> Image.Image:
    """A mask that was drawn on a photo's stored pixels is turned as the photo is."""
    tag = ExifTags.Base.Orientation
    if photo and tag not in mask.getexif():
        with suppress(UnreadableImage), opened(photo) as stored:  # the photo's own reading reports it
            if (stored.width > stored.height) == (mask.width > mask.height):
                mask.getexif()[tag] = stored.getexif().get(tag, 1)
    return turned_upright(mask)


def _shown(layer: Image.Image) -> np.ndarray:
    """Where a mask of one class has it: where it is opaque, if it has holes, and else where it is bright."""
    alpha = np.asarray(layer.convert("RGBA").getchannel("A"))
    if alpha.min() < 128:
        return alpha >= 128
    values = np.asarray(layer.convert("RGB")).max(2)
    return values > values.max() // 2


def _numbers(mask: Image.Image, classes: Classes) -> np.ndarray:
    """By the colour table where it fits; else by the stored numbers, if the file has such."""
    if mask.mode == "P":
        indices = np.asarray(mask)
        palette = np.array((mask.getpalette() or []) + [0] * 768)[:768].reshape(-1, 3)
        by_colour, distances = classes.nearest(palette)
        fits = distances[indices].max() <= (PALETTE_TOLERANCE if classes.has_own_colours else 0)
        return by_colour[indices] if fits else _checked(indices, classes)
    if len(classes) == 2 and not classes.has_own_colours and not _has_void(np.asarray(mask)):
        return _shown(mask).astype(np.uint8)
    if len(mask.getbands()) == 1:
        return _checked(np.asarray(mask), classes)
    pixels = np.asarray(mask.convert("RGB"))
    by_colour, distances = classes.nearest(pixels)
    if distances.any() and (pixels == pixels[..., :1]).all():
        return _checked(pixels[..., 0], classes)
    off_colour = distances > (COLOUR_TOLERANCE if classes.has_own_colours else 0)
    # Lossy and scaled masks have fringes, whose colours vary. An unknown class fills an area with one.
    areas = _all_around(off_colour)
    if areas.any():
        for axis in (0, 1):
            steps = np.diff(pixels.astype(np.int16), axis=axis, prepend=pixels.take([0], axis))
            areas &= _all_around(abs(steps).max(2) <= FLAT)
    if areas.any():
        raise Unfit(f"its colour {pixels[areas][0].tolist()} is not in data.class_colours")
    return by_colour


def _all_around(truths: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(truths).convert("L").filter(ImageFilter.MinFilter(5))) > 0


def _has_void(numbers: np.ndarray) -> bool:
    """With two classes, 255 is the second one unless 1 stands for that."""
    if not ((numbers == 1).any() and (numbers == VOID).any() and np.isin(numbers, (0, 1, VOID)).all()):
        return False
    bands = np.atleast_3d(numbers)
    return bool((bands == bands[..., :1]).all())


def _checked(numbers: np.ndarray, classes: Classes) -> np.ndarray:
    white_on_black = len(classes) == 2 and not _has_void(numbers)
    numbers = np.where(numbers == VOID, int(white_on_black), numbers)
    if numbers.max() >= len(classes) or numbers.min() < 0:
        raise Unfit(f"it has the class number {numbers.max()}, but data.classes has 0 to {len(classes) - 1}")
    return numbers.astype(np.uint8)
