"""What `photo` measures on some training images before its first step, and then keeps."""

import zlib
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.subject_probes import fit_finder
from ganshift.models.architecture import Architecture
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.discriminator import MATCHED_STAGES
from ganshift.models.photo.styles import appearance, look_of, pooled, whole_cells

IMAGES_AT_ONCE, STANDARDISED_BY = 8, 48
LOOK_SPREAD = 0.7  # a look's usual length, beside a domain's code of length one
NOISE = 1e-4  # a direction with less than this share of the first one's spread is rounding

Probes = Mapping[str, tuple[Tensor, Tensor]]  # a weight and a bias, by domain


@torch.no_grad()
def standardise(backbone: Backbone, examples: Sequence[Tensor]) -> None:
    """`examples` holds each domain's images."""
    each = -(-STANDARDISED_BY // len(examples))
    images = whole_cells(torch.cat([own[:each] for own in examples[:STANDARDISED_BY]]))
    for standardiser, features in zip(backbone.standardisers, _features(backbone, images), strict=True):
        spread, mean = torch.std_mean(features, (0, 2, 3))
        scale = 1 / (spread + spread.mean() / 10 + 1e-6)  # a quiet channel must not be raised to a shout
        standardiser.load_state_dict({"weight": scale, "bias": -mean * scale})


@torch.no_grad()
def describe_domains(
    networks: Networks, examples: Sequence[Tensor], known: Mapping[str, Tensor], probes: Probes | None = None
) -> None:
    """Fills the patch banks, the style encoder and the mapping. What a restored generator relies on stays.

    That is the style encoder's projection, the `known` mean styles by domain, and the finder's `probes`.
    """
    arch, encoder, mapping = networks.arch, networks.style_encoder, networks.mapping
    appearances = _measure(networks, [whole_cells(own) for own in examples], probes or {})
    deviations = [own - own.mean(0) for own in appearances]
    look = look_of(arch)
    if not encoder.projection.any():
        axes, spreads = principal(torch.cat(deviations), look.stop - look.start)
        encoder.projection[:, look] = axes.T * LOOK_SPREAD / spreads.norm().clamp(min=1e-6)
    for domain, (own, deviation) in enumerate(zip(appearances, deviations, strict=True)):
        new = _mean_style(arch, domain, look)
        old = known.get(arch.groups.names[domain], new)
        mapping.means[domain] = old if old.shape == new.shape else new
        encoder.offsets[domain] = mapping.means[domain] - own.mean(0) @ encoder.projection
        axes, spreads = principal(deviation @ encoder.projection[:, look], arch.model.latent_dim)
        mapping.spreads[domain, :, look] = axes * spreads[:, None]


@torch.no_grad()
def drop_looks(networks: Networks) -> None:
    """For pairs. Read from the partner, a look would tell the generator what only the source should."""
    encoder, mapping = networks.style_encoder, networks.mapping
    encoder.projection.zero_()
    encoder.offsets.copy_(mapping.means)
    mapping.spreads.zero_()


def _measure(networks: Networks, examples: Sequence[Tensor], probes: Probes) -> list[Tensor]:
    """Banks some patches of each domain, fits the finder, and gives the appearances of the subjects."""
    encoder, patches, by_domain = networks.style_encoder, [], []
    for domain, images in enumerate(examples):
        features = _features(networks.generator.backbone, images)
        _bank(networks, domain, features)
        patches.append(appearance(images, features))
        by_domain.append([features[0].new_empty(0), *features[1:]])  # the largest stage has done its part
    features, counts = list(map(torch.cat, zip(*by_domain, strict=True))), list(map(len, examples))
    domains = torch.repeat_interleave(torch.tensor(counts)).to(examples[0].device)
    if encoder.finder:
        fit_finder(encoder.finder, features, domains)
        for domain, name in enumerate(networks.arch.groups.names):
            if name in probes:
                encoder.finder.weight[domain], encoder.finder.bias[domain] = probes[name]
    return list(map(pooled, patches, encoder.weights(features, domains[:, None]).split(counts)))


def _bank(networks: Networks, domain: int, features: list[Tensor]) -> None:
    for bank, stage in zip(networks.discriminator.banks, MATCHED_STAGES, strict=True):
        patches = features[stage].movedim(1, 3).flatten(0, 2)
        order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(stage))
        chosen = order[torch.arange(bank.patches.shape[1]) % len(order)]
        bank.patches[domain] = F.normalize(patches[chosen], dim=1)


def _features(backbone: Backbone, images: Tensor) -> list[Tensor]:
    return [torch.cat(parts) for parts in zip(*map(backbone, images.split(IMAGES_AT_ONCE)), strict=True)]


def principal(deviations: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The main directions of the rows, and the spread along each. Both are zero past the last that exists."""
    _, sizes, axes = torch.linalg.svd(deviations.cpu().double(), full_matrices=False)
    axes = axes * axes.take_along_dim(axes.abs().argmax(1, keepdim=True), 1).sign()  # either sign would do
    axes = axes * (sizes > NOISE * sizes[0])[:, None]
    lacking = count - len(sizes)  # a negative padding cuts
    axes, spreads = F.pad(axes, (0, 0, 0, lacking)), F.pad(sizes, (0, lacking)) / len(deviations) ** 0.5
    return axes.to(deviations), spreads.to(deviations)


def _mean_style(arch: Architecture, domain: int, look: slice) -> Tensor:
    """The code follows from the domain's name, so that one which is added later gets no other's."""
    random = torch.Generator().manual_seed(zlib.crc32(ascii(arch.groups.names[domain]).encode()))
    code = F.normalize(torch.randn(arch.style_dim - look.stop, generator=random), dim=0)
    return torch.cat([torch.ones(1), torch.zeros(look.stop - look.start), code])
