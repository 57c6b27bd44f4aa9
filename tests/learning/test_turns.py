"""Slow edits come up more often in training."""

import numpy as np
import pytest
from ganshift.learning.turns import turns

from ganshift.datasets.sampler import MatchedSampler
from ganshift.models.networks import Networks
from tests.learning.test_warping import WARPING
from tests.support import small_setup


@pytest.mark.parametrize(("clears", "of_hat"), [(True, 3), (False, 2)])
def test_a_confined_group_has_most_turns_and_a_thing_beside_the_face_comes_next(clears, of_hat):
    groups = {"smile": "ny", "hat": ("none", "cap", "beret"), "gender": "fm"}
    generator = Networks(small_setup(WARPING | {"model.clears": clears}, groups, (64, 64))[0], 0).generator
    generator.regions.confined[5:] = 1
    if clears:
        generator.clearing.zones[2, 0] = 0.5
    assert turns(generator) == [2, 2, of_hat, of_hat, of_hat, 4, 4]


def test_groups_are_edited_in_proportion_to_their_turns_and_equal_turns_change_nothing():
    sampler = MatchedSampler(np.random.default_rng(0).integers(2, size=(200, 2)), 0, 4, doubles=False)
    before = sampler.draw(1, range(100)).images
    sampler.share_out([2, 2, 2, 2])
    assert np.array_equal(sampler.draw(1, range(100)).images, before)
    sampler.share_out([1, 1, 3, 3])
    assert sampler.draw(1, range(0, 2000, 2)).edited.mean(0) == pytest.approx([0.25, 0.75], abs=0.04)
