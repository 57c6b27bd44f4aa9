"""The one way to use trained networks, so that every mode gives the same pixels.

Images are (n, channels, height, width) floats in [-1, 1], and masks are (n, height, width) class numbers.
`pixels` are as a data set holds them: (n, height, width, bands) on the scale of bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.labels.groups import Target
from ganshift.media.images import pictures_of, to_pixels, to_tensor
from ganshift.media.pixels import OneHot
from ganshift.misc.console import log
from ganshift.models.layers import one_hot, warped
from ganshift.models.networks import Networks, Output, shared_statistics
from ganshift.runtime.hardware import Hardware

TYPICAL = "typical"
MEAN_OF = 1024  # codes, each with its opposite; the error is about 2% of the styles' std
MOST_DIFFERENCE = 1 / 127.5
CHECKED_EVERY = 32  # batches, from the first


@dataclass(frozen=True)
class Style:
    target: Target
    vector: Tensor
    """Zero for the groups that stay as they are, so that styles of different groups add up."""
    name: str
    """`TYPICAL`, its number, or its reference's name."""
    reference: Image.Image | None = None


class Translation(NamedTuple):
    """The networks' `Output`, between what they got and the masks that they went through."""

    source: Tensor
    image: Tensor
    alpha: Tensor | None = None
    flow: Tensor | None = None
    masks: Tensor | None = None
    """(n, 2, height, width) class numbers, before and after."""

    @classmethod
    def joined(cls, batches: Sequence["Translation"]) -> "Translation":
        if len(batches) == 1:  # it may be too large to copy
            return batches[0]
        return cls._make(None if each[0] is None else torch.cat(each) for each in zip(*batches, strict=True))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Translation":
        return Translation._make(None if each is None else change(each) for each in self)

    def sample(self, index: int) -> "Translation":
        return self.map(lambda each: each[index : index + 1])

    def finished(self) -> Tensor:
        """At the networks' own size."""
        return warped(self.image.clamp(-1, 1), self.flow)


