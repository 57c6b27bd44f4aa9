"""The kinds of value that settings take, and how each is read from text."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Final, Literal, NamedTuple

from PIL import ImageColor
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo

from ganshift.misc import sizes
from ganshift.misc.custom_code import FOLDER, TARGET, WEIGHT
from ganshift.misc.files import typed_path

SMALLEST_SIDE, LARGEST_SIDE = 16, 4096
NATIVE: Final = "native"
PARTS = ("editor", "painter", "segmenter")
NetworkName = Literal[
    "generator", "mapping", "style_encoder", "discriminator", "painter", "paint_critic", "segmenter"
]
MOST_BANDS, MOST_COLOURS = 32, 64
MATTE = 6
"""The channels of a model of cut-outs: a picture on white, and on black. They differ by its transparency."""
EVERY_DOMAIN = "*"


class PixelFormat(NamedTuple):
    """`low` and `high` are the values that the networks see as black and white."""

    type: Annotated[str, Field(pattern=r"^(u?int(8|16|32|64)|float(16|32|64))$")]
    bands: Annotated[int, Field(ge=1, le=MOST_BANDS)]
    low: float
    high: float

    @property
    def is_plain(self) -> bool:
        return self.type == "uint8" and self.bands in (1, 3)

    def __str__(self) -> str:
        return f"{self.bands} band(s) of {self.type} from {self.low:g} to {self.high:g}"


class Form(NamedTuple):
    """What a domain's files have in common, and so the results that aim at it."""

    grey: bool = False
    alpha: bool = False
    colours: tuple[tuple[int, ...], ...] = ()
    """Its only ones, if it has a few flat colours, as a label map does."""


def is_on_hub(path: Path) -> bool:
    """`Path` keeps only one slash of `hf://`."""
    return path.as_posix().startswith("hf:/")


def _parse_ranges(value: Any) -> Any:
    ranges = value if isinstance(value, dict) else {EVERY_DOMAIN: value} if value else {}
    return {name: _parse_list(each) for name, each in ranges.items()}


def _check_range(ends: Any) -> Any:
    if ends[-2] >= ends[-1]:
        raise ValueError("the lowest value comes first, and lies below the highest")
    return ends


