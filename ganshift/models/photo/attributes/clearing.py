"""Clearing away the far ends of an object that is taken off, such as the brim of a hat.

Left in the picture, they look like its background to the decoder, which then draws hair to meet them.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead
from ganshift.models.photo.attributes.edit_masks import MASK_STRIDE, cells, frame_of, laid_over
from ganshift.models.photo.localiser import CERTAINTY, Localiser, foreground_of

CELLS = 32  # along the frame's shorter side
COLOUR_REACH, PLACE_REACH = 0.15, 0.3  # cells within both are alike; the second is a fraction of the frame
ROUNDS, ENOUGH_ALIKE, STEEPNESS = 2, 0.27, 12
CLEARED_FROM, CLEARED_WHOLLY = 0.4, 0.7
FILL_REACH, FILL_POWER = 0.02, 5  # so steep that the nearest cells decide a colour


class Clearing(PerHead):
    zones: Tensor
    """For each head, where an edit to it may clear. Most heads have no such place."""
    surroundings: Tensor
    """For each head, the cells whose colours may fill what is cleared."""

    def __init__(self, arch: Architecture, widths: Sequence[int]) -> None:
        super().__init__()
        self.frame = frame_of(arch)
        self.localiser = Localiser(arch.heads, widths)
        """By the head that an edit goes to, it finds the object that must go."""
        self.stride = min(self.frame) // CELLS
        for name in ("zones", "surroundings"):
            self.register_buffer(name, torch.zeros(arch.heads, *cells(arch, MASK_STRIDE)))

    def is_idle(self, chosen: Tensor) -> bool:
        """A GPU's recorded step and an exported graph cannot ask, so there it always works."""
        return chosen.is_cpu and not torch.jit.is_tracing() and not self._asked(chosen).any()

    def _asked(self, chosen: Tensor) -> Tensor:
        return chosen.clamp(0, 1) * self.zones.amax((1, 2)).sign()

    def forward(self, image: Tensor, features: Sequence[Tensor], chosen: Tensor, alpha: Tensor) -> Tensor:
        """`alpha` bounds an edit to the `chosen` (n, heads)."""
        with torch.no_grad(), torch.autocast(image.device.type, enabled=False):
            pooled = F.avg_pool2d(image, self.stride).to(self.zones.dtype)
            # Each cell is compared with every other, so a larger picture must not have more of them.
            colours = F.interpolate(pooled, [side // self.stride for side in self.frame], mode="bilinear")
            weight, head = self._asked(chosen).max(1, keepdim=True)
            zone, surroundings = (
                _resized(laid_over(each[head], pooled, self.stride, self.frame), colours)
                for each in (self.zones, self.surroundings)
            )
            evidence = _resized(self.localiser(features, head), colours)
            found = _whole_object(evidence, colours, _resized(alpha, colours))
            fill = _filled(colours, (1 - found) * surroundings)
            mask = _resized(found * zone * weight[:, :, None, None], image)
        return image.lerp(_resized(fill, image), mask)


def _whole_object(evidence: Tensor, colours: Tensor, alpha: Tensor) -> Tensor:
    """The localiser knows a crown better than a brim. Cells that lie near it and have its colour join it."""
    places = _places(colours).expand(colours.shape[0], -1, -1)
    points = torch.cat([colours.flatten(2).transpose(1, 2) / COLOUR_REACH, places / PLACE_REACH], 2)
    # A Gaussian of the distance: the softmax cancels each row's own squared length.
    alike = (points @ points.transpose(1, 2) - points.square().sum(2)[:, None] / 2).softmax(2)
    mask, own_vote = foreground_of(evidence) * alpha, (evidence - CERTAINTY).clamp(-2, 2) / 2
    for _ in range(ROUNDS):
        of_alike = (alike @ mask.flatten(2).transpose(1, 2)).reshape(mask.shape)
        mask = torch.sigmoid(STEEPNESS * (of_alike - ENOUGH_ALIKE) + own_vote) * alpha
    return ((F.max_pool2d(mask, 3, 1, 1) - CLEARED_FROM) / (CLEARED_WHOLLY - CLEARED_FROM)).clamp(0, 1)


def _filled(colours: Tensor, known: Tensor) -> Tensor:
    """Each cell's colour from the `known` ones, by inverse distance."""
    rows, columns = _places(colours).unbind(1)
    distances = ((rows - rows[:, None]).square() + (columns - columns[:, None]).square()).sqrt()
    weights, known = (1 + distances / FILL_REACH) ** -FILL_POWER, known + 1e-9

    def spread(maps: Tensor) -> Tensor:
        """As one matrix. A batched product would expand `weights`, which MPS multiplies wrongly."""
        return (maps.flatten(2).flatten(0, 1) @ weights).reshape(maps.shape)

    return spread(colours * known) / spread(known)


def _places(like: Tensor) -> Tensor:
    """Of its cells, in fractions of the frame: (cells, 2)."""
    rows, columns = (torch.arange(side, device=like.device).to(like.dtype) / CELLS for side in like.shape[2:])
    return torch.stack(torch.broadcast_tensors(rows[:, None], columns[None]), 2).flatten(0, 1)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps.to(like.dtype), like.shape[2:], mode="bilinear")
