"""The one way to use trained networks, so that every mode gives the same pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.inference.rescaling import restore_detail, working_size
from ganshift.labels.groups import Target
from ganshift.media import images
from ganshift.media.masks import fit_mask
from ganshift.misc.sizes import Size
from ganshift.models.generator import one_hot
from ganshift.models.networks import TranslatorNetworks
from ganshift.runtime.hardware import Hardware


@dataclass(frozen=True)
class Style:
    target: Target
    vector: Tensor
    """Zero for the groups that stay as they are, so that styles of different groups add up."""
    name: str
    """Its number, or its reference's name."""
    reference: Image.Image | None = None


@dataclass(frozen=True)
class Edit:
    """Of a batch, at the scale of training."""

    pixels: Tensor
    kept: Tensor | None = None
    """(n, height, width): the share of each pixel that is still the source's."""
    masks: tuple[Tensor, Tensor] | None = None
    """Before and after."""
    unrounded: Tensor | None = None
    """Of an editor of photos: its output as it is."""


@dataclass(frozen=True)
class Result:
    picture: Image.Image
    masks: tuple[Image.Image, ...] = ()


class Translator:
    """Pixels are (n, height, width, 3) bytes, and masks are (n, height, width) class numbers.

    To an editor of masks, the pixels are its masks in their colours.
    """

    def __init__(self, networks: TranslatorNetworks, hardware: Hardware) -> None:
        self._networks, self.hardware = hardware.place(networks), hardware
        self.arch, self.groups = networks.arch, networks.arch.groups

    def random_style(self, target: Target, seed: int, number: int) -> Style:
        code = np.random.default_rng([seed, number]).standard_normal((1, self.arch.model.latent_dim))
        return Style(target, self.latent_vectors(torch.from_numpy(code), target)[0], str(number))

    def reference_style(
        self, target: Target, picture: Image.Image, name: str, mask: Image.Image | None = None
    ) -> Style:
        pixels, masks = self._fitted(picture, mask)
        vector = self.reference_vectors(pixels, target, masks)[0]
        return Style(target, vector, name, images.pictures_of(pixels)[0])

    def editors_view(self, picture: Image.Image, mask: Image.Image | None = None) -> Tensor:
        """The pixels that the model's classifier can label."""
        return self.as_seen(self._fitted(picture, mask)[0])

    def translate(self, picture: Image.Image, styles: Sequence[Style]) -> Iterator[Image.Image]:
        return (result.picture for result in self.render(picture, styles))

    def render(
        self, picture: Image.Image, styles: Sequence[Style], mask: Image.Image | None = None
    ) -> Iterator[Result]:
        vectors = [style.vector[None] for style in styles]
        return (result for _, _, result in self.render_batch([picture], vectors, [mask]))

    def render_batch(
        self,
        pictures: Sequence[Image.Image],
        vectors: Sequence[Tensor],
        masks: Sequence[Image.Image | None],
        native: bool = False,
    ) -> Iterator[tuple[int, int, Result]]:
        """Pictures of one working size, each back at its own size, after its index and that of the style."""
        size = self.working_size(pictures[0], native)
        smalls = [images.resize(images.opaque(picture), size) for picture in pictures]
        given = [
            torch.tensor(np.asarray(mask.resize(size[::-1], Image.Resampling.NEAREST)))
            for mask in masks
            if mask
        ]
        edits = self.edit(
            torch.cat(list(map(images.pixels_of, smalls))), vectors, torch.stack(given) if given else None
        )
        for style, edit in enumerate(edits):
            for index, (picture, small) in enumerate(zip(pictures, smalls, strict=True)):
                shown = tuple(self.arch.classes.picture(each[index].numpy()) for each in edit.masks or ())
                yield index, style, Result(self._full_size(edit, index, picture, small), shown)

    def working_size(self, picture: Image.Image, native: bool) -> Size:
        size = picture.height, picture.width
        return size if native else working_size(size, self.arch.image_size)

    @torch.no_grad()
    def latent_vectors(self, codes: Tensor, target: Target) -> Tensor:
        codes = self.hardware.upload(codes.to(self.hardware.dtype))
        with self.hardware.autocast():
            return self._only(target, self._networks.mapping(codes, self._labels(target, len(codes))))

    @torch.no_grad()
    def reference_vectors(self, pixels: Tensor, target: Target, masks: Tensor | None = None) -> Tensor:
        with self.hardware.autocast():
            labels = self._labels(target, len(pixels))
            return self._only(target, self._networks.style_encoder(self.editors_input(pixels), labels))

    def translate_pixels(self, pixels: Tensor, vectors: Sequence[Tensor]) -> Iterator[Tensor]:
        """Translated by each (n, numbers) tensor in turn."""
        return (edit.pixels for edit in self.edit(pixels, vectors))

    @torch.no_grad()
    def edit(self, pixels: Tensor, vectors: Sequence[Tensor], masks: Tensor | None = None) -> Iterator[Edit]:
        generator, arch, (height, width) = self._networks.generator, self.arch, pixels.shape[1:3]
        inputs = [self.editors_input(pixels)]
        if arch.model.guided and not arch.model.edits_masks:
            inputs.append(self._one_hot(self.segment(pixels) if masks is None else masks))
        with self.hardware.autocast():
            content = generator.encode(*(padded(each, arch.generator_halvings) for each in inputs))
        for vector in vectors:
            with self.hardware.autocast():
                image, gate = generator.draw(content, vector)
            image = image[:, :, :height, :width]
            if arch.model.edits_masks:
                before, after = (each.argmax(1).cpu() for each in (inputs[0], image))
                yield Edit(self._coloured(after), masks=(before, after))
            else:
                kept = None if gate is None else (-gate[:, 0, :height, :width]).sigmoid().cpu()
                yield Edit(images.to_pixels(image), kept, unrounded=image)

    @torch.no_grad()
    def segment(self, pixels: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self._networks.segmenter(padded(self._photos(pixels), self.arch.trunk_halvings))
        return logits[:, :, : pixels.shape[1], : pixels.shape[2]].argmax(1).cpu()

    def as_seen(self, pixels: Tensor) -> Tensor:
        """The bytes that the networks get: grey, for a grey model."""
        return images.to_pixels(
            images.to_tensor(pixels, 3 if self.arch.model.edits_masks else self.arch.channels)
        )

    def editors_input(self, pixels: Tensor) -> Tensor:
        if self.arch.model.edits_masks:
            return self._one_hot(torch.from_numpy(self.arch.classes.nearest(pixels.numpy())[0]))
        return self._photos(pixels)

    def _full_size(self, edit: Edit, index: int, picture: Image.Image, small: Image.Image) -> Image.Image:
        mode, size = "RGB" if self.arch.channels == 3 else "L", (picture.height, picture.width)
        result = images.resize(Image.fromarray(edit.pixels[index].numpy()).convert(mode), size)
        if edit.kept is not None and small.size != picture.size:
            kept = Image.fromarray((255 * edit.kept[index]).round().byte().numpy())
            restore_detail(result, images.opaque(picture).convert(mode), small.convert(mode), kept)
        if picture.mode == "RGBA":
            result.putalpha(picture.getchannel("A"))
        return result

    def _fitted(self, picture: Image.Image, mask: Image.Image | None) -> tuple[Tensor, Tensor | None]:
        size = self.arch.image_size
        masks = torch.tensor(fit_mask(mask, size))[None] if mask else None
        return images.pixels_of(images.fit(picture, size)), masks

    def _photos(self, pixels: Tensor) -> Tensor:
        return images.to_tensor(self.hardware.upload(pixels), self.arch.channels, self.hardware.dtype)

    def _one_hot(self, masks: Tensor) -> Tensor:
        return one_hot(self.hardware.upload(masks), len(self.arch.classes), self.hardware.dtype)

    def _coloured(self, masks: Tensor) -> Tensor:
        return torch.from_numpy(self.arch.classes.coloured(masks.numpy()))

    def _labels(self, target: Target, count: int) -> Tensor:
        label = [target.get(group, 0) for group in range(len(self.groups.members))]
        return self.hardware.upload(torch.tensor([label] * count))

    def _only(self, target: Target, vectors: Tensor) -> Tensor:
        parts = vectors.split(self.arch.style_dims, 1)
        return torch.cat([part * (group in target) for group, part in enumerate(parts)], 1)


def padded(planes: Tensor, halvings: int) -> Tensor:
    """To sides that can be halved that often."""
    height, width = planes.shape[2:]
    return F.pad(planes, (0, -width % 2**halvings, 0, -height % 2**halvings), "replicate")
