"""Whether the discriminator has learnt its training images by heart."""

import numpy as np
import torch
from torch import Tensor

from ganshift.datasets.dataset import Dataset, Images
from ganshift.inference.translator import Translator
from ganshift.misc.shares import in_parts
from ganshift.models.networks import Networks

FEWEST_HELD_OUT = 20
MOST_VALUES, MOST_IMAGES, IMAGES_AT_ONCE = 12, 50, 8


@torch.no_grad()
def overfit_share(networks: Networks, dataset: Dataset, translator: Translator) -> float | None:
    """How often a training image gets a higher logit than a held-out one. A half is healthy."""
    if len(dataset.held_out) < FEWEST_HELD_OUT or not hasattr(networks, "discriminator"):
        return None

    def logits(images: Images, indices: np.ndarray) -> Tensor:
        found = []
        for part in in_parts(indices[:MOST_IMAGES], IMAGES_AT_ONCE):
            labels = translator.hardware.upload(torch.from_numpy(images.labels[part]))
            with torch.compiler.set_stance("force_eager"):
                found.append(networks.discriminator(translator.encode(images.pixels(part)), labels))
        return torch.cat(found).mean(1)

    shares = []
    networks.eval()  # in training, a spectral norm moves with every pass
    for target in dataset.groups.each_target()[:MOST_VALUES]:
        seen, unseen = (logits(each, each.having(target)) for each in (dataset.train, dataset.held_out))
        shares.append(float(torch.sign(seen[:, None] - unseen).mean() + 1) / 2)
    networks.train()
    return sum(shares) / len(shares)
