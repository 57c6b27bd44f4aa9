"""What the discriminator and the generator minimise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.models.acceleration import uncompiled
from ganshift.models.augment import augment
from ganshift.models.batch import Batch
from ganshift.models.networks import Networks
from ganshift.models.translation import Translation
from ganshift.models.updater import Losses, Outcome, Updater

REAL, FAKE = 0, 1


class Objectives:
    def __init__(self, networks: Networks, updater: Updater, settings: Settings) -> None:
        self.networks, self.updater = networks, updater
        self.weights, self.chance = settings.loss, settings.train.augment

    def discriminator(self, batch: Batch, fake: Tensor, r1_times: int) -> Outcome:
        """R1 counts `r1_times`, and costs nothing at zero."""
        critic, weights = self.networks.discriminator, self.weights
        real, fake = self._shown(batch, batch.source, REAL), self._shown(batch, fake.detach(), FAKE)
        if r1_times:
            real = real.detach().requires_grad_()
            with uncompiled():  # compiled code cannot be differentiated twice
                real_heads = critic.all_heads(real)
            fake_heads = critic.all_heads(fake)
        else:
            real_heads, fake_heads = critic.all_heads(torch.cat([real, fake])).chunk(2)
        real_logits = critic.pick(real_heads, batch.source_label)
        losses = {
            "real": F.softplus(-real_logits).mean(),
            "fake": F.softplus(critic.pick(fake_heads, batch.target_label)).mean(),
        }
        if r1_times:
            losses["r1"] = self.updater.slope(real_logits.mean(1), real).square().sum() / len(real) / 2
        if weights.classify:
            losses["classify"] = self._classify(real_heads, batch.source_label)
        return self._total(losses, r1=r1_times), losses

    def generator(self, batch: Batch, fake: Translation, step: int, *, train_encoder: bool = True) -> Outcome:
        networks, weights, target = self.networks, self.weights, batch.target_label
        heads = networks.discriminator.all_heads(self._shown(batch, fake.image, FAKE))
        losses = {
            "adversarial": F.softplus(-networks.discriminator.pick(heads, target)).mean(),
            "style": F.l1_loss(networks.style_encoder(fake.image, target), fake.style),
            "diversity": F.l1_loss(fake.image, fake.restyled(fake.styler, 1)),
        }
        if weights.cycle:
            with torch.set_grad_enabled(train_encoder):
                own_style = networks.style_encoder(batch.source, batch.source_label)
            losses["cycle"] = F.l1_loss(networks.generator(fake.image, own_style), batch.source)
        if weights.content:
            losses["content"] = F.l1_loss(fake.image, batch.source)
        if weights.classify:
            losses["classify"] = self._classify(heads, target)
        fading = max(0, 1 - (step - 1) / weights.diversity_steps)
        return self._total(losses, diversity=-fading), losses

    def _total(self, losses: Losses, **factors: float) -> Tensor:
        """Each loss at the weight that has its name, if there is one, and times its factor."""
        terms = (
            getattr(self.weights, name, 1) * factors.get(name, 1) * loss for name, loss in losses.items()
        )
        return torch.stack(list(terms)).sum()

    def _shown(self, batch: Batch, images: Tensor, kind: int) -> Tensor:
        return augment(images, batch.augments[:, kind], self.chance)

    def _classify(self, heads: Tensor, label: Tensor) -> Tensor:
        groups = heads[:, :, 0].split(self.networks.shape.groups.sizes, dim=1)
        return torch.stack(list(map(F.cross_entropy, groups, label.T))).mean()
