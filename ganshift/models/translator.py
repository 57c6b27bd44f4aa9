"""The one way to use trained networks, so that every mode gives the same pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.misc import images
from ganshift.misc.hardware import Hardware
from ganshift.misc.labels import Target
from ganshift.misc.sizes import Size, round_to
from ganshift.models.networks import TranslatorNetworks

LONGEST_ASPECT = 16  # a longer panorama is translated at a smaller scale, to bound memory


@dataclass(frozen=True)
class Style:
    target: Target
    vector: Tensor
    name: str
    """Its number, or its reference's name."""
    reference: Image.Image | None = None


class Translator:
    def __init__(self, networks: TranslatorNetworks, hardware: Hardware) -> None:
        self._networks, self.hardware = hardware.place(networks), hardware
        self.shape, self.groups = networks.shape, networks.shape.groups

    def random_style(self, target: Target, seed: int, number: int) -> Style:
        code = np.random.default_rng([seed, number]).standard_normal((1, self.shape.model.latent_dim))
        return Style(target, self.latent_vectors(torch.from_numpy(code), target)[0], str(number))

    def reference_style(self, target: Target, picture: Image.Image, name: str) -> Style:
        reference = images.fit(picture, self.shape.image_size)
        return Style(target, self.reference_vectors(images.pixels_of(reference), target)[0], name, reference)

    def translate(self, picture: Image.Image, styles: Sequence[Style]) -> Iterator[Image.Image]:
        """The picture in each style: made at the scale of training, and returned at its own size."""
        size = picture.height, picture.width
        small = images.resize(images.opaque(picture), self._working_size(size))
        for pixels in self.translate_pixels(images.pixels_of(small), [s.vector[None] for s in styles]):
            result = images.pictures_of(pixels)[0].convert("RGB" if self.shape.channels == 3 else "L")
            result = images.resize(result, size)
            if picture.mode == "RGBA":
                result.putalpha(picture.getchannel("A"))
            yield result

    @torch.no_grad()
    def latent_vectors(self, codes: Tensor, target: Target) -> Tensor:
        codes = self.hardware.upload(codes.to(self.hardware.dtype))
        with self.hardware.autocast():
            return self._networks.mapping(codes, self._labels(target, len(codes)))

    @torch.no_grad()
    def reference_vectors(self, pixels: Tensor, target: Target) -> Tensor:
        with self.hardware.autocast():
            return self._networks.style_encoder(self._tensor(pixels), self._labels(target, len(pixels)))

    @torch.no_grad()
    def translate_pixels(self, pixels: Tensor, vectors: Sequence[Tensor]) -> Iterator[Tensor]:
        """(n, height, width, 3) bytes, translated by each (n, style_dim) tensor in turn."""
        generator, (height, width) = self._networks.generator, pixels.shape[1:3]
        multiple = 2**self.shape.model.downsamples
        padded = F.pad(self._tensor(pixels), (0, -width % multiple, 0, -height % multiple), "replicate")
        with self.hardware.autocast():
            content = generator.encode(padded)
        for vector in vectors:
            with self.hardware.autocast():
                output = generator.decode(content, vector)
            yield images.to_pixels(output[:, :, :height, :width])

    def as_seen(self, pixels: Tensor) -> Tensor:
        """The bytes that the networks get: grey, for a grey model."""
        return images.to_pixels(images.to_tensor(pixels, self.shape.channels))

    def _working_size(self, size: Size) -> Size:
        trained = self.shape.image_size
        covering = max(trained[0] / size[0], trained[1] / size[1])
        scale = min(covering, math.sqrt(LONGEST_ASPECT * math.prod(trained) / math.prod(size)))
        return round_to((size[0] * scale, size[1] * scale), 1)

    def _tensor(self, pixels: Tensor) -> Tensor:
        return images.to_tensor(self.hardware.upload(pixels), self.shape.channels, self.hardware.dtype)

    def _labels(self, target: Target, count: int) -> Tensor:
        label = [target[group] for group in range(len(self.groups.members))]
        return self.hardware.upload(torch.tensor([label] * count))
