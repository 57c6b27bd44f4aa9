"""The references that the methods of `photo` ask for."""

import numpy as np
import pytest

from ganshift.datasets.sampler import SAME_DOMAIN, MatchedSampler, PartnerSampler
from tests.models.spots import untrained


def test_partners_are_each_others_references_on_any_worker():
    labels = np.arange(30)[:, None] % 3
    sampler = PartnerSampler(labels, 0, 4)
    draws = sampler.draw(1, range(2000))
    assert (draws.images[::2, :2] == draws.images[1::2, 1::-1]).all()
    assert (draws.crops[::2, :2] == draws.crops[1::2, 1::-1]).all()
    assert (sampler.draw(1, range(3, 6)).images == draws.images[3:6]).all()
    domains = labels[draws.images[:, :2], 0]
    assert (domains[:, 0] == domains[:, 1]).mean() == pytest.approx(SAME_DOMAIN, abs=0.02)
    assert len(np.unique(domains, axis=0)) == 9


def test_partners_differ_in_the_edited_groups_alone_although_the_data_ties_groups():
    random = np.random.default_rng(0)
    male = random.random(4000) < 0.4
    labels = np.stack(
        [male, random.random(4000) < np.where(male, 0.2, 0.02), random.random(4000) < 0.5], 1
    ).astype(int)
    sampler = MatchedSampler(labels, 0, 4)
    draws = sampler.draw(1, range(600))
    differing = labels[draws.images[:, 0]] != labels[draws.images[:, 1]]
    assert not (differing & ~draws.edited).any()
    assert np.array_equal(draws.images[::2, :2], draws.images[1::2, 1::-1])
    assert np.bincount(differing.sum(1)) / 600 == pytest.approx([0.11, 0.68, 0.21], abs=0.06)
    contrasts = labels[sampler.contrasts(1, range(40)).images[:, 0]].reshape(20, 2, 3)
    assert ((contrasts[:, 0] != contrasts[:, 1]) == [False, True, False]).all()


@pytest.mark.parametrize(("cleared", "of_hat"), [(0.5, 3), (0, 2)])
def test_a_confined_group_weighs_most_and_an_object_beside_the_face_comes_next(cleared, of_hat):
    method = untrained(groups={"smile": "ny", "hat": ("none", "cap", "beret"), "gender": "fm"})
    method.nets.generator.edit_masks.confined[5:] = 1
    method.nets.generator.clearing.zones[2, 0] = cleared
    assert method.sampling_weights() == [2, 2, of_hat, of_hat, of_hat, 4, 4]


def test_groups_are_edited_in_proportion_to_their_weights_and_equal_weights_change_nothing():
    sampler = MatchedSampler(np.random.default_rng(0).integers(2, size=(200, 2)), 0, 4, doubles=False)
    before = sampler.draw(1, range(100)).images
    sampler.set_weights([2, 2, 2, 2])
    assert np.array_equal(sampler.draw(1, range(100)).images, before)
    sampler.set_weights([1, 1, 3, 3])
    assert sampler.draw(1, range(0, 2000, 2)).edited.mean(0) == pytest.approx([0.25, 0.75], abs=0.04)
