"""Keeping what the networks paint from flickering, by carrying it along with the motion of the video.

A shift of one pixel changes how a frame falls on the networks' strides, and so what they paint. The paint
of key frames is therefore moved along by optical flow, and each fades into the next. A mean over many
frames would be as steady, but would wash stripes out to grey.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ganshift.inference.draft import Draft
from ganshift.misc.errors import import_extra

KEY_EVERY = 12  # frames
MISMATCH = (6, 18)  # of 255: from a match to another thing, as after a cut or where something is uncovered
WARP_SHARE = 0.25  # of each frame's own in a running mean; a warp is smooth, so a mean washes nothing out
FLOW_SIDES = (64, 512)  # the search needs a few patches, and more pixels only take longer


class Layer(NamedTuple):
    source: np.ndarray
    paint: np.ndarray
    """The translation less its source."""


class Steadier:
    """Takes one clip's drafts in order."""

    def __init__(self) -> None:
        self._opencv = opencv = import_extra("cv2", "video")
        self._optical_flow = opencv.DISOpticalFlow_create(opencv.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._optical_flow.setFinestScale(0)
        self._last: Image.Image | None = None
        self._keys: list[Layer] = []
        self._frames = 0
        self._warp: np.ndarray | None = None

    def __call__(self, draft: Draft) -> Draft:
        source = np.asarray(draft.source, np.float32)
        fresh = Layer(source, np.asarray(draft.picture, np.float32) - source)
        if self._last is None:
            self._keys = [fresh, fresh]
        else:
            places = self._places(draft.source, self._last)
            self._keys = [self._carried(key, places, fresh) for key in self._keys]
        if not (age := self._frames % KEY_EVERY):
            self._keys = [self._keys[1], fresh]
        self._last, self._frames = draft.source, self._frames + 1
        old, new = (key.paint for key in self._keys)
        pixels = (source + old + (new - old) * (age / KEY_EVERY)).round().clip(0, 255)
        if self._warp is not None:
            self._warp = self._warp + WARP_SHARE * ((0 if draft.flow is None else draft.flow) - self._warp)
        else:
            self._warp = draft.flow
        return replace(draft, picture=Image.fromarray(pixels.astype(np.uint8)), flow=self._warp)

    def _places(self, now: Image.Image, before: Image.Image) -> np.ndarray:
        """Where each pixel was in the frame before: (height, width, x and y)."""
        size = np.clip(now.size, *FLOW_SIDES)
        greys = (np.asarray(each.convert("L").resize(size.tolist())) for each in (now, before))
        flow = self._opencv.resize(self._optical_flow.calc(*greys, None), now.size) * now.size / size
        return (np.dstack(np.meshgrid(np.arange(now.width), np.arange(now.height))) + flow).astype(np.float32)

    def _carried(self, key: Layer, places: np.ndarray, fresh: Layer) -> Layer:
        """Moved by Lanczos's kernel, since any blur adds up. Where it no longer fits, `fresh` takes over."""
        opencv = self._opencv
        moved = Layer(
            *(
                opencv.remap(each, places, None, opencv.INTER_LANCZOS4, borderMode=opencv.BORDER_REPLICATE)
                for each in key
            )
        )
        mismatch = opencv.blur(np.abs(fresh.source - moved.source).mean(2), (5, 5))
        outside = ((places < -0.5) | (places > np.array(mismatch.shape[::-1]) - 0.5)).any(2)
        share = np.maximum(outside, np.interp(mismatch, MISMATCH, (0, 1))).astype(np.float32)[..., None]
        return Layer(*(old + share * (new - old) for old, new in zip(moved, fresh, strict=True)))
