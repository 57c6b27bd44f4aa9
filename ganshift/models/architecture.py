"""Everything that decides the networks' shapes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ganshift.config import ModelSettings
from ganshift.config_types import MATTE, Form, PixelFormat, Scale
from ganshift.labels.classes import Classes
from ganshift.labels.groups import Direction, Groups, Target
from ganshift.misc.custom_code import Part
from ganshift.misc.errors import UserError

APPEARANCE_FRACTION = 1 / 8  # of `model.style_dim`


@dataclass(frozen=True)
class Architecture:
    recipe: str
    groups: Groups
    image_size: tuple[int, int]
    channels: int
    """Of photos."""
    model: ModelSettings
    classes: Classes = field(default_factory=Classes)
    custom: Mapping[str, Part] = field(default_factory=dict)
    """The user's own networks, by name. They come from settings, and never from a stored header."""
    direction: Direction | None = None
    """The only way in which it translates, if there is one."""
    load_size: Scale | None = None
    """The scale of the images whose crops it learnt from, if it did."""
    formats: tuple[PixelFormat, ...] = ()
    """Of each domain, or one for all, if it learnt from more than 8-bit colour."""
    variant: Mapping[str, Any] = field(default_factory=dict)
    """Where a stored generator has another shape than a new one would. Only its method reads this."""
    forms: tuple[Form, ...] = ()
    """Of each domain. Without them, results have the model's channels and the input's transparency."""

    def __post_init__(self) -> None:
        if self.has_editor != bool(self.groups.members):
            raise UserError(
                "An editor needs labels, and no other part has any. Name groups with --attributes."
            )
        if self.model.guided and not self.classes.kept:
            raise UserError("--FAN keeps the detail of chosen classes. List them in data.kept_classes.")
        if self.model.guided and not self.through_masks and "segmenter" not in self.model.parts:
            raise UserError("--FAN finds the kept classes in a photo with a segmenter. Add it to --parts.")

    @property
    def custom_to_translate(self) -> dict[str, Part]:
        return {name: part for name, part in self.custom.items() if name != "discriminator"}

    @property
    def heads(self) -> int:
        return sum(self.groups.sizes)

    def heads_of(self, group: int) -> slice:
        first = sum(self.groups.sizes[:group])
        return slice(first, first + self.groups.sizes[group])

    @property
    def has_editor(self) -> bool:
        return "editor" in self.model.parts

    @property
    def through_masks(self) -> bool:
        return self.model.edits_masks or not self.has_editor

    @property
    def takes_masks(self) -> bool:
        return self.through_masks or self.model.guided

    @property
    def needs_given_masks(self) -> bool:
        return self.through_masks and "segmenter" not in self.model.parts

    @property
    def generator_channels(self) -> int:
        return len(self.classes) if self.model.edits_masks else self.channels

    @property
    def style_dims(self) -> list[int]:
        """Of each group's part of a style."""
        if self.model.regions:
            return [size + code for size, code in zip(self.groups.sizes, self.appearance_dims, strict=True)]
        return self._by_group(self.model.style_dim)

    @property
    def appearance_dims(self) -> list[int]:
        """With `model.regions`, each group's part is its value, one-hot, and then so many numbers."""
        return self._by_group(int(APPEARANCE_FRACTION * self.model.style_dim))

    def _by_group(self, whole: int) -> list[int]:
        short = max(1, whole // 4) if self.model.split_style else whole
        return [short if group else whole for group in range(len(self.groups.members))]

    @property
    def style_dim(self) -> int:
        return sum(self.style_dims)

    def describe_pixels(self) -> str:
        if len(set(self.formats)) > 1:
            return "; ".join(
                f"{name}: {each}" for name, each in zip(self.groups.names, self.formats, strict=True)
            )
        plain = {1: "grey", MATTE: "colour with transparency"}.get(self.channels, "colour")
        return str(self.formats[0]) if self.formats else plain

    def format_of(self, target: Target) -> PixelFormat:
        return self.formats[target.get(0, 0) if len(self.formats) > 1 else 0]

    def form_of(self, target: Target) -> Form:
        return self.forms[target.get(0, 0)] if self.forms else Form()

    def editable_classes(self) -> list[list[bool]]:
        """By group and class."""
        listed = map(self.classes.edited_by, self.groups.members)
        return [[not edited or each in edited for each in range(len(self.classes))] for edited in listed]
