"""The pipeline as a `torch.nn.Module`, for other people's programs."""

from collections.abc import Callable
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from ganshift.inference.pipeline import Pipeline
from ganshift.inference.translator import Style, Translator
from ganshift.misc.errors import UserError
from ganshift.runtime.hardware import Hardware

NO_MASK_MODELS = "takes only models that edit photos directly, and this one works through masks."


class TranslatorModule(nn.Module):
    """Frozen, and with its own copy of the networks, so that moving it leaves the model where it is."""

    def __init__(self, translator: Translator, typical: Style) -> None:
        super().__init__()
        self.networks, self._typical = deepcopy(translator.networks), typical
        self._pipeline = Pipeline(Translator(self.networks, translator.hardware))
        self.eval()

    def forward(self, images: Tensor, styles: Tensor | None = None, region: Tensor | None = None) -> Tensor:
        """`images` are (n, channels, height, width) floats in [-1, 1]. The result has their type and device.

        `styles` are (n, numbers) vectors, and `region` is (n, 1, height, width), from 0 to 1.
        One of either serves the whole batch.
        """
        pipeline, channels = self._pipeline, self.networks.arch.channels
        if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] != channels:
            raise UserError(f"The module takes a tensor of the shape (n, {channels}, height, width).")
        if not images.is_floating_point():
            raise UserError("The module takes floats in [-1, 1]. For bytes, give images / 127.5 - 1.")
        if not images.numel():  # as when a random part of a batch is augmented
            return images.clone()
        count, _, height, width = images.shape
        styles = _for_each(
            "styles", self._typical.vector if styles is None else styles, (count, len(self._typical.vector))
        )
        hardware = pipeline.translator.hardware
        inputs, vectors = (each.to(hardware.device, hardware.dtype) for each in (images, styles))
        with hardware.autocast():  # this turns the caller's off: half precision is too coarse for bytes
            results = pipeline.full_size(inputs, pipeline.of_batch(inputs, vectors), self._typical.target)
        results = results.clamp(-1, 1).to(images)
        if region is None:
            return results
        weights = _for_each("region", region, (count, 1, height, width)).to(images)
        return images.lerp(results, weights.clamp(0, 1))

    def train(self, mode: bool = True) -> Self:
        """Some layers work otherwise in training, which a module around this one must not turn on."""
        return super().train(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` and its kin end here. The weights follow to any device, but not to half precision."""
        now = self._pipeline.translator.hardware
        moved = fn(torch.empty(0, device=now.device, dtype=now.dtype))
        hardware = Hardware(moved.device, "fp64" if moved.dtype == torch.float64 else "fp32")
        self._pipeline = Pipeline(Translator(self.networks, hardware))
        return self


def _for_each(name: str, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(values, Tensor) or values.shape not in (shape, (1, *shape[1:]), shape[1:]):
        found = tuple(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
        raise UserError(f"{name} must be a tensor of the shape {shape}, not {found}.")
    return values.expand(shape)
