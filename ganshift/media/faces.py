"""Finding faces, by the cascade of Viola and Jones that comes with OpenCV."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ganshift.misc.sizes import Box, Size

SEARCH_SIDE, VOTES = 800, 5
FRAME_SIDE, BORDER = 64, 32  # pixels, in which a framed face is looked for
LEEWAY, SIZE_LEEWAY = 0.14, 1.35  # a fraction of the frame, and a factor
CLEAR_LEEWAY = 0.06  # for a face that is clearly found; any further off, eyeglasses land on its cheeks
SHAPE_LEEWAY = 1.25
WITH_FACES = 0.7  # the fraction of a data set's images that must show one


class Framing(NamedTuple):
    """The middle and the width of a face, as fractions of its picture."""

    across: float
    down: float
    width: float


USUAL = Framing(0.5, 0.55, 0.64)  # as in CelebA-HQ


def framing_of(pictures: Sequence[Image.Image]) -> Framing | None:
    """Their median framing, or None if too few of them show a face."""
    found = [faces[0] for each in pictures if len(faces := _in_frame(each, (each.height, each.width), VOTES))]
    if len(found) < WITH_FACES * len(pictures):
        return None
    return Framing(*np.median(found, 0).round(3).tolist())


def is_framed(picture: Image.Image, framing: Framing, size: Size) -> bool:
    """Whether it has about that shape, and such a face. A turned one is found only faintly, and roughly."""
    if abs(np.log(picture.width / picture.height * size[0] / size[1])) > np.log(SHAPE_LEEWAY):
        return False
    offset = _least_offset(_in_frame(picture, size, VOTES), framing)
    if offset < LEEWAY:
        return offset < CLEAR_LEEWAY
    return _least_offset(_in_frame(picture, size, 0), framing) < LEEWAY


def find_faces(picture: Image.Image, framing: Framing, size: Size) -> list[Box]:
    """Squares that have such a frame as their middle, and may reach past the picture. The largest leads."""
    grey, boxes = picture.convert("L"), []
    grey.thumbnail((SEARCH_SIDE, SEARCH_SIDE))
    for across, down, face in _detected(grey, VOTES) * picture.width / grey.width:
        height, width = (face / framing.width * each / size[1] for each in size)
        side = round(max(height, width))
        left = round(across + (0.5 - framing.across) * width - side / 2)
        top = round(down + (0.5 - framing.down) * height - side / 2)
        boxes.append((left, top, left + side, top + side))
    return boxes


def moved_within(square: Box, size: Size) -> Box:
    """Moves the square into a picture of that size, and shrinks it if it does not fit."""
    (left, top, right, bottom), (height, width) = square, size
    side = min(right - left, height, width)
    left = min(max(0, (left + right - side) // 2), width - side)
    top = min(max(0, (top + bottom - side) // 2), height - side)
    return left, top, left + side, top + side


def _least_offset(faces: np.ndarray, framing: Framing) -> float:
    """From the framing's middle, among the faces of about its width."""
    fitting = faces[abs(np.log(faces[:, 2] / framing.width)) < np.log(SIZE_LEEWAY)]
    return float(abs(fitting[:, :2] - framing[:2]).max(1).min(initial=1))


def _in_frame(picture: Image.Image, size: Size, votes: int) -> np.ndarray:
    """A `Framing` in each row. The border lets a face touch the edge."""
    height, width = (round(FRAME_SIDE * side / min(size)) for side in size)
    frame = np.asarray(ImageOps.fit(picture.convert("L"), (width, height)))
    faces = _detected(Image.fromarray(np.pad(frame, BORDER, "edge")), votes)
    return (faces - (BORDER, BORDER, 0)) / (width, height, width)


def _detected(grey: Image.Image, votes: int) -> np.ndarray:
    """The middle and the side of each, in an order that does not depend on OpenCV's threads."""
    boxes = np.reshape(_cascade().detectMultiScale(np.asarray(grey), 1.1, votes), (-1, 4))
    left, top, side, _ = boxes[np.lexsort(boxes.T)[::-1]].T
    return np.stack([left + side / 2, top + side / 2, side], 1)


@cache
def _cascade() -> Any:
    import cv2  # takes a while, which other work need not wait for

    return cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")  # type: ignore[attr-defined]
