"""The decoder of the backbone's features, on which the generators and the painter are built.

No layer takes a statistic of the whole frame, so that tiles agree with the whole picture.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.config import ModelSettings
from ganshift.models.architecture import Architecture
from ganshift.models.layers import SLOPE, act, pixel_norm, sliding_mean, upsampled
from ganshift.models.networks import ImageToImage
from ganshift.models.photo.backbone import STRIDES

STYLE_WIDTH = 64
WIDTHS = (2, 4, 4, 6, 6)  # times `model.base_width`, from half of the size down to a 32nd
NOISE_PERIOD = 32  # at a quarter of the size
FINEST_WAVE, OCTAVES, BANDWIDTH = 0.45, 3, 0.25  # cycles a cell, how many lie below, and a fraction of each
GOLDEN_ANGLE = 1.9416  # of a half turn, so that every octave gets all directions
DECODER_REACH, SHAPES_REACH = 79, 48  # pixels: its convolutions and doublings, and a cell of the last stage


class Decoder(ImageToImage):
    stride = STRIDES[-1]

    def __init__(
        self,
        model: ModelSettings,
        from_style: nn.Module,
        channels_in: int,
        channels_out: int,
        *,
        shapes: bool,
        styled: bool = True,
    ) -> None:
        """Without `shapes`, as in stored models of domains, the coarse kernels are 1x1."""
        super().__init__()
        conv = ModulatedConv if model.modulated and styled else StyledConv
        self.receptive_field = backbone_reach(model) + DECODER_REACH + (SHAPES_REACH if shapes else 0)
        self.full_size_width = full = model.base_width * model.full_size_width
        half, *coarser = (model.base_width * each for each in WIDTHS)
        quarter, eighth, sixteenth, _ = coarser
        self.from_style = from_style
        self.encoder = nn.ModuleList(
            [
                conv(channels_in, full, normalise=False),
                conv(full, half, 4, 2, normalise=False),
                conv(half, quarter, 4, 2),
            ]
        )
        stages = zip(model.backbone_layout, coarser, strict=True)
        self.taps = nn.ModuleList(conv(stage, width, 1) for (stage, _), width in stages)
        coarse = partial(ShapeBlock, conv) if shapes else partial(conv, size=1)
        self.at_sixteenth, self.at_eighth = coarse(sixteenth, eighth), coarse(eighth, quarter)
        self.grain = FixedNoise(quarter)
        self.at_quarter = nn.ModuleList([conv(quarter, quarter), conv(quarter, half)])
        self.sub_pixel = SubPixelBlock(conv, quarter, half)
        self.at_half = conv(half, full, normalise=False)
        self.to_sub_pixels = nn.Conv2d(half, 4 * full, 1)
        self.residual = conv(quarter, quarter)
        self.at_full = conv(full, full, normalise=False)
        self.to_output = nn.Conv2d(full, channels_out, 1)
        for weight in (each for each in from_style.parameters() if each.ndim > 1):
            nn.init.normal_(weight)
        nn.init.normal_(self.to_output.weight, std=0.06 / full**0.5)  # it starts as nearly a copy
        nn.init.zeros_(self.to_output.bias)  # type: ignore[arg-type]

    def synthesise(
        self,
        image: Tensor,
        features: Sequence[Tensor],
        style: Tensor,
        embeddings: Mapping[int, Tensor] | None = None,
        noise_shifts: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output, and the decoder's own features at an eighth of its size.

        `style` comes from `from_style`. `embeddings` are added to those stages of `features`. `image` may
        be only the left part of what `features` cover, and so is the output then.
        """
        style = act(style)
        taps = [tap(stage, style) for tap, stage in zip(self.taps, features, strict=True)]
        for stage, embedding in (embeddings or {}).items():
            taps[stage] = taps[stage] + embedding.to(taps[stage].dtype)
        full = self.encoder[0](image, style)
        half = self.encoder[1](full, style)
        quarter = self.encoder[2](half, style)
        x = self.at_sixteenth(upsampled(taps[3]) + taps[2], style)
        eighth = self.at_eighth(upsampled(x) + taps[1], style)
        x = (upsampled(eighth) + taps[0])[..., : quarter.shape[3]]
        x = self.grain(x * 0.5 + 2 * quarter, noise_shifts)  # the source's own edges lead
        coarse = self.at_quarter[0](x + self.residual(x, style), style)
        x = self.sub_pixel(upsampled(self.at_quarter[1](coarse, style)) + half, coarse, style)
        full = (upsampled(self.at_half(x, style)) + full).add(sub_pixels(x, self.to_sub_pixels), alpha=0.5)
        return self.to_output(self.at_full(full, style)), eighth


def backbone_reach(model: ModelSettings) -> int:
    """In pixels. Each block has a 7x7 kernel."""
    return sum(3 * depth * stride for (_, depth), stride in zip(model.backbone_layout, STRIDES, strict=True))


