"""Draws the README's picture: `python -m scripts.readme_picture MODEL TARGET`. It needs scikit-image."""

import sys
from importlib import import_module
from pathlib import Path

from PIL import Image, ImageOps

import ganshift

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "photos.jpg"
PHOTOS = ("rocket", "coffee", "chelsea", "astronaut")  # public domain or CC0
SIDE = 224


def main(model_path: str, target: str) -> None:
    model, samples = ganshift.load(model_path), import_module("skimage.data")
    sheet = Image.new("RGB", (SIDE * len(PHOTOS), SIDE * 2))
    for column, name in enumerate(PHOTOS):
        photo = ImageOps.fit(Image.fromarray(getattr(samples, name)()), (SIDE, SIDE))
        for row, picture in enumerate([photo, model.translate(photo, target, native=True)]):
            assert isinstance(picture, Image.Image)
            sheet.paste(picture, (SIDE * column, SIDE * row))
    sheet.save(PICTURE, quality=92)


if __name__ == "__main__":
    main(*sys.argv[1:])
