"""Ridge regression from images' features to their values, where features far outnumber images."""

import torch
import torch.nn.functional as F
from torch import Tensor

RIDGE = 1.5  # times the mean squared length of an image's features
FREE_BIAS = 1000


def ridge_weights(features: Tensor, values: Tensor, count: int) -> Tensor:
    """For each of `count` values, in the shape of one image's features."""
    deviations = (features - features.mean(0)).flatten(1)
    duals = _inverse(deviations) @ F.one_hot(values.cpu(), count).double()
    return (duals.T.to(deviations) @ deviations).view(count, *features.shape[1:])


def left_out_error(features: Tensor, values: Tensor) -> float:
    """The squared error on each image of a fit to all the others, as a share of that of guessing the mean."""
    inverse, truth = _inverse((features - features.mean(0)).flatten(1)), F.one_hot(values.cpu()).double()
    return float(
        (inverse @ truth / inverse.diag()[:, None]).square().mean() / truth.var(0, correction=0).mean()
    )


def _inverse(deviations: Tensor) -> Tensor:
    """Of the images' Gram matrix, with the ridge and a bias."""
    gram = (deviations @ deviations.T).cpu().double()
    scale = gram.diag().mean() + 1e-6
    return torch.linalg.inv(gram + scale * (RIDGE * torch.eye(len(gram)) + FREE_BIAS))
