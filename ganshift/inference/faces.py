"""Finding the face in a photo, framed as in CelebA-HQ."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ganshift.misc.errors import import_extra
from ganshift.misc.sizes import Box

SEARCH_SIDE = 800
# A CelebA-HQ picture against the detector's box: its side, and how far its centre lies above.
FRAME, RISE = 1.55, 0.08
SEAM = 0.03


@cache
def detector() -> Any:
    """Viola and Jones's, whose weights come with OpenCV."""
    opencv = import_extra("cv2", "faces")
    return opencv.CascadeClassifier(opencv.data.haarcascades + "haarcascade_frontalface_default.xml")


def find_face(picture: Image.Image) -> Box | None:
    """A square around the largest one, moved and shrunk to lie within the picture."""
    grey = picture.convert("L")
    grey.thumbnail((SEARCH_SIDE, SEARCH_SIDE))
    faces = detector().detectMultiScale(np.asarray(grey), scaleFactor=1.1, minNeighbors=5)
    if not len(faces):
        return None
    left, top, width, _ = max(faces, key=lambda face: tuple(face[::-1])) * picture.width / grey.width
    side = min(round(FRAME * width), *picture.size)
    left = round(np.clip(left + (width - side) / 2, 0, picture.width - side))
    top = round(np.clip(top + (width - side) / 2 - RISE * width, 0, picture.height - side))
    return left, top, left + side, top + side


def paste_back(picture: Image.Image, face: Image.Image, box: Box) -> Image.Image:
    """With a soft seam. Where the result is a mask, all around it is the first class."""
    if face.mode == "P":
        return face.crop((-box[0], -box[1], picture.width - box[0], picture.height - box[1]))
    seam = round(SEAM * face.width)
    inside = Image.new("L", face.size)
    ImageDraw.Draw(inside).rectangle((seam, seam, face.width - 1 - seam, face.height - 1 - seam), fill=255)
    whole = picture.copy()
    whole.paste(face.convert(whole.mode), box, inside.filter(ImageFilter.BoxBlur(seam)))
    return whole
