"""Reshaping by a smooth flow. Paint alone narrows a jaw only by drawing a second one over it.

A flow is (n, 2, height, width): how many pixels to the right and below each pixel's colour comes from.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import PerHead
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.layers import pixel_norm, upsampled
from ganshift.models.photo.regions import REGION_STRIDE, Template, cells, depth_in_frame, frame_of, laid_over

PACE, FURTHEST = 3 / 128, 1 / 16  # shares of the frame: of a unit of output, and of the longest move
NEED_STAGE, NEEDED_FROM, NEEDED_WHOLLY = 2, 0.25, 0.65


class Need(PerHead):
    """How much of its flow a source needs. Unlike paint, a flow does not learn to spare what is right."""

    weight: Tensor
    bias: Tensor
    """A linear probe of the share of the way to each head that is left."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.frame, (width, _) = cells(arch, STRIDES[NEED_STAGE]), arch.model.backbone_layout[NEED_STAGE]
        self.register_buffer("weight", torch.zeros(arch.heads, width, *self.frame))
        self.register_buffer("bias", torch.ones(arch.heads))

    def forward(self, deep: Sequence[Tensor], chosen: Tensor) -> Tensor:
        """For each sample and head, from 0 to `chosen`."""
        features = deep[NEED_STAGE].to(self.weight.dtype)
        weight = laid_over(self.weight, features, 1, self.frame) * (depth_in_frame(features, self.frame) > 0)
        left = self.bias + (features[:, None] * weight).sum((2, 3, 4))
        return chosen * ((left - NEEDED_FROM) / (NEEDED_WHOLLY - NEEDED_FROM)).clamp(0, 1)


class FlowHead(nn.Module):
    """It starts at rest."""

    def __init__(self, arch: Architecture, width: int) -> None:
        super().__init__()
        self.width, self.side, self.symmetric = width, min(frame_of(arch)), arch.is_symmetric
        self.conv, self.template = nn.Conv2d(width, 2, 1), Template(arch, 2, REGION_STRIDE)
        self.template.decay = 0
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, chosen: Tensor) -> Tensor:
        """`features` are the decoder's at an eighth of the size, with the mirror images' if it sees those."""
        chosen = chosen.repeat(2, 1) if self.symmetric else chosen
        moves = self.conv(pixel_norm(features, self.width)).to(chosen.dtype) + self.template(chosen, features)
        if self.symmetric:
            own, mirrored = moves.chunk(2)
            across, down = mirrored.flip(3).chunk(2, 1)
            moves = (own + torch.cat([-across, down], 1)) / 2
        moves = F.avg_pool2d(upsampled((moves * PACE / FURTHEST).tanh()), 5, 1, 2)
        return FURTHEST * self.side * F.interpolate(moves, scale_factor=REGION_STRIDE // 2, mode="bilinear")


def warped(planes: Tensor, flow: Tensor | None) -> Tensor:
    """Across and then down. By gathering, since `grid_sample` has no deterministic gradient on a GPU."""
    if flow is None:
        return planes
    across, down = flow.to(planes.dtype).chunk(2, 1)
    return _along_rows(_along_rows(planes, across).transpose(2, 3), down.transpose(2, 3)).transpose(2, 3)


def _along_rows(planes: Tensor, moves: Tensor) -> Tensor:
    """On a Catmull-Rom spline, since straight lines would blur what moves by half a pixel."""
    width, whole = planes.shape[3], moves.floor()
    nearest, t = torch.arange(width, device=planes.device) + whole.long(), moves - whole
    a, b, c, d = (
        planes.gather(3, (nearest + step).clamp(0, width - 1).expand_as(planes)) for step in (-1, 0, 1, 2)
    )
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))
