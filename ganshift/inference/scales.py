"""The sizes at which the networks see a picture.

The arithmetic is on tensors and has no branch that depends on the size, so that an ONNX graph can do it too.
"""

import math

import torch
from torch import Tensor

from ganshift.config_types import NATIVE, Scale
from ganshift.misc.sizes import Size
from ganshift.models.architecture import Architecture

LONGEST_ASPECT = 16  # a longer panorama is translated at a smaller scale, to bound the time
LEAST_STEP, LARGEST_STEP = 1.4, 3  # from one scale to the next finer one
WIDEST = 2  # a wider picture gets no more pixels at the finest scale than one of this aspect


def working_size(size: Size, trained: Size, scale: Scale | None = None) -> Size:
    """The same shape, with `scale` pixels on the shorter side. Without one, it covers the `trained` size."""
    return _size(_at_scale(_sides(size), trained, scale))


def finest_size(size: Size, arch: Architecture) -> Size:
    """That of training, or with `model.finest_size` the picture's own up to that."""
    sides = _sides(size)
    trained = _at_scale(sides, arch.image_size, arch.load_size)
    if not (most := arch.model.finest_size):
        return _size(trained)
    factor = torch.div(most, _shorter(sides)).minimum(most * torch.div(WIDEST, _area(sides)).sqrt())
    finest = _rounded(sides * factor.clamp(max=1))
    ratio = _longer(finest) / _longer(_at_scale(finest, arch.image_size, arch.load_size))
    return _size(trained.where(ratio < LEAST_STEP, finest))


def coarser_sizes(size: Size, arch: Architecture) -> list[Size]:
    """In even steps down to the scale of training.

    A graph has as many steps as the largest picture needs. For a smaller one, the last size repeats.
    """
    if not arch.model.finest_size:
        return []
    sizes = [size]
    if torch.jit.is_tracing():
        for _ in range(math.floor(math.log(arch.model.finest_size / min(arch.image_size), LARGEST_STEP)) + 1):
            sizes.append(_coarser(sizes[-1], arch))
    else:
        while (coarser := _coarser(sizes[-1], arch)) != sizes[-1]:
            sizes.append(coarser)
    return sizes[1:]


def differ(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """A graph must serve every size, so it takes no shortcut for equal ones."""
    return torch.jit.is_tracing() or first != second


def _coarser(size: Size, arch: Architecture) -> Size:
    sides = _sides(size)
    trained = _at_scale(sides, arch.image_size, arch.load_size)
    ratio = _longer(sides) / _longer(trained)
    steps = (ratio.log() / math.log(LARGEST_STEP)).ceil()
    coarser = _rounded(sides / ratio ** (1 / steps)).where(steps > 1, trained)
    return _size(sides.where(ratio < LEAST_STEP, coarser))


def _at_scale(sides: Tensor, trained: Size, scale: Scale | None) -> Tensor:
    if scale == NATIVE:
        return sides
    if scale:
        return _rounded(sides * torch.div(scale, _shorter(sides)))
    covering = _longer(_sides(trained) / sides)
    bounded = torch.div(LONGEST_ASPECT * math.prod(trained), _area(sides)).sqrt()
    return _rounded(sides * covering.minimum(bounded))


def _sides(size: Size) -> Tensor:
    return torch.stack([torch.as_tensor(side, device="cpu") for side in size]).double()


def _size(sides: Tensor) -> Size:
    height, width = sides.long().unbind() if torch.jit.is_tracing() else sides.long().tolist()
    return height, width  # type: ignore[return-value]


def _rounded(sides: Tensor) -> Tensor:
    return sides.round().clamp(min=1)


def _shorter(sides: Tensor) -> Tensor:
    return sides.amin(0, keepdim=True)


def _longer(sides: Tensor) -> Tensor:
    return sides.amax(0, keepdim=True)


def _area(sides: Tensor) -> Tensor:
    return sides[:1] * sides[1:]
