"""From a draft to a result of the input's size, which gets back the detail that shrinking took.

The detail is the input less an enlarged copy of what the networks saw. Each pixel gets it times a gain,
which says how much of the source's local contrast the draft kept (after He, Sun and Tang's guided filter).
"""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.inference.draft import Draft
from ganshift.media.images import in_mode, opaque, resize
from ganshift.misc.sizes import Box

PIXELS_AT_ONCE = 2**20
BELL = (1, 4, 6, 4, 1)
REACH = 8  # rows of the draft: two blurs, and the enlarging
FLAT = 1.0  # a source whose local variance is below this has no structure to lose, and keeps its detail
# Under the first share of contrast, an edge counts as erased. A softened one gets most of its detail.
CONTRASTS, GAINS = (0.15, 0.55, 1, 1.25), (0, 0.85, 1, 1.25)

Span = tuple[float, float]


def full_size(draft: Draft, original: Image.Image, mode: str, *, detail: bool) -> Image.Image:
    """Without `detail`, only what the model left unchanged gets it back."""
    estimate_gain = detail and original.width > draft.source.width
    if original.size == draft.source.size or not (estimate_gain or draft.kept):
        return resize(in_mode(draft.picture, mode), (original.height, original.width))
    result, rows = Image.new(mode, original.size), max(1, PIXELS_AT_ONCE // original.width)
    for top in range(0, original.height, rows):
        band = 0, top, original.width, min(top + rows, original.height)
        sharp = opaque(original.crop(band)).convert(mode)
        result.paste(_sharpened(*_part_under(draft, band, original.height, mode), sharp, estimate_gain), band)
    return result


def detail_gain(source: Image.Image, picture: Image.Image) -> np.ndarray:
    """The local slope of the picture's edges over the source's. Inverted contrast makes it negative."""
    before, after = (each - _blurred(each) for each in map(_planes, (source, picture)))
    covariance, variance = (_blurred((before * each).mean(0, keepdim=True))[0] for each in (after, before))
    slope = ((covariance + FLAT) / (variance + FLAT)).numpy()
    return (np.sign(slope) * np.interp(abs(slope), CONTRASTS, GAINS)).astype(np.float32)


def _part_under(draft: Draft, band: Box, height: int, mode: str) -> tuple[Draft, Span]:
    """The rows of the draft that decide this band of the result, and the band's place in them."""
    width, rows = draft.source.size
    top, bottom = band[1] * rows / height, band[3] * rows / height
    reach = REACH * -(-rows // height)
    box = 0, max(0, int(top) - reach), width, min(rows, int(bottom) + reach)
    source, picture = (each.crop(box).convert(mode) for each in (draft.source, draft.picture))
    part = Draft(source, picture, draft.kept and draft.kept.crop(box))
    return part, (top - box[1], bottom - box[1])


def _sharpened(part: Draft, rows: Span, sharp: Image.Image, estimate_gain: bool) -> Image.Image:
    def enlarged(image: Image.Image, how: Image.Resampling = Image.Resampling.BICUBIC) -> np.ndarray:
        """Across first, as Pillow enlarges a whole image, so that each band rounds alike."""
        wide = image.resize((sharp.width, image.height), how)
        return np.atleast_3d(np.asarray(wide.resize(sharp.size, how, (0, rows[0], sharp.width, rows[1]))))

    gain = enlarged(part.kept) / np.float32(255) if part.kept else np.float32(0)
    if estimate_gain:
        gains = Image.fromarray(detail_gain(part.source, part.picture))
        gain = gain + (1 - gain) * enlarged(gains, Image.Resampling.BILINEAR)
    values = np.subtract(np.atleast_3d(np.asarray(sharp)), enlarged(part.source), dtype=np.float32)
    values *= gain
    values += enlarged(part.picture)
    if sharp.mode == "F":
        return Image.fromarray(values[..., 0])
    pixels = values.round(out=values).clip(0, 255, out=values).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if sharp.mode == "L" else pixels)


def _planes(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image, np.float32))).permute(2, 0, 1)


def _blurred(planes: Tensor) -> Tensor:
    for axis, padding in ((1, (0, 0, 2, 2)), (2, (2, 2, 0, 0))):
        planes = F.pad(planes, padding, "replicate").unfold(axis, len(BELL), 1) @ planes.new_tensor(BELL)
    return planes / sum(BELL) ** 2
