"""Draws the README's picture: `python -m scripts.readme_picture MODEL TARGET`. It needs scikit-image."""

import sys
from importlib import import_module
from pathlib import Path

from PIL import Image, ImageOps

import ganshift

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "photos.jpg"
PHOTOS = ("rocket", "coffee")  # public domain or CC0
WIDTH, HEIGHT = 600, 400


def main(model_path: str, target: str) -> None:
    model, samples = ganshift.load(model_path), import_module("skimage.data")
    sheet = Image.new("RGB", (2 * WIDTH, HEIGHT * len(PHOTOS)))
    for row, name in enumerate(PHOTOS):
        photo = ImageOps.fit(Image.fromarray(getattr(samples, name)()), (WIDTH, HEIGHT))
        for column, picture in enumerate([photo, model.translate(photo, target)]):
            assert isinstance(picture, Image.Image)
            sheet.paste(picture, (WIDTH * column, HEIGHT * row))
    sheet.save(PICTURE, quality=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
