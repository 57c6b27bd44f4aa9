"""Painting over a source whose tone, shapes and texture can each be faded out.

With one gain for all three, the generator could cover hair only by matching it exactly, strand for strand.
"""

import torch.nn.functional as F
from torch import Tensor

GAINS = 3
TONE_CELL, SHAPE_CELL = 8, 2  # pixels


def erased_and_painted(source: Tensor, output: Tensor) -> Tensor:
    """`output` holds paint, and then the gains. Zeros give the source back."""
    paint, gains = output[:, :-GAINS].to(source.dtype), output[:, -GAINS:].to(source.dtype)
    tone, smooth = blurred(source, TONE_CELL), blurred(source, SHAPE_CELL)
    of_tone, of_shapes, of_texture = (1 + gains).relu().chunk(GAINS, 1)
    return tone * of_tone + (smooth - tone) * of_shapes + (source - smooth) * of_texture + paint


def blurred(image: Tensor, cell: int) -> Tensor:
    cells = F.pad(F.avg_pool2d(image, cell), (1, 1, 1, 1), "replicate")
    return F.interpolate(F.avg_pool2d(cells, 3, 1), scale_factor=cell, mode="bilinear")
