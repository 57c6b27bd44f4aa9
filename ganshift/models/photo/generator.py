"""The generator: a decoder that reads the backbone's features, and paints over its source.

Nothing in it takes a statistic of the whole frame, so that what happens in one place stays there.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.config import ModelSettings
from ganshift.models.architecture import Architecture
from ganshift.models.generator import Decoded
from ganshift.models.norms import SLOPE, act
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.models.photo.styles import look_of

WIDTHS = (2, 4, 4, 6, 6)  # times `model.base_width`, from half of the size down to a 32nd
STYLE_WIDTH = 64
NOISE_PERIOD = 32  # at a quarter of the size
DECODER_REACH = 73  # pixels: its convolutions and doublings, and a cell of the last stage
SUB_PIXEL_REACH = 6
NO_SOURCE = -2  # the gain at which the output is paint alone


class Content(NamedTuple):
    source: Tensor
    deep: list[Tensor]
    """The backbone's features, from a quarter of the size down."""


def reach(model: ModelSettings) -> int:
    """How many pixels away an input can still change the output."""
    stages = zip(model.backbone_layout, STRIDES, strict=True)
    decoder = DECODER_REACH + (SUB_PIXEL_REACH if model.sub_pixel else 0)
    return decoder + sum(3 * depth * stride for (_, depth), stride in stages)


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
        self.affine = nn.Linear(STYLE_WIDTH, 2 * width)
        nn.init.kaiming_normal_(self.conv.weight, SLOPE)
        nn.init.normal_(
            self.affine.weight, std=STYLE_WIDTH**-0.5
        )  # large, so that domains use different channels
        nn.init.zeros_(self.affine.bias)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = pixel_norm(self.conv(x), self.width) if self.normalise else self.conv(x)
        scale, shift = self.affine(style)[:, :, None, None].chunk(2, 1)
        return act(torch.addcmul(shift, x, 1 + scale))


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

    def __init__(self, coarse_width: int, width: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(coarse_width, 4 * width, 1)
        self.blend = StyledConv(width, width, normalise=False)

    def forward(self, x: Tensor, coarse: Tensor, style: Tensor) -> Tensor:
        return x + self.blend(x + F.pixel_shuffle(self.expand(coarse), 2), style)


class PhotoGenerator(nn.Module):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.channels = arch.channels
        full = arch.model.base_width * arch.model.full_size_width
        half, *deep = (arch.model.base_width * each for each in WIDTHS)
        quarter, eighth, sixteenth, _ = deep
        self.backbone = Backbone(arch.model.backbone_layout)
        self.from_style = nn.Linear(arch.style_dim - 1, STYLE_WIDTH)
        self.encoder = nn.ModuleList(
            [
                StyledConv(arch.channels, full, normalise=False),
                StyledConv(full, half, 4, 2, normalise=False),
                StyledConv(half, quarter, 4, 2),
            ]
        )
        self.taps = nn.ModuleList(
            StyledConv(*pair, 1) for pair in zip(self.backbone.widths, deep, strict=True)
        )
        # With 1x1 kernels, since wider ones at these sizes let a change spill over its subject's outline.
        self.at_sixteenth = StyledConv(sixteenth, eighth, 1)
        self.at_eighth = StyledConv(eighth, quarter, 1)
        self.grain = FixedNoise(quarter)
        self.at_quarter = nn.ModuleList([StyledConv(quarter, quarter), StyledConv(quarter, half)])
        fine = arch.model.sub_pixel
        self.sub_pixel = SubPixelBlock(quarter, half) if fine else None
        self.at_half = StyledConv(half, full, normalise=False)
        self.to_sub_pixels = nn.Conv2d(half, 4 * full, 1) if fine else None
        self.residual = StyledConv(quarter, quarter) if fine else None
        self.at_full = StyledConv(full, full, normalise=False)
        self.to_paint = nn.Conv2d(full, arch.channels + 1, 1)
        nn.init.normal_(self.from_style.weight)
        # Looks start quieter than domains, and idle where they may describe the background.
        self.from_style.weight.data[:, : look_of(arch).stop - 1] *= 0.5 if arch.model.subjects else 0
        nn.init.normal_(self.to_paint.weight, std=0.06 / full**0.5)  # it starts as nearly a copy
        nn.init.zeros_(self.to_paint.bias)  # type: ignore[arg-type]
        if fine and not arch.model.subjects:  # from a copy, it would never get to turn the contrast round
            self.to_paint.bias.data[-1] = NO_SOURCE  # type: ignore[union-attr]

    def encode(self, image: Tensor, deep: list[Tensor] | None = None) -> Content:
        """`deep` are the image's features, where the caller has them already."""
        return Content(image, deep or self.backbone(image))

    def paint(self, content: Content, style: Tensor) -> Tensor:
        """At full strength, and not yet clipped."""
        style = act(self.from_style(style[:, 1:]))
        taps = [tap(features, style) for tap, features in zip(self.taps, content.deep, strict=True)]
        full = self.encoder[0](content.source, style)
        half = self.encoder[1](full, style)
        quarter = self.encoder[2](half, style)
        x = self.at_sixteenth(upsampled(taps[3]) + taps[2], style)
        x = self.at_eighth(upsampled(x) + taps[1], style)
        x = self.grain((upsampled(x) + taps[0]) * 0.5 + 2 * quarter)  # the source's own edges lead
        coarse = self.at_quarter[0](x + self.residual(x, style) if self.residual else x, style)
        x = upsampled(self.at_quarter[1](coarse, style)) + half
        if self.sub_pixel:
            x = self.sub_pixel(x, coarse, style)
        full = upsampled(self.at_half(x, style)) + full
        if self.to_sub_pixels:
            full = full + 0.5 * F.pixel_shuffle(self.to_sub_pixels(x), 2)
        x = self.at_full(full, style)
        paint, gain = self.to_paint(x).to(content.source.dtype).split(self.channels, 1)
        return content.source * (1 + gain / 2) + paint

    def draw(self, content: Content, style: Tensor) -> Decoded:
        """A style's first number is its strength."""
        source, strength = content.source, style[:, :1, None, None]
        return Decoded(source + strength * (self.paint(content, style).clamp(-1, 1) - source))

    def forward(self, image: Tensor, style: Tensor) -> Tensor:
        return self.draw(self.encode(image), style).image
