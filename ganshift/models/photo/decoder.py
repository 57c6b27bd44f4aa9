"""The decoder of the backbone's features, which both generators and the painter are built on."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.config import ModelSettings
from ganshift.models.norms import act
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.layers import (
    FixedNoise,
    ModulatedConv,
    ShapeBlock,
    StyledConv,
    SubPixelBlock,
    upsampled,
)

WIDTHS = (2, 4, 4, 6, 6)  # times `model.base_width`, from half of the size down to a 32nd
DECODER_REACH = 73  # pixels: its convolutions and doublings, and a cell of the last stage
SUB_PIXEL_REACH, SHAPES_REACH = 6, 48


def reach(model: ModelSettings) -> int:
    """How many pixels away an input can still change a generator's output."""
    stages = zip(model.backbone_layout, STRIDES, strict=True)
    decoder = (
        DECODER_REACH + (SUB_PIXEL_REACH if model.sub_pixel else 0) + (SHAPES_REACH if model.regions else 0)
    )
    return decoder + sum(3 * depth * stride for (_, depth), stride in stages)


def painted_over(source: Tensor, output: Tensor) -> Tensor:
    """`output` holds paint, and last a gain on the source."""
    paint, gain = output[:, :-1].to(source.dtype), output[:, -1:].to(source.dtype)
    return source * (1 + gain / 2) + paint


class Decoder(nn.Module):
    def __init__(
        self,
        model: ModelSettings,
        from_style: nn.Module,
        planes_in: int,
        planes_out: int,
        *,
        shapes: bool,
        styled: bool = True,
    ) -> None:
        """Without `shapes`, the coarse kernels are 1x1, so that no change spills over an outline."""
        super().__init__()
        conv, fine = ModulatedConv if model.demodulate and styled else StyledConv, model.sub_pixel
        full = model.base_width * model.full_size_width
        half, *deep = (model.base_width * each for each in WIDTHS)
        quarter, eighth, sixteenth, _ = deep
        self.from_style = from_style
        self.encoder = nn.ModuleList(
            [
                conv(planes_in, full, normalise=False),
                conv(full, half, 4, 2, normalise=False),
                conv(half, quarter, 4, 2),
            ]
        )
        stages = zip(model.backbone_layout, deep, strict=True)
        self.taps = nn.ModuleList(conv(stage, width, 1) for (stage, _), width in stages)
        coarse = partial(ShapeBlock, conv) if shapes else partial(conv, side=1)
        self.at_sixteenth, self.at_eighth = coarse(sixteenth, eighth), coarse(eighth, quarter)
        self.grain = FixedNoise(quarter)
        self.at_quarter = nn.ModuleList([conv(quarter, quarter), conv(quarter, half)])
        self.sub_pixel = SubPixelBlock(conv, quarter, half) if fine else None
        self.at_half = conv(half, full, normalise=False)
        self.to_sub_pixels = nn.Conv2d(half, 4 * full, 1) if fine else None
        self.residual = conv(quarter, quarter) if fine else None
        self.at_full = conv(full, full, normalise=False)
        self.to_paint = nn.Conv2d(full, planes_out, 1)
        for weight in (each for each in from_style.parameters() if each.ndim > 1):
            nn.init.normal_(weight)
        nn.init.normal_(self.to_paint.weight, std=0.06 / full**0.5)  # it starts as nearly a copy
        nn.init.zeros_(self.to_paint.bias)  # type: ignore[arg-type]

    def decode(
        self,
        planes: Tensor,
        deep: Sequence[Tensor],
        style: Tensor,
        templates: Mapping[int, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output, and the features at an eighth of its size.

        `style` comes from `from_style`. `templates` join those stages of `deep`. `planes` may be only the
        left part of what `deep` covers, and so is the output then.
        """
        style = act(style)
        taps = [tap(features, style) for tap, features in zip(self.taps, deep, strict=True)]
        for stage, template in (templates or {}).items():
            taps[stage] = taps[stage] + template.to(taps[stage].dtype)
        full = self.encoder[0](planes, style)
        half = self.encoder[1](full, style)
        quarter = self.encoder[2](half, style)
        x = self.at_sixteenth(upsampled(taps[3]) + taps[2], style)
        eighth = self.at_eighth(upsampled(x) + taps[1], style)
        x = (upsampled(eighth) + taps[0])[..., : quarter.shape[3]]
        x = self.grain(x * 0.5 + 2 * quarter)  # the source's own edges lead
        coarse = self.at_quarter[0](x + self.residual(x, style) if self.residual else x, style)
        x = upsampled(self.at_quarter[1](coarse, style)) + half
        if self.sub_pixel:
            x = self.sub_pixel(x, coarse, style)
        full = upsampled(self.at_half(x, style)) + full
        if self.to_sub_pixels:
            full = full + 0.5 * F.pixel_shuffle(self.to_sub_pixels(x), 2)
        return self.to_paint(self.at_full(full, style)), eighth
