"""The published networks and step, written for clarity and with no thought for speed.

It is the tests' oracle, so it shares no layer, loss or optimiser with ganshift.
Parameters have ganshift's names, so that weights can pass between the two.
"""

import copy
import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.config import Settings
from ganshift.models.architecture import Architecture
from ganshift.models.method import Batch

AVERAGED = ("generator", "mapping", "style_encoder")


def act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2)


def doubling_widths(arch: Architecture, downsamplings: int) -> list[int]:
    return [min(arch.model.base_width << level, arch.model.max_width) for level in range(downsamplings + 1)]


def projection(width_in: int, width_out: int) -> nn.Module:
    return nn.Conv2d(width_in, width_out, 1, bias=False) if width_in != width_out else nn.Identity()


class PlainBlock(nn.Module):
    def __init__(self, width_in: int, width_out: int, pool: bool, norm: bool) -> None:
        super().__init__()
        self.norm1 = nn.InstanceNorm2d(width_in, affine=True) if norm else nn.Identity()
        self.norm2 = nn.InstanceNorm2d(width_in, affine=True) if norm else nn.Identity()
        self.conv1 = nn.Conv2d(width_in, width_in, 3, padding=1)
        self.conv2 = nn.Conv2d(width_in, width_out, 3, padding=1)
        self.pool = nn.AvgPool2d(2) if pool else nn.Identity()
        self.shortcut = projection(width_in, width_out)

    def forward(self, x: Tensor) -> Tensor:
        main = self.pool(self.conv1(act(self.norm1(x))))
        main = self.conv2(act(self.norm2(main)))
        return (main + self.pool(self.shortcut(x))) / math.sqrt(2)


