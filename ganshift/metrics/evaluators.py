"""The networks that score images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.dataset import Images
from ganshift.metrics.features import (
    IMAGES_AT_ONCE,
    Extractor,
    classifier_extractor,
    lpips_distance,
    pretrained_extractor,
)
from ganshift.misc.shares import in_parts
from ganshift.models.classifier import Classifier
from ganshift.runtime.custom_functions import CustomFunction, custom_functions

MOST_CHECKED = 2000
SCORES = (
    *("frechet", "fid", "kid", "kid_error", "precision", "density", "recall", "coverage", "accuracy", "f1"),
    *("average_precision", "diversity", "diversity_l1", "lpips", "content_l1", "content_ratio", "spread"),
    *("samples", "group", "kept", "others_kept"),
)


@dataclass(frozen=True)
class Evaluators:
    classifier: Classifier
    extractor: Extractor
    lpips: Callable[[Tensor, Tensor], Tensor] | None
    classifier_features: bool
    metrics: Mapping[str, CustomFunction]

    def read(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Features, and the classifier's probabilities."""
        features, probabilities = self.classifier.read(pixels)
        return (features if self.classifier_features else self.extractor(pixels)), probabilities

    def accuracy(self, images: Images) -> float:
        """Averaged over values, so that a rare one counts as much as a common one."""
        shares = []
        for group, size in enumerate(self.classifier.sizes):
            for value in range(size):
                indices = images.having({group: value})[:MOST_CHECKED]
                chunks = in_parts(indices, IMAGES_AT_ONCE)
                probabilities = torch.cat([self.classifier.read(images.pixels(each))[1] for each in chunks])
                shares.append(
                    float((self.classifier.labels(probabilities)[:, group] == value).double().mean())
                )
        return float(np.mean(shares))


def wants_classifier_features(settings: Settings) -> bool:
    return settings.eval.features.lower() == "classifier"


def make_evaluators(classifier: Classifier, settings: Settings, device: torch.device) -> Evaluators:
    classifier = classifier.to(device)
    own = wants_classifier_features(settings)
    extractor = (
        classifier_extractor(classifier) if own else pretrained_extractor(settings.eval.features, device)
    )
    metrics = custom_functions(settings.custom.metrics, SCORES, device, torch.float32)
    return Evaluators(
        classifier, extractor, lpips_distance(device) if settings.eval.lpips else None, own, metrics
    )
