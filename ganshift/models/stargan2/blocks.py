"""Residual blocks, and the layers that they are made of.

A normalised block's convolutions have no bias: every path from them leads through an
instance norm, which would cancel it, and Adam would turn its rounding noise into steps.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ganshift.misc.sizes import nominal_size
from ganshift.models.architecture import Architecture
from ganshift.models.layers import SLOPE, act, sliding_mean, upsampled
from ganshift.models.stargan2.operations import convolve, norm_act

UNIT_VARIANCE = 1 / math.sqrt(2)


def widths_of(arch: Architecture, downsamplings: int) -> list[int]:
    """At full size, and after each."""
    return [min(arch.model.base_width * 2**level, arch.model.max_width) for level in range(downsamplings + 1)]


def most_downsamplings(arch: Architecture) -> int:
    """As many as bring the shorter side down to between 4 and 7 positions."""
    return nominal_size(arch.image_size).bit_length() - 3


class NormAct(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return norm_act(x, self.weight, self.bias)


class StyledNormAct(nn.Module):
    """AdaIN: the style sets the scale and the shift."""

    def __init__(self, width: int, style_dim: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_dim, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gamma, beta = self.affine(style).chunk(2, dim=1)
        return norm_act(x, 1 + gamma, beta)


def _shifted_mean(kernel: Tensor) -> Tensor:
    """The 4x4 mean of a 3x3 kernel's four shifted copies."""
    return sliding_mean(kernel, 2)


class Conv(nn.Conv2d):
    def __init__(self, width_in: int, width_out: int, bias: bool = False) -> None:
        super().__init__(width_in, width_out, 3, padding=1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias)


class HalvingConv(Conv):
    """A 3x3 convolution and then 2x2 average pooling, for 4/9 of the work."""

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, _shifted_mean(self.weight), self.bias, stride=2)


class DoublingConv(Conv):
    """Nearest-neighbour doubling and then a 3x3 convolution, for 4/9 of the work."""

    def forward(self, x: Tensor) -> Tensor:
        kernel = _shifted_mean(4 * self.weight.flip(2, 3)).transpose(0, 1)
        return convolve(x, kernel, self.bias, stride=2, transposed=True)


def _shortcut(width_in: int, width_out: int) -> nn.Module:
    return nn.Identity() if width_in == width_out else nn.Conv2d(width_in, width_out, 1, bias=False)


class ResidualBlock(nn.Module):
    recompute = False
    """Keep only the inputs for the backward pass, and run the block again there."""
    has_shortcut = True

    def main(self, x: Tensor, style: Tensor | None) -> Tensor:
        raise NotImplementedError

    def skip(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, style: Tensor | None = None) -> Tensor:
        if self.recompute and torch.is_grad_enabled():
            main = checkpoint(self.main, x, style, use_reentrant=False, preserve_rng_state=False)
        else:
            main = self.main(x, style)
        return (main + self.skip(x)).mul_(UNIT_VARIANCE) if self.has_shortcut else main


class PlainBlock(ResidualBlock):
    def __init__(self, width_in: int, width_out: int, *, halve: bool, normalise: bool) -> None:
        super().__init__()
        self.halve = halve
        self.norm1 = NormAct(width_in) if normalise else nn.LeakyReLU(SLOPE)
        self.conv1 = (HalvingConv if halve else Conv)(width_in, width_in, bias=not normalise)
        self.norm2 = NormAct(width_in) if normalise else nn.LeakyReLU(SLOPE)
        self.conv2 = Conv(width_in, width_out, bias=not normalise)
        self.shortcut = _shortcut(width_in, width_out)

    def main(self, x: Tensor, style: Tensor | None) -> Tensor:
        return self.conv2(self.norm2(self.conv1(self.norm1(x))))

    def skip(self, x: Tensor) -> Tensor:
        return self.shortcut(F.avg_pool2d(x, 2) if self.halve else x)


class DecoderBlock(ResidualBlock):
    def __init__(
        self, width_in: int, width_out: int, style_dim: int, *, double: bool, shortcut: bool = True
    ) -> None:
        super().__init__()
        self.double_size, self.has_shortcut = double, shortcut
        self.norm1 = self.styling(width_in, style_dim)
        self.conv1 = (DoublingConv if double else Conv)(width_in, width_out)
        self.norm2 = self.styling(width_out, style_dim)
        self.conv2 = Conv(width_out, width_out)
        self.shortcut = _shortcut(width_in, width_out) if shortcut else nn.Identity()

    def styling(self, width: int, style_dim: int) -> nn.Module:
        raise NotImplementedError

    def skip(self, x: Tensor) -> Tensor:
        return upsampled(self.shortcut(x), "nearest") if self.double_size else self.shortcut(x)


class StyledBlock(DecoderBlock):
    def styling(self, width: int, style_dim: int) -> nn.Module:
        return StyledNormAct(width, style_dim)

    def main(self, x: Tensor, style: Tensor | None) -> Tensor:
        return self.conv2(self.norm2(self.conv1(self.norm1(x, style)), style))


class ModulatedBlock(DecoderBlock):
    def styling(self, width: int, style_dim: int) -> nn.Module:
        return Modulation(width, style_dim)

    def main(self, x: Tensor, style: Tensor | None) -> Tensor:
        return self.norm2(self.norm1(x, style, self.conv1), style, self.conv2)


class Modulation(nn.Module):
    """An activation and then a modulated, demodulated convolution (Karras et al. 2020).

    Scaling the input and the output of one shared kernel equals a kernel per sample.
    """

    def __init__(self, width: int, style_dim: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))
        self.affine = nn.Linear(style_dim, width)

    def forward(self, x: Tensor, style: Tensor, conv: Conv) -> Tensor:
        scale = 1 + self.affine(style).to(self.bias.dtype)
        power = (scale.square()[:, None] * conv.weight.square().sum((2, 3))).sum(2)
        output = conv(act(x + self.bias[:, None, None]) * scale[..., None, None])
        return output * (power + 1e-8).rsqrt()[..., None, None]
