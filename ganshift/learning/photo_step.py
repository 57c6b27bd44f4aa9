"""A step of `photo`: one translation serves the discriminator's update, and then the generator's."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning import photo_losses as losses
from ganshift.learning.augment import shift
from ganshift.learning.batch import Batch
from ganshift.learning.custom_functions import own_functions, own_losses
from ganshift.learning.fakes import SharedTranslation
from ganshift.learning.updater import Losses, Outcome, Updater
from ganshift.models.networks import Networks
from ganshift.models.photo.styles import whole_cells
from ganshift.models.photo.subjects import share_of_subject

LARGEST_SHIFT = 1 / 16
CONTENT_RAMP = 200  # steps; at full weight from the start, the generator can settle on copying
RANGE_WEIGHT = 20
WEIGHTED = ("content", "structure", "neighbours", "style", "cycle")
TERMS = ("real", "fake", "adversarial", "range", *WEIGHTED)


class Seen(NamedTuple):
    """Images, with the backbone's features of them."""

    image: Tensor
    features: list[Tensor]

    def joined(self, other: "Seen") -> "Seen":
        pairs = zip([self.image, *self.features], [other.image, *other.features], strict=True)
        image, *features = (torch.cat([first.detach(), second.detach()]) for first, second in pairs)
        return Seen(image, features)


class Translation(NamedTuple):
    source: Seen
    reference: Seen
    style: Tensor
    unclipped: Tensor
    image: Tensor
    subject: Tensor | None
    """Each patch's share of the source's subject, if the model finds one."""
    shifts: Tensor
    shown: Seen
    """The output moved by `shifts`, so that a pattern on the backbone's grid earns nothing."""


class PhotoStep:
    def __init__(self, networks: Networks, updater: Updater, settings: Settings) -> None:
        self._networks, self._updater, hardware = networks, updater, updater.hardware
        self._one_way = bool(networks.shape.direction)
        self._has_partners = not self._one_way and not settings.custom.transforms
        self._loss = settings.loss
        self._weights = {"adversarial": 1.0, "range": RANGE_WEIGHT}
        self._weights |= settings.loss.model_dump(include=set(WEIGHTED))
        self._own = own_functions(settings.custom.losses, TERMS, hardware.device, hardware.dtype)
        self._weights |= {name: loss.weight for name, loss in self._own.items()}

    def __call__(self, batch: Batch, step: int) -> dict[str, Losses]:
        update, fake = self._updater.update, SharedTranslation(batch, self._translate)
        return {
            "d": update(
                ["discriminator"], batch, lambda part: self._discriminator_losses(part, fake.peek(part))
            ),
            "g": update(
                ["generator"], batch, lambda part: self._generator_losses(part, fake.take(part), step)
            ),
        }

    def _translate(self, batch: Batch) -> Translation:
        generator, encoder = self._networks.generator, self._networks.style_encoder
        source = self._see(whole_cells(batch.source))
        reference = self._references(batch, source)
        style = encoder.read(*reference, batch.target_label)
        unclipped = generator.paint(generator.encode(*source), style)
        image = clipped(unclipped, inward=self._loss.clip_inward)
        subject, judged = None, image
        if encoder.finder:
            subject = share_of_subject(encoder.finder(source.features, batch.source_label))
            judged = confined(image, subject, self._loss.small_subject)
        shifts = (2 * batch.augments[:, 1, :2] - 1) * LARGEST_SHIFT
        shown = self._see(shift(judged, shifts))
        return Translation(source, reference, style, unclipped, image, subject, shifts, shown)

    def _see(self, image: Tensor) -> Seen:
        image = self._laid_out(image)
        return Seen(image, self._networks.generator.backbone(image))

    def _laid_out(self, planes: Tensor) -> Tensor:
        return planes.contiguous(memory_format=self._updater.hardware.memory_format)

    def _references(self, batch: Batch, source: Seen) -> Seen:
        """Samples 2n and 2n + 1 are each other's references, which spares a pass where both are here."""
        if not self._has_partners or batch.first % 2 or len(batch) % 2:
            return self._see(whole_cells(batch.references[:, 0]))
        partners = torch.arange(len(batch), device=source.image.device) ^ 1
        return Seen(source.image[partners], [each[partners] for each in source.features])

    def _discriminator_losses(self, batch: Batch, made: Translation) -> Outcome:
        real, own, other = made.source, batch.source_label, batch.target_label
        if self._one_way:  # no source shows the target
            real, own, other = real.joined(made.reference), torch.cat([own, other]), torch.cat([other, own])
        logits = self._networks.discriminator.all_heads(*real.joined(made.shown))
        of_reals, of_fakes = zip(*(each.split([len(own), len(batch)]) for each in logits), strict=True)
        terms = {
            "real": losses.real(of_reals, own, self._loss.smoothing),
            "fake": losses.fake(of_fakes, batch.target_label, of_reals, own, other, self._loss.smoothing),
        }
        return terms["real"] + terms["fake"], terms

    def _generator_losses(self, batch: Batch, made: Translation, step: int) -> Outcome:
        own, target = batch.source_label, batch.target_label
        discriminator, encoder = self._networks.discriminator, self._networks.style_encoder
        shown_subject = None if made.subject is None else losses.moved(made.subject, made.shifts)
        style = encoder.read(*made.shown, target, shown_subject)
        terms = {
            "adversarial": losses.adversarial(discriminator.all_heads(*made.shown), own, target),
            "neighbours": losses.neighbours(
                made.shown.features, discriminator.banks, own, target, shown_subject
            ),
            "content": losses.content(made.image, made.source.image, made.subject),
            "structure": losses.structure(made.shown.features, made.source.features, made.shifts),
            "style": losses.style(style, made.style, shown_subject),
            "range": F.relu(made.unclipped.abs() - 1).mean(),
        }
        if self._weights["cycle"] and not self._one_way:
            terms["cycle"] = self._way_back(made, own, step)
        terms |= own_losses(self._own, batch, made.image, made.source.image, made.style, step)
        weights = self._weights | {"content": self._weights["content"] * min(1, step / CONTENT_RAMP)}
        return torch.stack([weights[name] * term for name, term in terms.items()]).sum(), terms

    def _way_back(self, made: Translation, own: Tensor, step: int) -> Tensor:
        """With the source's own style, the output should turn into the source again."""
        generator, style = self._networks.generator, self._networks.style_encoder.read(*made.source, own)
        planes = [shift(made.source.image, made.shifts), made.shown.image, *made.shown.features]
        source, output, *features = map(self._laid_out, window(planes, self._loss.cycle_crop, step))
        return F.l1_loss(generator.paint(generator.encode(output, features), style), source)


def clipped(image: Tensor, *, inward: bool) -> Tensor:
    """To [-1, 1]. A pixel outside still gets its gradient, or it could stick there.

    With `inward`, only one that leads back. Following any other changes nothing, so it would never fade.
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


def window(planes: list[Tensor], share: float, step: int) -> list[Tensor]:
    """The same part of each, in whole cells of the last, with `share` of each side. Steps take turns."""
    for axis in (2, 3):
        cells = planes[-1].shape[axis]
        length = max(1, round(share * cells))
        step, start = divmod(step, cells - length + 1)
        planes = [
            each.unflatten(axis, (cells, -1)).narrow(axis, start, length).flatten(axis, axis + 1)
            for each in planes
        ]
    return planes
