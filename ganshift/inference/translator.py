"""The one way to use trained networks, so that every mode gives the same pixels."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageChops
from torch import Tensor

from ganshift.inference.detail import full_size
from ganshift.inference.draft import Draft
from ganshift.inference.half_precision import HalfPrecision
from ganshift.inference.reshaping import reshaped, reshaped_picture
from ganshift.inference.tiles import Tiling, in_tiles
from ganshift.labels.groups import Target
from ganshift.media import images
from ganshift.media.masks import fit_mask
from ganshift.misc.sizes import Size
from ganshift.models.layers import one_hot, warped
from ganshift.models.networks import Networks, Output
from ganshift.runtime.hardware import Hardware

TYPICAL = "typical"
MEAN_OF = 1024  # codes, each with its opposite; the error is about 2% of the styles' spread


@dataclass(frozen=True)
class Style:
    target: Target
    vector: Tensor
    """Zero for the groups that stay as they are, so that styles of different groups add up."""
    name: str
    """`TYPICAL`, its number, or its reference's name."""
    reference: Image.Image | None = None


@dataclass(frozen=True)
class Edit:
    """Of a batch, at the working size."""

    painted: Tensor
    """Its bytes before the `flow`."""
    kept: Tensor | None = None
    """(n, height, width): the share of each pixel that is still the source's."""
    masks: tuple[Tensor, Tensor] | None = None
    """Before and after."""
    unrounded: Tensor | None = None
    """Of an editor of photos: its output as it is, before the `flow`."""
    flow: Tensor | None = None
    """(n, 2, height, width), in pixels: what the edit is still to be warped by."""

    @cached_property
    def pixels(self) -> Tensor:
        """The finished bytes."""
        if self.flow is None:
            return self.painted
        return torch.from_numpy(np.stack(list(map(reshaped, self.painted.numpy(), self.flow.numpy()))))

    def floats(self, source: Tensor, strength: float = 1) -> Tensor:
        """Unrounded, and `strength` of the way from `source`."""
        assert self.unrounded is not None
        image = source.lerp(self.unrounded.to(source), strength)
        return image if self.flow is None else warped(image, strength * self.flow.to(image)).clamp(-1, 1)

    def draft(self, index: int, source: Image.Image) -> Draft:
        def picture(values: Tensor) -> Image.Image:
            return Image.fromarray(values.byte().numpy())

        kept = None if self.kept is None else picture((255 * self.kept[index]).round())
        masks = tuple(picture(each[index]) for each in self.masks or ())
        flow = None if self.flow is None else self.flow[index].numpy()
        return Draft(source, picture(self.painted[index]), kept, masks, flow)


@dataclass(frozen=True)
class Result:
    picture: Image.Image
    masks: tuple[Image.Image, ...] = ()


