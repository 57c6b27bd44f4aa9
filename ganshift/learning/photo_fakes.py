"""The generator's work on a training batch of `photo`, with the backbone's features of each image."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning.augment import shift
from ganshift.learning.batch import Batch
from ganshift.models.networks import Networks
from ganshift.models.photo.generator import Content
from ganshift.models.photo.styles import whole_cells
from ganshift.models.photo.subjects import share_of_subject

LARGEST_SHIFT = 1 / 16


class Encoded(NamedTuple):
    """Images, with the backbone's features of them."""

    image: Tensor
    features: list[Tensor]

    def joined(self, other: "Encoded") -> "Encoded":
        pairs = zip([self.image, *self.features], [other.image, *other.features], strict=True)
        image, *features = (torch.cat([first.detach(), second.detach()]) for first, second in pairs)
        return Encoded(image, features)


def references(
    batch: Batch, source: Encoded, encode: Callable[[Tensor], Encoded], partnered: bool
) -> Encoded:
    """Samples 2n and 2n + 1 are each other's references, which spares a pass where both are here."""
    if not partnered or batch.first % 2 or len(batch) % 2:
        return encode(whole_cells(batch.references[:, 0]))
    partners = torch.arange(len(batch), device=batch.source.device) ^ 1
    return Encoded(source.image[partners], [each[partners] for each in source.features])


class PhotoFake:
    def __init__(
        self, networks: Networks, batch: Batch, settings: Settings, layout: torch.memory_format
    ) -> None:
        self._networks, self._layout, loss = networks, layout, settings.loss
        generator, encoder = networks.generator, networks.style_encoder
        self.source = self._encode(whole_cells(batch.source))
        partnered = not (networks.arch.direction or settings.custom.transforms)
        self.reference = references(batch, self.source, self._encode, partnered)
        self.style = encoder.read(*self.reference, batch.target_label)
        self.unclipped = generator.paint(
            Content(*self.source, batch.mask if batch.mask is None else whole_cells(batch.mask)), self.style
        )
        self.image = shown = clipped(self.unclipped, inward=loss.clip_inward)
        self.subject: Tensor | None = None
        """Each patch's share of the source's subject, if the model finds one."""
        if encoder.finder:
            self.subject = share_of_subject(encoder.finder(self.source.features, batch.source_label))
            shown = confined(self.image, self.subject, loss.small_subject)
        self.shifts = (2 * batch.augments[:, 1, :2] - 1) * LARGEST_SHIFT
        self.shifted = self._encode(shift(shown, self.shifts))
        """The output moved by `shifts`, so that a pattern on the backbone's grid earns nothing."""

    def cycled(self, label: Tensor, share: float, step: float | Tensor) -> tuple[Tensor, Tensor]:
        """A window of the output translated back with the source's own style, and that of the source."""
        generator, style = self._networks.generator, self._networks.style_encoder.read(*self.source, label)
        planes = [shift(self.source.image, self.shifts), self.shifted.image, *self.shifted.features]
        source, output, *features = (
            each.contiguous(memory_format=self._layout) for each in window(planes, share, step)
        )
        return generator.paint(Content(output, features), style), source

    def _encode(self, image: Tensor) -> Encoded:
        image = image.contiguous(memory_format=self._layout)
        return Encoded(image, self._networks.generator.backbone(image))


def clipped(image: Tensor, *, inward: bool) -> Tensor:
    """To [-1, 1]. A pixel outside still gets its gradient, or it could stick there.

    With `inward`, it gets only a gradient that leads back in. One that leads further out would never fade.
    """
    excess = (image - image.clamp(-1, 1)).detach()
    result = image - excess
    if inward and result.requires_grad:
        result.register_hook(lambda gradient: gradient.masked_fill(gradient.sign() * excess < 0, 0))
    return result


def confined(image: Tensor, subject: Tensor, small: float) -> Tensor:
    """The same pixels. Beside a subject that fills less than the share `small`, their gradient fades.

    The critics would otherwise reward painting a whole zebra into an empty field.
    """
    if not small:
        return image
    presence = (subject.mean((1, 2, 3), keepdim=True) / small).clamp(max=1) ** 2
    passed = F.interpolate(presence + (1 - presence) * subject, image.shape[2:], mode="bilinear")
    return image.detach().lerp(image, passed.to(image.dtype))


def window(planes: list[Tensor], share: float, step: float | Tensor) -> list[Tensor]:
    """The same part of each, in whole cells of the last, with `share` of each side. Steps take turns."""
    for axis in (2, 3):
        cells = planes[-1].shape[axis]
        length = max(1, round(share * cells))
        step, start = step // (cells - length + 1), step % (cells - length + 1)
        chosen = (torch.arange(length, device=planes[0].device) + start).long()
        planes = [
            each.unflatten(axis, (cells, -1)).index_select(axis, chosen).flatten(axis, axis + 1)
            for each in planes
        ]
    return planes
