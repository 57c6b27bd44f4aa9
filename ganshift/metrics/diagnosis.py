"""The ways in which a translator commonly fails, in plain words."""

from ganshift.metrics.distances import Scores

COLLAPSED_SPREAD = 0.15
COPYING_RATIO, COPYING_ACCURACY = 0.5, 0.5
IGNORING_RATIO = 0.99
OVERFIT_SHARE = 0.75

COLLAPSE = (
    "The outputs have collapsed to nearly one image per domain. "
    "Try a lower --lr, a larger --batch_size, or --set loss.r1=10."
)
COPYING = (
    "The outputs copy their inputs and seldom reach the target. "
    "Train for longer, or try a lower loss.content or a higher loss.classify with --set."
)
IGNORING = (
    "The outputs ignore their inputs: each is as close to any other source as to its own. "
    "Try a higher loss.content with --set."
)
OVERFITTING = (
    "The discriminator overfits: it tells its training images from held-out ones. "
    "Add images, and see that train.augment is about 0.4. best.safetensors keeps the best model so far."
)


def diagnose(scores: Scores) -> list[str]:
    spread, ratio, accuracy = scores["spread"], scores["content_ratio"], scores["accuracy"] or 0
    if spread is None or ratio is None:
        return []
    if spread < COLLAPSED_SPREAD:
        return [COLLAPSE]
    if ratio < COPYING_RATIO and accuracy < COPYING_ACCURACY:
        return [COPYING]
    return [IGNORING] if ratio > IGNORING_RATIO else []
