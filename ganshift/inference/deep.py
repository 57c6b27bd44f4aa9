"""Translating rasters with a model of deep images. Nothing is rounded to bytes on the way."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganshift.config_types import PixelFormat
from ganshift.inference.applier import Applier
from ganshift.inference.detail import full_size
from ganshift.inference.draft import Draft
from ganshift.inference.reshaping import reshaped
from ganshift.inference.sources import Source
from ganshift.inference.tiles import raster_in_tiles
from ganshift.inference.translator import Style, Translator
from ganshift.labels.groups import Target
from ganshift.media.images import pictures_of, resize
from ganshift.media.levels import from_scale, to_scale
from ganshift.media.rasters import bands_of, by_band
from ganshift.misc.errors import UserError, listing
from ganshift.models.architecture import Architecture


class UnfitRaster(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Cannot use the image: {reason}.")
        self.reason = reason


def fitting_domains(arch: Architecture, raster: np.ndarray) -> list[int]:
    """Those with its type and bands; or else those that can hold its numbers, as floats can hold integers."""
    kind, bands = raster.dtype.name, raster.shape[2]
    alike = [
        (domain, each)
        for domain, each in enumerate(arch.formats)
        if (each.type == "uint8") == (kind == "uint8")
        and (each.bands == bands or (each.is_plain and bands in (1, 3)))
    ]
    if not alike:
        known = listing(list(dict.fromkeys(map(str, arch.formats))))
        own = "8-bit colour or grey" if (kind, bands) == ("uint8", 3) else f"{bands} band(s) of {kind}"
        raise UnfitRaster(f"it has {own}, and the model knows {known}")
    return [domain for domain, each in alike if each.type == kind] or [domain for domain, _ in alike]


def source_format(applier: Applier, raster: np.ndarray, targets: Iterable[Target]) -> PixelFormat:
    """That of the domain which the input shows. It is never guessed from the values."""
    arch = applier.translator.arch
    domains = fitting_domains(arch, raster)
    said = (applier.label or {}).get(0, arch.direction.source if arch.direction else None)
    aims = {target.get(0) for target in targets}
    others = [each for each in domains if {each} != aims]
    formats = {arch.formats[each] for each in ([said] if said in domains else others or domains)}
    if len(formats) > 1:
        raise UserError(
            "The model's domains have different ranges. Say which one the inputs show, with --rgb_label or "
            "--direction (in Python, label)."
        )
    return formats.pop()


def as_source(raster: np.ndarray, format: PixelFormat, arch: Architecture) -> Source:
    """Its picture is what a person would see."""
    (picture,) = pictures_of(torch.from_numpy(to_scale(raster, format, arch.channels))[None])
    return Source(picture, raster=raster)


def as_reference(raster: np.ndarray, arch: Architecture) -> Source:
    return as_source(raster, arch.formats[fitting_domains(arch, raster)[0]], arch)


def translate_raster(applier: Applier, source: Source, format: PixelFormat, style: Style) -> np.ndarray:
    """At the source's size, in the type, bands and range of the style's target."""
    assert source.raster is not None
    translator, arch, size = applier.translator, applier.translator.arch, applier.working_size(source)
    original = to_scale(source.raster, format, arch.channels)
    small, tiling = by_band(partial(resize, size=size), original), translator.tiling
    translate = partial(_through_networks, translator, style.vector)
    if size[0] * size[1] <= tiling.most_whole or translator.main.fixed_scale:
        painted, flow = translate(small)
    else:
        painted, flow = raster_in_tiles(lambda tile: translate(tile)[0], small, tiling), None
    drafts = map(Draft, bands_of(small), bands_of(painted))
    for band, (draft, sharp) in enumerate(zip(drafts, bands_of(original), strict=True)):
        result = np.asarray(full_size(draft, sharp, "F", detail=applier.detail))
        original[..., band] += applier.strength * (result - original[..., band])
    if flow is not None:
        original = reshaped(original, applier.strength * flow[0].numpy())
    return from_scale(original, arch.format_of(style.target))


def picture_of(raster: np.ndarray, style: Style, arch: Architecture) -> Image.Image:
    return as_source(raster, arch.format_of(style.target), arch).picture


def _through_networks(
    translator: Translator, vector: Tensor, values: np.ndarray
) -> tuple[np.ndarray, Tensor | None]:
    """The painted values, and the flow that is still to warp them."""
    (edit,) = translator.edit(torch.from_numpy(values)[None], [vector[None]])
    assert edit.unrounded is not None
    return (edit.unrounded[0].clamp(-1, 1).movedim(0, 2).float().cpu().numpy() + 1) * 127.5, edit.flow
