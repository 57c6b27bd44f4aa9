"""Maps that are tied to the frame of the training images: where a group shows, and what a value draws there.

In a larger picture the frame is the middle. For data that is not aligned, each map is a single cell.
An object is a value that brings an appearance of its own, as a hat does and a smile does not.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.misc.sizes import Size
from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead, sliding_mean
from ganshift.models.photo.backbone import STRIDES

MASK_STRIDE = STRIDES[1]
SHUT, OPEN = 0.06, 0.3  # fractions of a group's largest effect, between which its mask opens
RIM = 1 / 16  # of the frame: on either side of a confined mask's edge, where the outline of a face lies
EMBEDDING_GAIN = 20  # a cell learns from one place only, and so needs far longer steps than a kernel


def is_symmetric(arch: Architecture) -> bool:
    """Only aligned images have a middle."""
    return arch.model.symmetric and arch.model.aligned


def frame_of(arch: Architecture) -> Size:
    height, width = (side - side % STRIDES[-1] for side in arch.image_size)
    return height, width


def cells(arch: Architecture, stride: int) -> Size:
    height, width = frame_of(arch)
    return (height // stride, width // stride) if arch.model.aligned else (1, 1)


def laid_over(maps: Tensor, like: Tensor, stride: int, frame: Size) -> Tensor:
    """On the cells of `like`, `stride` pixels wide. Past the frame, a cell takes the nearest one's value."""
    rows, columns = (
        (_from_middle(side, maps) * stride / length).clamp(-1, 1)
        for side, length in zip(like.shape[2:], frame, strict=True)
    )
    grid = torch.stack(torch.broadcast_tensors(columns[None], rows[:, None]), 2)
    with torch.autocast(maps.device.type, enabled=False):
        return F.grid_sample(
            maps, grid.expand(maps.shape[0], -1, -1, -1), padding_mode="reflection", align_corners=False
        )


def depth_in_frame(like: Tensor, frame: Size) -> Tensor:
    """Each pixel's distance from the frame's edge in rims, which is negative past it: (height, width)."""
    rows, columns = (
        (length - _from_middle(side, like).abs()) / (2 * length)
        for side, length in zip(like.shape[2:], frame, strict=True)
    )
    return rows[:, None].minimum(columns[None]) / RIM


def _from_middle(cells: int, like: Tensor) -> Tensor:
    """Twice each cell's offset."""
    return 2 * torch.arange(cells, device=like.device).to(like.dtype) + 1 - cells


def feathered(maps: Tensor, reach: int) -> Tensor:
    """Of (maps, rows, columns): widened by `reach` cells, and then softened by as many."""
    return sliding_mean(_widened(maps, reach)[None], 2 * reach + 1, reach)[0]


def _widened(maps: Tensor, reach: int) -> Tensor:
    return F.max_pool2d(maps[None], 2 * reach + 1, 1, reach)[0]


class EditMasks(PerHead):
    effects: Tensor
    """For each head, how far its group's values lie apart in each cell, against the variance within one."""
    objects: Tensor
    """One for each head that is an object."""
    confined: Tensor
    """One for each head whose group differs all over, but is edited only in the aligned part of the frame."""

    def __init__(self, arch: Architecture, margin: float) -> None:
        """`margin` is the fraction of the frame that leaves room for what only some images have."""
        super().__init__()
        self.register_buffer("effects", torch.ones(arch.heads, *cells(arch, MASK_STRIDE)))
        self.register_buffer("objects", torch.zeros(arch.heads))
        self.register_buffer("confined", torch.zeros(arch.heads))
        self._sizes, shorter_side = arch.groups.sizes, min(self.effects.shape[1:])
        self.margin, self.rim = round(margin * shorter_side), max(1, round(RIM * shorter_side))

    def soft(self) -> Tensor:
        """The fraction of each head's largest effect."""
        return self.effects / self.effects.amax((1, 2), keepdim=True)

    def cores(self) -> Tensor:
        """How far each cell belongs to each head's mask."""
        return ((self.soft() - SHUT) / (OPEN - SHUT)).clamp(0, 1)

    def with_margins(self) -> Tensor:
        """A confined mask has none."""
        return _widened(self.cores(), self.margin).lerp(self.cores(), self.confined[:, None, None])

    def interiors(self) -> Tensor:
        """The masks less their rims."""
        return -_widened(-self.cores(), self.rim)

    def alpha(self, chosen: Tensor) -> Tensor:
        """Of an edit to the `chosen` (n, heads). A group's only object is drawn without the margin."""
        lone = torch.cat([each * (each.sum() == 1) for each in self.objects.split(self._sizes)])
        by_head = self.with_margins().lerp(self.cores(), lone[:, None, None])
        return (chosen[:, :, None, None] * by_head).amax(1, keepdim=True)

    def moving(self, chosen: Tensor) -> Tensor:
        """The alpha of the flow, which reaches a little past the mask. Only a confined one has any."""
        wide = feathered(self.cores(), self.rim)
        return ((chosen * self.confined)[:, :, None, None] * wide).amax(1, keepdim=True)


class SpatialEmbedding(PerHead):
    """Learnt features for each head and cell. Kernels alone would take long to find where a rim goes."""

    def __init__(self, arch: Architecture, width: int, stride: int) -> None:
        super().__init__()
        self.stride, self.frame, self.shape = stride, frame_of(arch), (width, *cells(arch, stride))
        self.weight = nn.Parameter(torch.randn(arch.heads, *self.shape).flatten(2) * 0.3 / EMBEDDING_GAIN)

    def forward(self, chosen: Tensor, like: Tensor) -> Tensor:
        maps = (EMBEDDING_GAIN * chosen @ self.weight.flatten(1)).to(chosen.dtype).reshape(-1, *self.shape)
        # In training it fits as it is. Resampling has no deterministic gradient on a GPU.
        return maps if self.training else laid_over(maps, like, self.stride, self.frame)
