"""A frozen ConvNeXt (Liu et al. 2022). Its tensors have timm's names, and are buffers since none learns."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.media.images import for_imagenet
from ganshift.models.layers import pixel_norm

Layout = Sequence[tuple[int, int]]
"""The width and the number of blocks of each of the four stages."""
STRIDES = (4, 8, 16, 32)
STANDARDISERS = "standardisers"
IMAGES_AT_ONCE, STANDARDISED_BY = 8, 48


class Frozen(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.ones(shape))
        self.register_buffer("bias", torch.zeros(shape[0]))


class Conv(Frozen):
    def __init__(self, width_in: int, width_out: int, size: int) -> None:
        """Over squares that do not overlap."""
        super().__init__(width_out, width_in, size, size)
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.size)


class Linear(Frozen):
    def __init__(self, width_in: int, width_out: int) -> None:
        """Over the last axis. Its weight is a 1x1 kernel, as in timm's small models."""
        super().__init__(width_out, width_in, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.flatten(1), self.bias)


class Depthwise(Frozen):
    def __init__(self, width: int) -> None:
        super().__init__(width, 1, 7, 7)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, padding=3, groups=self.width)


class Norm(Frozen):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return pixel_norm(x, self.width, (self.weight, self.bias), 1e-6)


class Standardiser(Frozen):
    """Gives each channel about mean 0 and std 1 on the training images. Raw ones differ widely."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias[:, None, None].to(x.dtype), x, self.weight[:, None, None].to(x.dtype))


class Block(nn.Module):
    gamma: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw, self.norm = Depthwise(width), Norm(width)
        self.mlp = nn.ModuleDict({"fc1": Linear(width, 4 * width), "fc2": Linear(4 * width, width)})
        self.register_buffer("gamma", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        patches = self.norm(self.conv_dw(x)).permute(0, 2, 3, 1)
        change = self.mlp["fc2"](F.gelu(self.mlp["fc1"](patches))).permute(0, 3, 1, 2)
        return torch.addcmul(x, change, self.gamma[:, None, None].to(change.dtype))


class Stage(nn.Module):
    def __init__(self, width_in: int | None, width: int, depth: int) -> None:
        super().__init__()
        self.downsample = nn.Sequential(*([Norm(width_in), Conv(width_in, width, 2)] if width_in else []))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.downsample(x))


class Backbone(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.widths = [width for width, _ in layout]
        self.stem = nn.Sequential(Conv(3, self.widths[0], STRIDES[0]), Norm(self.widths[0]))
        inputs = [None, *self.widths[:-1]]
        self.stages = nn.ModuleList(Stage(before, *own) for before, own in zip(inputs, layout, strict=True))
        self.standardisers = nn.ModuleList(Standardiser(width) for width in self.widths)

    def forward(self, image: Tensor) -> list[Tensor]:
        """The features after each stage, of images in [-1, 1] whose sides are multiples of 32."""
        x, features = self.stem(for_imagenet(image)), []
        for stage, standardiser in zip(self.stages, self.standardisers, strict=True):
            x = stage(x)
            features.append(standardiser(x))
        return features

    def pretrained(self) -> dict[str, Tensor]:
        """The tensors that do not depend on the training images."""
        return {name: each for name, each in self.state_dict().items() if not name.startswith(STANDARDISERS)}

    @torch.no_grad()
    def in_batches(self, images: Tensor) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(*map(self, images.split(IMAGES_AT_ONCE)), strict=True)]

    def standardise(self, examples: Sequence[Tensor]) -> None:
        """`examples` holds each domain's images."""
        each = -(-STANDARDISED_BY // len(examples))
        images = whole_cells(torch.cat([own[:each] for own in examples[:STANDARDISED_BY]]))
        for standardiser, features in zip(self.standardisers, self.in_batches(images), strict=True):
            std, mean = torch.std_mean(features, (0, 2, 3))
            scale = 1 / (std + std.mean() / 10 + 1e-6)  # a quiet channel must not be raised to a shout
            standardiser.load_state_dict({"weight": scale, "bias": -mean * scale})


def whole_cells(image: Tensor) -> Tensor:
    """The middle part whose sides are multiples of the backbone's stride."""
    height, width = (int(side) for side in image.shape[2:])
    top, left = (side % STRIDES[-1] // 2 for side in (height, width))
    return image[:, :, top : top + height - height % STRIDES[-1], left : left + width - width % STRIDES[-1]]