class Translator:
    """Pixels are (n, height, width, 3) bytes, and masks are (n, height, width) class numbers.

    To an editor of masks, the pixels are its masks in their colours. A model of deep images takes floats on
    the scale of bytes, in all its channels.
    """

    def __init__(self, networks: Networks, hardware: Hardware) -> None:
        self._networks, self.hardware = hardware.place(networks), hardware
        self.arch, self.groups = networks.arch, networks.arch.groups
        self.main, self.tiling = networks.main, Tiling.of(networks)
        self._half: HalfPrecision | None = None
        self._typical: dict[frozenset[tuple[int, int]], Tensor] = {}

    def try_half_precision(self) -> None:
        """Not for masks, whose classes rounding could change, nor for deep images."""
        if self.hardware.has_tensor_cores and not (self.arch.through_masks or self.arch.formats):
            self._half = HalfPrecision(self.hardware)

    def typical_style(self, target: Target) -> Style:
        """The mean of the random styles. Where the mapping is linear, that is the style at code zero."""
        if (key := frozenset(target.items())) not in self._typical:
            width = self.arch.model.latent_dim
            drawn = torch.from_numpy(np.random.default_rng(0).standard_normal((MEAN_OF, width)))
            codes = torch.cat([drawn, -drawn])
            vectors = [self.latent_vectors(each, target) for each in codes.split(256)]
            self._typical[key] = torch.cat(vectors).mean(0)
        return Style(target, self._typical[key].clone(), TYPICAL)

    def random_style(self, target: Target, seed: int, number: int) -> Style:
        code = np.random.default_rng([seed, number]).standard_normal((1, self.arch.model.latent_dim))
        return Style(target, self.latent_vectors(torch.from_numpy(code), target)[0], str(number))

    def reference_style(
        self, target: Target, picture: Image.Image, name: str, mask: Image.Image | None = None
    ) -> Style:
        pixels, masks = self._fitted(picture, mask)
        return self.style_of(target, pixels, name, masks)

    def style_of(self, target: Target, pixels: Tensor, name: str, masks: Tensor | None = None) -> Style:
        """Of one reference at the model's size."""
        return Style(
            target, self.reference_vectors(pixels, target, masks)[0], name, images.pictures_of(pixels)[0]
        )

    def editors_view(self, picture: Image.Image, mask: Image.Image | None = None) -> Tensor:
        """The pixels that the model's classifier can label."""
        return self.as_seen(self._fitted(picture, mask)[0])

    def drafts(
        self,
        pictures: Sequence[Image.Image],
        vectors: Sequence[Tensor],
        masks: Sequence[Image.Image | None],
        size: Size,
    ) -> Iterator[tuple[int, int, Draft]]:
        """Each picture in each style, at the working `size`, after its index and that of the style."""
        smalls = [images.resize(images.opaque(picture), size) for picture in pictures]
        masks = [mask and mask.resize(size[::-1], Image.Resampling.NEAREST) for mask in masks]
        tiling = self.tiling
        if size[0] * size[1] <= tiling.most_whole or self.main.fixed_scale:
            yield from self._whole(smalls, vectors, masks)
            return
        for style, vector in enumerate(vectors):
            for index, (small, mask) in enumerate(zip(smalls, masks, strict=True)):
                yield index, style, in_tiles(partial(self._tile, vector), small, mask, tiling)

    def finish(self, draft: Draft, picture: Image.Image, strength: float = 1, detail: bool = True) -> Result:
        """At the size of `picture`, and `strength` of the way from it."""
        mode = "RGB" if self.arch.channels == 3 else "L"
        result = full_size(draft, picture, mode, detail=detail)
        if detail and picture.mode == "RGBA":  # the white that it was laid on would make soft edges glow
            white = ImageChops.subtract(images.opaque(picture).convert(mode), picture.convert(mode))
            result = ImageChops.subtract(result, white)
        if strength < 1:
            result = Image.blend(images.in_mode(picture, mode), result, strength)
        if picture.mode == "RGBA":
            result.putalpha(picture.getchannel("A"))
        if draft.flow is not None and strength:
            result = reshaped_picture(result, strength * draft.flow)
        return Result(result, self._mask_pictures(draft))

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
        # A framed editor takes the middle of what it gets for the middle of the picture.
        top, left = (
            -side % generator.stride // 2 if generator.fixed_scale else 0 for side in (height, width)
        )
        inputs = [F.pad(each, (left, 0, top, 0), "replicate") for each in inputs]
        inside = ..., slice(top, top + height), slice(left, left + width)
        encoded = cache(lambda _: generator.encode(*(padded(each, generator.stride) for each in inputs)))

        def draw(vector: Tensor, hardware: Hardware) -> Output:
            with hardware.autocast():
                return generator.decode(encoded(hardware), vector)

        for vector in vectors:
            drawing = partial(draw, vector)
            image, alpha, flow = self._half.run(drawing) if self._half else drawing(self.hardware)
            image = image[inside]
            if arch.model.edits_masks:
                before, after = (each.argmax(1).cpu() for each in (inputs[0][inside], image))
                yield Edit(self._coloured(after), masks=(before, after))
            else:
                kept = None if alpha is None else 1 - alpha[:, 0][inside].float().cpu()
                flow = None if flow is None else flow[inside].float().cpu()
                yield Edit(images.to_pixels(image), kept, unrounded=image, flow=flow)

    @torch.no_grad()
    def segment(self, pixels: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self._networks.segmenter(padded(self._photos(pixels), self._networks.segmenter.stride))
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

    def _whole(
        self, smalls: Sequence[Image.Image], vectors: Sequence[Tensor], masks: Sequence[Image.Image | None]
    ) -> Iterator[tuple[int, int, Draft]]:
        pixels, given = (
            torch.cat(list(map(images.pixels_of, smalls))),
            [images.pixels_of(m) for m in masks if m],
        )
        repeated = [vector.expand(len(smalls), -1) for vector in vectors]
        for style, edit in enumerate(self.edit(pixels, repeated, torch.cat(given) if given else None)):
            for index, small in enumerate(smalls):
                yield index, style, edit.draft(index, small)

    def _tile(self, vector: Tensor, small: Image.Image, mask: Image.Image | None) -> Draft:
        exact = copy(self)
        exact._half = None  # tiles share recorded statistics, which a second pass would run past
        ((_, _, draft),) = exact._whole([small], [vector], [mask])
        return draft

    def _mask_pictures(self, draft: Draft) -> tuple[Image.Image, ...]:
        return tuple(self.arch.classes.picture(np.asarray(each)) for each in draft.masks)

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


def padded(planes: Tensor, stride: int) -> Tensor:
    """To sides that are multiples of `stride`."""
    height, width = planes.shape[2:]
    return F.pad(planes, (0, -width % stride, 0, -height % stride), "replicate")
