"""The styles of attributes. Each group's part is its value, one-hot, and then an appearance code.

That code is the colour and texture under the group's edit mask, along the directions in which images of the
value differ more than the others do: the shade of eyeglasses, and not that of the skin around them.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead, PickHeads, without_autocast
from ganshift.models.photo.backbone import whole_cells
from ganshift.models.photo.features import appearance, principal

DIRECTIONS, RIDGE = 16, 0.05
CHANCE = 3  # a ratio of variances that two samples of one kind reach in some direction
CODE_STD = 0.5


def joined(arch: Architecture, codes: Tensor, label: Tensor) -> Tensor:
    """From appearance codes, (n, groups, numbers), to a style."""
    parts = []
    for group, (size, length) in enumerate(zip(arch.groups.sizes, arch.appearance_dims, strict=True)):
        values = label[:, group, None] == torch.arange(size, device=label.device)
        parts += [values.to(codes.dtype), codes[:, group, :length]]
    return torch.cat(parts, 1)


def by_head(arch: Architecture, style: Tensor) -> Tensor:
    """(n, heads, numbers): how much of each head the style asks for, and then as much of its code."""
    heads, lengths = [], arch.appearance_dims
    for part, size, length in zip(style.split(arch.style_dims, 1), arch.groups.sizes, lengths, strict=True):
        code = F.pad(F.pad(part[:, size:], (1, 0), value=1), (0, max(lengths) - length))
        heads.append(part[:, :size, None] * code[:, None])
    return torch.cat(heads, 1)


def under_masks(patches: Tensor, masks: Tensor) -> Tensor:
    """The means of (n, numbers, rows, columns) under (n, masks, rows, columns): (n, masks, numbers)."""
    weights = masks.square().expand(-1, -1, patches.shape[2], patches.shape[3]).flatten(2)
    return weights @ patches.flatten(2).transpose(1, 2) / weights.sum(2, keepdim=True)


class AttributeStyleEncoder(PerHead):
    centres: Tensor
    projections: Tensor

    def __init__(
        self,
        arch: Architecture,
        picture: Callable[[Tensor], Tensor],
        features: Callable[[Tensor], list[Tensor]],
        masks: Callable[[], Tensor],
    ) -> None:
        """The three functions are the generator's, which is no child, so that a file holds it once."""
        super().__init__()
        self.arch, self.pick = arch, PickHeads(arch)
        self._picture, self._features, self._masks = picture, features, masks
        colours = 3 if arch.model.edits_masks else arch.channels
        numbers = 1 + colours + sum(width for width, _ in arch.model.backbone_layout[:2])
        self.register_buffer("centres", torch.zeros(arch.heads, numbers))
        self.register_buffer("projections", torch.zeros(arch.heads, numbers, max(arch.appearance_dims)))

    def codes(self, image: Tensor, features: list[Tensor], heads: Tensor, masks: Tensor) -> Tensor:
        """For each of `heads`, under its mask: (n, heads, numbers)."""
        picture = self._picture(image)
        with without_autocast(image):  # the centres cancel large numbers
            found = under_masks(appearance(picture, features), masks) - self.centres[heads]
            return (found[:, :, None] @ self.projections[heads])[:, :, 0]

    def read(self, image: Tensor, features: list[Tensor], label: Tensor) -> Tensor:
        heads = label + self.pick.first_heads
        return joined(self.arch, self.codes(image, features, heads, self._masks()[heads]), label)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        image = whole_cells(image)
        return self.read(image, self._features(image), label)


class AttributeMapping(PerHead):
    """A normal distribution of each value's appearance codes, cut off where a hat might be a mere band."""

    stds: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch, self.pick = arch, PickHeads(arch)
        self.register_buffer("stds", torch.zeros(arch.heads, max(arch.appearance_dims)))

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        # Each group starts at another place in the code, so that dark glasses need not bring a dark hat.
        groups, numbers = (torch.arange(n, device=code.device) for n in (label.shape[1], self.stds.shape[1]))
        draws = code[:, (5 * groups[:, None] + numbers) % self.arch.model.latent_dim].clamp(-1, 1)
        return joined(self.arch, draws * self.stds[label + self.pick.first_heads], label)


class Directions(NamedTuple):
    projection: Tensor
    """(numbers, count)."""
    stds: Tensor
    """Of the value's own images, in each direction. One that is not used has none."""


def distinctive_directions(own: Tensor, others: Tensor, count: int) -> Directions:
    """Those in which the appearances `own` vary more than the `others` do."""
    deviations = [each.cpu().double() - each.cpu().double().mean(0) for each in (own, others)]
    axes = principal(torch.cat(deviations), max(DIRECTIONS, count))[0].T
    theirs = (deviations[1] @ axes).T.cov()
    ridge = (RIDGE * theirs.diag().mean() + 1e-6) * torch.eye(len(theirs))
    whitening = axes @ torch.linalg.inv(torch.linalg.cholesky(theirs + ridge)).T
    directions, stds = principal(deviations[0] @ whitening, count)
    kept = CODE_STD * (1 - CHANCE / stds.square()).clamp(min=0).sqrt()
    return Directions((whitening @ directions.T * kept / stds.clamp(min=1)).to(own), kept.to(own))
