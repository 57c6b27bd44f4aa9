"""The distances against independent libraries, on the same features."""

import numpy as np
import pytest
import torch
from prdc import compute_prdc
from scipy.linalg import sqrtm
from sklearn import metrics
from torchmetrics.image.kid import poly_mmd

from ganshift.metrics.distances import average_precision, compare, f1_score, kernel_distance


def sample(count, shift=0.0, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(shift, 1, (count, 12)) @ (np.eye(12) + random.normal(0, 0.1, (12, 12)))


def scores_of(real, fake, notes=None):
    return compare(torch.from_numpy(real), torch.from_numpy(fake), 1, ([] if notes is None else notes).append)


@pytest.mark.parametrize("counts", [(600, 600), (300, 700)])
def test_distances_agree_with_other_libraries(counts, monkeypatch):
    monkeypatch.setattr("ganshift.metrics.distances.PAIRS_AT_ONCE", 50_000)
    real, fake = sample(counts[0]), sample(counts[1], 0.3, seed=1)
    first, second = np.cov(real.T), np.cov(fake.T)
    means = np.square(real.mean(0) - fake.mean(0)).sum()
    expected = {"frechet": means + np.trace(first + second - 2 * sqrtm(first @ second).real)}
    expected |= compute_prdc(real, fake, nearest_k=5)
    if len(real) == len(fake):  # torchmetrics takes equal sets only
        expected["kid"] = float(poly_mmd(torch.from_numpy(real), torch.from_numpy(fake)))
    found = scores_of(real, fake)
    print({name: abs(found[name] - value) for name, value in expected.items()})
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-8)


def test_the_error_of_kid_is_its_spread_over_samples():
    random = torch.Generator().manual_seed(0)
    draws = []
    for _ in range(150):
        real, sources = torch.randn(2, 100, 8, generator=random).double()
        draws.append(kernel_distance(real, sources.repeat_interleave(3, 0) + 0.5, repeats=3))
    distances, errors = np.array(draws).T
    assert errors.mean() == pytest.approx(distances.std(), rel=0.2)


def test_too_few_images_give_a_warning_and_no_number():
    notes = []
    scores = scores_of(sample(100), sample(12), notes)
    assert [name for name, value in scores.items() if value is not None] == ["kid", "kid_error"]
    assert "Fréchet distance: it needs 20" in notes[0]
    few_sources = compare(torch.from_numpy(sample(100)), torch.from_numpy(sample(70)), 10, notes.append)
    assert set(few_sources.values()) == {None}


def test_detection_scores_agree_with_scikit_learn():
    probabilities = np.random.default_rng(0).random(200).round(1)
    truth = np.random.default_rng(1).random(200) < probabilities
    positives, negatives = torch.from_numpy(probabilities[truth]), torch.from_numpy(probabilities[~truth])
    assert average_precision(positives, negatives) == pytest.approx(
        metrics.average_precision_score(truth, probabilities)
    )
    assert f1_score(positives > 0.5, negatives > 0.5) == pytest.approx(
        metrics.f1_score(truth, probabilities > 0.5)
    )
