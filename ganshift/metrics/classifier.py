"""The small classifier: training it, and the scores that rest on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.dataset import Dataset, Images
from ganshift.datasets.opening import open_dataset
from ganshift.datasets.sampler import Sampler
from ganshift.datasets.splitting import Split
from ganshift.inference.translator import Translator
from ganshift.media.images import to_tensor
from ganshift.metrics.distances import pixel_distances
from ganshift.metrics.features import (
    FeatureCache,
    ImageSet,
    classifier_extractor,
    lpips_distance,
    named_extractor,
)
from ganshift.metrics.scorer import KINDS, Protocol, Scorer
from ganshift.metrics.table import Accuracy, Content, Distances, Diversity, Metric, PerImage, Report
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder, digest
from ganshift.misc.sizes import in_parts
from ganshift.models.classifier import SIDE, Classifier, stored_classifier
from ganshift.runtime.custom_functions import CustomFunction, custom_functions
from ganshift.runtime.distributed import ProcessGroup
from ganshift.storage.tensor_file import DamagedFile, Stored, read_tensor_file, write_tensor_file

RECIPE_VERSION = 1  # raise it when the same images would train other weights
SEED = 20_200_614
BATCH, MOST_STEPS, MOST_EPOCHS = 32, 500, 40
LEARNING_RATE = 4e-3
LARGEST_SHIFT = 2
MOST_CHECKED, WEAKEST = 2000, 0.8
DOUBLE_PAIRS, DOUBLE_SOURCES, DOUBLES_AT_ONCE = 6, 100, 8
SCORES = (
    *("frechet", "fid", "kid", "kid_error", "precision", "density", "recall", "coverage", "accuracy", "f1"),
    *("average_precision", "diversity", "diversity_l1", "lpips", "content_l1", "content_ratio", "spread"),
    *("samples", "group", "kept", "others_kept"),
)
FLATTERING = "The scores come from the run's own classifier and can flatter, since a tint fools it."


class ClassifierScores:
    """By StarGAN v2's protocol: each source goes to each other value, in several styles of both kinds."""

    def __init__(
        self,
        classifier: Classifier,
        dataset: Dataset,
        settings: Settings,
        protocol: Protocol,
        device: torch.device,
        group: ProcessGroup,
        *,
        quiet: bool = False,
    ) -> None:
        self._classifier, self._own = classifier, classifier_extractor(classifier.to(device))
        own = uses_own_features(settings)
        self.extractor = self._own if own else named_extractor(settings.eval.features, device)
        channels = 1 if settings.data.channels == 1 and not dataset.held_out.colouring else 3
        metrics: list[Metric] = [
            Distances(self.extractor),
            Diversity("diversity_l1", pixel_distances),
            *([Diversity("lpips", lpips_distance(device))] if settings.eval.lpips else []),
            Content(),
            Accuracy(self._own, classifier.probabilities, dataset.groups),
        ]
        custom = custom_functions(settings.custom.metrics, SCORES, device, torch.float32)
        metrics += [PerImage(name, partial(_call, each, channels, device)) for name, each in custom.items()]
        cache = FeatureCache(cache_folder(settings.run.cache_dir), group)
        self.scorer = Scorer(dataset, metrics, protocol, cache, quiet)

    def report(self, translator: Translator) -> Report:
        """Every worker must call it, and each gets the same."""
        scorer, protocol, accuracy = self.scorer, self.scorer.protocol, self._accuracy
        report = {
            "features": self.extractor.described(),
            "protocol": {"styles": protocol.styles, "seed": protocol.seed},
            "classifier_accuracy": accuracy,
            **{kind: scorer.score(translator, kind) for kind in KINDS},
        }
        images, group = scorer.dataset.held_out, scorer.cache.group
        both = double_accuracy(translator, self._classifier, images, protocol.sources, protocol.seed, group)
        if both is not None:
            report["double_accuracy"] = both
        if accuracy < WEAKEST:
            scorer.notes.append(
                f"The classifier gets only {accuracy:.0%} of real images right. Trust it little."
            )
        return group.from_rank_zero(lambda: report)

    @cached_property
    def _accuracy(self) -> float:
        """On real images, and averaged over values, so that a rare one counts as much as a common one."""
        dataset, fractions = self.scorer.dataset, []
        for target in dataset.groups.each_target():
            ((group, value),) = target.items()
            images = ImageSet.of(dataset.held_out, dataset.held_out.having(target)[:MOST_CHECKED])
            probabilities = self._classifier.probabilities(self.scorer.cache.features(self._own, images))
            fractions.append(
                float((self._classifier.labels(probabilities)[:, group] == value).double().mean())
            )
        return fmean(fractions)


