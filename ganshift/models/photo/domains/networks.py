"""The generator of domains, and its styles. Those are measured and not learnt, so they cannot collapse.

A style is its strength, then an appearance code, then its domain's code. The appearance is the colour and
texture of an image's foreground, along the directions in which the training images differ most.
With `model.palettes`, it is the image's palette.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.misc.sizes import Size
from ganshift.models.architecture import Architecture
from ganshift.models.layers import without_autocast
from ganshift.models.networks import Generator, Networks, Output
from ganshift.models.photo.backbone import Backbone, whole_cells
from ganshift.models.photo.decoder import STYLE_WIDTH, Decoder, Guide, with_detail, with_skip
from ganshift.models.photo.discriminator import BANKED_STAGES
from ganshift.models.photo.domains.palettes import palette_of, tinted
from ganshift.models.photo.features import Content, Encoded, appearance, principal
from ganshift.models.photo.localiser import Localiser

NO_SOURCE = -2  # the skip scale at which the output is the residual alone
APPEARANCE_STD = 0.7  # that code's usual length, beside a domain's code of length one

Probes = Mapping[str, tuple[Tensor, Tensor]]
"""A localiser's weight and bias, by domain."""


def appearance_slice(arch: Architecture) -> slice:
    return slice(1, 1 + min(arch.model.latent_dim, arch.style_dim // 2))


def finds_foreground(arch: Architecture) -> bool:
    return arch.model.subjects and not arch.model.palettes


class DomainGenerator(Decoder, Generator):
    def __init__(self, arch: Architecture) -> None:
        model, from_style = arch.model, nn.Linear(arch.style_dim - 1, STYLE_WIDTH)
        super().__init__(model, from_style, arch.channels, arch.channels + 1, shapes=not arch.variant)
        self.backbone = Backbone(model.backbone_layout)
        self.guide = Guide(arch) if model.guided else None
        self.palette = appearance_slice(arch) if model.palettes else None
        # Appearances start quieter than domains, and idle where they may describe the background.
        from_style.weight.data[:, : appearance_slice(arch).stop - 1] *= 0.5 if model.subjects else 0
        if not model.subjects:  # from a copy, it would never turn the contrast round
            self.to_output.bias.data[-1] = NO_SOURCE  # type: ignore[union-attr]

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Content:
        return Content(image, self.backbone(image), mask)

    def generate(self, content: Content, style: Tensor, noise_shifts: Tensor | None = None) -> Tensor:
        """At full strength, and not yet clipped or tinted."""
        source, features, mask = content
        code = (
            F.pad(style[:, self.palette.stop :], (self.palette.stop - 1, 0)) if self.palette else style[:, 1:]
        )
        drawn, _ = self.synthesise(source, features, self.from_style(code), noise_shifts=noise_shifts)
        image = with_skip(source, drawn)
        return with_detail(image, source, self.guide(mask)) if self.guide and mask is not None else image

    def decode(self, content: Content, style: Tensor) -> Output:
        source, strength = content.source, style[:, :1, None, None]
        image = self.generate(content, style).clamp(-1, 1)
        image = tinted(image, style[:, self.palette]) if self.palette else image
        return Output(source + strength * (image - source))


class DomainStyleEncoder(nn.Module):
    projection: Tensor
    offsets: Tensor

    def __init__(self, arch: Architecture, backbone: Backbone) -> None:
        super().__init__()
        self._features = backbone.forward  # not as a child, so that a model file holds it once
        numbers = 1 + arch.channels + sum(backbone.widths[:2])
        self.register_buffer("projection", torch.zeros(numbers, arch.style_dim))
        self.register_buffer("offsets", torch.zeros(arch.heads, arch.style_dim))
        self.localiser = Localiser(arch.heads, backbone.widths) if finds_foreground(arch) else None
        self._reads_palettes = arch.model.palettes

    def read(
        self, image: Tensor, features: list[Tensor], label: Tensor, within: Tensor | None = None
    ) -> Tensor:
        """`within` narrows down which patches count."""
        with without_autocast(image):  # the offsets cancel large numbers
            if self._reads_palettes:
                found = palette_of(image, len(self.projection))
            else:
                weights = self.weights(features, label) * (1 if within is None else within + 1e-6)
                found = _pooled(appearance(image, features), weights)
            return found @ self.projection + self.offsets[label[:, 0]]

    def weights(self, features: list[Tensor], label: Tensor) -> Tensor:
        """They favour the foreground's core, since the patches on its outline are half background."""
        if self.localiser:
            return self.localiser([each.detach() for each in features], label).relu() ** 4 + 1e-2
        response = features[-1].detach().to(self.offsets.dtype).square().mean(1, keepdim=True)
        response = F.interpolate(response, scale_factor=4, mode="bilinear")
        return (response / response.amax((2, 3), keepdim=True)) ** 3

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        image = whole_cells(image)
        return self.read(image, self._features(image), label)


class DomainMapping(nn.Module):
    """For each domain, a normal distribution with the mean and covariance of its images' styles."""

    stds: Tensor
    means: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.register_buffer("stds", torch.zeros(arch.heads, arch.model.latent_dim, arch.style_dim))
        self.register_buffer("means", torch.zeros(arch.heads, arch.style_dim))

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        return (code[:, :, None] * self.stds[label[:, 0]]).sum(1) + self.means[label[:, 0]]


@torch.no_grad()
def fit_styles(
    networks: Networks,
    examples: Sequence[Tensor],
    means: Mapping[str, Tensor],
    probes: Probes,
    small: Size | None = None,
) -> None:
    """Fills the banks, the style encoder and the mapping. What a restored generator relies on stays.

    That is the style encoder's projection, and by domain its mean styles and the localiser's `probes`.
    Half of each bank is of whole images at the size `small`, if there is one.
    """
    arch, encoder, mapping = networks.arch, networks.style_encoder, networks.mapping
    examples, place = [whole_cells(own) for own in examples], appearance_slice(arch)
    banked = (_banked(networks, domain, own, small) for domain, own in enumerate(examples))
    if arch.model.palettes:
        appearances = [palette_of(images, len(encoder.projection)) for images, _ in banked]
        encoder.projection[:, place] = torch.eye(len(encoder.projection), place.stop - place.start)
    else:
        appearances = _measure(networks, banked, probes)
    deviations = [own - own.mean(0) for own in appearances]
    if not encoder.projection.any():
        axes, stds = principal(torch.cat(deviations), place.stop - place.start)
        encoder.projection[:, place] = axes.T * APPEARANCE_STD / stds.norm().clamp(min=1e-6)
    for domain, (own, deviation) in enumerate(zip(appearances, deviations, strict=True)):
        new = _mean_style(arch, domain)
        old = means.get(arch.groups.names[domain], new)
        mapping.means[domain] = old if old.shape == new.shape else new
        encoder.offsets[domain] = mapping.means[domain] - own.mean(0) @ encoder.projection
        axes, stds = principal(deviation @ encoder.projection[:, place], arch.model.latent_dim)
        # The default seed's first dozen codes hardly differ in their first number.
        mapping.stds[domain, :, place] = (axes * stds[:, None]).roll(3, 0)


@torch.no_grad()
def drop_appearances(networks: Networks) -> None:
    """For pairs. Read from the partner, they would tell the generator what only the source should."""
    networks.style_encoder.projection.zero_()
    networks.style_encoder.offsets.copy_(networks.mapping.means)
    networks.mapping.stds.zero_()


def _banked(networks: Networks, domain: int, images: Tensor, small: Size | None) -> Encoded:
    """Banks some patches of a domain's images, and gives those with their features."""
    backbone = networks.generator.backbone
    scales = [backbone.in_batches(images)]
    if small:
        scales.append(backbone.in_batches(F.interpolate(images, small, mode="bicubic", antialias=True)))
    for bank, stage in zip(networks.discriminator.banks, BANKED_STAGES, strict=True):
        for features, share in zip(scales, bank.patches[domain].tensor_split(len(scales)), strict=True):
            share.copy_(_some_patches(features[stage], len(share), seed=stage))
    return Encoded(images, scales[0])


def _measure(networks: Networks, examples: Iterable[Encoded], probes: Probes) -> list[Tensor]:
    """Fits the localiser, and gives the foregrounds' appearances."""
    encoder, patches, by_domain = networks.style_encoder, [], []
    for images, features in examples:
        patches.append(appearance(images, features))
        by_domain.append([features[0].new_empty(0), *features[1:]])  # the largest stage has done its part
    features, counts = list(map(torch.cat, zip(*by_domain, strict=True))), list(map(len, patches))
    domains = torch.repeat_interleave(torch.tensor(counts)).to(patches[0].device)
    if localiser := encoder.localiser:
        localiser.fit(features, domains)
        for domain, name in enumerate(networks.arch.groups.names):
            if name in probes:
                localiser.weight[domain], localiser.bias[domain] = probes[name]
    return list(map(_pooled, patches, encoder.weights(features, domains[:, None]).split(counts)))


def _some_patches(features: Tensor, count: int, seed: int) -> Tensor:
    patches = features.movedim(1, 3).flatten(0, 2)
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(seed))
    return F.normalize(patches[order[torch.arange(count) % len(order)]], dim=1)


def _mean_style(arch: Architecture, domain: int) -> Tensor:
    """The code follows from the domain's name, so that one which is added later gets no other's."""
    random = torch.Generator().manual_seed(zlib.crc32(ascii(arch.groups.names[domain]).encode()))
    place = appearance_slice(arch)
    code = F.normalize(torch.randn(arch.style_dim - place.stop, generator=random), dim=0)
    return torch.cat([torch.ones(1), torch.zeros(place.stop - place.start), code])


def _pooled(patches: Tensor, weights: Tensor) -> Tensor:
    return (patches * weights).sum((2, 3)) / weights.sum((2, 3))
