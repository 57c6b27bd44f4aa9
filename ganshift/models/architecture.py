"""Everything that decides the networks' shapes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ganshift.config import ModelSettings
from ganshift.config_types import PixelFormat, Scale
from ganshift.labels.classes import Classes
from ganshift.labels.direction import Direction
from ganshift.labels.groups import Groups, Target
from ganshift.misc.custom_code import Part
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import format_size, nominal_size

BACKBONE_HALVINGS = 5
LOOK_SHARE = 8  # of `model.style_dim`


@dataclass(frozen=True)
class Architecture:
    groups: Groups
    image_size: tuple[int, int]
    channels: int
    """Of photos."""
    model: ModelSettings
    classes: Classes = field(default_factory=Classes)
    custom: Mapping[str, Part] = field(default_factory=dict, compare=False)
    """The user's own networks, by name. They come from settings, and never from a stored header."""
    direction: Direction | None = field(default=None, compare=False)
    """The only way in which it translates, if there is one."""
    load_size: Scale | None = field(default=None, compare=False)
    """The scale of the images whose crops it learnt from, if it did."""
    formats: tuple[PixelFormat, ...] = field(default=(), compare=False)
    """Of each domain, or one for all, if it learnt from more than 8-bit colour."""

    def __post_init__(self) -> None:
        if ("editor" in self.model.parts) != bool(self.groups.members):
            raise UserError(
                "An editor needs labels, and no other part has any. Name groups with --attributes."
            )
        if self.model.guided and not self.classes.kept:
            raise UserError("--FAN keeps the detail of chosen classes. List them in data.kept_classes.")
        if self.model.guided and not self.through_masks and "segmenter" not in self.model.parts:
            raise UserError("--FAN finds the kept classes in a photo with a segmenter. Add it to --parts.")
        if "generator" in self.custom and (self.model.guided or self.model.modulated):
            raise UserError("--FAN and --MOD vary ganshift's own generator. Drop them, or custom.generator.")
        if self.model.regions and not self.is_photo:
            raise UserError("Only the recipe photo has model.regions. Drop it, or pass --recipe photo.")
        several = len(self.groups.members) > 1 or self.model.edits_masks
        if self.is_photo and several and not self.model.regions:
            raise UserError(
                "To edit masks or several groups, the recipe photo needs model.regions, which a model of "
                "domains lacks. Leave that setting open, and start from no such model."
            )
        if not self.is_photo and self.model.downsamples > self.trunk_halvings:
            raise UserError(
                f"Images of {format_size(self.image_size)} can be halved {self.trunk_halvings} times, not "
                f"{self.model.downsamples}. Lower model.downsamples, or raise --image_size."
            )

    @property
    def custom_to_translate(self) -> dict[str, Part]:
        return {name: part for name, part in self.custom.items() if name != "discriminator"}

    @property
    def is_photo(self) -> bool:
        """Whether it has the networks of the recipe `photo`."""
        return bool(self.model.backbone_layout)

    @property
    def heads(self) -> int:
        return sum(self.groups.sizes)

    @property
    def through_masks(self) -> bool:
        return self.model.edits_masks or "editor" not in self.model.parts

    @property
    def takes_masks(self) -> bool:
        return self.through_masks or self.model.guided

    @property
    def needs_given_masks(self) -> bool:
        return self.through_masks and "segmenter" not in self.model.parts

    @property
    def planes(self) -> int:
        """The channels of what the editor sees."""
        return len(self.classes) if self.model.edits_masks else self.channels

    @property
    def style_dims(self) -> list[int]:
        """Of each group's part of a style."""
        if self.model.regions:
            return [size + look for size, look in zip(self.groups.sizes, self.look_dims, strict=True)]
        return self._by_group(self.model.style_dim)

    @property
    def look_dims(self) -> list[int]:
        """With `model.regions`, the numbers in each group's part that follow its one-hot value."""
        return self._by_group(self.model.style_dim // LOOK_SHARE)

    def _by_group(self, whole: int) -> list[int]:
        short = max(1, whole // 4) if self.model.split_style else whole
        return [short if group else whole for group in range(len(self.groups.members))]

    @property
    def style_dim(self) -> int:
        return sum(self.style_dims)

    @property
    def is_symmetric(self) -> bool:
        """Only aligned images have a middle."""
        return self.model.symmetric and self.model.aligned

    @property
    def is_warping(self) -> bool:
        return self.model.warps and self.model.confines and self.model.aligned and not self.model.edits_masks

    @property
    def edits_at_once(self) -> int:
        """The most groups that `photo` changes in one training sample."""
        return 1 if self.model.locates else 2

    @property
    def generator_halvings(self) -> int:
        if self.is_photo:
            return BACKBONE_HALVINGS
        return self.model.downsamples + (1 if self.model.guided else 0)

    @property
    def mask_halvings(self) -> int:
        """Of the segmenter and the painter."""
        return BACKBONE_HALVINGS if self.is_photo else self.trunk_halvings

    @property
    def is_framed(self) -> bool:
        """Whether its editor works only at the scale of training, and about the middle of a picture."""
        return self.model.regions and self.model.aligned and "editor" in self.model.parts

    @property
    def trunk_halvings(self) -> int:
        """As many as bring the shorter side down to between 4 and 7 positions."""
        return nominal_size(self.image_size).bit_length() - 3

    def describe_pixels(self) -> str:
        if len(set(self.formats)) > 1:
            return "; ".join(
                f"{name}: {each}" for name, each in zip(self.groups.names, self.formats, strict=True)
            )
        return str(self.formats[0]) if self.formats else "grey" if self.channels == 1 else "colour"

    def format_of(self, target: Target) -> PixelFormat:
        return self.formats[target.get(0, 0) if len(self.formats) > 1 else 0]

    def editable_classes(self) -> list[list[bool]]:
        """By group and class."""
        listed = map(self.classes.edited_by, self.groups.members)
        return [[not edited or each in edited for each in range(len(self.classes))] for edited in listed]

    def widths(self, halvings: int) -> list[int]:
        base, most = self.model.base_width, self.model.max_width
        return [min(base * 2**level, most) for level in range(halvings + 1)]
