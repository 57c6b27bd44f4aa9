"""The Python API. docs/python.md describes it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganshift.config_types import NATIVE
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.module import NO_MASK_MODELS, TranslatorModule
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.regions import Region
from ganshift.inference.sources import Reader, Source
from ganshift.inference.styles import Reference, StyleFactory
from ganshift.inference.translator import Style
from ganshift.labels.groups import Target
from ganshift.media.conversion import (
    AnyImage,
    ValueRange,
    as_raster,
    in_form_of,
    is_batch,
    range_of,
    require_no_gradients,
)
from ganshift.media.masks import read_mask
from ganshift.media.pixels import Colour, Picture
from ganshift.media.rasters import without_marks
from ganshift.media.reading import read_file
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import typed_path
from ganshift.runtime.hardware import Hardware
from ganshift.settings.merge import Merge
from ganshift.storage.model_file import load_model

Label = str | Mapping[str, str]
References = AnyImage | Mapping[str, AnyImage]


class LoadedModel:
    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str,
        domains: Sequence[str] | None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        merge = Merge()
        if config:
            merge.add_file(typed_path(Path(config)))
        model = load_model(typed_path(Path(path))).with_code(merge.settings().custom)
        model = model if domains is None else model.with_domains(domains)
        try:
            torch.zeros(1, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise UserError(f"torch cannot use the device '{device}': {error}") from error
        self._translator = photo_translator(model.networks, Hardware(torch.device(device)))
        self._arch, self._factory = model.arch, StyleFactory(self._translator, model.classifier)

    @property
    def groups(self) -> dict[str, list[str]]:
        """Each group's values. A model of domains has the one group `domain`."""
        return self._translator.groups.as_dict()

    def styles(
        self,
        target: Label | None = None,
        count: int | None = None,
        *,
        seed: int | None = None,
        reference: References | None = None,
        codes: Tensor | None = None,
        value_range: ValueRange = None,
    ) -> list[Style]:
        """The typical style; or random ones, by `count` or `seed`; or the reference's; or one per code."""
        groups, named = self._translator.groups, _spelt(target)
        if named is None and reference is None and groups.members and not self._factory.usual_target:
            raise UserError(f"Give a target or a reference. The targets are: {listing(groups.names, 40)}.")
        _require_whole("seed", seed, least=0)
        _require_whole("count", count, least=1)
        if codes is not None:
            if reference is not None:
                raise UserError("codes go with a target and no reference.")
            return self._styles_of_codes(codes, groups.parse(named) if named else self._factory.usual_target)
        own = reference if isinstance(reference, Mapping) else {}
        shared = None if isinstance(reference, Mapping) else reference
        return replace(self._factory, seed=seed or 0).styles(
            named,
            None if shared is None else [self._reference(shared, value_range)],
            {name: [self._reference(image, value_range)] for name, image in own.items()},
            None if count is None and seed is None else range(1, (count or 1) + 1),
        )

    def translate(
        self,
        image: AnyImage,
        target: Label | None = None,
        reference: References | None = None,
        *,
        seed: int | None = None,
        style: Style | None = None,
        strength: float = 1,
        label: Label | None = None,
        mask: str | os.PathLike[str] | None = None,
        region: AnyImage | None = None,
        keep: AnyImage | None = None,
        native: bool = False,
        work_size: int | None = None,
        detail: bool = True,
        crop_face: bool | None = None,
        value_range: ValueRange = None,
    ) -> AnyImage:
        """The result has the size and the form of `image`; for a path, it is a Pillow image."""
        if not isinstance(strength, Real) or not 0 <= strength <= 1:
            raise UserError(f"strength must lie between 0 and 1, not {strength}.")
        if work_size is not None and (native or not isinstance(work_size, Integral) or work_size < 1):
            raise UserError("work_size is a whole number of pixels above zero, and does not go with native.")
        if detail not in (True, False):
            raise UserError(f"detail is True or False, not {detail!r}.")
        if style is not None and any(each is not None for each in (target, reference, seed)):
            raise UserError("A style stands for a target and a reference or seed. Give either it or those.")
        if style is None:
            (style,) = self.styles(target, seed=seed, reference=reference, value_range=value_range)
        elif not self._fits(style):
            raise UserError("style takes one of the list that this model's styles() gives.")
        require_no_gradients(style.vector)
        shown = self._translator.groups.parse(text) if (text := _spelt(label)) else None
        replace(self._factory, label=shown).require_learnt(style.target)
        if mask and not self._arch.takes_masks:
            raise UserError("This model edits photos directly, and has no use for a mask.")
        if self._arch.needs_given_masks and mask is None:
            raise UserError("This model has no segmenter. Give the path of the image's mask.")
        given_mask = read_mask([(Path(mask), None)], self._arch.classes) if mask else None
        pipeline = Pipeline(self._translator, strength, NATIVE if native else work_size, detail)
        reader = Reader(self._arch, crop_face, shown, [style.target])
        sources = self._sources(image, reader, value_range)
        if region is not None and keep is not None:
            raise UserError("keep is the inverse of region. Give one of them.")
        if (part := keep if region is None else region) is not None:
            sources = _within(sources, part, image, keep=region is None)
        if excess := next(filter(None, map(pipeline.excess, sources)), None):
            raise UserError(f"The image is too large: {excess}.")
        results = [
            pipeline.apply(_on_faces(replace(each, mask=given_mask), reader), style) for each in sources
        ]
        is_raw = value_range is None and self._gets_raw_output(image, native)
        return self._in_form_of(results if is_raw else list(map(_clipped, results)), image)

    def module(self, target: Label | None = None) -> TranslatorModule:
        """From a batch of floats in [-1, 1] to its translation, by default in the typical style."""
        if self._arch.through_masks:
            raise UserError(f"module() {NO_MASK_MODELS} Use translate().")
        (typical,) = self.styles(target)
        return TranslatorModule(self._translator, typical)

    def _sources(self, image: AnyImage, reader: Reader, value_range: ValueRange) -> list[Source]:
        """One for each page of a file, or for each sample of a batch."""
        if self._arch.formats and value_range is not None:
            raise UserError("A model of high bit depth takes the data's own units. Drop value_range.")
        floats = None if self._arch.formats else range_of(image, value_range)
        is_input = reader.targets is not None
        if isinstance(image, str | os.PathLike):
            contents = read_file(Path(image))
            if is_input and len(contents.pages) > 1 and not self._arch.formats:
                raise UserError(f"{image} has several pages. Give them as a batch, or use --mode demo.")
            return list(islice(reader.pages(contents, checks=is_input), None if is_input else 1))
        samples: Any = image if is_batch(image) else [image]
        if self._arch.formats:
            return list(reader.sources(list(map(_in_own_units, samples)), Path("the image"), checks=is_input))
        return [Source(Picture(as_raster(each), Colour(self._arch.channels, floats))) for each in samples]

    def _in_form_of(self, results: list[Picture], image: AnyImage) -> AnyImage:
        if self._arch.formats:
            pages = [raster[..., 0] if raster.shape[2] == 1 else raster for raster, _ in results]
            values = np.ma.stack(pages) if len(pages) > 1 or is_batch(image) else np.ma.asarray(pages[0])
            if values.dtype.kind == "f":
                return values.filled(np.nan)
            return values if np.ma.is_masked(values) else values.data
        if not isinstance(image, np.ndarray | Tensor):
            return results[0].show()
        if not is_batch(image):
            return in_form_of(results[0].raster, image)
        samples: list[Any] = [in_form_of(each.raster, image[0]) for each in results]
        return torch.stack(samples) if isinstance(image, Tensor) else np.stack(samples)

    def _gets_raw_output(self, image: AnyImage, native: bool) -> bool:
        """An RGB tensor that needs no resizing gets the generator's output as it is."""
        shape = image.shape[-3:] if isinstance(image, Tensor) else ()
        return shape[:1] == (3,) and (native or shape[1:] == self._arch.image_size)

    def _styles_of_codes(self, codes: Tensor, target: Target) -> list[Style]:
        require_no_gradients(codes)
        self._factory.require_learnt(target)
        width = self._arch.model.latent_dim
        with suppress(TypeError, ValueError, RuntimeError):
            codes = torch.as_tensor(codes)
        if not isinstance(codes, Tensor) or codes.shape[1:] != (width,):
            raise UserError(f"codes must be numbers of the shape (n, {width}).")
        return [Style(target, each, "code") for each in self._translator.latent_vectors(codes, target)]

    def _fits(self, style: object) -> bool:
        return (
            isinstance(style, Style)
            and style.vector.shape == self._translator.random_style({}, 0, 0).vector.shape
        )

    def _reference(self, image: AnyImage, value_range: ValueRange) -> Reference:
        first, *others = self._sources(image, Reader(self._arch), value_range)
        first = _on_faces(first, Reader(self._arch))
        if isinstance(image, str | os.PathLike):
            return Reference("reference", first, [Path(image).resolve().parent.name])
        if others:
            raise UserError(f"A reference is one image, and this batch has {1 + len(others)}.")
        return Reference("reference", first)


