"""What the discriminator and the generator minimise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.models.acceleration import uncompiled
from ganshift.models.augment import augment
from ganshift.models.batch import Batch
from ganshift.models.mask_losses import mask_distance
from ganshift.models.networks import Networks
from ganshift.models.own_functions import own_functions
from ganshift.models.translation import Translation, only_edited
from ganshift.models.updater import Losses, Outcome, Updater

REAL, FAKE = 0, 1
UNWEIGHTED = ("real", "fake", "adversarial")
NEARLY_SHUT = -4  # the logit of a gate that lets 2% through


class Objectives:
    def __init__(self, networks: Networks, updater: Updater, settings: Settings) -> None:
        self.networks, self.updater = networks, updater
        self.weights, self.chance = settings.loss, settings.train.augment
        self._weight_of: dict[str, float] = dict.fromkeys(UNWEIGHTED, 1) | self.weights.model_dump()
        hardware = updater.hardware
        self._own = own_functions(settings.custom.losses, self._weight_of, hardware.device, hardware.dtype)
        self._weight_of |= {name: loss.weight for name, loss in self._own.items()}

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
            losses["classify"] = self._misread(real_heads, batch.source_label).mean()
        return self._total(losses, r1=r1_times), losses

    def generator(self, batch: Batch, fake: Translation, step: int, *, train_encoder: bool = True) -> Outcome:
        networks, weights, target = self.networks, self.weights, batch.target_label
        heads = networks.discriminator.all_heads(self._shown(batch, fake.image, FAKE))
        found_style = only_edited(networks.style_encoder(fake.image, target), networks, batch)
        losses = {
            "adversarial": _over_groups(F.softplus(-networks.discriminator.pick(heads, target)), batch),
            "style": F.l1_loss(found_style, fake.style),
            "diversity": F.l1_loss(fake.image, fake.restyled(fake.styler, 1)),
        }
        if weights.cycle and (step - 1) % weights.cycle_every == 0:
            losses["cycle"] = self._way_back(batch, fake.image, train_encoder)
        if weights.content:
            losses["content"] = self._beyond_slack(batch, fake.image)
        if weights.classify:
            losses["classify"] = _over_groups(self._misread(heads, target), batch)
        if weights.gate and fake.drawing.gate is not None:
            losses["gate"] = F.softplus(NEARLY_SHUT - fake.drawing.gate).mean()
        losses |= self._own_losses(batch, fake, step)
        fading = max(0, 1 - (step - 1) / weights.diversity_steps)
        return self._total(losses, diversity=-fading, cycle=weights.cycle_every), losses

    def _total(self, losses: Losses, **factors: float) -> Tensor:
        """Each loss at the weight that has its name, and times its factor."""
        terms = (self._weight_of[name] * factors.get(name, 1) * loss for name, loss in losses.items())
        return torch.stack(list(terms)).sum()

    def _own_losses(self, batch: Batch, fake: Translation, step: int) -> Losses:
        offered = {
            "reference": batch.references[:, 0],
            "style": fake.style,
            "source_label": batch.source_label,
            "target_label": batch.target_label,
            "step": step,
        }
        return {
            name: loss.per_sample(fake.image, batch.source, **offered).mean()
            for name, loss in self._own.items()
        }

    def _shown(self, batch: Batch, images: Tensor, kind: int) -> Tensor:
        masks = self.networks.shape.model.edits_masks
        return augment(images, batch.augments[:, kind], self.chance, recolour=not masks)

    def _way_back(self, batch: Batch, fake: Tensor, train_encoder: bool) -> Tensor:
        networks, model = self.networks, self.networks.shape.model
        with torch.set_grad_enabled(train_encoder):
            own_style = networks.style_encoder(batch.source, batch.source_label)
        # Else the edit would leave traces of what it removes, to find its way back by.
        start = fake.detach() if model.blend else fake
        back = networks.generator(start, only_edited(own_style, networks, batch), batch.mask)
        return (mask_distance if model.edits_masks else F.l1_loss)(back, batch.source)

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


def _over_groups(losses: Tensor, batch: Batch) -> Tensor:
    """Half the mean over all groups and half over the edited ones, which many groups would drown."""
    if batch.edited is None:
        return losses.mean()
    return (losses.mean() + ((losses * batch.edited).sum(1) / batch.edited.sum(1)).mean()) / 2
