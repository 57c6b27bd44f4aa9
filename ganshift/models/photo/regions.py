"""Maps that are tied to the frame of the training images: where a group shows, and what a value draws there.

In a larger picture the frame is the middle. For data that is not aligned, each map is a single cell.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.misc.sizes import Size
from ganshift.models.architecture import Architecture
from ganshift.models.blocks import PerHead
from ganshift.models.photo.backbone import STRIDES

REGION_STRIDE = STRIDES[1]
SHUT, OPEN = 0.06, 0.3  # shares of a group's largest effect, between which its gate opens
MARGIN = 1 / 8  # of the frame: room around a region for what only some images have
RIM = 1 / 16  # of the frame: on either side of a confined region's edge, where the outline of a face lies
TEMPLATE_PACE = 20  # a cell learns from one place only, and so needs far longer steps than a kernel
TEMPLATE_DECAY = 16  # over the number of heads, since each then learns more seldom


def frame_of(arch: Architecture) -> Size:
    height, width = (side - side % STRIDES[-1] for side in arch.image_size)
    return height, width


def cells(arch: Architecture, stride: int) -> Size:
    height, width = frame_of(arch)
    return (height // stride, width // stride) if arch.model.aligned else (1, 1)


def laid_over(maps: Tensor, like: Tensor, stride: int, frame: Size) -> Tensor:
    """On the cells of `like`, `stride` pixels wide. Past the frame, a cell takes the nearest one's value."""
    rows, columns = (
        ((2 * torch.arange(side, device=maps.device).to(maps.dtype) + 1 - side) * stride / length).clamp(
            -1, 1
        )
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
        (length - (2 * torch.arange(side, device=like.device).to(like.dtype) + 1 - side).abs()) / (2 * length)
        for side, length in zip(like.shape[2:], frame, strict=True)
    )
    return rows[:, None].minimum(columns[None]) / RIM


def feathered(maps: Tensor, reach: int) -> Tensor:
    """Of (planes, rows, columns): widened by `reach` cells, and then softened by as many."""
    window = 2 * reach + 1, 1, reach
    return F.avg_pool2d(F.max_pool2d(maps[None], *window), *window)[0]


class Regions(PerHead):
    effects: Tensor
    """For each head, how far its group's values lie apart in each cell, against the spread within a value."""
    things: Tensor
    """One for each head whose value brings a look of its own, as a hat does."""
    confined: Tensor
    """One for each head whose group differs all over, but is edited only in the aligned part of the frame."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.register_buffer("effects", torch.ones(arch.heads, *cells(arch, REGION_STRIDE)))
        self.register_buffer("things", torch.zeros(arch.heads), persistent=arch.model.locates)
        self.register_buffer("confined", torch.zeros(arch.heads), persistent=arch.model.confines)
        self._sizes = arch.groups.sizes
        self.margin = round(MARGIN * min(self.effects.shape[1:])) if arch.model.locates else 0
        self.rim = max(1, round(RIM * min(self.effects.shape[1:])))

    def shares(self) -> Tensor:
        """Of each head's largest effect."""
        return self.effects / self.effects.amax((1, 2), keepdim=True)

    def cores(self) -> Tensor:
        """How far each cell belongs to each head's region."""
        return ((self.shares() - SHUT) / (OPEN - SHUT)).clamp(0, 1)

    def reaches(self) -> Tensor:
        """The regions with their margins. A confined one has none."""
        wide = F.max_pool2d(self.cores()[None], 2 * self.margin + 1, 1, self.margin)[0]
        return wide.lerp(self.cores(), self.confined[:, None, None])

    def gates(self) -> Tensor:
        """How far an edit to each head may change each cell. A lone thing is drawn without the margin."""
        lone = torch.cat([each * (each.sum() == 1) for each in self.things.split(self._sizes)])
        return self.reaches().lerp(self.cores(), lone[:, None, None])

    def gate(self, chosen: Tensor) -> Tensor:
        """Of an edit to the `chosen` (n, heads): (n, 1, rows, columns)."""
        return (chosen[:, :, None, None] * self.gates()).amax(1, keepdim=True)

    def moving(self, chosen: Tensor) -> Tensor:
        """The gate of the flow, which reaches a little past the region. Only a confined one has any."""
        wide = feathered(self.cores(), self.rim)
        return ((chosen * self.confined)[:, :, None, None] * wide).amax(1, keepdim=True)

    def interiors(self) -> Tensor:
        """The regions less their rims."""
        return -F.max_pool2d(-self.cores()[None], 2 * self.rim + 1, 1, self.rim)[0]


class Template(PerHead):
    """Learnt features for each head and cell. Kernels alone would take long to find where a rim goes."""

    def __init__(self, arch: Architecture, width: int, stride: int) -> None:
        super().__init__()
        self.stride, self.frame, self.shape = stride, frame_of(arch), (width, *cells(arch, stride))
        self.decay = TEMPLATE_DECAY / arch.heads if arch.model.erases else 0
        """Without it, those long steps pile up to a noise that drowns the source's features."""
        self.weight = nn.Parameter(torch.randn(arch.heads, *self.shape).flatten(2) * 0.3 / TEMPLATE_PACE)

    def forward(self, chosen: Tensor, like: Tensor) -> Tensor:
        maps = (TEMPLATE_PACE * chosen @ self.weight.flatten(1)).to(chosen.dtype)
        maps = maps.reshape(-1, *self.shape)
        # In training it fits as it is. Resampling has no deterministic gradient on a GPU.
        return maps if self.training else laid_over(maps, like, self.stride, self.frame)
