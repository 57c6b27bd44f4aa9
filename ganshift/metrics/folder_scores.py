"""Scoring any folder of images against any other, so that other tools are judged on equal terms."""

from pathlib import Path

import numpy as np
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.dataset import Images
from ganshift.datasets.opening import open_unlabelled
from ganshift.metrics.classifiers import dataset_classifier, rotation_classifier
from ganshift.metrics.distances import compare
from ganshift.metrics.evaluators import wants_classifier_features
from ganshift.metrics.features import Extractor, cached_features, classifier_extractor, pretrained_extractor
from ganshift.metrics.scoring import Report
from ganshift.misc.files import cache_folder
from ganshift.misc.sizes import Size
from ganshift.models.classifier import SIDE
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import Model


def score_folders(
    real: Path, fake: Path, model: Model | None, settings: Settings, hardware: Hardware, group: ProcessGroup
) -> tuple[Report, Extractor]:
    """With a model, its classifier and image size are used, as for its own scores."""
    home = cache_folder(settings.run.cache_dir)
    if model:
        settings = model.data_settings(settings)
    extractor = _extractor(real, model, settings, hardware, group)
    size: Size = (extractor.side, extractor.side)
    if settings.has("data.image_size"):
        size = settings.data.image_size

    def features(images: Images) -> Tensor:
        return cached_features(
            extractor, images, np.arange(min(len(images), settings.eval.reals)), home, group
        )

    real_features, fake_features = (features(open_unlabelled(each, size, settings)) for each in (real, fake))
    notes: list[str] = []
    scores = compare(real_features, fake_features, 1, notes.append)
    samples = {"generated": len(fake_features), "real": len(real_features)}
    return {"image_size": size, "samples": samples, "scores": scores, "warnings": notes}, extractor


def _extractor(
    real: Path, model: Model | None, settings: Settings, hardware: Hardware, group: ProcessGroup
) -> Extractor:
    if not wants_classifier_features(settings):
        return pretrained_extractor(settings.eval.features, hardware.device)
    if model and model.classifier:
        return classifier_extractor(model.classifier)
    if settings.data.root or settings.data.builtin:
        return classifier_extractor(group.from_leader(lambda: dataset_classifier(settings)))
    images, home = open_unlabelled(real, (SIDE, SIDE), settings), cache_folder(settings.run.cache_dir)
    return classifier_extractor(
        group.from_leader(lambda: rotation_classifier(images, home)), "rotation classifier"
    )
