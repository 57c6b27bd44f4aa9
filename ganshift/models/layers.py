"""Layers and operations that several methods use.

Each value of each group has a head. Labels are (samples, groups) indices of values.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture

SLOPE = 0.2
LEAST_PROBABILITY = 1e-12  # a larger one would end the gradient of a class that has fallen behind


def act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, SLOPE)


def in_autocast_type(x: Tensor) -> Tensor:
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x


def without_autocast(like: Tensor) -> torch.autocast:
    """Under CUDA's autocast, norms and upsampling give float32, and so does much of what follows."""
    return torch.autocast(like.device.type, enabled=False)


def pixel_norm(x: Tensor, width: int, affine: Sequence[Tensor] = (), epsilon: float = 1e-5) -> Tensor:
    """Over the channels of each pixel alone. `affine` may hold a weight and a bias."""
    weight, bias = [each.to(x.dtype) for each in affine] or (None, None)
    with without_autocast(x):
        return F.layer_norm(x.permute(0, 2, 3, 1), (width,), weight, bias, epsilon).permute(0, 3, 1, 2)


def upsampled(x: Tensor, mode: str = "bilinear") -> Tensor:
    with without_autocast(x):
        return F.interpolate(x, scale_factor=2, mode=mode)


def sliding_mean(x: Tensor, size: int, padding: int = 1) -> Tensor:
    """Padded with zeros."""
    if x.requires_grad and torch.is_grad_enabled():
        # The pooling's own padding gives wrong gradients on CUDA (PyTorch issue 188344).
        return F.avg_pool2d(F.pad(x, [padding] * 4), size, stride=1)
    return F.avg_pool2d(x, size, stride=1, padding=padding)


def fan_in(weight: Tensor) -> int:
    """Of a convolution, a linear layer, or one per head."""
    return weight[0].numel() if weight.ndim == 4 else weight.shape[-1]


class PerHead(nn.Module):
    """Each of its own tensors has a row for each head, so that a warm start can match rows by name."""


class HeadLinear(PerHead):
    """A linear layer per head, all run at once: (batch, heads or 1, in) to (batch, heads, out)."""

    def __init__(self, heads: int, width_in: int, width_out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, width_out, width_in))
        self.bias = nn.Parameter(torch.zeros(heads, width_out))

    def forward(self, x: Tensor) -> Tensor:
        # Never expanded: before macOS 26.4, MPS multiplies a matrix with a stride of 0 wrongly.
        if x.shape[1] == 1:
            joined = F.linear(x[:, 0], self.weight.flatten(0, 1), self.bias.flatten())
            return joined.reshape(-1, *self.bias.shape)
        by_head = torch.baddbmm(self.bias[:, None], x.transpose(0, 1), self.weight.transpose(1, 2))
        return by_head.transpose(0, 1)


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


class ClassSoftmax(nn.Module):
    """Ends a generator of masks. A pixel may change only from or to a class of a group that is edited."""

    editable: Tensor

    def __init__(self, arch: Architecture, *, from_source: bool) -> None:
        """With `from_source`, a pixel's own class starts ahead."""
        super().__init__()
        self.arch, self.lead = arch, 3.0 if from_source else 0
        self.register_buffer("editable", torch.tensor(arch.editable_classes()), persistent=False)

    def forward(self, logits: Tensor, source: Tensor, style: Tensor) -> Tensor:
        edited = torch.stack([part.ne(0).any(1) for part in style.split(self.arch.style_dims, 1)], 1)
        editable = (edited[:, :, None] & self.editable).any(1)[:, :, None, None]
        own = source > 0.5
        allowed = own | editable | (own & editable).any(1, keepdim=True)
        return (logits.to(source.dtype) + self.lead * source).masked_fill(~allowed, -torch.inf).softmax(1)


def one_hot(masks: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """(n, height, width) class numbers to (n, classes, height, width)."""
    return (masks[..., None] == torch.arange(classes, device=masks.device)).to(dtype).permute(0, 3, 1, 2)


def straight_through(probabilities: Tensor) -> Tensor:
    """One-hot, as real masks are, with the gradient of `probabilities`. Doubt would give a fake away."""
    decided = one_hot(probabilities.argmax(1), probabilities.shape[1], probabilities.dtype)
    return decided + (probabilities - probabilities.detach())


def mask_distance(probabilities: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy with a one-hot `mask`, and a Dice loss, in which small classes count in full."""
    cross_entropy = -((probabilities * mask).sum(1) + LEAST_PROBABILITY).log().mean()
    overlap, sizes = (probabilities * mask).sum((2, 3)), (probabilities + mask).sum((2, 3))
    present = mask.amax((2, 3))  # counting absent classes would teach it never to find a rare one
    return cross_entropy + (((1 - 2 * overlap / (sizes + 1)) * present).sum(1) / present.sum(1)).mean()


def shift(images: Tensor, fractions: Tensor) -> Tensor:
    """By (samples, 2) fractions of the size, in whole pixels and with the edge mirrored."""
    for axis, fraction in zip((2, 3), fractions.unbind(1), strict=True):
        last = images.shape[axis] - 1
        places = torch.arange(last + 1, device=images.device) + (fraction[:, None] * last).round().long()
        places = last - (last - places.abs()).abs()
        index = places[:, None, :, None] if axis == 2 else places[:, None, None, :]
        images = images.gather(axis, index.expand_as(images))
    return images


def warped(image: Tensor, flow: Tensor | None) -> Tensor:
    """`flow` is (n, 2, height, width): how many pixels to the right and below each colour comes from.

    Across and then down, by gathering, since `grid_sample` has no deterministic gradient on a GPU.
    """
    if flow is None:
        return image
    across, down = flow.to(image.dtype).chunk(2, 1)
    return _along_rows(_along_rows(image, across).transpose(2, 3), down.transpose(2, 3)).transpose(2, 3)


def _along_rows(image: Tensor, moves: Tensor) -> Tensor:
    """On a Catmull-Rom spline, since straight lines would blur what moves by half a pixel."""
    width, whole = image.shape[3], moves.floor()
    nearest, t = torch.arange(width, device=image.device) + whole.long(), moves - whole
    a, b, c, d = (
        image.gather(3, (nearest + step).clamp(0, width - 1).expand_as(image)) for step in (-1, 0, 1, 2)
    )
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))