def uses_own_features(settings: Settings) -> bool:
    return settings.eval.features.lower() == "classifier"


def _call(function: CustomFunction, channels: int, device: torch.device, *pixels: Tensor) -> Tensor:
    return function.per_sample(*(to_tensor(each.to(device), channels) for each in pixels)).float().cpu()


def double_accuracy(
    translator: Translator, classifier: Classifier, images: Images, most: int, seed: int, group: ProcessGroup
) -> float | None:
    """How often two edits at once both succeed. Each can work alone and still undo the other."""
    sizes = translator.groups.sizes
    if not (pairs := list(combinations(range(len(sizes)), 2))):
        return None

    def successes(task: tuple[tuple[int, int], np.ndarray]) -> list[float]:
        pair, indices = task
        wanted = (images.labels[indices] + 1) % sizes
        styles = [
            translator.random_style({each: int(label[each]) for each in pair}, seed, int(index)).vector
            for index, label in zip(indices, wanted, strict=True)
        ]
        (outputs,) = translator.translate_pixels(images.pixels(indices), [torch.stack(styles)])
        found = classifier.labels(classifier.read(outputs)[1]).numpy()
        return (found == wanted)[:, pair].all(1).tolist()

    parts = in_parts(np.arange(min(len(images), most, DOUBLE_SOURCES)), DOUBLES_AT_ONCE)
    tasks = [(pair, part) for pair in pairs[:: math.ceil(len(pairs) / DOUBLE_PAIRS)] for part in parts]
    return fmean(each for part in group.map(successes, tasks) for each in part)


def dataset_classifier(
    settings: Settings, *, of_masks: bool = False, earlier: Split | None = None
) -> Classifier:
    """Trained on all training images at its own size, whatever the run uses, so that runs can be compared."""
    small = settings.replace({"data.image_size": SIDE, "data.sampled": 100})
    dataset = open_dataset(small, quietly=True, earlier=earlier and replace(earlier, cut_by=None))
    images, sizes = (dataset.of_masks() if of_masks else dataset).train, dataset.groups.sizes
    key = (RECIPE_VERSION, sizes, images.contents(images.rows), images.labels.tolist())
    path = cache_folder(settings.run.cache_dir) / "classifiers" / f"{digest(key)}.safetensors"
    with suppress(FileNotFoundError, DamagedFile):
        if found := stored_classifier(read_tensor_file(path).tensors, sizes):
            return found
    log.info("Training a small classifier of the real images, for the scores. This is done once.")
    with _repeatable():
        classifier = _train(images, sizes)
    write_tensor_file(path, "classifier", Stored({}, classifier.tensors()))
    return classifier


@contextmanager
def _repeatable() -> Iterator[None]:
    """The number of threads changes the rounding, and launchers change the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(SEED)
            yield
    finally:
        torch.set_num_threads(threads)


def _train(images: Images, sizes: list[int]) -> Classifier:
    def examples(step: int) -> tuple[Tensor, Tensor]:
        chosen = sampler.draw(step, range(BATCH)).images[:, 0]
        return images.pixels(chosen), torch.from_numpy(images.labels[chosen])

    classifier, sampler = Classifier(sizes), Sampler(images.labels, SEED, latent_dim=0)
    steps = min(MOST_STEPS * min(len(sizes), 2), max(20, MOST_EPOCHS * len(images) // BATCH))
    optimiser = torch.optim.AdamW(classifier.parameters(), LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.15)
    for step in range(steps):
        pixels, labels = examples(step)
        shifts = torch.randint(-LARGEST_SHIFT, LARGEST_SHIFT + 1, (2,)).tolist()
        _, logits = classifier(to_tensor(pixels.roll(shifts, (1, 2)), 3))
        optimiser.zero_grad()
        torch.stack(list(map(F.cross_entropy, logits.split(sizes, 1), labels.T))).sum().backward()
        optimiser.step()
        schedule.step()

    classifier.eval()
    features = torch.cat([classifier.features(examples(step)[0]) for step in range(min(steps, 30))])
    std = features.std(0)
    # The floor keeps a feature that real images never move from deciding every distance.
    classifier.centre, classifier.spread = features.mean(0), std.clamp(min=float(std.median()) / 4 + 1e-6)
    return classifier
