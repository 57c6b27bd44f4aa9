"""The formulas of the terms that read a whole pass. `terms.py` gives their weights."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.learning import photo_losses
from ganshift.learning.batch import Batch
from ganshift.learning.dials import step_number
from ganshift.learning.fakes import latent_style, only_edited, reference_style
from ganshift.learning.mask_distance import mask_distance
from ganshift.learning.passes import (
    DiscriminatorPass,
    GeneratorPass,
    PainterPass,
    Pass,
    PhotoDiscriminatorPass,
    PhotoGeneratorPass,
    PhotoPainterPass,
)

COARSE_CELLS = 8  # along the shorter side
NEARLY_SHUT = -4  # the logit of a gate that lets 2% through


def d_real(p: DiscriminatorPass) -> Tensor:
    return F.softplus((p.fake_logits if p.loss.relativistic else 0) - p.real_logits).mean()


def d_fake(p: DiscriminatorPass) -> Tensor:
    return F.softplus(p.fake_logits - (p.real_logits if p.loss.relativistic else 0)).mean()


def d_patches(p: DiscriminatorPass) -> Tensor | None:
    if not p.real_patches.numel():
        return None
    return F.softplus(-p.real_patches).mean() + F.softplus(p.fake_patches).mean()


def r1(p: DiscriminatorPass) -> Tensor:
    return p.context.updater.input_gradient(p.real_logits.mean(1), p.real).square().sum() / len(p.real) / 2


def adversarial(p: GeneratorPass) -> Tensor:
    with torch.no_grad():
        real_logits = p.networks.discriminator(*p.reals()) if p.loss.relativistic else 0
    return over_groups(F.softplus(real_logits - p.logits), p.batch)


def patches(p: GeneratorPass) -> Tensor | None:
    return over_groups(F.softplus(-p.patches).mean(2), p.batch) if p.patches.numel() else None


def style(p: GeneratorPass) -> Tensor:
    found = p.networks.style_encoder(p.fake.image, p.batch.target_label)
    return F.l1_loss(only_edited(found, p.networks, p.batch), p.fake.style)


def diversity(p: GeneratorPass) -> Tensor:
    cell = min(p.source.shape[2:]) // COARSE_CELLS if p.loss.coarse_diversity else 1
    return _pooled_l1(p.fake.image, p.fake.restyled(p.fake.style_source, 1), cell)


def cycle(p: GeneratorPass) -> Tensor:
    networks, batch, model = p.networks, p.batch, p.networks.arch.model
    with torch.set_grad_enabled(p.train_encoder):
        own_style = networks.style_encoder(batch.source, batch.source_label)
    # Else the edit would leave traces of what it removes, to find its way back by.
    start = p.fake.image.detach() if model.blend else p.fake.image
    back = networks.generator(start, only_edited(own_style, networks, batch), batch.mask)
    if model.edits_masks:
        return mask_distance(back, batch.source)
    return _pooled_l1(back, batch.source, p.loss.cycle_cell)


def imitation(p: GeneratorPass) -> Tensor:
    """The energy score, which is least where latent styles are distributed as those of references are."""
    first, second = (latent_style(p.networks, p.batch, which) for which in (0, 1))
    read = reference_style(p.networks, p.batch, 0)
    gaps = (only_edited(gap, p.networks, p.batch) for gap in (first - read, second - read, first - second))
    from_first, from_second, between = (gap.norm(dim=1) for gap in gaps)
    return (from_first + from_second - between).mean()


def content(p: GeneratorPass) -> Tensor:
    moved = (p.fake.image - p.source).abs().mean((1, 2, 3))
    to_references = (p.batch.references - p.source[:, None]).abs().mean((1, 2, 3, 4))
    return (moved - p.loss.content_slack * to_references).relu().mean()


def gate(p: GeneratorPass) -> Tensor | None:
    return None if p.fake.gate is None else F.softplus(NEARLY_SHUT - p.fake.gate).mean()


def photo_fake(p: PhotoDiscriminatorPass) -> Tensor:
    of_reals = p.real_logits, p.real_label, p.other_label
    return photo_losses.fake(p.fake_logits, p.batch.target_label, *of_reals, p.loss.smoothing)


def photo_adversarial(p: PhotoGeneratorPass) -> Tensor:
    return photo_losses.adversarial(p.networks.discriminator.all_heads(*p.fake.shifted), *p.labels)


def neighbours(p: PhotoGeneratorPass) -> Tensor:
    banks = p.networks.discriminator.banks
    return photo_losses.neighbours(p.fake.shifted.features, banks, *p.labels, p.shifted_subject)


def structure(p: PhotoGeneratorPass) -> Tensor:
    return photo_losses.structure(p.fake.shifted.features, p.fake.source.features, p.fake.shifts)


def photo_cycle(p: PhotoGeneratorPass) -> Tensor | None:
    if p.networks.arch.direction:
        return None
    return F.l1_loss(*p.fake.cycled(p.batch.source_label, p.loss.cycle_crop, p.context.dials[step_number]))


def photo_partner(p: PhotoGeneratorPass) -> Tensor | None:
    if not p.context.settings.data.paired:
        return None
    fake = p.fake
    return photo_losses.partner(fake.image, fake.shifted.features, *fake.reference, fake.shifts)


def partner(p: GeneratorPass) -> Tensor | None:
    return F.l1_loss(p.fake.image, p.batch.references[:, 0]) if p.context.settings.data.paired else None


def out_of_range(p: Any) -> Tensor:
    return F.relu(p.fake.unclipped.abs() - 1).mean()


def passes_for_real(logits: Sequence[Tensor], sign: int, smoothing: float = 0) -> Tensor:
    """Summed over critics. With -1, the loss of failing to."""
    return torch.stack([(F.softplus(-sign * each) + smoothing * sign * each).mean() for each in logits]).sum()


def painted_features(p: PhotoPainterPass) -> Tensor:
    return torch.stack(list(map(F.l1_loss, p.fake.shifted.features, p.fake.real.features))).mean()


def feature_matching(p: PainterPass) -> Tensor:
    return torch.stack(list(map(F.l1_loss, p.features, p.real_features))).mean()


def coverage(p: PainterPass) -> Tensor:
    """How far each real style is from the nearest of some random ones (Li and Malik 2018)."""
    codes = torch.cat([p.batch.codes.roll(shift, 2) for shift in range(p.batch.codes.shape[2])], 1)
    distances = (p.networks.painter.mapping(codes) - p.styles.detach()[:, None]).square().mean(3).amin(1)
    return (distances * p.mask.amax((2, 3))).mean()


def cross_entropy(p: Pass, heads: Tensor, label: Tensor) -> Tensor:
    """Over each group's heads: (samples, groups)."""
    groups = zip(heads[:, :, 0].split(p.networks.arch.groups.sizes, dim=1), label.T, strict=True)
    return torch.stack([F.cross_entropy(*each, reduction="none") for each in groups], 1)


def _pooled_l1(one: Tensor, other: Tensor, cell: int) -> Tensor:
    """Between the means of squares that are `cell` pixels wide."""
    if cell <= 1:
        return F.l1_loss(one, other)
    return F.avg_pool2d(one - other, min(cell, *one.shape[2:])).abs().mean()


def over_groups(losses: Tensor, batch: Batch) -> Tensor:
    """Half the mean over all groups and half over the edited ones, which many groups would drown."""
    if batch.edited is None:
        return losses.mean()
    return (losses.mean() + ((losses * batch.edited).sum(1) / batch.edited.sum(1)).mean()) / 2
