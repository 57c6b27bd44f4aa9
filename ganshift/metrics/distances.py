"""The formulas that compare sets of features. Memory grows with the sets, and not with their product."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

NEIGHBOURS = 5
PAIRS_AT_ONCE = 2**19
FEWEST, FEWEST_FOR_KID = 20, 8

Scores = dict[str, float | None]


def compare(real: Tensor, fake: Tensor, repeats: int, note: Callable[[str], None]) -> Scores:
    """Every distance that the sample sizes can support. `note` hears of the others."""
    real, fake = real.double(), fake.double()
    scores: Scores = dict.fromkeys(
        ("frechet", "kid", "kid_error", "precision", "recall", "density", "coverage")
    )

    def enough(name: str, originals: int, images: int = 0) -> bool:
        """Several outputs of one source count as one original."""
        images = max(images, originals)
        if min(len(real), len(fake)) >= images and len(fake) // repeats >= originals:
            return True
        sources = f", from {originals} sources" if repeats > 1 else ""
        note(f"Too few images for {name}: it needs {images} real and {images} generated ones{sources}.")
        return False

    # With no more images than features, a covariance lacks whole directions.
    if enough("the Fréchet distance", FEWEST, images=real.shape[1] + 1):
        scores["frechet"] = frechet_distance(real, fake)
    if enough("the kernel distance", FEWEST_FOR_KID):
        scores["kid"], scores["kid_error"] = kernel_distance(real, fake, repeats)
    if enough("precision, recall, density and coverage", FEWEST):
        scores |= neighbourhood_scores(real, fake)
    return scores


def frechet_distance(real: Tensor, fake: Tensor) -> float:
    """Each covariance is RᵀR, so that no matrix needs a root, and few images need only a small one."""
    first, second = (
        torch.linalg.qr(each - each.mean(0), "r").R / math.sqrt(len(each) - 1) for each in (real, fake)
    )
    overlap = torch.linalg.svdvals(first @ second.T).sum()
    traces = first.square().sum() + second.square().sum()
    return float((real.mean(0) - fake.mean(0)).square().sum() + traces - 2 * overlap)


def kernel_distance(real: Tensor, fake: Tensor, repeats: int = 1) -> tuple[float, float]:
    """KID (Bińkowski et al. 2018) over all samples, and its standard error.

    Each run of `repeats` fakes comes from one source, and counts as one sample in the error.
    """

    def mean_kernel(rows: Tensor, columns: Tensor) -> Tensor:
        width = rows.shape[1]
        sums = _per_row(rows, columns, lambda part: (part @ columns.T / width + 1).pow(3).sum(1))
        if rows is not columns:
            return sums / len(columns)
        return (sums - (rows.square().mean(1) + 1).pow(3)) / (len(rows) - 1)

    by_real = mean_kernel(real, real) - mean_kernel(real, fake)
    by_source = (mean_kernel(fake, fake) - mean_kernel(fake, real)).view(-1, repeats).mean(1)
    distance = float(by_real.mean() + by_source.mean())
    return distance, 2 * math.sqrt(by_real.var() / len(by_real) + by_source.var() / len(by_source))


def neighbourhood_scores(real: Tensor, fake: Tensor) -> dict[str, float]:
    """Precision and recall (Kynkäänniemi et al. 2019), density and coverage (Naeem et al. 2020)."""

    def radii(points: Tensor) -> Tensor:
        def radius(part: Tensor) -> Tensor:
            return torch.cdist(part, points).topk(NEIGHBOURS + 1, largest=False).values[:, -1]

        return _per_row(points, points, radius)

    fake_radii = radii(fake)
    real_balls_around = torch.zeros(len(fake))
    recalled = covered = 0
    for part, real_radii in zip(_parts(real, fake), _parts(radii(real), fake), strict=True):
        distances = torch.cdist(part, fake)
        inside = distances < real_radii[:, None]
        real_balls_around += inside.sum(0)
        covered += int(inside.any(1).sum())
        recalled += int((distances < fake_radii).any(1).sum())
    return {
        "precision": int((real_balls_around > 0).sum()) / len(fake),
        "recall": recalled / len(real),
        "density": float(real_balls_around.double().mean()) / NEIGHBOURS,
        "coverage": covered / len(real),
    }


def _parts(rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    return rows.split(max(1, PAIRS_AT_ONCE // len(columns)))


def _per_row(rows: Tensor, columns: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
    """Into one tensor: small results kept between large temporaries stop malloc from reusing those."""
    results = rows.new_empty(len(rows))
    for part, place in zip(_parts(rows, columns), _parts(results, columns), strict=True):
        place.copy_(work(part))
    return results


def cosine_distances(first: Tensor, second: Tensor) -> Tensor:
    """Of each row to its counterpart."""
    return 1 - torch.cosine_similarity(first.double(), second.double())


def pixel_distances(first: Tensor, second: Tensor) -> Tensor:
    """Of each image of bytes to its counterpart, with white at 1."""
    return (torch.maximum(first, second) - torch.minimum(first, second)).float().mean((-3, -2, -1)) / 255


def f1_score(on_positives: Tensor, on_negatives: Tensor) -> float:
    """Both say, per image, whether a classifier found the value."""
    found, wrongly_found = int(on_positives.sum()), int(on_negatives.sum())
    return 2 * found / (len(on_positives) + found + wrongly_found)


def average_precision(positives: Tensor, negatives: Tensor) -> float:
    """Both hold the value's probability per image. Tied images share one threshold."""

    def at_least(scores: Tensor) -> Tensor:
        return len(scores) - torch.searchsorted(scores.sort().values, positives.contiguous()).double()

    return float((at_least(positives) / (at_least(positives) + at_least(negatives))).mean())
