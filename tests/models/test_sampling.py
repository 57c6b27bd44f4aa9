"""The references that the methods of `photo` ask for."""

import numpy as np
import pytest

from ganshift.datasets.sampler import KEPT_VALUE, SAME_DOMAIN, MatchedSampler, PartnerSampler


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
    assert np.bincount(differing.sum(1)) / 600 == pytest.approx([KEPT_VALUE, 1 - KEPT_VALUE], abs=0.04)
    contrasts = labels[sampler.contrasts(1, range(40)).images[:, 0]].reshape(20, 2, 3)
    assert ((contrasts[:, 0] != contrasts[:, 1]) == [False, True, False]).all()


def test_measured_partners_match_even_where_one_value_lacks_a_whole_kind():
    """No woman is bald."""
    male = np.arange(2000) < 800
    labels = np.stack([male, np.arange(2000) < 100], 1).astype(int)
    assert male[MatchedSampler(labels, 0, 4).contrasts(1, range(100)).images[:, 0]].all()
