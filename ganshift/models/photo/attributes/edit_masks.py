"""Maps that are tied to the frame of the training images: where an attribute shows, and what is drawn there.

In a larger picture the frame is the middle. For data that is not aligned, each map is a single cell.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.misc.sizes import Size
from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead, sliding_mean, without_autocast
from ganshift.models.photo.backbone import STRIDES

MASK_STRIDE = STRIDES[1]
SHUT, OPEN = 0.06, 0.3  # fractions of a group's largest effect, between which its mask opens
RIM = 1 / 16  # of the frame: how far a flow reaches past its mask
NEED_STAGE, NEEDED_FROM, NEEDED_WHOLLY = 2, 0.25, 0.65
USUAL_STDS = 1.5  # a source further than this from its value's mean begins to need the edit
LEAST_WAY = 0.05  # a probe that tells nothing apart must not give huge fractions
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
    with without_autocast(maps):
        return F.grid_sample(
            maps, grid.expand(maps.shape[0], -1, -1, -1), padding_mode="reflection", align_corners=False
        )


def depth_in_frame(like: Tensor, frame: Size) -> Tensor:
    """Each pixel's distance from the frame's edge, a fraction that is negative past it: (height, width)."""
    rows, columns = (
        (length - _from_middle(side, like).abs()) / (2 * length)
        for side, length in zip(like.shape[2:], frame, strict=True)
    )
    return rows[:, None].minimum(columns[None])


def _from_middle(cells: int, like: Tensor) -> Tensor:
    """Twice each cell's offset."""
    return 2 * torch.arange(cells, device=like.device).to(like.dtype) + 1 - cells


def widened(maps: Tensor, reach: int) -> Tensor:
    return F.max_pool2d(maps[None], 2 * reach + 1, 1, reach)[0]


class EditMasks(PerHead):
    effects: Tensor
    """For each head, how much each cell tells its group's values apart."""
    reach: Tensor
    """For each head, how far an edit may change each cell."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        for name in ("effects", "reach"):
            self.register_buffer(name, torch.ones(arch.heads, *cells(arch, MASK_STRIDE)))
        self.rim = max(1, round(RIM * min(cells(arch, MASK_STRIDE))))

    def soft(self) -> Tensor:
        """The fraction of each head's largest effect."""
        return self.effects / self.effects.amax((1, 2), keepdim=True)

    def cores(self) -> Tensor:
        """How far each cell belongs to each head's mask."""
        return ((self.soft() - SHUT) / (OPEN - SHUT)).clamp(0, 1)

    def windows(self) -> Tensor:
        """What the losses see of each head's images: all, but of a confined edit only its mask.

        A long-haired woman could otherwise pass for a man only with ears painted on her cheeks.
        """
        return 1 - self._confined()[:, None, None] * (1 - self.cores())

    def _confined(self) -> Tensor:
        """The heads whose edits reach no further than their masks."""
        return (self.reach - self.cores()).amax((1, 2)) < SHUT

    def alpha(self, chosen: Tensor) -> Tensor:
        """Of an edit to the `chosen` (n, heads)."""
        return (chosen[:, :, None, None] * self.reach).amax(1, keepdim=True)

    def moving(self, chosen: Tensor) -> Tensor:
        """The alpha of its flow."""
        wide = sliding_mean(widened(self.cores(), self.rim)[None], 2 * self.rim + 1, self.rim)[0]
        return (chosen[:, :, None, None] * wide).amax(1, keepdim=True)


class Need(PerHead):
    """How much of an edit a source needs. The generator alone would give a smile a second one."""

    weight: Tensor
    bias: Tensor
    """A linear probe of how far a source is from each head."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.frame, (width, _) = cells(arch, STRIDES[NEED_STAGE]), arch.model.backbone_layout[NEED_STAGE]
        self.register_buffer("weight", torch.zeros(arch.heads, width, *self.frame))
        self.register_buffer("bias", torch.ones(arch.heads))

    def fit(self, heads: slice, probes: Tensor, means: Tensor, features: Tensor, members: Tensor) -> None:
        """It is 0 at a value's mean features, and 1 at the mean of its group's other values, or sooner.

        Faces without eyeglasses lie close together, so even a rimless pair stands out from them.
        """
        others = (means.sum(0) - means) / (len(means) - 1)
        way = (probes * (means - others)).sum((1, 2, 3))
        centres = (probes * means).sum((1, 2, 3))
        deviations = features.flatten(1) @ probes.flatten(1).T - centres
        std = ((deviations.square() * members).sum(0) / members.sum(0).clamp(min=1)).sqrt()
        way = way.minimum(USUAL_STDS * std / NEEDED_FROM).clamp(min=LEAST_WAY)
        self.weight[heads], self.bias[heads] = -probes / way[:, None, None, None], centres / way

    def forward(self, features: Sequence[Tensor], chosen: Tensor) -> Tensor:
        """For each sample and head, from 0 to `chosen`."""
        stage = features[NEED_STAGE].to(self.weight.dtype)
        weight = laid_over(self.weight, stage, 1, self.frame) * (depth_in_frame(stage, self.frame) > 0)
        left = self.bias + (stage[:, None] * weight).sum((2, 3, 4))
        return chosen * ((left - NEEDED_FROM) / (NEEDED_WHOLLY - NEEDED_FROM)).clamp(0, 1)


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
