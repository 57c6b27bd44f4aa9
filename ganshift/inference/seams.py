"""Setting a painted part into its photo, so that no seam shows."""

import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 6  # pixels, of each of the two blurs that carry a tone inwards
FEW_NEIGHBOURS = 0.01


def set_into(photos: Tensor, painted: Tensor, new: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels, and the share of each that is still the photo's. `new` says which must be paint.

    Paint takes on the tone of the nearby photo, class by class: skin that of skin, and not of hair.
    """
    photo, paint = (each.movedim(3, 1).float() for each in (photos, painted))
    new, masks = new[:, None], masks[:, None]
    toned = paint
    for each in masks[new].unique():
        known = ((masks == each) & ~new).float()
        offset = _blurred(known * (photo - paint)) / (_blurred(known) + FEW_NEIGHBOURS)
        toned = toned + offset * (masks == each)
    share = F.avg_pool2d(F.max_pool2d(new.float(), 3, 1, 1), 3, 1, 1, count_include_pad=False)
    pixels = photo.lerp(toned, share).round().clamp(0, 255).to(torch.uint8)
    return pixels.movedim(1, 3), 1 - share[:, 0]


def _blurred(planes: Tensor) -> Tensor:
    side = 2 * REACH + 1
    for _ in range(2):
        planes = F.avg_pool2d(F.avg_pool2d(F.pad(planes, [REACH] * 4), (side, 1), 1), (1, side), 1)
    return planes
