"""The Python API. docs/python.md describes it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganshift.config_types import NATIVE, Scale
from ganshift.inference import deep
from ganshift.inference.applier import Applier
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.sources import Source
from ganshift.inference.stacks import Stack, read_pages
from ganshift.inference.styles import Reference, StyleFactory
from ganshift.inference.translator import Style
from ganshift.labels.groups import Target
from ganshift.media.conversion import (
    AnyImage,
    ValueRange,
    as_picture,
    check_value_range,
    exact_pixels,
    in_form_of,
    in_range_of,
    in_usual_range,
    is_batch,
    require_no_gradients,
)
from ganshift.media.images import to_tensor
from ganshift.media.levels import warn_of_losses
from ganshift.media.masks import read_mask
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import typed_path
from ganshift.misc.sizes import Size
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
        self._applier = Applier(self._translator, model.classifier)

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
        if named is None and reference is None and groups.members and not self._applier.usual_target:
            raise UserError(f"Give a target or a reference. The targets are: {listing(groups.names, 40)}.")
        _require_whole("seed", seed, least=0)
        _require_whole("count", count, least=1)
        if codes is not None:
            if reference is not None:
                raise UserError("codes go with a target and no reference.")
            return self._styles_of_codes(codes, groups.parse(named) if named else self._applier.usual_target)
        own = reference if isinstance(reference, Mapping) else {}
        own = {name: self._checked(image, value_range) for name, image in own.items()}
        shared = None
        if reference is not None and not isinstance(reference, Mapping):
            shared = _single(self._checked(reference, value_range))
        styles = StyleFactory(self._applier, seed or 0).styles(
            named,
            None if shared is None else [self._reference(shared)],
            {name: [self._reference(image)] for name, image in own.items()},
            None if count is None and seed is None else range(1, (count or 1) + 1),
        )
        size = self._translator.arch.image_size
        if shared is not None and not own and (exact := self._unrounded(shared, size)) is not None:
            return [replace(styles[0], vector=self._translator.reference_vectors(exact, styles[0].target)[0])]
        return styles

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
        native: bool = False,
        work_size: int | None = None,
        detail: bool = True,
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
        scale: Scale | None = NATIVE if native else work_size
        applier = replace(self._applier, strength=strength, label=shown, work_size=scale, detail=detail)
        applier.require_learnt(style.target)
        given = self._checked(image, value_range)
        if isinstance(given, np.ndarray | Tensor) and is_batch(given):
            results: list[Any] = [self._translate_one(each, style, applier, mask) for each in given]
            result: AnyImage = torch.stack(results) if isinstance(given, Tensor) else np.stack(results)
        else:
            result = self._translate_one(given, style, applier, mask)
        return in_range_of(result, image, value_range)

    def _checked(self, image: AnyImage, value_range: ValueRange) -> AnyImage:
        check_value_range(value_range)
        if not self._translator.arch.formats:
            return in_usual_range(image, value_range)
        if value_range is not None:
            raise UserError("A model of deep images takes the data's own units. Drop value_range.")
        return image

    def _styles_of_codes(self, codes: Tensor, target: Target) -> list[Style]:
        require_no_gradients(codes)
        self._applier.require_learnt(target)
        width = self._translator.arch.model.latent_dim
        with suppress(TypeError, ValueError, RuntimeError):
            codes = torch.as_tensor(codes)
        if not isinstance(codes, Tensor) or codes.shape[1:] != (width,):
            raise UserError(f"codes must be numbers of the shape (n, {width}).")
        return [Style(target, each, "code") for each in self._translator.latent_vectors(codes, target)]

    def _translate_one(
        self, image: AnyImage, style: Style, applier: Applier, mask: str | os.PathLike[str] | None
    ) -> AnyImage:
        arch = self._translator.arch
        if mask and not arch.takes_masks:
            raise UserError("This model edits photos directly, and has no use for a mask.")
        if arch.formats:
            return self._translate_deep(image, style, applier)
        if isinstance(image, str | os.PathLike) and not Stack(Path(image), applier).is_one_picture:
            raise UserError(f"{image} has several pages. Give them as a batch, or use --mode demo.")
        if arch.needs_given_masks and mask is None:
            raise UserError("This model has no segmenter. Give the path of the image's mask.")
        source = Source(as_picture(image), read_mask([(Path(mask), None)], arch.classes) if mask else None)
        if excess := applier.excess(source):
            raise UserError(f"The image is too large: {excess}.")
        size = applier.working_size(source) if applier.work_size or arch.load_size else arch.image_size
        if isinstance(image, Tensor) and (exact := self._unrounded(image, size)) is not None:
            (edit,) = self._translator.edit(exact, [style.vector[None]])
            return edit.floats(to_tensor(exact, arch.channels).to(image), applier.strength)[0]
        ((_, _, result),) = applier.apply([source], [style.vector])
        return in_form_of(result.picture, image)

    def _translate_deep(self, image: AnyImage, style: Style, applier: Applier) -> np.ndarray:
        rasters, results = _rasters(image), []
        format = deep.source_format(applier, rasters[0], [style.target])
        warn_of_losses(Path(image if isinstance(image, str | os.PathLike) else "The image"), rasters, format)
        for source in (deep.as_source(each, format, self._translator.arch) for each in rasters):
            if excess := applier.excess(source):
                raise UserError(f"The image is too large: {excess}.")
            result = deep.translate_raster(applier, source, format, style)
            results.append(result[..., 0] if result.shape[2] == 1 else result)
        return np.stack(results) if len(results) > 1 else results[0]

    def _fits(self, style: object) -> bool:
        return (
            isinstance(style, Style)
            and style.vector.shape == self._translator.random_style({}, 0, 0).vector.shape
        )

    def _reference(self, image: AnyImage) -> Reference:
        folders = [Path(image).resolve().parent.name] if isinstance(image, str | os.PathLike) else []
        if (arch := self._translator.arch).formats:
            return Reference("reference", deep.as_reference(_rasters(_single(image))[0], arch), folders)
        return Reference("reference", Source(as_picture(_single(image))), folders)

    def _unrounded(self, image: AnyImage, size: Size) -> Tensor | None:
        """Floats that need neither scaling to `size` nor tiles go to the networks as they are."""
        arch = self._translator.arch
        if arch.takes_masks or arch.formats or size[0] * size[1] > self._translator.tiling.most_whole:
            return None
        exact = exact_pixels(image)
        return exact if exact is not None and exact.shape[1:3] == size else None


def _rasters(image: AnyImage) -> list[np.ndarray]:
    if isinstance(image, str | os.PathLike):
        return read_pages(Path(image))
    values = np.asarray(None if isinstance(image, Tensor) else image)
    if values.ndim not in (2, 3) or values.dtype.kind not in "uif" or not values.size:
        raise UserError(
            "A model of deep images takes a path, or a (height, width, bands) array in the data's units."
        )
    return [np.atleast_3d(values)]


def _require_whole(name: str, value: object, *, least: int) -> None:
    if value is not None and (not isinstance(value, Integral) or int(value) < least):
        raise UserError(f"{name} is a whole number from {least} up, not {value!r}.")


def _spelt(label: Label | None) -> str | None:
    if isinstance(label, Mapping):
        return ",".join(f"{group}={value}" for group, value in label.items())
    return None if label is None else str(label)


def _single(image: AnyImage) -> AnyImage:
    return (
        image[0] if isinstance(image, np.ndarray | Tensor) and is_batch(image) and len(image) == 1 else image
    )
