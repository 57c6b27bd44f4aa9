"""What the networks make of one picture, at the size at which they work."""

from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Draft:
    source: Image.Image
    picture: Image.Image
    kept: Image.Image | None = None
    """Of a model that edits only a part: how much of each pixel is still the source's, up to 255."""
    masks: tuple[Image.Image, ...] = ()
    """Before and after, as class numbers."""
    flow: np.ndarray | None = None
    """Of an edit that reshapes: what `picture` is still to be warped by."""
