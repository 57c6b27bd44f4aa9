"""Each value of each group has a head. Labels are (batch, groups) value indices."""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture

STYLE_SPREAD = 0.25  # the root mean square of a style that `model.even_styles` has scaled
SHORTEST = 0.01  # bounds the gradient of a style that starts at zero


class PickHeads(nn.Module):
    """Keeps the head that the label selects in each group."""

    first_heads: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        first_heads = [0, *accumulate(arch.groups.sizes[:-1])]
        self.register_buffer("first_heads", torch.tensor(first_heads), persistent=False)

    def by_group(self, outputs: Tensor, label: Tensor) -> Tensor:
        """(batch, heads, n) to (batch, groups, n)."""
        heads = (label + self.first_heads)[:, :, None].expand(-1, -1, outputs.shape[2])
        return outputs.gather(1, heads)

    def forward(self, outputs: Tensor, label: Tensor) -> Tensor:
        """The first number of each, which is a discriminator's logit for the whole image."""
        return self.by_group(outputs, label)[:, :, 0]


class PickStyle(PickHeads):
    """Joins the selected heads to a style: (batch, heads, n) to (batch, numbers)."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__(arch)
        self.lengths, self.even = arch.style_dims, arch.model.even_styles

    def forward(self, outputs: Tensor, label: Tensor) -> Tensor:
        picked = self.by_group(outputs, label)
        parts = [picked[:, group, :length] for group, length in enumerate(self.lengths)]
        if self.even:
            parts = [
                F.normalize(part, eps=SHORTEST) * STYLE_SPREAD * n**0.5
                for part, n in zip(parts, self.lengths, strict=True)
            ]
        return torch.cat(parts, 1)
