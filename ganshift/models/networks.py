"""What any method's networks look like from outside, and printing them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ganshift.config import EDITORS_NETWORKS, InspectSettings
from ganshift.misc.console import columns, log
from ganshift.models.architecture import Architecture

PART_OF = {
    **dict.fromkeys(EDITORS_NETWORKS, "editor"),
    **dict.fromkeys(("painter", "paint_critic"), "painter"),
    "segmenter": "segmenter",
}
Statistic = tuple[Tensor, Tensor]


class Output(NamedTuple):
    image: Tensor
    alpha: Tensor | None = None
    """Of a generator that edits only a part: the fraction of each pixel that is new, (n, 1, h, w)."""
    flow: Tensor | None = None
    """Of one that reshapes: what the image is still to be `warped` by."""


class ImageToImage(nn.Module):
    """A network that takes images of any size."""

    stride = 1
    """Both sides must be multiples of it."""
    receptive_field: int | None = None
    """How many pixels away an input still acts. None where it takes statistics of the whole image."""
    full_size_width = 16
    """Its channels at the input's size, which decide how much memory a pixel takes."""
    fixed_scale = False
    """It works only at the scale of training, and about the middle of a picture."""


class Generator(ImageToImage):
    advice: Sequence[str] = ()
    """For those who call it outside ganshift."""

    def encode(self, image: Tensor, mask: Tensor | None = None) -> Any:
        """All that does not depend on the style, and so can serve several. `--FAN` gives a one-hot `mask`."""
        return image

    def decode(self, content: Any, style: Tensor) -> Output:
        raise NotImplementedError

    def forward(self, image: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.decode(self.encode(image, mask), style).image


class Networks(nn.Module):
    """Only those exist that the model's parts need. A model file has no discriminators."""

    generator: Any
    """A `Generator`."""
    mapping: Any
    """From latent codes and labels to styles."""
    style_encoder: Any
    """From images and labels to styles."""
    discriminator: Any
    """From images and labels to a logit for each group."""
    segmenter: Any
    painter: Any
    paint_critic: Any

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch = arch

    @property
    def main(self) -> ImageToImage:
        """The generator, or else a mask network."""
        return next(each for each in self.children() if isinstance(each, ImageToImage))


class SharedStatistics:
    """Those of a whole picture, for networks that get it tile by tile.

    The first pass measures each statistic, and later passes get the same ones in the same order.
    """

    def __init__(self) -> None:
        self._measured: list[Statistic] = []
        self._used = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For one pass."""
        self._used, token = 0, _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def first(self, measure: Callable[[], Statistic]) -> Statistic:
        if self._used == len(self._measured):
            self._measured.append(measure())
        self._used += 1
        return self._measured[self._used - 1]


_current: ContextVar[SharedStatistics | None] = ContextVar("statistics", default=None)


def shared_statistics() -> SharedStatistics | None:
    return None if torch.compiler.is_compiling() else _current.get()


def show_networks(networks: nn.Module, wanted: InspectSettings) -> None:
    if wanted.modules:
        log.info(columns([("module", "weights", "kind"), *_modules(networks)], ">"))
    if wanted.tensors:
        log.info(columns([("tensor", "shape", "type, mean and std"), *_tensors(networks)], ">"))


def count_weights(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def _modules(networks: nn.Module) -> list[tuple[str, str, str]]:
    return [
        (
            name,
            f"{count_weights(module):,}",
            f"{type(module).__name__}({module.extra_repr()})".removesuffix("()"),
        )
        for name, module in networks.named_modules()
        if name
    ]


def _tensors(networks: nn.Module) -> list[tuple[str, str, str]]:
    rows = []
    for name, tensor in networks.state_dict().items():
        numbers, kind = tensor.cpu().double(), str(tensor.dtype).removeprefix("torch.")
        facts = f"{kind} {numbers.mean():+.3g} ± {numbers.std(correction=0):.3g}"
        rows.append((name, "x".join(map(str, tensor.shape)) or "()", facts))
    return rows
