"""Training the classifier. It depends on the images alone, so that runs on them can be compared."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.config import Settings
from ganshift.datasets.dataset import Images
from ganshift.datasets.opening import open_dataset
from ganshift.datasets.sampler import Sampler
from ganshift.datasets.splitting import Split
from ganshift.media.images import to_tensor
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder, digest
from ganshift.models.classifier import SIDE, Classifier, stored_classifier
from ganshift.storage.tensor_file import DamagedFile, Stored, read_tensor_file, write_tensor_file

RECIPE_VERSION = 1  # raise it when the same images would train other weights
SEED = 20_200_614
BATCH, MOST_STEPS, MOST_EPOCHS = 32, 500, 40
LEARNING_RATE = 4e-3
LARGEST_SHIFT = 2

Examples = Callable[[int], tuple[Tensor, Tensor]]
"""Gives a step's pixels and labels."""


def dataset_classifier(
    settings: Settings, *, of_masks: bool = False, earlier: Split | None = None
) -> Classifier:
    """Trained on all training images at its own size, whatever the run uses."""
    small = settings.replace({"data.image_size": SIDE, "data.sampled": 100})
    dataset = open_dataset(small, quietly=True, earlier=earlier)
    images = (dataset.of_masks() if of_masks else dataset).train
    return classifier_of(images, dataset.groups.sizes, cache_folder(settings.run.cache_dir))


def classifier_of(images: Images, sizes: list[int], home: Path) -> Classifier:
    sampler = Sampler(images.labels, SEED, latent_dim=0)

    def examples(step: int) -> tuple[Tensor, Tensor]:
        chosen = sampler.draw(step, range(BATCH)).images[:, 0]
        return images.pixels(chosen), torch.from_numpy(images.labels[chosen])

    return _cached(images, sizes, examples, home)


def rotation_classifier(images: Images, home: Path) -> Classifier:
    """For images without labels: it learns which way up they are (Gidaris et al. 2018)."""

    def examples(step: int) -> tuple[Tensor, Tensor]:
        chosen = images.pixels(np.random.default_rng([SEED, step]).integers(len(images), size=BATCH))
        turned = [part.rot90(turns, (1, 2)) for turns, part in enumerate(chosen.chunk(4))]
        return torch.cat(turned), torch.arange(4).repeat_interleave(BATCH // 4)[:, None]

    return _cached(images, [4], examples, home)


def _cached(images: Images, sizes: list[int], examples: Examples, home: Path) -> Classifier:
    key = (RECIPE_VERSION, sizes, images.contents(images.rows), images.labels.tolist())
    path = home / "classifiers" / f"{digest(key)}.safetensors"
    with suppress(FileNotFoundError, DamagedFile):
        if found := stored_classifier(read_tensor_file(path).tensors, sizes):
            return found
    log.info("Training a small classifier of the real images, for the scores. This is done once.")
    most_steps = MOST_STEPS * min(len(sizes), 2)
    with _repeatable():
        classifier = _train(sizes, examples, min(most_steps, max(20, MOST_EPOCHS * len(images) // BATCH)))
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


def _train(sizes: list[int], examples: Examples, steps: int) -> Classifier:
    classifier = Classifier(sizes)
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
    features = torch.cat([classifier.read(examples(step)[0])[0] for step in range(min(steps, 30))])
    spread = features.std(0)
    # The floor keeps a feature that real images never move from deciding every distance.
    classifier.centre, classifier.spread = (
        features.mean(0),
        spread.clamp(min=float(spread.median()) / 4 + 1e-6),
    )
    return classifier
