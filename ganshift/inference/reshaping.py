"""Warping a picture of any size by the flow of its draft, so that its fine detail moves with the shapes."""

import math

import numpy as np
import torch
from PIL import Image

from ganshift.inference.detail import PIXELS_AT_ONCE
from ganshift.models.layers import warped

SPLINE_REACH = 2


def reshaped_picture(picture: Image.Image, flow: np.ndarray) -> Image.Image:
    """Colours are weighted by their alpha, or hidden ones would show along the edge of a cut-out."""
    mode = "RGBa" if picture.mode == "RGBA" else picture.mode
    values = reshaped(np.atleast_3d(np.asarray(picture.convert(mode))), flow)
    return Image.frombytes(mode, picture.size, values.tobytes()).convert(picture.mode)


def reshaped(values: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """`values` are (height, width, bands), bytes or floats. `flow` is (2, rows, columns), at any size."""
    height, width = values.shape[:2]
    scales = width / flow.shape[2], height / flow.shape[1]
    planes = [Image.fromarray(np.float32(scale) * each) for scale, each in zip(scales, flow, strict=True)]
    reach, rows = math.ceil(abs(flow[1]).max() * scales[1]) + SPLINE_REACH, max(1, PIXELS_AT_ONCE // width)
    result = np.empty_like(values)
    for top in range(0, height, rows):
        first, last = max(0, top - reach), min(height, top + rows + reach)
        box = 0, first * flow.shape[1] / height, flow.shape[2], last * flow.shape[1] / height
        enlarged = (each.resize((width, last - first), Image.Resampling.BILINEAR, box) for each in planes)
        moves = np.stack([np.asarray(each) for each in enlarged])
        part = torch.tensor(values[first:last], dtype=torch.float32).movedim(2, 0)
        band = warped(part[None], torch.from_numpy(moves)[None])[0].movedim(0, 2)[top - first :][:rows]
        result[top : top + rows] = band.round().clamp(0, 255) if values.dtype == np.uint8 else band
    return result
