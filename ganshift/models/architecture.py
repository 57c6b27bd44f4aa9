"""Everything that decides the networks' shapes."""

from dataclasses import dataclass

from ganshift.config import ModelSettings
from ganshift.misc.errors import UserError
from ganshift.misc.labels import Groups
from ganshift.misc.sizes import nominal_size, spell


@dataclass(frozen=True)
class Architecture:
    groups: Groups
    image_size: tuple[int, int]
    channels: int
    model: ModelSettings

    def __post_init__(self) -> None:
        if self.model.downsamples > self.trunk_halvings:
            raise UserError(
                f"Images of {spell(self.image_size)} can be halved {self.trunk_halvings} times, not "
                f"{self.model.downsamples}. Lower model.downsamples, or raise --image_size."
            )

    @property
    def heads(self) -> int:
        return sum(self.groups.sizes)

    @property
    def style_dim(self) -> int:
        return self.model.style_dim * len(self.groups.members)

    @property
    def trunk_halvings(self) -> int:
        """As many as bring the shorter side down to between 4 and 7 positions."""
        return nominal_size(self.image_size).bit_length() - 3

    def widths(self, halvings: int) -> list[int]:
        base, most = self.model.base_width, self.model.max_width
        return [min(base * 2**level, most) for level in range(halvings + 1)]
