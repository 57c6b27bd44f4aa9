"""The classes of a semantic mask, and what a data set says about them."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ganshift.config import DataSettings
from ganshift.labels.groups import Group, same_group
from ganshift.misc.errors import UserError, did_you_mean, listing

MOST_CLASSES = 255


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...] = ()
    colours: tuple[tuple[int, ...], ...] = ()
    """A different one for each class, so that a mask can travel as a picture."""
    mirrored: tuple[int, ...] = ()
    """What each class is in a mirror."""
    kept: tuple[int, ...] = ()
    edits: dict[str, tuple[int, ...]] = field(default_factory=dict)
    has_own_colours: bool = False

    @classmethod
    def of(cls, data: DataSettings) -> "Classes":
        if len(set(data.classes)) < len(data.classes) or len(data.classes) > MOST_CLASSES:
            raise UserError(f"data.classes must list each class once, and {MOST_CLASSES} at most.")
        named = cls(data.classes)
        mirrored = list(range(len(named)))
        for left, right in (named.indices(pair, "class_pairs") for pair in data.class_pairs):
            mirrored[left], mirrored[right] = right, left
        given = dict(
            zip(named.indices(data.class_colours, "class_colours"), data.class_colours.values(), strict=True)
        )
        colours = tuple(given.get(index) or _spare_colour(index) for index in range(len(named)))
        if len(set(colours)) < len(colours):
            raise UserError("Two classes have the same colour. Give each its own in data.class_colours.")
        edits = {
            group: named.indices(names, "edited_classes")
            for group, names in (data.mask_groups | data.edited_classes).items()
        }
        kept = named.indices(data.kept_classes, "kept_classes")
        return cls(data.classes, colours, tuple(mirrored), kept, edits, bool(given))

    def __len__(self) -> int:
        return len(self.names)

    def indices(self, names: Iterable[str], key: str) -> tuple[int, ...]:
        for name in names:
            if name not in self.names:
                raise UserError(
                    f"data.{key} names the class '{name}', but data.classes lists "
                    f"{listing(self.names, 40) or 'none'}.{did_you_mean(name, self.names)}"
                )
        return tuple(map(self.names.index, names))

    def edited_by(self, group: Group) -> tuple[int, ...]:
        """Empty where the data set does not say."""
        return next((edited for name, edited in self.edits.items() if same_group(name, group.name)), ())

    def picture(self, mask: np.ndarray) -> Image.Image:
        """A palette image: its numbers are the classes, and it shows their colours."""
        picture = Image.fromarray(mask.astype(np.uint8))
        picture.putpalette(bytes(part for colour in self.colours for part in colour))
        return picture

    def coloured(self, masks: np.ndarray) -> np.ndarray:
        return np.array(self.colours, np.uint8)[masks]

    def nearest(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `coloured`, and how far each pixel's colour is from its class's."""
        packed = pixels.astype(np.int32) @ np.array([65536, 256, 1], np.int32)
        distinct, places = np.unique(packed, return_inverse=True)
        found = np.stack([distinct >> 16, distinct >> 8 & 255, distinct & 255], 1).astype(np.int16)
        distances = np.stack([abs(found - np.array(colour, np.int16)).max(1) for colour in self.colours])
        places = places.reshape(packed.shape)
        return distances.argmin(0).astype(np.uint8)[places], distances.min(0)[places]


def _spare_colour(index: int) -> tuple[int, ...]:
    """Black, and then hues a golden angle apart."""
    shades = colorsys.hsv_to_rgb(index * 0.381966 % 1, (0.9, 0.55)[index % 2], (0.75, 1, 0.9)[index % 3])
    return tuple(round(255 * shade) for shade in shades) if index else (0, 0, 0)
