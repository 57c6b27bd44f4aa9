"""Whether a group that differs all over the frame can be edited in the aligned part alone, such as the face.

Men and women differ in hair and collars too. An edit that redraws those must invent a background, and
looks worse than one that leaves them.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from ganshift.learning.ridge import left_out_error
from ganshift.models.photo.regions import feathered

WIDESPREAD, LEAST_OUTSIDE = 0.7, 1 / 3  # shares of the frame
ALIGNED_STAGE = 2
ALIGNED_FROM = 0.25  # of the best cell's alignment
MOST_ERROR = 0.54  # inside over outside. On faces it is 0.45 to 0.5 for gender, and more for hair
MOST_MATCHED_ERROR = 0.66  # in pairs of one age and gender, it is 0.45 to 0.55, and 0.78 or more for hair
PLAIN_TO_SEE = 0.35  # with less error than this, the outside belongs to the value, as in a painting
FEWEST_IMAGES = 384  # fewer would blur the difference


def confinement(
    features: Sequence[Tensor],
    values: Tensor,
    core: Tensor,
    distinct: list[int] | slice = slice(None),
    *,
    matched: bool = False,
) -> Tensor | None:
    """How far each cell of `core` may stay in the region, if the aligned part tells the values far better.

    The probes see only the `distinct` images, since they would know a second copy by heart. `matched` says
    that partners agree in `data.matched`, so that a face does not give away a hair colour by its gender.
    """
    if core.mean() < WIDESPREAD:
        return None
    cells = core.shape[0], core.shape[1]
    inside = aligned_part(features[ALIGNED_STAGE], cells)
    soft = feathered(inside[None], max(1, min(cells) // 16))[0]
    if (outside := soft < 0.5).float().mean() < LEAST_OUTSIDE:
        return None
    stage = F.adaptive_avg_pool2d(features[1][distinct], cells)
    within, without = (left_out_error(stage * part, values[distinct]) for part in (inside, outside))
    most = MOST_MATCHED_ERROR if matched else MOST_ERROR
    return soft.square() if without > PLAIN_TO_SEE and within < most * without else None


def aligned_part(features: Tensor, cells: tuple[int, int]) -> Tensor:
    """The cells in which all images show the same thing, and another than elsewhere."""
    own = (features.mean(0) - features.mean((0, 2, 3))[:, None, None]).square().sum(0)
    spread = features.var(0).sum(0)
    alignment = own / (spread + spread.mean() / 100 + 1e-6)
    resized = F.interpolate(alignment[None, None], cells, mode="bilinear")[0, 0]
    return (resized > ALIGNED_FROM * alignment.max()).to(features.dtype)
