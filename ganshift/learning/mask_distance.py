"""How far predicted classes are from a true mask."""

from torch import Tensor

LEAST_PROBABILITY = 1e-12  # a larger one would end the gradient of a class that has fallen behind


def mask_distance(probabilities: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy with a one-hot `mask`, and a Dice loss, in which small classes count in full."""
    cross_entropy = -((probabilities * mask).sum(1) + LEAST_PROBABILITY).log().mean()
    overlap, sizes = (probabilities * mask).sum((2, 3)), (probabilities + mask).sum((2, 3))
    present = mask.amax((2, 3))  # counting absent classes would teach it never to find a rare one
    return cross_entropy + (((1 - 2 * overlap / (sizes + 1)) * present).sum(1) / present.sum(1)).mean()
