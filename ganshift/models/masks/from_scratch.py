"""Mask networks that learn from nothing, for the recipes `fast` and `stargan2`."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import SLOPE, act, upsampled
from ganshift.models.masks.method import TEXTURE_DIM, MaskNetworks, class_means
from ganshift.models.method import Batch, Losses, Optimisation, Step, Terms
from ganshift.models.networks import ImageToImage, Networks
from ganshift.models.stargan2.blocks import Conv, HalvingConv, PlainBlock, most_downsamplings, widths_of

DISCRIMINATOR_LAYERS = 3


class UNet(ImageToImage):
    """Without norms, which would take away the colours that it must tell apart or paint."""

    def __init__(self, channels_in: int, channels_out: int, widths: list[int]) -> None:
        super().__init__()
        self.stride, self.full_size_width = 2 ** (len(widths) - 1), widths[0]
        self.stem = Conv(channels_in, widths[0], bias=True)
        self.down = nn.ModuleList(PlainBlock(*pair, halve=True, normalise=False) for pair in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Conv2d(inner, outer, 1) for outer, inner in pairwise(widths))
        self.up = nn.ModuleList(Conv(width, width, bias=True) for width in widths[:-1])
        self.to_output = nn.Conv2d(widths[0], channels_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for block in self.down:
            levels.append(block(levels[-1]))
        x = levels.pop()
        for narrow, convolve in zip(reversed(self.narrow), reversed(self.up), strict=True):
            x = convolve(act(levels.pop() + upsampled(narrow(act(x)), "nearest")))
        return self.to_output(act(x))


class Segmenter(UNet):
    """A photo to a logit for each class and pixel."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__(arch.channels, len(arch.classes), widths_of(arch, most_downsamplings(arch)))


class Painter(ImageToImage):
    """A mask-to-image generator. Each class has a style: its mean colour and its texture."""

    style_stride, blends_in = 2, False

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.channels, self.style_shape = arch.channels, (len(arch.classes), arch.channels + TEXTURE_DIM)
        widths, hidden = widths_of(arch, most_downsamplings(arch)), arch.model.mapping_width
        self.texture = nn.Sequential(
            HalvingConv(arch.channels, widths[0], bias=True),
            nn.LeakyReLU(SLOPE),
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
        self.stride, self.full_size_width = self.body.stride, self.body.full_size_width

    def read_styles(self, photo: Tensor, mask: Tensor) -> Tensor:
        """(n, classes, numbers): the mean over each class's region, and zero where it has none."""
        features = torch.cat([photo, upsampled(self.texture(photo), "nearest")], 1)
        return class_means(features, mask)

    def forward(self, mask: Tensor, styles: Tensor) -> Tensor:
        by_pixel = torch.einsum("nchw,ncs->nshw", mask, styles)
        # Flat colours are most of the answer, so the network adds only what they lack.
        return by_pixel[:, : self.channels] + self.body(torch.cat([mask, by_pixel], 1)) / 4


class PairDiscriminator(nn.Module):
    """Rates patches of a photo beside its mask. Gives each layer's features, and last the logits."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        widths = [arch.channels + len(arch.classes), *widths_of(arch, DISCRIMINATOR_LAYERS - 1)]
        self.layers = nn.ModuleList(HalvingConv(*pair, bias=True) for pair in pairwise(widths))
        self.verdict = Conv(widths[-1], 1, bias=True)

    def forward(self, photo: Tensor, mask: Tensor) -> list[Tensor]:
        features = [torch.cat([photo, mask], 1)]
        for layer in self.layers:
            features.append(act(layer(features[-1])))
        return [*features[1:], self.verdict(features[-1])]


class MasksFromScratch(MaskNetworks):
    title = "other mask networks"

    @classmethod
    def networks(cls, arch: Architecture, networks: Networks) -> None:
        if "painter" in arch.model.parts:
            networks.painter = Painter(arch)
        if "segmenter" in arch.model.parts:
            networks.segmenter = Segmenter(arch)

    @classmethod
    def discriminators(cls, arch: Architecture, networks: Networks) -> None:
        if "painter" in arch.model.parts:
            networks.paint_critic = PairDiscriminator(arch)

    def optimisation(self) -> dict[str, Optimisation]:
        return dict.fromkeys(("painter", "paint_critic", "segmenter"), Optimisation(muon=False))

    def painter_step(self, step: Step) -> dict[str, Losses]:
        return {
            "paint_critic": step.update(["paint_critic"], self.discriminator_terms),
            "painter": step.update(["painter"], self.painter_terms),
        }

    def discriminator_terms(self, batch: Batch) -> Terms:
        (photo, mask), painter = batch.photo_and_mask(), self.nets.painter
        with torch.no_grad():
            painted = painter(mask, painter.read_styles(photo, mask))
        *_, logits = self.nets.paint_critic(torch.cat([photo, painted]), torch.cat([mask, mask]))
        reals, fakes = logits.chunk(2)
        return {"critic_real": (1, F.softplus(-reals).mean()), "critic_fake": (1, F.softplus(fakes).mean())}

    def painter_terms(self, batch: Batch) -> Terms:
        photo, mask = batch.photo_and_mask()
        painter, weight = self.nets.painter, self.settings.loss.painting
        styles = painter.read_styles(photo, mask)
        painted = painter(mask, styles)
        *features, logits = self.nets.paint_critic(painted, mask)
        with torch.no_grad():
            *real_features, _ = self.nets.paint_critic(photo, mask)
        return {
            "painting": (2 * weight, F.l1_loss(painted, photo)),
            "matching": (weight, torch.stack(list(map(F.l1_loss, features, real_features))).mean()),
            "realism": (1, F.softplus(-logits).mean()),
            "coverage": (1, _coverage(painter, batch.codes, styles.detach(), mask)),
        }


def _coverage(painter: Painter, codes: Tensor, styles: Tensor, mask: Tensor) -> Tensor:
    """How far each real style is from the nearest of some random ones (Li and Malik 2018)."""
    codes = torch.cat([codes.roll(shift, 2) for shift in range(codes.shape[2])], 1)
    distances = (painter.mapping(codes) - styles[:, None]).square().mean(3).amin(1)
    return (distances * mask.amax((2, 3))).mean()