def _on_faces(source: Source, reader: Reader) -> Source:
    """Floats count as framed, as they do in `module`."""
    return reader.on_faces(source, Path("the image")) if source.picture.raster.dtype == np.uint8 else source


def _within(sources: list[Source], mask: Any, image: AnyImage, *, keep: bool) -> list[Source]:
    """`mask` is one for all, or a batch with one for each."""
    shape: tuple[int, ...] = getattr(mask, "shape", ())
    is_flat_batch = len(shape) == 3 and shape[0] == len(sources) and shape[2] > 4  # (n, height, width)
    masks = mask if is_flat_batch or is_batch(mask) else [mask]
    regions = [Region.read(each, keep=keep, of=image) for each in masks]
    if len(regions) not in (1, len(sources)):
        raise UserError(f"There are {len(regions)} masks for {len(sources)} image(s).")
    return [source.within(region, Path("the image")) for source, region in zip(sources, cycle(regions))]


def _in_own_units(image: AnyImage) -> np.ndarray:
    values = np.asanyarray(None if isinstance(image, Tensor) else image)
    if values.ndim not in (2, 3) or values.dtype.kind not in "uif" or not values.size:
        raise UserError(
            "A model of high bit depth takes a path, or a (height, width, bands) array in the data's units."
        )
    return without_marks(np.atleast_3d(values))


def _clipped(picture: Picture) -> Picture:
    ends = picture.encoding.value_range if isinstance(picture.encoding, Colour) else None
    return picture._replace(raster=picture.raster.clip(*ends)) if ends else picture


def _require_whole(name: str, value: object, *, least: int) -> None:
    if value is not None and (not isinstance(value, Integral) or int(value) < least):
        raise UserError(f"{name} is a whole number from {least} up, not {value!r}.")


def _spelt(label: Label | None) -> str | None:
    if isinstance(label, Mapping):
        return ",".join(f"{group}={value}" for group, value in label.items())
    return None if label is None else str(label)
