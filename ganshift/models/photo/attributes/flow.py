"""Reshaping by a smooth flow. A residual could narrow a jaw only by drawing a second one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import pixel_norm, sliding_mean, upsampled
from ganshift.models.photo.attributes.edit_masks import (
    MASK_STRIDE,
    SpatialEmbedding,
    depth_in_frame,
    frame_of,
    is_symmetric,
    laid_over,
)
from ganshift.models.photo.decoder import WIDTHS

UNIT, FURTHEST = 3 / 128, 1 / 32  # fractions of the frame: of a unit of output, and of the longest move
FADE = 4 * FURTHEST  # at the frame's edge; over less, the flows of several edits could fold the picture


class FlowHead(nn.Module):
    def __init__(self, arch: Architecture, furthest: float = FURTHEST, fade: float = FADE) -> None:
        super().__init__()
        self.furthest, self.fade = furthest, fade
        self.width = arch.model.base_width * WIDTHS[1]
        self.frame, self.symmetric = frame_of(arch), is_symmetric(arch)
        self.most_pixels = furthest * min(self.frame)
        self.conv, self.embedding = nn.Conv2d(self.width, 2, 1), SpatialEmbedding(arch, 2, MASK_STRIDE)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, chosen: Tensor, where: Tensor) -> Tensor:
        """`features` are the decoder's at an eighth of the size, with the mirror images' if it sees those.

        The flow fades with the cells `where`, and at the frame's edge, where it would tear a crop.
        """
        chosen = chosen.repeat(2, 1) if self.symmetric else chosen
        moves = self.conv(pixel_norm(features, self.width)).to(chosen.dtype)
        moves = moves + self.embedding(chosen, features)
        if self.symmetric:
            own, mirrored = moves.chunk(2)
            across, down = mirrored.flip(3).chunk(2, 1)
            moves = (own + torch.cat([-across, down], 1)) / 2
        moves = sliding_mean(upsampled((moves * UNIT / self.furthest).tanh()), 5, 2)
        flow = self.most_pixels * F.interpolate(moves, scale_factor=MASK_STRIDE // 2, mode="bilinear")
        inside = (depth_in_frame(flow, self.frame) / self.fade).clamp(0, 1)
        return laid_over(where, flow, 1, self.frame) * inside * flow
