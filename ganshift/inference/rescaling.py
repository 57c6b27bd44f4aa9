"""The size at which the networks see a picture."""

import math

from ganshift.config_types import NATIVE, Scale
from ganshift.misc.sizes import Size, round_to

LONGEST_ASPECT = 16  # a longer panorama is translated at a smaller scale, to bound the time


def working_size(size: Size, trained: Size, scale: Scale | None = None) -> Size:
    """The same shape, with `scale` pixels on the shorter side. Without one, it covers the `trained` size."""
    if scale == NATIVE:
        return size
    covering = max(trained[0] / size[0], trained[1] / size[1])
    bounded = min(covering, math.sqrt(LONGEST_ASPECT * math.prod(trained) / math.prod(size)))
    factor = scale / min(size) if scale else bounded
    return round_to((size[0] * factor, size[1] * factor), 1)
