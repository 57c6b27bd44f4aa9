"""The ways in which a translator commonly fails, in plain words."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ganshift.datasets.dataset import Dataset, Images
from ganshift.inference.translator import Translator
from ganshift.labels.groups import Target
from ganshift.metrics.distances import Scores, pixel_distances
from ganshift.metrics.scorer import Protocol, edits_to_score
from ganshift.metrics.table import Report
from ganshift.misc.sizes import in_parts
from ganshift.models.networks import Networks

COLLAPSED_VARIETY, COMPARED = 0.2, 8
COPYING_RATIO, COPYING_ACCURACY = 0.5, 0.5
IGNORING_RATIO = 0.99
LEAST_GAP_CLOSED, MOST_STRUCTURE_LOST, VISIBLE_CHANGE = 0.1, 0.95, 0.02
OVERFIT_FRACTION, FEWEST_HELD_OUT = 0.75, 20
MOST_VALUES, MOST_IMAGES, IMAGES_AT_ONCE = 12, 50, 8

COLLAPSE = (
    "{edit}: the model has collapsed, and gives nearly one picture for all inputs. It cannot be the best. "
    "Try a lower --lr, a larger --batch_size, or in the recipe fast --set loss.r1=10."
)
COPYING = (
    "The outputs copy their inputs and seldom reach the target. "
    "Train for longer, or try a lower loss.content, or in the recipe fast a higher loss.classify."
)
IGNORING = (
    "The outputs ignore their inputs: each is as close to any other source as to its own. "
    "Try a higher loss.content with --set."
)
OVERFITTING = (
    "The discriminator overfits: it tells its training images from held-out ones. "
    "Add images, or in the recipe fast try train.augment=0.4. best.safetensors keeps the best model so far."
)


def find_collapse(translator: Translator, dataset: Dataset, protocol: Protocol) -> list[str]:
    """In one style, since styles that differ would hide it. Three images of each value are enough.

    The outputs must vary far less than both the sources and the target: nights rightly vary less than days.
    """

    def some(target: Target) -> Tensor:
        sides = [each.pixels(each.having(target)[:COMPARED]) for each in (dataset.held_out, dataset.train)]
        return torch.cat(sides)[:COMPARED]

    def variety(pixels: Tensor) -> float:
        return float(pixel_distances(pixels, pixels.roll(1, 0)).mean())

    found = []
    for edit in edits_to_score(translator.arch, protocol.most_pairs):
        sources, target = some({edit.group: edit.source}), {edit.group: edit.target}
        style, batches = translator.typical_style(target).vector, sources.split(protocol.batch_size)
        outputs = [next(translator.translate_pixels(each, [style.expand(len(each), -1)])) for each in batches]
        real = min(variety(translator.as_seen(each)) for each in (sources, some(target)))
        if variety(torch.cat(outputs)) < COLLAPSED_VARIETY * real:
            found.append(COLLAPSE.format(edit=edit.name(dataset.groups)))
    return found


def diagnose_gap(pairs: dict[str, Report]) -> list[str]:
    """From the scores in DINOv2's features, for each direction."""
    found = []
    for way, scores in pairs.items():
        if (closed := scores.get("gap_closed")) is None:
            continue
        if scores["structure_lost"] > MOST_STRUCTURE_LOST and "partner_distance" not in scores:
            found.append(f"{way}: little of the input is left in the output. Raise loss.content with --set.")
        elif closed < LEAST_GAP_CLOSED and scores["content_l1"] < VISIBLE_CHANGE:
            found.append(f"{way}: the model copies its input. Train for longer, or lower loss.content.")
        elif closed < LEAST_GAP_CLOSED:
            found.append(
                f"{way}: the model only tints or smudges its input, which looks no more like the target "
                "than before. Train for longer. If the recipe is not photo, pass --recipe photo --restart."
            )
    return found


def diagnose_content(scores: Scores) -> list[str]:
    """From the classifier's scores, where there is nothing better."""
    if (ratio := scores["content_ratio"]) is None:
        return []
    if ratio < COPYING_RATIO and (scores["accuracy"] or 0) < COPYING_ACCURACY:
        return [COPYING]
    return [IGNORING] if ratio > IGNORING_RATIO else []


@torch.no_grad()
def overfit_fraction(networks: Networks, dataset: Dataset, translator: Translator) -> float | None:
    """How often the discriminator rates a training image above a held-out one. A half is healthy."""
    if len(dataset.held_out) < FEWEST_HELD_OUT or not hasattr(networks, "discriminator"):
        return None

    def logits(images: Images, indices: np.ndarray) -> Tensor:
        found = []
        for part in in_parts(indices[:MOST_IMAGES], IMAGES_AT_ONCE):
            labels = translator.hardware.upload(torch.from_numpy(images.labels[part]))
            with torch.compiler.set_stance("force_eager"):
                found.append(networks.discriminator(translator.encode(images.pixels(part)), labels))
        return torch.cat(found).mean(1)

    fractions = []
    networks.eval()  # in training, a spectral norm moves with every pass
    for target in dataset.groups.each_target()[:MOST_VALUES]:
        seen, unseen = (logits(each, each.having(target)) for each in (dataset.train, dataset.held_out))
        fractions.append(float(torch.sign(seen[:, None] - unseen).mean() + 1) / 2)
    networks.train()
    return fmean(fractions)
