"""The generator's work on a training batch, arranged so that none of it is done twice."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ganshift.learning.batch import Batch
from ganshift.models.generator import straight_through
from ganshift.models.networks import Networks

StyleSource = Callable[[Networks, Batch, int], Tensor]
"""Makes the first (0) or the second (1) target style of each sample."""


def latent_style(networks: Networks, batch: Batch, which: int) -> Tensor:
    return networks.mapping(batch.codes[:, which], batch.target_label)


@torch.no_grad()
def reference_style(networks: Networks, batch: Batch, which: int) -> Tensor:
    return networks.style_encoder(batch.references[:, which], batch.target_label)


def mixed_style(networks: Networks, batch: Batch, which: int, *, passed_back: float = 0) -> Tensor:
    """Latent for the even samples of the global batch, and from references for the odd ones.

    The style encoder gets the share `passed_back` of the latter's gradient.
    """
    style = latent_style(networks, batch, which).clone()
    odd = slice(1 - batch.first % 2, None, 2)
    if len(references := batch.references[odd, which]):
        with torch.set_grad_enabled(passed_back > 0 and torch.is_grad_enabled()):
            found = networks.style_encoder(references, batch.target_label[odd])
        style[odd] = found.detach().lerp(found, passed_back)  # the same values, with a scaled gradient
    elif passed_back:  # all workers must have gradients for the same weights
        style = style + 0 * networks.style_encoder(batch.references[:, which], batch.target_label)
    return style


def only_edited(style: Tensor, networks: Networks, batch: Batch) -> Tensor:
    """Zeros are the style of a group that stays as it is."""
    if batch.edited is None:
        return style
    parts = style.split(networks.arch.style_dims, 1)
    return torch.cat([part * batch.edited[:, group, None] for group, part in enumerate(parts)], 1)


class Fake:
    def __init__(self, networks: Networks, batch: Batch, style_source: StyleSource) -> None:
        self._networks, self._batch, self.style_source = networks, batch, style_source
        self._content = networks.generator.encode(batch.source, batch.mask)
        self.style = only_edited(style_source(networks, batch, 0), networks, batch)
        image, self.gate, _ = networks.generator.draw(self._content, self.style)
        self.image = self._finished(image)

    @torch.no_grad()
    def restyled(self, style_source: StyleSource, which: int) -> Tensor:
        style = only_edited(style_source(self._networks, self._batch, which), self._networks, self._batch)
        return self._finished(self._networks.generator.decode(self._content, style))

    def _finished(self, image: Tensor) -> Tensor:
        return straight_through(image) if self._networks.arch.model.edits_masks else image


AnyFake = TypeVar("AnyFake")


class SharedFake(Generic[AnyFake]):
    """One fake for the discriminator's updates and then the generator's.

    It is kept only if the batch is in one part: keeping each part's graph would take
    the memory that splitting is meant to save.
    """

    def __init__(self, batch: Batch, translate: Callable[[Batch], AnyFake]) -> None:
        self._batch, self._translate = batch, translate
        self._kept: AnyFake | None = None

    def peek(self, part: Batch) -> AnyFake:
        whole = part is self._batch
        with torch.set_grad_enabled(whole):
            fake = self.take(part)
        self._kept = fake if whole else None
        return fake

    def take(self, part: Batch) -> AnyFake:
        """For a backward pass, which uses the graph up."""
        kept = self._kept if part is self._batch else None
        self._kept = None
        return kept or self._translate(part)
