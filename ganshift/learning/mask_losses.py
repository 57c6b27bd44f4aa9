"""What the segmenter, the painter and its critic minimise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import LossSettings
from ganshift.learning.batch import Batch
from ganshift.learning.updater import Outcome
from ganshift.models.networks import Networks

LEAST_CHANCE = 1e-12  # a larger one would end the gradient of a class that has fallen behind


def mask_distance(chances: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy with a one-hot `mask`, and a Dice loss, in which small classes count in full."""
    cross_entropy = -((chances * mask).sum(1) + LEAST_CHANCE).log().mean()
    overlap, sizes = (chances * mask).sum((2, 3)), (chances + mask).sum((2, 3))
    present = mask.amax((2, 3))  # counting absent classes would teach it never to find a rare one
    return cross_entropy + (((1 - 2 * overlap / (sizes + 1)) * present).sum(1) / present.sum(1)).mean()


def segmenter_loss(networks: Networks, batch: Batch) -> Outcome:
    photo, mask = _pair(batch)
    loss = mask_distance(networks.segmenter(photo).to(mask.dtype).softmax(1), mask)
    return loss, {"segmentation": loss}


def critic_loss(networks: Networks, batch: Batch) -> Outcome:
    photo, mask = _pair(batch)
    with torch.no_grad():
        painted = networks.painter(mask, networks.painter.read_styles(photo, mask))
    real, fake = networks.paint_critic(torch.cat([photo, painted]), torch.cat([mask, mask]))[-1].chunk(2)
    losses = {"critic_real": F.softplus(-real).mean(), "critic_fake": F.softplus(fake).mean()}
    return losses["critic_real"] + losses["critic_fake"], losses


def painter_loss(networks: Networks, batch: Batch, weights: LossSettings) -> Outcome:
    photo, mask = _pair(batch)
    styles = networks.painter.read_styles(photo, mask)
    painted = networks.painter(mask, styles)
    *features, logits = networks.paint_critic(painted, mask)
    with torch.no_grad():
        *wanted, _ = networks.paint_critic(photo, mask)
    painting = F.l1_loss(painted, photo)
    matching = torch.stack(list(map(F.l1_loss, features, wanted))).mean()
    realism, coverage = F.softplus(-logits).mean(), _coverage(networks, batch.codes, styles.detach(), mask)
    losses = {"painting": painting, "matching": matching, "realism": realism, "coverage": coverage}
    return weights.painting * (2 * painting + matching) + realism + coverage, losses


def _coverage(networks: Networks, codes: Tensor, styles: Tensor, mask: Tensor) -> Tensor:
    """How far each real style is from the nearest of some random ones (Li and Malik 2018).

    This spreads the random styles over the real ones, with no image painted.
    """
    many = torch.cat([codes.roll(shift, 2) for shift in range(codes.shape[2])], 1)
    distances = (networks.painter.mapping(many) - styles[:, None]).square().mean(3).amin(1)
    return (distances * mask.amax((2, 3))).mean()


def _pair(batch: Batch) -> tuple[Tensor, Tensor]:
    assert batch.photo is not None
    assert batch.mask is not None
    return batch.photo, batch.mask
