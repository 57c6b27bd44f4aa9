"""Translating in half precision, for as long as samples of it stay within 1 of 255 of single precision."""

from collections.abc import Callable
from dataclasses import replace

from ganshift.misc.console import log
from ganshift.models.layers import warped
from ganshift.models.networks import Output
from ganshift.runtime.hardware import Hardware

MOST_DIFFERENCE = 1 / 127.5
CHECKED_EVERY = 32  # batches, from the first


class HalfPrecision:
    def __init__(self, hardware: Hardware) -> None:
        """float16 has three more bits than bfloat16, which is too coarse for bytes."""
        self._half, self._batches, self._trusted = replace(hardware, precision="fp16"), 0, True
        self._single = hardware

    def run(self, draw: Callable[[Hardware], Output]) -> Output:
        if not self._trusted:
            return draw(self._single)
        quick, due = draw(self._half), self._batches % CHECKED_EVERY == 0
        self._batches += 1
        if not due and all(each.isfinite().all() for each in (quick.image, quick.flow) if each is not None):
            return quick
        exact = draw(self._single)
        found, wanted = (warped(each.image.clamp(-1, 1), each.flow) for each in (quick, exact))
        self._trusted = bool((found - wanted).abs().max() <= MOST_DIFFERENCE)
        if not self._trusted:
            log.info("Half precision would change this model's pixels, so it goes on in float32.")
        return exact
