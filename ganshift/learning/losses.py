"""What the discriminator and the generator minimise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning.acceleration import uncompiled
from ganshift.learning.augment import augment
from ganshift.learning.batch import Batch
from ganshift.learning.custom_functions import own_functions, own_losses
from ganshift.learning.fakes import Translation, latent_style, only_edited, reference_style
from ganshift.learning.mask_losses import mask_distance
from ganshift.learning.updater import Losses, Outcome, Updater
from ganshift.models.networks import Networks

REAL, FAKE = 0, 1
UNWEIGHTED = ("real", "fake", "adversarial")
WEIGHTED = {"r1", "style", "cycle", "content", "diversity", "classify", "gate"}
COARSE_CELLS = 8  # along the shorter side
NEARLY_SHUT = -4  # the logit of a gate that lets 2% through


class Objectives:
    def __init__(self, networks: Networks, updater: Updater, settings: Settings) -> None:
        self.networks, self.updater = networks, updater
        self.weights, self.chance = settings.loss, settings.train.augment
        self._recolour = settings.train.recolour and not settings.model.edits_masks
        self._weight_of = dict.fromkeys(UNWEIGHTED, 1.0) | self.weights.model_dump(include=WEIGHTED)
        # While one of these is off, a user's loss may have its name.
        optional = {"patches": float(settings.model.patch_heads), "imitation": self.weights.imitation}
        self._weight_of |= {name: weight for name, weight in optional.items() if weight}
        hardware = updater.hardware
        self._own = own_functions(settings.custom.losses, self._weight_of, hardware.device, hardware.dtype)
        self._weight_of |= {name: loss.weight for name, loss in self._own.items()}

    def discriminator(self, batch: Batch, fake: Tensor, r1_times: int) -> Outcome:
        """R1 counts `r1_times`, and costs nothing at zero."""
        critic, weights = self.networks.discriminator, self.weights
        real, real_label = self._real(batch)
        fake = self._shown(batch, fake.detach(), FAKE)
        if r1_times:
            real = real.detach().requires_grad_()
            with uncompiled():  # compiled code cannot be differentiated twice
                real_heads = critic.all_heads(real)
            fake_heads = critic.all_heads(fake)
        else:
            real_heads, fake_heads = critic.all_heads(torch.cat([real, fake])).chunk(2)
        real_logits, real_patches = self._logits(real_heads, real_label)
        fake_logits, fake_patches = self._logits(fake_heads, batch.target_label)
        real_bar, fake_bar = (fake_logits, real_logits) if weights.relativistic else (0, 0)
        losses = {
            "real": F.softplus(real_bar - real_logits).mean(),
            "fake": F.softplus(fake_logits - fake_bar).mean(),
        }
        if real_patches.numel():
            losses["patches"] = F.softplus(-real_patches).mean() + F.softplus(fake_patches).mean()
        if r1_times:
            losses["r1"] = self.updater.slope(real_logits.mean(1), real).square().sum() / len(real) / 2
        if weights.classify:
            losses["classify"] = self._misread(real_heads, real_label).mean()
        return self._total(losses, r1=r1_times), losses

    def generator(self, batch: Batch, fake: Translation, step: int, *, train_encoder: bool = True) -> Outcome:
        networks, weights, target = self.networks, self.weights, batch.target_label
        heads = networks.discriminator.all_heads(self._shown(batch, fake.image, FAKE))
        logits, patches = self._logits(heads, target)
        losses = {"adversarial": _over_groups(F.softplus(self._bar(batch) - logits), batch)}
        if patches.numel():
            losses["patches"] = _over_groups(F.softplus(-patches).mean(2), batch)
        if step % weights.style_every == 0:  # at 2, it takes turns with the cycle
            found_style = only_edited(networks.style_encoder(fake.image, target), networks, batch)
            losses["style"] = F.l1_loss(found_style, fake.style)
            losses["diversity"] = self._apart(fake.image, fake.restyled(fake.styler, 1))
        if weights.cycle and (step - 1) % weights.cycle_every == 0:
            losses["cycle"] = self._way_back(batch, fake.image, train_encoder)
        if weights.imitation:
            losses["imitation"] = self._energy_score(batch)
        if weights.content:
            losses["content"] = self._beyond_slack(batch, fake.image)
        if weights.classify:
            losses["classify"] = _over_groups(self._misread(heads, target), batch)
        if weights.gate and fake.drawing.gate is not None:
            losses["gate"] = F.softplus(NEARLY_SHUT - fake.drawing.gate).mean()
        losses |= own_losses(self._own, batch, fake.image, batch.source, fake.style, step)
        fading = max(0, 1 - (step - 1) / weights.diversity_steps)
        times = weights.style_every
        return self._total(losses, style=times, diversity=-fading * times, cycle=weights.cycle_every), losses

    def _total(self, losses: Losses, **factors: float) -> Tensor:
        """Each loss at the weight that has its name, and times its factor."""
        terms = (self._weight_of[name] * factors.get(name, 1) * loss for name, loss in losses.items())
        return torch.stack(list(terms)).sum()

    def _real(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As D sees it, and its label. With several groups, a reference lacks the target's label."""
        if (self.weights.relativistic or self.networks.shape.direction) and batch.edited is None:
            return self._shown(batch, batch.references[:, 0], REAL), batch.target_label
        return self._shown(batch, batch.source, REAL), batch.source_label

    @torch.no_grad()
    def _bar(self, batch: Batch) -> Tensor | float:
        """The logit that a fake has to beat."""
        if not self.weights.relativistic:
            return 0
        return self.networks.discriminator(*self._real(batch))

    def _shown(self, batch: Batch, images: Tensor, kind: int) -> Tensor:
        return augment(images, batch.augments[:, kind], self.chance, recolour=self._recolour)

    def _logits(self, heads: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Of the whole image, (samples, groups), and of any patches, (samples, groups, patches)."""
        picked = self.networks.discriminator.pick.by_group(heads, label)
        return picked[:, :, 0], picked[:, :, 1:]

    def _apart(self, one: Tensor, other: Tensor) -> Tensor:
        cell = min(one.shape[2:]) // COARSE_CELLS if self.weights.coarse_diversity else 1
        return _coarse_distance(one, other, cell)

    def _way_back(self, batch: Batch, fake: Tensor, train_encoder: bool) -> Tensor:
        networks, model = self.networks, self.networks.shape.model
        with torch.set_grad_enabled(train_encoder):
            own_style = networks.style_encoder(batch.source, batch.source_label)
        # Else the edit would leave traces of what it removes, to find its way back by.
        start = fake.detach() if model.blend else fake
        back = networks.generator(start, only_edited(own_style, networks, batch), batch.mask)
        if model.edits_masks:
            return mask_distance(back, batch.source)
        return _coarse_distance(back, batch.source, self.weights.cycle_cell)

    def _energy_score(self, batch: Batch) -> Tensor:
        """Least where latent styles are distributed as those of references are.

        It compares nothing across samples, and so does not depend on how a batch is shared out.
        """
        networks = self.networks
        first, second = (latent_style(networks, batch, which) for which in (0, 1))
        read = reference_style(networks, batch, 0)
        gaps = (only_edited(gap, networks, batch) for gap in (first - read, second - read, first - second))
        from_first, from_second, between = (gap.norm(dim=1) for gap in gaps)
        return (from_first + from_second - between).mean()

    def _beyond_slack(self, batch: Batch, fake: Tensor) -> Tensor:
        moved = (fake - batch.source).abs().mean((1, 2, 3))
        to_others = (batch.references - batch.source[:, None]).abs().mean((1, 2, 3, 4))
        return (moved - self.weights.content_slack * to_others).relu().mean()

    def _misread(self, heads: Tensor, label: Tensor) -> Tensor:
        """The cross-entropy over each group's heads: (samples, groups)."""
        groups = heads[:, :, 0].split(self.networks.shape.groups.sizes, dim=1)
        return torch.stack(
            [F.cross_entropy(*each, reduction="none") for each in zip(groups, label.T, strict=True)], 1
        )


def _coarse_distance(one: Tensor, other: Tensor, cell: int) -> Tensor:
    """Between the means of squares that are `cell` pixels wide."""
    if cell <= 1:
        return F.l1_loss(one, other)
    return F.avg_pool2d(one - other, min(cell, *one.shape[2:])).abs().mean()


def _over_groups(losses: Tensor, batch: Batch) -> Tensor:
    """Half the mean over all groups and half over the edited ones, which many groups would drown."""
    if batch.edited is None:
        return losses.mean()
    return (losses.mean() + ((losses * batch.edited).sum(1) / batch.edited.sum(1)).mean()) / 2
