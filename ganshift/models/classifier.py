"""A small classifier of real images. It scores the GAN, which never learns from it."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.media.images import square, to_tensor
from ganshift.misc.sizes import CLASSIFIER_SIDE

SIDE = CLASSIFIER_SIDE
WIDTHS = (3, 16, 32, 64)
HIDDEN = 32
FEATURES = sum(WIDTHS[1:]) + HIDDEN
PREFIX = "classifier."


class Classifier(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, sizes: list[int]) -> None:
        """`sizes` is the number of values in each group."""
        super().__init__()
        self.sizes = sizes
        self.stages = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(*pair, 3, padding=1, bias=False),
                nn.BatchNorm2d(pair[1]),
                nn.ReLU(),
                nn.MaxPool2d(2),
            )
            for pair in pairwise(WIDTHS)
        )
        self.hidden = nn.Linear(WIDTHS[-1] * (SIDE >> len(self.stages)) ** 2, HIDDEN)
        self.heads = nn.Linear(HIDDEN, sum(sizes))
        self.register_buffer("centre", torch.zeros(FEATURES))
        self.register_buffer("spread", torch.ones(FEATURES))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits. Early stages add colour and texture, which the label alone may not need."""
        features = []
        for stage in self.stages:
            images = stage(images)
            features.append(images.mean((2, 3)))
        features.append(self.hidden(images.flatten(1)))
        return (torch.cat(features, 1) - self.centre) / self.spread, self.heads(F.relu(features[-1]))

    @torch.no_grad()
    def features(self, pixels: Tensor) -> Tensor:
        """Of (n, height, width, 3) bytes."""
        return self(square(to_tensor(pixels.to(self.centre.device), 3), SIDE))[0].cpu()

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        """Of each value, within its group."""
        hidden = (features.to(self.centre.device) * self.spread + self.centre)[:, -HIDDEN:]
        return torch.cat(
            [each.softmax(1) for each in self.heads(F.relu(hidden)).split(self.sizes, 1)], 1
        ).cpu()

    def read(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(pixels)
        return features, self.probabilities(features)

    def labels(self, probabilities: Tensor) -> Tensor:
        return torch.stack([each.argmax(1) for each in probabilities.split(self.sizes, 1)], 1)

    def tensors(self) -> dict[str, Tensor]:
        return self.state_dict(prefix=PREFIX)


def stored_classifier(tensors: dict[str, Tensor], sizes: list[int]) -> Classifier | None:
    own = {name.removeprefix(PREFIX): each for name, each in tensors.items() if name.startswith(PREFIX)}
    if not own:
        return None
    classifier = Classifier(sizes)
    classifier.load_state_dict(own)
    return classifier.eval()
