"""The one path of every picture: encode, resize, translate, transfer the detail, warp, and decode."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ganshift.config_types import Form, Scale
from ganshift.inference.detail import Layers, compose, on_white, resize, with_finer_detail
from ganshift.inference.scales import coarser_sizes, finest_size, working_size
from ganshift.inference.sources import Source
from ganshift.inference.tiles import Tiling, in_tiles
from ganshift.inference.translator import Style, Translation, Translator
from ganshift.labels.groups import Target
from ganshift.media.images import MOST_PIXELS, pixels_of, with_channels
from ganshift.media.pixels import Colour, Encoding, Levels, OneHot, Picture
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import Size

MOST_AT_ONCE, MOST_WAITING = 32, 128
WORKING_PIXELS_AT_ONCE, BYTES_AT_ONCE = 2**17, 3 * 2**24
GPU_FACTOR = 16  # on the working pixels: 32 frames of 256 px
STRIP_PIXELS = 2**18  # of a full-size picture are floats at a time, which bounds the memory

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Pipeline:
    """Calling it translates floats. The other methods take files' pictures the same way, strip by strip."""

    translator: Translator
    strength: float = 1
    work_size: Scale | None = None
    """Without it, the scale of training, or up to `model.finest_size`."""
    detail: bool = True

    def __post_init__(self) -> None:
        if self.work_size and self.translator.main.fixed_scale:
            raise UserError(
                "This model learnt where things are in aligned images, so it works only at the scale of its "
                "training. Drop --native or --work_size; the result still has the input's size and detail."
            )

    def __call__(self, images: Tensor, vectors: Tensor, masks: Tensor | None = None) -> Tensor:
        """A batch of any size, with a style vector for each image. Gradients pass through."""
        return self.full_size(images, self.of_batch(images, vectors, masks))

    def of_batch(self, images: Tensor, vectors: Tensor, masks: Tensor | None = None) -> Translation:
        size = self.working_size(_size_of(images))
        small = self._resized(on_white(images, self.translator.arch.channels), size)
        return next(self._translate(small, [vectors], masks))

    def full_size(self, images: Tensor, translation: Translation, target: Target | None = None) -> Tensor:
        """With a `target`, grey or in flat colours if its results are."""
        size, encoding = _size_of(images), None if target is None else self.encoding_of(target)
        if self.translator.gives_masks:
            return _nearest(translation.image, size)
        if isinstance(encoding, Colour | Levels) and encoding.form.colours:
            image = translation.finished()
            return _nearest(_in_palette(image, encoding) + (image - image.detach()), size)
        results = compose(images, self._layers(translation, size), self.strength, detail=self.detail)
        is_grey = isinstance(encoding, Colour) and encoding.form.grey and encoding.channels == 3
        return with_channels(with_channels(results, 1), 3) if is_grey else results

    def apply(self, source: Source, style: Style) -> Picture:
        ((_, _, translation),) = self.translate([source], [style])
        return self.completed(self.finish(translation, source, style.target), source, style)

    def completed(self, result: Picture, source: Source, style: Style) -> Picture:
        """The whole picture, in which any further faces are edited too."""
        whole = source.completed(result)
        for box in () if self.translator.gives_masks else source.more_faces:
            whole = self.apply(replace(source, picture=whole, more_faces=()).cut_to(box), style)
        return whole

    @torch.no_grad()
    def translate(
        self, sources: Sequence[Source], styles: Sequence[Style]
    ) -> Iterator[tuple[int, int, Translation]]:
        """Translates one of `batches` in each style. Yields (source's index, style's index, result)."""
        size = self.size_for(sources[0])
        small = torch.cat([self.shrunk(source.picture, size) for source in sources])
        masks = [_nearest(pixels_of(each.mask), size) for each in sources if each.mask]
        vectors = [style.vector.expand(len(sources), -1) for style in styles]
        for style, batch in enumerate(self._translate(small, vectors, torch.cat(masks) if masks else None)):
            yield from ((index, style, batch.sample(index)) for index in range(len(sources)))

    def finish(self, translation: Translation, source: Source, target: Target) -> Picture:
        """At the source's size, and in the target's pixel format."""
        picture, (height, width) = source.picture, source.picture.size
        encoding = self.encoding_of(target, picture.encoding)
        if isinstance(encoding, OneHot):  # a mask has no shades, so it does not fade
            assert translation.masks is not None
            before = translation.masks[0, 0].byte()
            mask = translation.image[0].argmax(0).byte() if self.strength else before
            return Picture(_nearest(mask, picture.size)[..., None].numpy(), encoding)
        if encoding.form.colours:
            return self._in_flat_colours(translation.finished(), picture, encoding)
        layers = self._layers(translation, picture.size)
        layers, reach = layers.resized((layers.image.shape[2], width)), layers.reach
        strips, strength = [], self.strength if source.has_photo else 1
        for kept in _strips(width, max(4 * reach, STRIP_PIXELS // height)):
            read = slice(max(0, kept.start - reach), kept.stop + reach)
            original = picture.encode(columns=read)
            if encoding.form.alpha:  # the networks draw the transparency
                original = on_white(original, encoding.channels)
            strip = compose(original, layers.columns(read), strength, detail=self.detail)
            strips.append(encoding.decode(strip[..., kept.start - read.start : kept.stop - read.start]))
        return Picture(np.hstack(strips), encoding)

    def quick(self) -> "Pipeline":
        """Without the finer scales, which take ten times as long, unless a `work_size` asks for them."""
        arch = self.translator.arch
        is_fine = arch.model.finest_size and not self.work_size
        return replace(self, work_size=min(arch.image_size)) if is_fine else self

    def encoding_of(self, target: Target, of_source: Encoding | None = None) -> Encoding:
        """The pixel format of a result that aims at `target`."""
        arch = self.translator.arch
        if self.translator.gives_masks:
            return OneHot(arch.classes)
        form = arch.form_of(target)
        if self.strength < 1:  # the input shows through, in its own colours
            form = Form(alpha=form.alpha)
        if arch.formats:
            return Levels(arch.format_of(target), arch.channels, form)
        return Colour(arch.channels, of_source.value_range if isinstance(of_source, Colour) else None, form)

    def working_size(self, size: Size) -> Size:
        arch = self.translator.arch
        return (
            working_size(size, arch.image_size, self.work_size) if self.work_size else finest_size(size, arch)
        )

    def size_for(self, source: Source) -> Size:
        """Every still gets the finer scales, and no frame of a moving picture does."""
        return (self.quick() if source.is_frame else self).working_size(source.picture.size)

    def excess(self, source: Source) -> str | None:
        """Why the source is too large, if it is."""
        if math.prod(self.size_for(source)) > MOST_PIXELS:
            return f"the networks would see more than {MOST_PIXELS:,} pixels of it; give a lower --work_size"
        return None

    def batches(self, tagged: Iterable[tuple[Tag, Source]]) -> Iterator[list[tuple[Tag, Source]]]:
        """Of one working size each, and small enough for flat memory. Those of one size stay in order."""
        waiting: dict[Size, list[tuple[Tag, Source]]] = {}
        held, on_gpu = 0, self.translator.hardware.device.type == "cuda"
        most_pixels = WORKING_PIXELS_AT_ONCE * (GPU_FACTOR if on_gpu else 1)
        for tag, source in tagged:
            size = self.size_for(source)
            batch = waiting.setdefault(size, [])
            batch.append((tag, source))
            held += max(source.whole.raster.nbytes, BYTES_AT_ONCE // MOST_WAITING)
            full = len(batch) == MOST_AT_ONCE or (len(batch) + 1) * size[0] * size[1] > most_pixels
            if full or held > BYTES_AT_ONCE:
                yield from waiting.values()
                waiting, held = {}, 0
        yield from waiting.values()

    def shrunk(self, picture: Picture, size: Size) -> Tensor:
        """As the networks see it. Colour turns grey only at the end, as it does in training."""
        channels, (height, width) = self.translator.arch.channels, picture.size
        if isinstance(picture.encoding, Colour):
            channels = max(3, channels)
            picture = picture._replace(encoding=replace(picture.encoding, channels=channels))
        narrow = torch.empty(1, channels, height, size[1])
        for rows in _strips(height, STRIP_PIXELS // width):
            strip = on_white(picture.encode(rows), channels)
            narrow[:, :, rows] = self._resized(strip, (strip.shape[2], size[1]))
        return with_channels(self._resized(narrow, size), self.translator.arch.channels)

    def _in_flat_colours(self, image: Tensor, picture: Picture, encoding: Colour | Levels) -> Picture:
        """Chosen at the networks' size. Enlarged first, an edge between two colours would show a third."""
        strips = image.split(max(1, STRIP_PIXELS // image.shape[3]), 2)
        small = encoding.decode(torch.cat([_in_palette(each, encoding) for each in strips], 2))
        raster = small[_places(len(small), picture.size[0]).numpy()]
        raster = raster[:, _places(small.shape[1], picture.size[1]).numpy()]
        if isinstance(encoding, Colour) and not encoding.form.alpha and picture.raster.shape[2] in (2, 4):
            raster = np.dstack([raster, picture.raster[..., -1]])
        return Picture(raster, encoding)

    def _resized(self, images: Tensor, size: Size) -> Tensor:
        """A generator that learnt from bytes gets bytes, since some amplify the least difference."""
        return resize(images, size, to_bytes=not self.translator.arch.formats)

    def _translate(
        self, small: Tensor, vectors: Sequence[Tensor], masks: Tensor | None
    ) -> Iterator[Translation]:
        """Coarse to fine. A finer scale translates the coarser one's result again, and adds only its detail.

        From the source alone it would disagree with that result, and turn a night's noise into specks.
        """
        pyramid = [small]
        for size in coarser_sizes(_size_of(small), self.translator.arch):
            pyramid.insert(0, self._resized(pyramid[0], size))
        for vector, result in zip(vectors, self.at_one_scale(pyramid[0], vectors, masks), strict=True):
            for source in pyramid[1:]:
                enlarged = compose(source, self._layers(result, _size_of(source)), 1, detail=self.detail)
                (fine,) = self.at_one_scale(enlarged, [vector], masks)
                result = fine._replace(source=source, image=with_finer_detail(result.image, fine.image))
            yield result

    def at_one_scale(
        self, small: Tensor, vectors: Sequence[Tensor], masks: Tensor | None
    ) -> Iterator[Translation]:
        tiling, size = Tiling.of(self.translator.networks), _size_of(small)
        masks = None if masks is None else _nearest(masks, size)
        if torch.jit.is_tracing() or math.prod(size) <= tiling.most_whole:
            yield from self.translator.translate(small, vectors, masks)
            return
        own_masks = [None] * len(small) if masks is None else masks.split(1)
        for vector in vectors:
            samples = zip(small.split(1), vector.split(1), own_masks, strict=True)
            yield Translation.joined(
                [in_tiles(partial(self._tile, own), image, mask, tiling) for image, own, mask in samples]
            )

    def _tile(self, vector: Tensor, image: Tensor, mask: Tensor | None) -> Translation:
        return next(self.translator.translate(image, [vector], mask))

    def _layers(self, translation: Translation, size: Size) -> Layers:
        per_channel = bool(self.translator.arch.formats)  # bands, unlike colours, need not share their edges
        return Layers.of(translation, size, detail=self.detail, per_channel=per_channel)


def _strips(length: int, most: int) -> Iterator[slice]:
    step = max(1, most)
    return (slice(start, start + step) for start in range(0, length, step))


def _size_of(images: Tensor) -> Size:
    return images.shape[2], images.shape[3]


def _in_palette(images: Tensor, encoding: Colour | Levels) -> Tensor:
    """Each pixel in the nearest of the form's colours."""
    stored = replace(encoding, value_range=None) if isinstance(encoding, Colour) else encoding
    encoded = on_white(stored.encode(np.array([encoding.form.colours])), encoding.channels)
    palette = images.new_tensor(encoded[0, :, 0].tolist())  # a trace takes plain numbers as constants
    nearness = images.permute(0, 2, 3, 1) @ palette - palette.square().sum(0) / 2
    return palette.t()[nearness.argmax(3)].permute(0, 3, 1, 2)


def _nearest(images: Tensor, size: Size) -> Tensor:
    """Resized by the nearest neighbour."""
    for axis, length in enumerate(size, images.ndim - 2):
        images = images.index_select(axis, _places(images.shape[axis], length).to(images.device))
    return images


def _places(old: int, new: int) -> Tensor:
    """The old pixel in which each new one's centre lies."""
    return (2 * torch.arange(new) + 1) * old // (2 * new)
