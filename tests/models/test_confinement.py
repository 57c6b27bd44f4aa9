"""Which groups are edited only where the images align, and the regression that decides it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from ganshift.models.photo.attributes.statistics import RIDGE, confinement, left_out_error, ridge_weights

VALUES, EVERYWHERE = torch.arange(120) % 2, torch.ones(16, 16)


def features(inside, outside, aligned=slice(3, 5)):
    """Stages 0 to 2. The middle is alike in all images, and each part shows the value by that much."""
    random = torch.Generator().manual_seed(0)
    fine, coarse = (torch.randn(len(VALUES), 4, side, side, generator=random) for side in (16, 8))
    coarse[:, :, aligned, aligned] += 5 * torch.randn(4, 8, 8, generator=random).sign()[:, aligned, aligned]
    shown = torch.full((16, 16), float(outside))
    shown[4:12, 4:12] = 0
    shown[6:10, 6:10] = inside
    return [None, fine + VALUES[:, None, None, None] * shown, coarse]


def test_a_group_that_shows_best_in_the_aligned_part_stays_there():
    kept = confinement(features(1, 0.05), VALUES, EVERYWHERE)
    assert kept[6:10, 6:10].min() == 1
    assert kept[:3].max() == kept[:, :3].max() == 0


@pytest.mark.parametrize(("inside", "outside"), [(0.1, 1), (1, 1), (0, 0), (30, 0.5)])
def test_one_that_shows_well_around_it_does_not(inside, outside):
    assert confinement(features(inside, outside), VALUES, EVERYWHERE) is None


def test_matched_pairs_need_a_smaller_lead_of_the_aligned_part():
    borderline = features(0.2, 0.05)
    assert confinement(borderline, VALUES, EVERYWHERE) is None
    assert confinement(borderline, VALUES, EVERYWHERE, matched=True) is not None


def test_copies_of_an_image_do_not_make_the_outside_look_telling():
    once = features(1, 0.05)
    repeated, values = [None, *(each.repeat(4, 1, 1, 1) for each in once[1:])], VALUES.repeat(4)
    assert confinement(repeated, values, EVERYWHERE) is None
    assert torch.equal(
        confinement(repeated, values, EVERYWHERE, list(range(len(VALUES)))),
        confinement(once, VALUES, EVERYWHERE),
    )


def test_a_small_edit_mask_and_a_frame_that_aligns_all_over_are_left_alone():
    assert confinement(features(1, 0.05), VALUES, EVERYWHERE / 2) is None
    assert confinement(features(1, 0.05, aligned=slice(None)), VALUES, EVERYWHERE) is None


def test_the_regression_agrees_with_scikit_learn():
    x = torch.randn(12, 30, generator=torch.Generator().manual_seed(0)).double() + 1
    values = torch.arange(12) % 3
    truth, ridge = F.one_hot(values).numpy(), Ridge(RIDGE * float((x - x.mean(0)).square().sum(1).mean()))
    assert ridge_weights(x, values, 3).numpy() == pytest.approx(ridge.fit(x.numpy(), truth).coef_, abs=1e-6)
    others = ~np.eye(12, dtype=bool)
    guesses = [ridge.fit(x.numpy()[each], truth[each]).predict(x.numpy()[~each]) for each in others]
    assert left_out_error(x, values) == pytest.approx(
        np.square(np.concatenate(guesses) - truth).mean() / truth.var(0).mean(), rel=1e-3
    )
