"""`--FAN`: the output keeps the source's fine detail in chosen classes."""

import torch
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import sliding_mean


class Guide(nn.Module):
    kept: Tensor
    released: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        classes, numbers = arch.classes, range(len(arch.classes))
        released = [[each in classes.edited_by(group) for each in numbers] for group in arch.groups.members]
        self.register_buffer(
            "kept", torch.tensor([each in classes.kept for each in numbers]), persistent=False
        )
        self.register_buffer("released", torch.tensor(released), persistent=False)

    def forward(self, mask: Tensor, edited: Tensor | None = None) -> Tensor:
        """Where detail stays. It does not in a class that an `edited` group is there to reshape."""
        kept = self.kept[None].to(mask.dtype)
        if edited is not None:
            kept = kept * (1 - (edited[:, :, None] * self.released).amax(1))
        return (mask * kept[:, :, None, None]).sum(1, keepdim=True)


def with_detail(image: Tensor, source: Tensor, guide: Tensor) -> Tensor:
    """Under `guide`, only a blurred copy of the change is made."""
    change = image - source
    return image + sliding_mean(guide, 3) * (sliding_mean(sliding_mean(change, 3), 3) - change)
