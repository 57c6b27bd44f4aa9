"""The networks between photos and masks: the segmenter, and the painter with its critic."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.blocks import Conv, HalvingConv, PlainBlock
from ganshift.models.norms import act

TEXTURE_DIM = 8
CRITIC_HALVINGS = 3


class UNet(nn.Module):
    """Without norms, which would take away the colours that it must tell apart or paint."""

    def __init__(self, planes_in: int, planes_out: int, widths: list[int]) -> None:
        super().__init__()
        self.stem = Conv(planes_in, widths[0], bias=True)
        self.down = nn.ModuleList(PlainBlock(*pair, halve=True, normalise=False) for pair in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Conv2d(inner, outer, 1) for outer, inner in pairwise(widths))
        self.up = nn.ModuleList(Conv(width, width, bias=True) for width in widths[:-1])
        self.to_output = nn.Conv2d(widths[0], planes_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for block in self.down:
            levels.append(block(levels[-1]))
        x = levels.pop()
        for narrow, convolve in zip(reversed(self.narrow), reversed(self.up), strict=True):
            x = convolve(act(levels.pop() + F.interpolate(narrow(act(x)), scale_factor=2)))
        return self.to_output(act(x))


class Segmenter(UNet):
    """A photo to a logit for each class and pixel."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__(arch.channels, len(arch.classes), arch.widths(arch.trunk_halvings))


class Painter(nn.Module):
    """Paints a photo from a one-hot mask and a style for each class: its mean colour and its texture."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.channels, self.style_shape = arch.channels, (len(arch.classes), arch.channels + TEXTURE_DIM)
        widths, hidden = arch.widths(arch.trunk_halvings), arch.model.mapping_width
        self.texture = nn.Sequential(
            HalvingConv(arch.channels, widths[0], bias=True),
            nn.LeakyReLU(0.2),
            Conv(widths[0], TEXTURE_DIM, bias=True),
            nn.Tanh(),
        )
        self.mapping = nn.Sequential(
            nn.Linear(arch.model.latent_dim, hidden),
            nn.ReLU(),
            nn.Linear(hidden, self.style_shape[0] * self.style_shape[1]),
            nn.Unflatten(-1, self.style_shape),
        )
        self.body = UNet(sum(self.style_shape), arch.channels, widths)

    def read_styles(self, photo: Tensor, mask: Tensor) -> Tensor:
        """(n, classes, numbers): the mean over each class's region, and zero where it has none."""
        features = torch.cat([photo, F.interpolate(self.texture(photo), scale_factor=2)], 1)
        shares = mask / mask.sum((2, 3), keepdim=True).clamp(min=1)
        return torch.einsum("nchw,nshw->ncs", shares, features)

    def forward(self, mask: Tensor, styles: Tensor) -> Tensor:
        spread = torch.einsum("nchw,ncs->nshw", mask, styles)
        # Flat colours are most of the answer, so the network adds only what they lack.
        return spread[:, : self.channels] + self.body(torch.cat([mask, spread], 1)) / 4


class PaintCritic(nn.Module):
    """Judges patches of a photo beside its mask. Gives each layer's features, and last the logits."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        widths = [arch.channels + len(arch.classes), *arch.widths(CRITIC_HALVINGS - 1)]
        self.layers = nn.ModuleList(HalvingConv(*pair, bias=True) for pair in pairwise(widths))
        self.verdict = Conv(widths[-1], 1, bias=True)

    def forward(self, photo: Tensor, mask: Tensor) -> list[Tensor]:
        features = [torch.cat([photo, mask], 1)]
        for layer in self.layers:
            features.append(act(layer(features[-1])))
        return [*features[1:], self.verdict(features[-1])]
