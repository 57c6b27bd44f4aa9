"""Whether two edits at once both succeed. Each can work alone and still undo the other."""

import math
from itertools import combinations
from statistics import fmean

import numpy as np
import torch

from ganshift.datasets.dataset import Images
from ganshift.inference.translator import Translator
from ganshift.misc.shares import in_parts
from ganshift.models.classifier import Classifier
from ganshift.runtime.distributed import ProcessGroup

MOST_PAIRS, MOST_SOURCES, AT_ONCE = 6, 100, 8


def double_accuracy(
    translator: Translator, classifier: Classifier, images: Images, most: int, seed: int, group: ProcessGroup
) -> float | None:
    """Two groups go to their next values, in a random style. Every worker must call it."""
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

    parts = in_parts(np.arange(min(len(images), most, MOST_SOURCES)), AT_ONCE)
    tasks = [(pair, part) for pair in pairs[:: math.ceil(len(pairs) / MOST_PAIRS)] for part in parts]
    return fmean(each for part in group.map(successes, tasks) for each in part)
