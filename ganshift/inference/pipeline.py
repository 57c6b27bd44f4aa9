"""The one path of every picture: encode, resize, translate, transfer the detail, warp, and decode."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config_types import Form, Scale
from ganshift.inference.detail import Layers, compose, on_white, resize, with_finer_detail
from ganshift.inference.sources import Source, working_size
from ganshift.inference.tiles import Tiling, in_tiles
from ganshift.inference.translator import Style, Translation, Translator
from ganshift.labels.groups import Target
from ganshift.media.images import MOST_PIXELS, pixels_of, with_channels
from ganshift.media.pixels import Colour, Encoding, Levels, OneHot, Picture
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import Size, round_to

MOST_AT_ONCE, MOST_WAITING = 32, 128
WORKING_PIXELS_AT_ONCE, BYTES_AT_ONCE = 2**19, 3 * 2**24
GPU_FACTOR = 4  # on the working pixels: 32 frames of 256 px
LEAST_STEP, LARGEST_STEP = 1.4, 3  # from one scale to the next finer one
WIDEST = 2  # a wider picture gets no more pixels at the finest scale than one of this aspect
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
        size = images.shape[2], images.shape[3]
        working = self.working_size(size)
        small = self._resized(on_white(images, self.translator.arch.channels), working)
        results = []
        for index, _, translation in self._translate(small, [vectors], _shrunk_masks(masks, working)):
            if self.translator.gives_masks:
                results.append(F.interpolate(translation.image, size, mode="nearest-exact"))
            else:
                layers = self._layers(translation, size)
                results.append(compose(images[index, None], layers, self.strength, detail=self.detail))
        return torch.cat(results)

    def apply(self, source: Source, style: Style) -> Picture:
        ((_, _, translation),) = self.translate([source], [style])
        return source.made_whole(self.finish(translation, source, style.target))

    @torch.no_grad()
    def translate(
        self, sources: Sequence[Source], styles: Sequence[Style]
    ) -> Iterator[tuple[int, int, Translation]]:
        """One of `batches` in each style, after the source's index and the style's."""
        size = self.working_size(sources[0].picture.size)
        small = torch.cat([self.shrunk(source.picture, size) for source in sources])
        masks = [_nearest(pixels_of(each.mask)[None], size)[0] for each in sources if each.mask]
        vectors = [style.vector.expand(len(sources), -1) for style in styles]
        yield from self._translate(small, vectors, torch.cat(masks) if masks else None)

    def finish(self, translation: Translation, source: Source, target: Target) -> Picture:
        """At the source's size, and in the target's pixel format."""
        picture, (height, width) = source.picture, source.picture.size
        encoding = self.encoding_of(target, picture.encoding)
        if isinstance(encoding, OneHot):  # a mask has no shades, so it does not fade
            assert translation.masks is not None
            before, after = translation.masks[0, 0, :, :, None].numpy(), encoding.decode(translation.image)
            return Picture(
                _enlarged(after if self.strength else before.astype(np.uint8), picture.size), encoding
            )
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
        """That of a result."""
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
        if (side := arch.model.finest_size) and not self.work_size:
            factor = min(1, side / min(size), side * math.sqrt(WIDEST / math.prod(size)))
            if self._coarser(finest := round_to((size[0] * factor, size[1] * factor), 1)):
                return finest
        return working_size(size, arch.image_size, self.work_size or arch.load_size)

    def excess(self, source: Source) -> str | None:
        """Why the source is too large, if it is."""
        if math.prod(self.working_size(source.picture.size)) > MOST_PIXELS:
            return f"the networks would see more than {MOST_PIXELS:,} pixels of it; give a lower --work_size"
        return None

    def batches(self, tagged: Iterable[tuple[Tag, Source]]) -> Iterator[list[tuple[Tag, Source]]]:
        """Of one working size each, and small enough for flat memory. Those of one size stay in order."""
        waiting: dict[Size, list[tuple[Tag, Source]]] = {}
        held, on_gpu = 0, self.translator.hardware.device.type == "cuda"
        most_pixels = WORKING_PIXELS_AT_ONCE * (GPU_FACTOR if on_gpu else 1)
        for tag, source in tagged:
            size = self.working_size(source.picture.size)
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
        stored = replace(encoding, value_range=None) if isinstance(encoding, Colour) else encoding
        palette = on_white(stored.encode(np.array([encoding.form.colours])), encoding.channels)[0, :, 0].T
        pixels = image[0].flatten(1).T.float()
        chosen = torch.cat([torch.cdist(part, palette).argmin(1) for part in pixels.split(STRIP_PIXELS)])
        raster = _enlarged(encoding.decode(palette[chosen].T.reshape(image.shape)), picture.size)
        if isinstance(encoding, Colour) and not encoding.form.alpha and picture.raster.shape[2] in (2, 4):
            raster = np.dstack([raster, picture.raster[..., -1]])
        return Picture(raster, encoding)

    def _resized(self, images: Tensor, size: Size) -> Tensor:
        """A generator that learnt from bytes gets bytes, since some amplify the least difference."""
        return resize(images, size, to_bytes=not self.translator.arch.formats)

    def _translate(
        self, small: Tensor, vectors: Sequence[Tensor], masks: Tensor | None
    ) -> Iterator[tuple[int, int, Translation]]:
        """Coarse to fine. A finer scale translates the coarser one's result again, and adds only its detail.

        From the source alone it would disagree with that result, and turn a night's noise into specks.
        """
        size = small.shape[2], small.shape[3]
        if not (coarser := self._coarser(size)):
            yield from self.at_one_scale(small, vectors, masks)
            return
        shrunk = self._resized(small, coarser)
        for index, style, coarse in self._translate(shrunk, vectors, _shrunk_masks(masks, coarser)):
            source, mask = small[index, None], None if masks is None else masks[index, None]
            enlarged = compose(source, self._layers(coarse, size), 1, detail=self.detail)
            ((_, _, fine),) = self.at_one_scale(enlarged, [vectors[style][index, None]], mask)
            yield (
                index,
                style,
                fine._replace(source=source, image=with_finer_detail(coarse.image, fine.image)),
            )

    def _coarser(self, size: Size) -> Size | None:
        """The next scale down, in even steps to that of training."""
        arch = self.translator.arch
        trained = working_size(size, arch.image_size, arch.load_size)
        if not arch.model.finest_size or (ratio := max(size) / max(trained)) < LEAST_STEP:
            return None
        step = ratio ** (1 / math.ceil(math.log(ratio, LARGEST_STEP)))
        return round_to((size[0] / step, size[1] / step), 1) if step < ratio else trained

    def at_one_scale(
        self, small: Tensor, vectors: Sequence[Tensor], masks: Tensor | None
    ) -> Iterator[tuple[int, int, Translation]]:
        tiling = Tiling.of(self.translator.networks)
        if small.shape[2] * small.shape[3] <= tiling.most_whole:
            for style, translation in enumerate(self.translator.translate(small, vectors, masks)):
                yield from ((index, style, translation.sample(index)) for index in range(len(small)))
            return
        for style, vector in enumerate(vectors):
            for index, image in enumerate(small.split(1)):
                mask = None if masks is None else masks[index, None]
                yield index, style, in_tiles(partial(self._tile, vector[index, None]), image, mask, tiling)

    def _tile(self, vector: Tensor, image: Tensor, mask: Tensor | None) -> Translation:
        return next(self.translator.translate(image, [vector], mask))

    def _layers(self, translation: Translation, size: Size) -> Layers:
        per_channel = bool(self.translator.arch.formats)  # bands, unlike colours, need not share their edges
        return Layers.of(translation, size, detail=self.detail, per_channel=per_channel)


def _strips(length: int, most: int) -> Iterator[slice]:
    step = max(1, most)
    return (slice(start, start + step) for start in range(0, length, step))


def _enlarged(raster: np.ndarray, size: Size) -> np.ndarray:
    """By the nearest neighbour."""
    rows, columns = ((np.arange(new) + 0.5) * old / new for old, new in zip(raster.shape, size, strict=False))
    return raster[rows.astype(int)][:, columns.astype(int)]


def _shrunk_masks(masks: Tensor | None, size: Size) -> Tensor | None:
    return None if masks is None else _nearest(masks[:, None], size)[:, 0]


def _nearest(masks: Tensor, size: Size) -> Tensor:
    return F.interpolate(masks.byte(), size, mode="nearest-exact")
