"""The kinds of value that settings take, and how each is read from text."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from PIL import ImageColor
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo

from ganshift.misc import sizes
from ganshift.misc.files import typed_path

SMALLEST_SIDE, LARGEST_SIDE = 16, 4096
PARTS = ("editor", "painter", "segmenter")


def _parse_size(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if match := re.fullmatch(r"(\d+)(?:\s*[x×]\s*(\d+))?", str(value).strip().lower()):
        return match[1], match[2] or match[1]
    raise ValueError("write one side (128), or height x width (96x160)")


def _check_size(size: sizes.Size) -> sizes.Size:
    if min(size) < SMALLEST_SIDE or max(size) > LARGEST_SIDE:
        raise ValueError(f"sides must lie between {SMALLEST_SIDE} and {LARGEST_SIDE}")
    multiple = sizes.nominal_size(size) // 4
    if (nearest := sizes.round_to(size, multiple)) != size:
        raise ValueError(f"both sides must be multiples of {multiple}, such as {sizes.spell(nearest)}")
    return size


def _absolute(path: Path, info: ValidationInfo) -> Path:
    folder = info.context or Path.cwd()
    if PureWindowsPath(str(path)).is_absolute() and not path.is_absolute():
        raise ValueError("it is a path on a Windows drive; write the one that this machine has")
    if "\\" in str(path) and not os.path.exists(folder / path):  # written on Windows
        path = Path(str(path).replace("\\", "/"))
    return (folder / typed_path(path)).resolve()


def _parse_list(value: Any) -> Any:
    """`a,b` and `[a, b]` are lists too."""
    if isinstance(value, str):
        return [each.strip() for each in value.strip("[]").split(",") if each.strip()]
    return () if value is None else value


def _parse_power(value: Any) -> Any:
    """`1e5`."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d", value) else value


def _parse_colour(value: Any) -> Any:
    if value is None:
        raise ValueError('put a colour such as "#ff8800" in quotes, or YAML takes it for a comment')
    return ImageColor.getrgb(value)[:3] if isinstance(value, str) else value


ImageSize = Annotated[
    sizes.Size, BeforeValidator(_parse_size), AfterValidator(_check_size), PlainSerializer(sizes.spell)
]
Channels = Annotated[Literal[1, 3], BeforeValidator(lambda value: {"1": 1, "3": 3}.get(str(value), value))]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_parse_power)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
Byte = Annotated[int, Field(ge=0, le=255)]
Colour = Annotated[tuple[Byte, Byte, Byte], BeforeValidator(_parse_colour)]
Names = Annotated[tuple[str, ...], BeforeValidator(_parse_list)]
Parts = Annotated[
    tuple[Literal["editor", "painter", "segmenter"], ...],
    Field(min_length=1),
    BeforeValidator(_parse_list),
    AfterValidator(lambda parts: tuple(part for part in PARTS if part in parts)),
]
