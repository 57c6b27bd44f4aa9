"""Between a picture's own size and the size at which the networks work."""

import math

import numpy as np
from PIL import Image

from ganshift.media.images import resize
from ganshift.misc.sizes import Size, round_to

LONGEST_ASPECT = 16  # a longer panorama is translated at a smaller scale, to bound memory
PIXELS_AT_ONCE = 2**20


def working_size(size: Size, trained: Size) -> Size:
    """The same shape, at the scale of training."""
    covering = max(trained[0] / size[0], trained[1] / size[1])
    scale = min(covering, math.sqrt(LONGEST_ASPECT * math.prod(trained) / math.prod(size)))
    return round_to((size[0] * scale, size[1] * scale), 1)


def restore_detail(result: Image.Image, original: Image.Image, small: Image.Image, kept: Image.Image) -> None:
    """Adds to `result` what shrinking took from `original`, in the share that the edit `kept`."""
    size = original.height, original.width
    blurred, kept = resize(small, size), resize(kept, size)
    rows = max(1, PIXELS_AT_ONCE // original.width)
    for top in range(0, original.height, rows):
        box = 0, top, original.width, min(top + rows, original.height)
        new, sharp, soft, share = (
            np.atleast_3d(np.asarray(each.crop(box), np.float32))
            for each in (result, original, blurred, kept)
        )
        band = (new + (sharp - soft) * share / 255).round().clip(0, 255).astype(np.uint8)
        result.paste(Image.fromarray(band[..., 0] if result.mode == "L" else band), box)
