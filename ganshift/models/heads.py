"""Each value of each group has a head. Labels are (batch, groups) value indices."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from ganshift.models.architecture import Architecture


class PickHeads(nn.Module):
    """Keeps the head that the label selects in each group: (batch, heads, n) to (batch, groups * n)."""

    first_heads: Tensor

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.lengths = shape.style_dims if shape.model.split_style else None
        first_heads = [0, *accumulate(shape.groups.sizes[:-1])]
        self.register_buffer("first_heads", torch.tensor(first_heads), persistent=False)

    def forward(self, outputs: Tensor, label: Tensor) -> Tensor:
        heads = (label + self.first_heads)[:, :, None].expand(-1, -1, outputs.shape[2])
        picked = outputs.gather(1, heads)
        if self.lengths:
            return torch.cat([picked[:, group, :length] for group, length in enumerate(self.lengths)], 1)
        return picked.flatten(1)
