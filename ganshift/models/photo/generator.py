"""The generator of domains, which paints over its source."""

from typing import NamedTuple

from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.generator import Decoded
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.decoder import Decoder, painted_over
from ganshift.models.photo.guide import Guide, with_detail
from ganshift.models.photo.layers import STYLE_WIDTH
from ganshift.models.photo.styles import look_of

NO_SOURCE = -2  # the gain at which the output is paint alone


class Content(NamedTuple):
    source: Tensor
    deep: list[Tensor]
    """The backbone's features, from a quarter of the size down."""
    mask: Tensor | None = None
    """One-hot, for a guided generator."""


class PhotoGenerator(Decoder):
    def __init__(self, arch: Architecture) -> None:
        model, from_style = arch.model, nn.Linear(arch.style_dim - 1, STYLE_WIDTH)
        super().__init__(model, from_style, arch.channels, arch.channels + 1, shapes=False)
        self.backbone = Backbone(model.backbone_layout)
        self.guide = Guide(arch) if model.guided else None
        # Looks start quieter than domains, and idle where they may describe the background.
        from_style.weight.data[:, : look_of(arch).stop - 1] *= 0.5 if model.subjects else 0
        if model.sub_pixel and not model.subjects:  # from a copy, it would never turn the contrast round
            self.to_paint.bias.data[-1] = NO_SOURCE  # type: ignore[union-attr]

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        return Content(image, self.backbone(image), mask)

    def paint(self, content: Content, style: Tensor) -> Tensor:
        """At full strength, and not yet clipped."""
        source, deep, mask = content
        image = painted_over(source, self.decode(source, deep, self.from_style(style[:, 1:]))[0])
        return with_detail(image, source, self.guide(mask)) if self.guide and mask is not None else image

    def draw(self, content: Content, style: Tensor) -> Decoded:
        """A style's first number is its strength."""
        source, strength = content.source, style[:, :1, None, None]
        return Decoded(source + strength * (self.paint(content, style).clamp(-1, 1) - source))

    def forward(self, image: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.draw(self.encode(image, mask), style).image
