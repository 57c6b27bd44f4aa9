"""The ways in which a translator commonly fails, in plain words."""

from ganshift.metrics.distances import Scores
from ganshift.metrics.scoring import Report

COLLAPSED_SPREAD = 0.15
COPYING_RATIO, COPYING_ACCURACY = 0.5, 0.5
IGNORING_RATIO = 0.99
OVERFIT_SHARE = 0.75
LEAST_GAP_CLOSED, MOST_STRUCTURE_LOST, VISIBLE_CHANGE = 0.1, 0.95, 0.02

COLLAPSE = (
    "The outputs have collapsed to nearly one image per domain. "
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
FLATTERING = "The scores come from the run's own classifier and can flatter, since a tint fools it."


def diagnose_gap(judged: Report) -> list[str]:
    """From the judge's scores, for each direction."""
    found = []
    for way, scores in judged["pairs"].items():
        closed, lost = scores["gap_closed"], scores["structure_lost"]
        if lost > MOST_STRUCTURE_LOST and "partner_distance" not in scores:
            found.append(f"{way}: little of the input is left in the output. Raise loss.content with --set.")
        elif closed < LEAST_GAP_CLOSED and scores["change"] < VISIBLE_CHANGE:
            found.append(f"{way}: the model copies its input. Train for longer, or lower loss.content.")
        elif closed < LEAST_GAP_CLOSED:
            found.append(
                f"{way}: the model only tints or smudges its input, which looks no more like the target "
                "than before. Train for longer. If the recipe is not photo, pass --recipe photo --restart."
            )
    return found


def diagnose(scores: Scores, *, judged: bool = False) -> list[str]:
    """Where the outputs are `judged`, that verdict replaces the classifier's."""
    spread, ratio, accuracy = scores["spread"], scores["content_ratio"], scores["accuracy"] or 0
    if spread is None or ratio is None:
        return []
    if spread < COLLAPSED_SPREAD:
        return [COLLAPSE]
    if judged:
        return []
    if ratio < COPYING_RATIO and accuracy < COPYING_ACCURACY:
        return [COPYING]
    return [IGNORING] if ratio > IGNORING_RATIO else []