def with_skip(source: Tensor, output: Tensor) -> Tensor:
    """`output` holds a residual, and last a scale on the source."""
    residual, scale = output[:, :-1].to(source.dtype), output[:, -1:].to(source.dtype)
    return source * (1 + scale / 2) + residual


def sub_pixels(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """`pixel_shuffle(conv(x), 2)`, with the kernels so ordered that whole pixels move, which is faster."""
    weight, bias = (each.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1) for each in conv.parameters())
    count, _, height, width = x.shape
    blocks = F.conv2d(x, weight, bias).permute(0, 2, 3, 1).reshape(count, height, width, 2, -1)
    return (
        blocks.transpose(2, 3)
        .reshape(count, 2 * height, 2 * width, conv.out_channels // 4)
        .permute(0, 3, 1, 2)
    )


class StyledConv(nn.Module):
    def __init__(
        self, width_in: int, width: int, size: int = 3, stride: int = 1, *, normalise: bool = True
    ) -> None:
        super().__init__()
        self.width, self.normalise = width, normalise
        self.conv = nn.Conv2d(width_in, width, size, stride, (size - 1) // 2)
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
        return F.leaky_relu_(torch.addcmul(shift, x, 1 + scale), SLOPE)


class ModulatedConv(StyledConv):
    """The style scales the kernel's inputs, and demodulation replaces the norm (Karras et al. 2020)."""

    def _scales(self) -> int:
        return self.conv.in_channels

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.affine(style)[:, :, None, None].split([self._scales(), self.width], 1)
        power = F.conv2d((1 + scale).square(), self.conv.weight.square().sum((2, 3), keepdim=True))
        gain = (power + 1e-4).rsqrt().to(shift.dtype)
        return F.leaky_relu_(torch.addcmul(shift, self.conv(x * (1 + scale)), gain), SLOPE)


class ShapeBlock(nn.Module):
    """Two 3x3 kernels, which can draw an outline where the source has none."""

    def __init__(self, conv: type[StyledConv], width_in: int, width: int) -> None:
        super().__init__()
        self.first, self.second = conv(width_in, width_in), conv(width_in, width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return self.second(x + self.first(x, style), style)


class FixedNoise(nn.Module):
    """A fixed random pattern, for stripes and strokes to grow from where the source is plain.

    Fresh noise would flicker in a video.
    """

    pattern: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("pattern", torch.randn(1, width, NOISE_PERIOD, NOISE_PERIOD))
        self.amount = nn.Parameter(0.3 * torch.randn(width, 1, 1))

    def make_waves(self) -> None:
        """Leaves each channel about one wavelength and one direction, as in Gabor noise (Lagae et al. 2009).

        From white noise, small kernels cannot make a long and even stroke.
        """
        channels = torch.arange(self.pattern.shape[1])[:, None, None]
        frequency = FINEST_WAVE * 2 ** (-OCTAVES * channels / max(1, len(channels) - 1))
        angle, bins = GOLDEN_ANGLE * channels, torch.fft.fftfreq(NOISE_PERIOD)
        distances = torch.hypot(bins[:, None] - frequency * angle.sin(), bins - frequency * angle.cos())
        band = (-((distances / (BANDWIDTH * frequency)) ** 2) / 2).exp()
        waves = torch.fft.ifft2(torch.fft.fft2(self.pattern) * band).real
        self.pattern.copy_(waves / waves.std((2, 3), keepdim=True))

    def forward(self, x: Tensor, shifts: Tensor | None = None) -> Tensor:
        """`shifts` are (samples, 2) fractions of the period."""
        rows, columns = (torch.arange(side, device=x.device) for side in x.shape[2:])
        if shifts is None:
            noise = self.pattern[:, :, rows % NOISE_PERIOD][:, :, :, columns % NOISE_PERIOD]
        else:
            down, across = (shifts * NOISE_PERIOD).long()[:, :, None, None].unbind(1)
            places = (rows[:, None] + down) % NOISE_PERIOD, (columns + across) % NOISE_PERIOD
            noise = self.pattern[0].permute(1, 2, 0)[places].permute(0, 3, 1, 2)
        return x + (self.amount * noise).to(x.dtype)


class SubPixelBlock(nn.Module):
    """Gives each of four neighbours its own values (Shi et al. 2016), where bilinear doubling blurs them."""

    def __init__(self, conv: type[StyledConv], coarse_width: int, width: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(coarse_width, 4 * width, 1)
        self.blend = conv(width, width, normalise=False)

    def forward(self, x: Tensor, coarse: Tensor, style: Tensor) -> Tensor:
        return x + self.blend(x + sub_pixels(coarse, self.expand), style)


class Guide(nn.Module):
    """`--FAN`: the output keeps the source's fine detail in chosen classes."""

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