class AdaIN(nn.Module):
    def __init__(self, width: int, style_dim: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_dim, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gamma, beta = self.affine(style)[..., None, None].chunk(2, dim=1)
        return (1 + gamma) * F.instance_norm(x) + beta


class StyledBlock(nn.Module):
    def __init__(self, width_in: int, width_out: int, style_dim: int, upsample: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = AdaIN(width_in, style_dim), AdaIN(width_out, style_dim)
        self.conv1 = nn.Conv2d(width_in, width_out, 3, padding=1)
        self.conv2 = nn.Conv2d(width_out, width_out, 3, padding=1)
        self.upsample = nn.Upsample(scale_factor=2) if upsample else nn.Identity()
        self.shortcut = projection(width_in, width_out)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        main = self.conv1(self.upsample(act(self.norm1(x, style))))
        main = self.conv2(act(self.norm2(main, style)))
        return (main + self.shortcut(self.upsample(x))) / math.sqrt(2)


class Generator(nn.Module):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        widths = doubling_widths(arch, arch.model.downsamples)
        self.stem = nn.Conv2d(arch.channels, widths[0], 3, padding=1)
        self.encoder, self.decoder = nn.Sequential(), nn.ModuleList()
        for level, (outer, inner) in enumerate(pairwise(widths + widths[-1:] * arch.model.bottlenecks)):
            resize = level < arch.model.downsamples
            self.encoder.append(PlainBlock(outer, inner, pool=resize, norm=True))
            self.decoder.insert(0, StyledBlock(inner, outer, arch.style_dim, upsample=resize))
        self.styled_end, self.skips = arch.model.styled_end, arch.model.skips
        self.last_norm = (
            AdaIN(widths[0], arch.style_dim) if self.styled_end else nn.InstanceNorm2d(widths[0], affine=True)
        )
        self.to_image = nn.Conv2d(widths[0], arch.channels, 1)

    def forward(self, image: Tensor, style: Tensor) -> Tensor:
        x, skips = self.stem(image), {}
        for block in self.encoder:
            x, before = block(x), x
            if self.skips and x.shape[2] < before.shape[2]:
                skips[before.shape[2]] = before
        for block in self.decoder:
            x = block(x, style)
            x = x + skips.get(x.shape[2], 0)
        return self.to_image(act(self.last_norm(x, style) if self.styled_end else self.last_norm(x)))


class Heads(nn.Module):
    def __init__(self, heads: int, width_in: int, width_out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, width_out, width_in))
        self.bias = nn.Parameter(torch.zeros(heads, width_out))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        return [F.linear(*each) for each in zip(inputs, self.weight, self.bias, strict=True)]


def pick(outputs: list[Tensor], label: Tensor) -> Tensor:
    return torch.stack(outputs, dim=1)[torch.arange(len(label)), label[:, 0]]


class Mapping(nn.Module):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        width = arch.model.mapping_width
        inputs = (arch.model.latent_dim, width, width, width)
        self.shared = nn.ModuleList(nn.Linear(each, width) for each in inputs)
        self.hidden = nn.ModuleList(Heads(arch.heads, width, width) for _ in range(3))
        self.heads = Heads(arch.heads, width, arch.model.style_dim)

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        for layer in self.shared:
            x = F.relu(layer(x))
        branches = [x] * len(self.heads.weight)
        for layer in self.hidden:
            branches = [F.relu(each) for each in layer(branches)]
        return pick(self.heads(branches), label)


class ImageReader(nn.Module):
    def __init__(self, arch: Architecture, outputs: int) -> None:
        super().__init__()
        widths = doubling_widths(arch, int(math.log2(min(arch.image_size))) - 2)
        self.stem = nn.Conv2d(arch.channels, widths[0], 3, padding=1)
        self.blocks = nn.Sequential(*(PlainBlock(*pair, True, False) for pair in pairwise(widths)))
        self.summary = nn.Conv2d(widths[-1], widths[-1], 4)
        self.heads = Heads(arch.heads, widths[-1], outputs)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        features = act(self.summary(act(self.blocks(self.stem(image))))).mean((2, 3))
        return pick(self.heads([features] * len(self.heads.weight)), label)


class PlainNetworks(nn.Module):
    """Starts from the weights of ganshift's networks; the biases that those lack start at zero."""

    def __init__(self, arch: Architecture, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.generator, self.mapping = Generator(arch), Mapping(arch)
        self.style_encoder = ImageReader(arch, arch.model.style_dim)
        self.discriminator = ImageReader(arch, 1)
        self.to(next(iter(weights.values())))
        zeros = {name: torch.zeros_like(value) for name, value in self.state_dict().items()}
        self.load_state_dict(zeros | weights)


class PlainTrainer:
    def __init__(self, networks: PlainNetworks, settings: Settings) -> None:
        self.networks, self.ema, self.settings = networks, copy.deepcopy(networks), settings
        train = settings.train
        self.optimisers = {
            name: torch.optim.Adam(
                network.parameters(),
                train.f_lr if name == "mapping" else train.lr,
                (train.beta1, train.beta2),
                weight_decay=train.weight_decay,
            )
            for name, network in networks.named_children()
        }

    def step(self, batch: Batch, step: int) -> dict[str, float]:
        losses = {
            "d_latent": self.update_discriminator(batch, latent=True),
            "d_reference": self.update_discriminator(batch, latent=False),
            "g_latent": self.update_generator(batch, step, latent=True),
            "g_reference": self.update_generator(batch, step, latent=False),
        }
        with torch.no_grad():
            for name in AVERAGED:
                raw, average = (getattr(n, name).parameters() for n in (self.networks, self.ema))
                for new, old in zip(raw, average, strict=True):
                    old.lerp_(new, 1 - self.settings.train.ema_decay)
        return {f"{update}/{k}": v.item() for update, each in losses.items() for k, v in each.items()}

    def style(self, batch: Batch, which: int, latent: bool) -> Tensor:
        if latent:
            return self.networks.mapping(batch.codes[:, which], batch.target_label)
        return self.networks.style_encoder(batch.references[:, which], batch.target_label)

    def update_discriminator(self, batch: Batch, latent: bool) -> dict[str, Tensor]:
        generator, discriminator = self.networks.generator, self.networks.discriminator
        image = batch.source.detach().requires_grad_()
        logit = discriminator(image, batch.source_label)
        (slope,) = torch.autograd.grad(logit.sum(), image, create_graph=True)
        with torch.no_grad():
            translated = generator(image, self.style(batch, 0, latent))
        real = F.softplus(-logit).mean()
        fake = F.softplus(discriminator(translated, batch.target_label)).mean()
        r1 = slope.square().sum((1, 2, 3)).mean() / 2
        self.descend(real + fake + self.settings.loss.r1 * r1, ("discriminator",))
        return {"real": real, "fake": fake, "r1": r1}

    def update_generator(self, batch: Batch, step: int, latent: bool) -> dict[str, Tensor]:
        generator, encoder = self.networks.generator, self.networks.style_encoder
        x, target, weight = batch.source, batch.target_label, self.settings.loss
        wanted = self.style(batch, 0, latent)
        fake = generator(x, wanted)
        adversarial = F.softplus(-self.networks.discriminator(fake, target)).mean()
        style = (encoder(fake, target) - wanted).abs().mean()
        diversity = (fake - generator(x, self.style(batch, 1, latent)).detach()).abs().mean()
        cycle = (generator(fake, encoder(x, batch.source_label)) - x).abs().mean()
        fading = max(0, 1 - (step - 1) / weight.diversity_steps)
        total = adversarial + weight.style * style + weight.cycle * cycle
        self.descend(total - weight.diversity * fading * diversity, AVERAGED if latent else ("generator",))
        return {"adversarial": adversarial, "style": style, "diversity": diversity, "cycle": cycle}

    def descend(self, loss: Tensor, names: tuple[str, ...]) -> None:
        self.networks.zero_grad()
        loss.backward()
        for name in names:
            self.optimisers[name].step()
