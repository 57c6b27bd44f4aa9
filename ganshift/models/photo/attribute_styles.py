"""The styles of attributes. Each group's part is its value, one-hot, and then a look.

The look is the colour and texture of the group's region, along the directions in which images of the value
differ more than the others do: the shade of eyeglasses, and not that of the skin around them.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import PerHead
from ganshift.models.heads import PickHeads
from ganshift.models.photo.styles import appearance, whole_cells

Sight = Callable[[Tensor], tuple[Tensor, list[Tensor]]]
"""From what the editor sees to its picture, and the backbone's features of that."""


def joined(arch: Architecture, looks: Tensor, label: Tensor) -> Tensor:
    """From (n, groups, numbers) to a style."""
    parts = []
    for group, (size, length) in enumerate(zip(arch.groups.sizes, arch.look_dims, strict=True)):
        values = label[:, group, None] == torch.arange(size, device=label.device)
        parts += [values.to(looks.dtype), looks[:, group, :length]]
    return torch.cat(parts, 1)


def by_head(arch: Architecture, style: Tensor) -> Tensor:
    """(n, heads, numbers): how much of each head the style asks for, and then that share of its look."""
    heads, longest = [], max(arch.look_dims)
    for part, size, length in zip(
        style.split(arch.style_dims, 1), arch.groups.sizes, arch.look_dims, strict=True
    ):
        look = F.pad(F.pad(part[:, size:], (1, 0), value=1), (0, longest - length))
        heads.append(part[:, :size, None] * look[:, None])
    return torch.cat(heads, 1)


def in_regions(patches: Tensor, shares: Tensor) -> Tensor:
    """The means of (n, numbers, rows, columns) under (n, regions, rows, columns): (n, regions, numbers)."""
    weights = shares.square().expand(-1, -1, patches.shape[2], patches.shape[3]).flatten(2)
    return weights @ patches.flatten(2).transpose(1, 2) / weights.sum(2, keepdim=True)


class AttributeStyleEncoder(PerHead):
    centres: Tensor
    projections: Tensor

    def __init__(self, arch: Architecture, see: Sight, shares: Callable[[], Tensor]) -> None:
        super().__init__()
        self.arch, self._see, self._shares, self.pick = arch, see, shares, PickHeads(arch)
        colours = 3 if arch.model.edits_masks else arch.channels
        numbers = 1 + colours + sum(width for width, _ in arch.model.backbone_layout[:2])
        self.register_buffer("centres", torch.zeros(arch.heads, numbers))
        self.register_buffer("projections", torch.zeros(arch.heads, numbers, max(arch.look_dims)))

    def looks(self, picture: Tensor, features: list[Tensor], heads: Tensor, shares: Tensor) -> Tensor:
        """For each of `heads`, whose regions are `shares`: (n, heads, numbers)."""
        with torch.autocast(picture.device.type, enabled=False):  # the centres cancel large numbers
            found = in_regions(appearance(picture, features), shares) - self.centres[heads]
            return (found[:, :, None] @ self.projections[heads])[:, :, 0]

    def read(self, picture: Tensor, features: list[Tensor], label: Tensor) -> Tensor:
        heads = label + self.pick.first_heads
        return joined(self.arch, self.looks(picture, features, heads, self._shares()[heads]), label)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        return self.read(*self._see(whole_cells(image)), label)


class AttributeMapping(PerHead):
    """A normal distribution of each value's looks, cut off where a hat might be a mere band."""

    spreads: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch, self.pick = arch, PickHeads(arch)
        self.register_buffer("spreads", torch.zeros(arch.heads, max(arch.look_dims)))

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        # Each group starts at another place in the code, so that dark glasses need not bring a dark hat.
        groups, numbers = (
            torch.arange(n, device=code.device) for n in (label.shape[1], self.spreads.shape[1])
        )
        draws = code[:, (5 * groups[:, None] + numbers) % self.arch.model.latent_dim].clamp(-1, 1)
        return joined(self.arch, draws * self.spreads[label + self.pick.first_heads], label)
