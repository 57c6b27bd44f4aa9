"""Drawing a grid of pictures with labelled rows and columns."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ganshift.media.images import opaque
from ganshift.misc.sizes import Size

GAP, LINE = 4, 16
SMALLEST_CELL, LARGEST_CELL = 96, 256
WIDEST_LABEL = 160

Row = tuple[str, Sequence[Image.Image | None]]


def cell_size(size: Size) -> Size:
    """Small images are enlarged by a whole factor, so that their pixels stay crisp."""
    scale = min(-(-SMALLEST_CELL // max(size)), LARGEST_CELL / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def thumbnail(picture: Image.Image, cell: Size) -> Image.Image:
    enlarged = picture.height <= cell[0] and picture.width <= cell[1]
    scale = min(cell[0] / picture.height, cell[1] / picture.width)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    method = Image.Resampling.NEAREST if enlarged else Image.Resampling.BICUBIC
    return opaque(picture.convert("RGBA" if picture.has_transparency_data else "RGB").resize(size, method))


def draw_sheet(columns: Sequence[str], rows: Sequence[Row], cell: Size, corner: str = "") -> Image.Image:
    """A column's label may have two lines."""
    font = _font()
    height, width = cell[0] + GAP, cell[1] + GAP
    labels = [corner, *(label for label, _ in rows)]
    left = min(WIDEST_LABEL, round(max(font.getlength(_plain(each)) for each in labels))) + 3 * GAP
    top = 2 * LINE + 2 * GAP
    sheet = Image.new("RGB", (left + width * len(columns), top + height * len(rows)), "white")
    canvas = ImageDraw.Draw(sheet)

    def write(text: str, x: float, y: float, room: int, anchor: str) -> None:
        text = _plain(text)
        while font.getlength(text) > room and len(text) > 1:
            text = "…" + text[2:]
        canvas.text((x, y), text, fill="black", font=font, anchor=anchor)

    write(corner, GAP, GAP, left, "la")
    for column, label in enumerate(columns):
        for line, text in enumerate(label.split("\n", 1)):
            write(text, left + column * width + cell[1] / 2, GAP + line * LINE, cell[1], "ma")
    for row, (label, pictures) in enumerate(rows):
        write(label, left - 2 * GAP, top + row * height + cell[0] / 2, WIDEST_LABEL + 1, "rm")
        for column, picture in enumerate(pictures):
            if picture:
                small = thumbnail(picture, cell)
                margins = (cell[1] - small.width) // 2, (cell[0] - small.height) // 2
                sheet.paste(small, (left + column * width + margins[0], top + row * height + margins[1]))
    return sheet


def _plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _font() -> ImageFont.FreeTypeFont:
    """matplotlib's, because Pillow's own has only Latin letters. Importing it would take a second."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 13)
