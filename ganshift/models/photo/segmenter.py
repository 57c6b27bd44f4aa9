"""The segmenter: a light decoder from the backbone's features to a logit for each class and pixel."""

from collections.abc import Callable

from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.norms import SLOPE, act
from ganshift.models.photo.layers import upsampled

WIDTHS = (1, 2, 4, 6, 6)  # times `model.base_width`, from half of the size down to a 32nd


class NormedConv(nn.Module):
    def __init__(self, width_in: int, width: int, side: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(width_in, width, side, stride, (side - 1) // 2), nn.LayerNorm(width)
        nn.init.kaiming_normal_(self.conv.weight, SLOPE)

    def forward(self, x: Tensor) -> Tensor:
        return act(self.norm(self.conv(x).movedim(1, 3)).movedim(3, 1))


class Level(nn.Module):
    def __init__(self, stage_width: int, width: int, finer_width: int) -> None:
        super().__init__()
        self.tap, self.residual = NormedConv(stage_width, width, 1), NormedConv(width, width)
        self.narrow = NormedConv(width, finer_width)

    def forward(self, features: Tensor, coarser: Tensor | int) -> Tensor:
        x = self.tap(features) + coarser
        return upsampled(self.narrow(x + self.residual(x)))


class PhotoSegmenter(nn.Module):
    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        super().__init__()
        self._features, widths = features, [arch.model.base_width * each for each in WIDTHS]
        self.levels = nn.ModuleList(
            Level(width, widths[stage + 1], widths[stage])
            for stage, (width, _) in enumerate(arch.model.backbone_layout)
        )
        self.edges, self.at_half = (
            NormedConv(arch.channels, widths[0], 4, 2),
            NormedConv(widths[0], widths[0]),
        )
        self.to_logits = nn.Conv2d(widths[0], len(arch.classes), 1)

    def forward(self, photo: Tensor) -> Tensor:
        x: Tensor | int = 0
        for level, features in reversed(list(zip(self.levels, self._features(photo), strict=True))):
            x = level(features, x)
        return upsampled(self.to_logits(self.at_half(self.edges(photo) + x)))