def _parse_size(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if match := re.fullmatch(r"(\d+)(?:\s*[x×,]\s*(\d+))?", str(value).strip().lower()):
        return match[1], match[2] or match[1]
    raise ValueError("write one side (128), or height x width (96x160)")


def _check_size(size: sizes.Size) -> sizes.Size:
    if min(size) < SMALLEST_SIDE or max(size) > LARGEST_SIDE:
        raise ValueError(f"sides must lie between {SMALLEST_SIDE} and {LARGEST_SIDE}")
    multiple = sizes.nominal_size(size) // 4
    if (nearest := sizes.round_to(size, multiple)) != size:
        raise ValueError(f"both sides must be multiples of {multiple}, such as {sizes.format_size(nearest)}")
    return size


def _parse_scale(value: Any) -> Any:
    if not re.fullmatch(rf"{NATIVE}|[1-9]\d{{0,5}}", word := str(value).strip().lower()):
        raise ValueError(f"write the pixels of the shorter side, such as 512, or {NATIVE}")
    return word if word == NATIVE else int(word)


def _parse_format(value: Any) -> Any:
    word = str(value).lower().removeprefix(".")
    return {"jpeg": "jpg", "tiff": "tif"}.get(word, word)


def _absolute(path: Path, info: ValidationInfo) -> Path:
    folder = info.context or Path.cwd()
    if PureWindowsPath(str(path)).is_absolute() and not path.is_absolute():
        raise ValueError("it is a path on a Windows drive; write the one that this machine has")
    if "\\" in str(path) and not os.path.exists(folder / path):  # written on Windows
        path = Path(str(path).replace("\\", "/"))
    if "\xa0" in str(path) and not os.path.exists(folder / path):  # pasted from a web page
        path = plain if os.path.exists(folder / (plain := Path(str(path).replace("\xa0", " ")))) else path
    return (folder / typed_path(path)).resolve()


def _parse_list(value: Any) -> Any:
    """`a,b` and `[a, b]` are lists too."""
    if isinstance(value, str):
        return [each.strip() for each in value.strip("[]").split(",") if each.strip()]
    return () if value is None else value


def _parse_power(value: Any) -> Any:
    """`1e5`."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d", value) else value


def _parse_steps(value: Any) -> Any:
    """`500 steps`."""
    return _parse_power(re.sub(r" *steps?$", "", value) if isinstance(value, str) else value)


def _parse_milestones(value: Any) -> Any:
    """A mapping from steps to factors, a list of pairs, or `0:1,900:0.1`."""
    if isinstance(value, str):
        return [each.split(":") for each in _parse_list(value.strip("{}"))]
    return list(value.items()) if isinstance(value, dict) else value or ()


def _check_milestones(pairs: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    if any(before[0] > after[0] for before, after in pairwise(pairs)):
        raise ValueError("the steps must stand in rising order")
    return pairs


def _parse_moment(value: Any) -> Any:
    if not re.fullmatch(r"last|best|\d+", word := str(value).lower()):
        raise ValueError("write last, best or a step's number")
    return int(word) if word.isdigit() else word


def _parse_resets(value: Any) -> Any:
    words = [str(each).lower() for each in _parse_list(value)]
    return sorted({re.sub(r"optimi[sz]ers?", "optimisers", each) for each in words} - {"none", "nothing"})


def _check_part(part: dict[str, Any]) -> dict[str, Any]:
    if not re.fullmatch(r"\w+([.:]\w+)+", str(part.get(TARGET))):
        raise ValueError(f"it needs an import path, such as '{TARGET}: my_parts.MyClass', without hyphens")
    if "${" in str(part):
        raise ValueError("${...} is not filled in; compute values in a Python settings file")
    if not isinstance(part.get(WEIGHT, 1), int | float) or not isinstance(part.get(FOLDER, ""), str):
        raise ValueError(f"{WEIGHT} must be a number, and {FOLDER} a path")
    try:
        return json.loads(json.dumps(part, allow_nan=False, default=os.fspath))
    except (TypeError, ValueError) as error:
        raise ValueError("arguments must be finite numbers, text, truth values, lists or mappings") from error


def _parse_colour(value: Any) -> Any:
    if value is None:
        raise ValueError('put a colour such as "#ff8800" in quotes, or YAML takes it for a comment')
    return ImageColor.getrgb(value)[:3] if isinstance(value, str) else value


ImageSize = Annotated[
    sizes.Size, BeforeValidator(_parse_size), AfterValidator(_check_size), PlainSerializer(sizes.format_size)
]
Scale = Annotated[Literal["native"] | int, BeforeValidator(_parse_scale)]
FileFormat = Annotated[Literal["png", "jpg", "webp", "tif", "same"], BeforeValidator(_parse_format)]
Channels = Annotated[int, Field(ge=1, le=MOST_BANDS)]
Ranges = Annotated[
    dict[str, Annotated[tuple[float, float], AfterValidator(_check_range)]], BeforeValidator(_parse_ranges)
]
PixelFormats = tuple[Annotated[PixelFormat, AfterValidator(_check_range)], ...]
Url = Annotated[str, Field(pattern=r"^https?://")]
Sha256 = Annotated[
    str,
    Field(pattern=r"^[0-9a-f]{64}$"),
    BeforeValidator(lambda text: str(text).lower().removeprefix("sha256:")),
]
ModelPath = Annotated[
    Path, AfterValidator(lambda path, info: path if is_on_hub(path) else _absolute(path, info))
]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_parse_power)]
Natural = Annotated[int, Field(ge=0)]
Steps = Annotated[int, Field(ge=1), BeforeValidator(_parse_steps)]
StepsOrZero = Annotated[int, Field(ge=0), BeforeValidator(_parse_steps)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
Byte = Annotated[int, Field(ge=0, le=255)]
Colour = Annotated[tuple[Byte, Byte, Byte], BeforeValidator(_parse_colour)]
Names = Annotated[tuple[str, ...], BeforeValidator(_parse_list)]
Milestones = Annotated[
    tuple[tuple[StepsOrZero, Weight], ...],
    BeforeValidator(_parse_milestones),
    AfterValidator(_check_milestones),
]
Moment = Annotated[Literal["last", "best"] | int, BeforeValidator(_parse_moment)]
NetworkNames = Annotated[tuple[NetworkName, ...], BeforeValidator(_parse_list)]
Resets = Annotated[tuple[Literal["optimisers", "step"], ...], BeforeValidator(_parse_resets)]
CustomPart = Annotated[dict[str, Any], AfterValidator(_check_part)]
NamedCustomParts = dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], CustomPart]
Parts = Annotated[
    tuple[Literal["editor", "painter", "segmenter"], ...],
    Field(min_length=1),
    BeforeValidator(_parse_list),
    AfterValidator(lambda parts: tuple(part for part in PARTS if part in parts)),
]
