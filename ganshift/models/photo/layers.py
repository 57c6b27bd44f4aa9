"""The layers that the decoders are made of. None takes a statistic of the whole frame."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.norms import SLOPE, act

STYLE_WIDTH = 64
NOISE_PERIOD = 32  # at a quarter of the size


def pixel_norm(x: Tensor, width: int) -> Tensor:
    """Over the channels of each pixel alone."""
    return F.layer_norm(x.permute(0, 2, 3, 1), (width,)).permute(0, 3, 1, 2)


def upsampled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


class StyledConv(nn.Module):
    def __init__(
        self, width_in: int, width: int, side: int = 3, stride: int = 1, *, normalise: bool = True
    ) -> None:
        super().__init__()
        self.width, self.normalise = width, normalise
        self.conv = nn.Conv2d(width_in, width, side, stride, (side - 1) // 2)
        self.affine = nn.Linear(STYLE_WIDTH, self._scales() + width)
        nn.init.kaiming_normal_(self.conv.weight, SLOPE)
        # Large, so that domains use different channels.
        nn.init.normal_(self.affine.weight, std=STYLE_WIDTH**-0.5)
        nn.init.zeros_(self.affine.bias)

    def _scales(self) -> int:
        return self.width

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = pixel_norm(self.conv(x), self.width) if self.normalise else self.conv(x)
        scale, shift = self.affine(style)[:, :, None, None].chunk(2, 1)
        return act(torch.addcmul(shift, x, 1 + scale))


class ModulatedConv(StyledConv):
    """The style scales the kernel's inputs, and demodulation replaces the norm (Karras et al. 2020)."""

    def _scales(self) -> int:
        return self.conv.in_channels

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.affine(style)[:, :, None, None].split([self._scales(), self.width], 1)
        power = F.conv2d((1 + scale).square(), self.conv.weight.square().sum((2, 3), keepdim=True))
        return act(torch.addcmul(shift, self.conv(x * (1 + scale)), (power + 1e-4).rsqrt()))


class ShapeBlock(nn.Module):
    """Two 3x3 kernels, which can draw an outline where the source has none."""

    def __init__(self, conv: type[StyledConv], width_in: int, width: int) -> None:
        super().__init__()
        self.first, self.second = conv(width_in, width_in), conv(width_in, width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return self.second(x + self.first(x, style), style)


class FixedNoise(nn.Module):
    """A fixed random pattern, for stripes and strokes to grow from where the source is plain.

    Fresh noise does no better, and would flicker in a video.
    """

    pattern: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("pattern", torch.randn(1, width, NOISE_PERIOD, NOISE_PERIOD))
        self.amount = nn.Parameter(0.3 * torch.randn(width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = (torch.arange(side, device=x.device) % NOISE_PERIOD for side in x.shape[2:])
        return x + (self.amount * self.pattern[:, :, rows][:, :, :, columns]).to(x.dtype)


class SubPixelBlock(nn.Module):
    """Gives each of four neighbours its own values (Shi et al. 2016), where bilinear doubling blurs them."""

    def __init__(self, conv: type[StyledConv], coarse_width: int, width: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(coarse_width, 4 * width, 1)
        self.blend = conv(width, width, normalise=False)

    def forward(self, x: Tensor, coarse: Tensor, style: Tensor) -> Tensor:
        return x + self.blend(x + F.pixel_shuffle(self.expand(coarse), 2), style)
