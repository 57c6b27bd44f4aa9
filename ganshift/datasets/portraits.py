"""Simple portraits, drawn by code, with their exact masks and labels."""

import colorsys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("background", "skin", "hair", "left_eye", "right_eye", "mouth", "clothes", "eyeglasses", "hat")
HAT_SHAPES = ("round", "top", "pointed")
COUNT, SIDE = 2000, 64
FINE = 4  # the photo is drawn this much larger, to smooth its edges
SKINS = ((255, 224, 196), (241, 194, 150), (215, 160, 110), (170, 115, 75), (125, 82, 55))
HAIRS = ((25, 20, 20), (75, 45, 25), (150, 65, 25), (225, 185, 80), (165, 165, 170))

Shape = tuple[str, str, tuple[float, ...]]
"""A class, a method of `ImageDraw`, and x, y pairs in 32nds of the side from the head's centre."""


@dataclass(frozen=True)
class Portrait:
    photo: Image.Image
    mask: Image.Image
    hat: str | None
    """Its shape."""
    eyeglasses: bool
    long_hair: bool


def draw_portrait(number: int) -> Portrait:
    random = np.random.default_rng(number)
    hat = HAT_SHAPES[random.integers(3)] if random.random() < 0.4 else None
    eyeglasses, long_hair = (bool(each) for each in random.random(2) < (0.35, 0.5))
    width, smile = random.uniform(6.5, 8), random.uniform(1.5, 3.2)
    shapes: list[Shape] = [
        ("hair", "rectangle", (-width - 3, -2, width + 3, 11 if long_hair else -1)),
        ("clothes", "ellipse", (-width - 4, 10, width + 4, 24)),
        ("skin", "rectangle", (-2.5, 5, 2.5, 11)),
        ("hair", "chord", (-width - 3, -10, width + 3, 6)),
        ("skin", "ellipse", (-width, -7, width, 8.5)),
        ("left_eye", "ellipse", (1.9, -1.2, 4.1, 1.2)),
        ("right_eye", "ellipse", (-4.1, -1.2, -1.9, 1.2)),
        ("mouth", "ellipse", (-smile, 4, smile, 6)),
        *(_eyeglasses(width, round_lenses=random.random() < 0.5) if eyeglasses else ()),
        *(_hat(hat, width) if hat else ()),
    ]
    mask = _draw_mask(shapes, centre=random.uniform((14.5, 17), (17.5, 20)))
    photo = _colours(random)[np.asarray(mask)] * np.linspace(1.05, 0.88, mask.height)[:, None, None]
    return Portrait(
        Image.fromarray(photo.clip(0, 255).astype(np.uint8)).reduce(FINE),
        mask.resize((SIDE, SIDE), Image.Resampling.NEAREST),
        hat,
        eyeglasses,
        long_hair,
    )


def write_portraits(folder: Path, count: int = COUNT) -> None:
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    lines = ["file,hat,eyeglasses,hair"]
    for number in range(count):
        portrait, name = draw_portrait(number), f"{number:04}.png"
        portrait.photo.save(folder / "images" / name)
        portrait.mask.save(folder / "masks" / name)
        hair = "long" if portrait.long_hair else "short"
        lines.append(f"{name},{portrait.hat is not None:d},{portrait.eyeglasses:d},{hair}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def _eyeglasses(width: float, round_lenses: bool) -> list[Shape]:
    lens, reach = ("ellipse", 2.8) if round_lenses else ("rectangle", 2)
    return [
        ("eyeglasses", "rectangle", (-width, -1, width, 0)),
        ("eyeglasses", lens, (0.7, -reach, 6, reach)),
        ("eyeglasses", lens, (-6, -reach, -0.7, reach)),
    ]


def _hat(shape: str, width: float) -> list[Shape]:
    crowns: dict[str, Shape] = {
        "round": ("hat", "chord", (-width - 3, -12, width + 3, 1)),
        "top": ("hat", "rectangle", (-width, -16, width, -6)),
        "pointed": ("hat", "polygon", (-width - 3, -6.5, 0, -17, width + 3, -6.5)),
    }
    brim = width + (3 if shape == "round" else 5)
    return [crowns[shape], ("hat", "rectangle", (-brim, -7.5, brim, -5))]


def _draw_mask(shapes: list[Shape], centre: np.ndarray) -> Image.Image:
    mask = Image.new("L", (FINE * SIDE, FINE * SIDE))
    canvas = ImageDraw.Draw(mask)
    for name, method, points in shapes:
        placed = ((np.reshape(points, (-1, 2)) + centre) * mask.width / 32).ravel().tolist()
        upper_half = (180, 360) if method == "chord" else ()
        getattr(canvas, method)(placed, *upper_half, fill=CLASSES.index(name))
    return mask


def _colours(random: np.random.Generator) -> np.ndarray:
    def any_hue(saturation: float, value: float) -> np.ndarray:
        return 255 * np.array(colorsys.hsv_to_rgb(random.random(), saturation, value))

    def near(choices: tuple[tuple[int, int, int], ...]) -> np.ndarray:
        return random.choice(choices) + random.normal(0, 5, 3)

    eyes = any_hue(0.6, 0.25)
    colours = {
        "background": 255 * np.array(colorsys.hsv_to_rgb(random.uniform(0.25, 0.8), 0.25, 0.95)),
        "skin": near(SKINS),
        "hair": near(HAIRS),
        "left_eye": eyes,
        "right_eye": eyes,
        "mouth": near(((190, 45, 60),)),
        "clothes": any_hue(0.6, 0.65),
        "eyeglasses": any_hue(0.8, 0.35),
        "hat": any_hue(0.85, 0.8),
    }
    return np.array([colours[name] for name in CLASSES])