class Translator:
    """It takes what the generator takes: photos, or one-hot masks."""

    shows_edited_masks = False

    def __init__(self, networks: Networks, hardware: Hardware) -> None:
        self.networks, self.hardware = hardware.place(networks), hardware
        self.arch, self.groups, self.main = networks.arch, networks.arch.groups, networks.main
        self._half: HalfPrecision | None = None
        self._for_video = hardware
        self._typical: dict[frozenset[tuple[int, int]], Tensor] = {}

    @property
    def gives_masks(self) -> bool:
        """Whether its results are one-hot."""
        return self.arch.model.edits_masks

    def try_half_precision(self) -> None:
        """Not for masks, whose classes rounding could change, nor for a high bit depth."""
        if self.arch.through_masks or self.arch.formats:
            return
        if self.hardware.has_tensor_cores:
            self._half = HalfPrecision(self.hardware)
        elif self.hardware.device.type == "cpu" and self.arch.model.backbone_layout:
            self._for_video = self.hardware.for_backbones()

    def for_video(self) -> "Translator":
        """Half precision can be too coarse for a still, but loses less than the compression of a video."""
        translator = copy(self)
        translator.hardware = self._for_video
        translator._half = self._half and HalfPrecision(self.hardware, torch.mean)
        return translator

    def encode(self, pixels: Tensor) -> Tensor:
        """A data set gives masks in their colours."""
        if not self.arch.model.edits_masks:
            return self._photos(pixels)
        masks, encoding = self.arch.classes.nearest(pixels.numpy())[0], OneHot(self.arch.classes)
        return self._uploaded(torch.cat([encoding.encode(each[..., None]) for each in masks]))

    def decode(self, images: Tensor) -> Tensor:
        """Results as colour bytes."""
        return self._coloured(images.argmax(1)) if self.gives_masks else to_pixels(images)

    def as_seen(self, pixels: Tensor) -> Tensor:
        """The bytes that the networks get: grey, for a grey model."""
        return self.decode(self.encode(pixels))

    def classifier_input(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        return self.decode(images)

    def typical_style(self, target: Target) -> Style:
        """The mean of the random styles. Where the mapping is linear, that is the style at code zero."""
        if (key := frozenset(target.items())) not in self._typical:
            width = self.arch.model.latent_dim
            drawn = torch.from_numpy(np.random.default_rng(0).standard_normal((MEAN_OF, width)))
            codes = torch.cat([drawn, -drawn])
            vectors = torch.cat([self.latent_vectors(each, target) for each in codes.split(256)])
            self._typical[key] = vectors.cpu().double().mean(0).to(vectors)
        return Style(target, self._typical[key].clone(), TYPICAL)

    def random_style(self, target: Target, seed: int, number: int) -> Style:
        code = np.random.default_rng([seed, number]).standard_normal((1, self.arch.model.latent_dim))
        return Style(target, self.latent_vectors(torch.from_numpy(code), target)[0], str(number))

    def reference_style(self, target: Target, image: Tensor, name: str, mask: Tensor | None = None) -> Style:
        """Of a batch of one, at the model's size."""
        vectors = self.reference_vectors(image, target, mask)
        return Style(target, vectors[0], name, pictures_of(to_pixels(image))[0])

    @torch.no_grad()
    def latent_vectors(self, codes: Tensor, target: Target) -> Tensor:
        labels = self._labels(target, len(codes))
        with self.hardware.inference():
            return self._only(target, self.networks.mapping(self._uploaded(codes), labels))

    @torch.no_grad()
    def reference_vectors(self, images: Tensor, target: Target, masks: Tensor | None = None) -> Tensor:
        labels = self._labels(target, len(images))
        with self.hardware.inference():
            return self._only(target, self.networks.style_encoder(self._uploaded(images), labels))

    def translate(
        self, images: Tensor, vectors: Sequence[Tensor], masks: Tensor | None = None
    ) -> Iterator[Translation]:
        """By each (n, numbers) tensor in turn, at the images' own size, and on their device."""

        def returned(each: Tensor) -> Tensor:
            return each.to(images if each.is_floating_point() else images.device)

        masks = None if masks is None else self.hardware.upload(masks).long()
        return (each.map(returned) for each in self._translate(self._uploaded(images), vectors, masks))

    @torch.no_grad()
    def translate_pixels(
        self, pixels: Tensor, vectors: Sequence[Tensor], masks: Tensor | None = None
    ) -> Iterator[Tensor]:
        """What `demo` writes for images that have the working size."""
        for translation in self.translate(self.encode(pixels), vectors, masks):
            yield self.decode(translation.finished())

    @torch.no_grad()
    def segment(self, images: Tensor) -> Tensor:
        segmenter, (height, width) = self.networks.segmenter, images.shape[2:]
        with self.hardware.inference():
            logits = segmenter(padded(self._uploaded(images), segmenter.stride))
        return logits[:, :, :height, :width].argmax(1)

    def _translate(
        self, images: Tensor, vectors: Sequence[Tensor], masks: Tensor | None
    ) -> Iterator[Translation]:
        generator, model, (height, width) = self.networks.generator, self.arch.model, images.shape[2:]
        inputs = [images]
        if model.guided and not model.edits_masks:
            inputs.append(self._one_hot(self.segment(images) if masks is None else masks))
        # A generator of fixed scale takes the middle of what it gets for the middle of the picture.
        top, left = (
            -side % generator.stride // 2 if generator.fixed_scale else 0 for side in (height, width)
        )
        inputs = [padded(F.pad(each, (left, 0, top, 0), "replicate"), generator.stride) for each in inputs]
        encoded = cache(lambda _: generator.encode(*inputs))

        def generate(vector: Tensor, hardware: Hardware) -> Output:
            with hardware.inference():
                return generator.decode(encoded(hardware), vector)

        half = None if shared_statistics() else self._half  # a second pass would run past a tile's statistics
        for vector in vectors:
            output = half.run(partial(generate, vector)) if half else generate(vector, self.hardware)
            whole = Translation(inputs[0], *output)
            yield whole.map(lambda each: each[..., top : top + height, left : left + width])

    def _uploaded(self, floats: Tensor) -> Tensor:
        return self.hardware.upload(floats.to(self.hardware.dtype))

    def _photos(self, pixels: Tensor) -> Tensor:
        return to_tensor(self.hardware.upload(pixels), self.arch.channels, self.hardware.dtype)

    def _one_hot(self, masks: Tensor) -> Tensor:
        return one_hot(self.hardware.upload(masks), len(self.arch.classes), self.hardware.dtype)

    def _coloured(self, masks: Tensor) -> Tensor:
        return torch.from_numpy(self.arch.classes.coloured(masks.cpu().numpy()))

    def _labels(self, target: Target, count: int) -> Tensor:
        label = [target.get(group, 0) for group in range(len(self.groups.members))]
        return self.hardware.upload(torch.tensor([label] * count))

    def _only(self, target: Target, vectors: Tensor) -> Tensor:
        parts = vectors.split(self.arch.style_dims, 1)
        return torch.cat([part * (group in target) for group, part in enumerate(parts)], 1)


class HalfPrecision:
    """It is used for as long as samples of it stay within 1 of 255 of single precision, by `measure`."""

    def __init__(self, hardware: Hardware, measure: Callable[[Tensor], Tensor] = torch.max) -> None:
        """float16 has three more bits than bfloat16, which is too coarse for bytes."""
        self._half, self._batches, self._trusted = replace(hardware, precision="fp16"), 0, True
        self._single, self._measure = hardware, measure

    def run(self, generate: Callable[[Hardware], Output]) -> Output:
        if not self._trusted:
            return generate(self._single)
        quick, due = generate(self._half), self._batches % CHECKED_EVERY == 0
        self._batches += 1
        if not due and all(each.isfinite().all() for each in (quick.image, quick.flow) if each is not None):
            return quick
        exact = generate(self._single)
        found, wanted = (warped(each.image.clamp(-1, 1), each.flow) for each in (quick, exact))
        self._trusted = bool(self._measure((found - wanted).abs()) <= MOST_DIFFERENCE)
        if not self._trusted:
            log.info("Half precision would change this model's pixels, so it goes on in float32.")
        return exact


def padded(images: Tensor, stride: int) -> Tensor:
    """To sides that are multiples of `stride`."""
    height, width = images.shape[2:]
    return F.pad(images, (0, -width % stride, 0, -height % stride), "replicate")
