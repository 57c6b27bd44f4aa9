"""What is measured of an attribute: its probes, its effects and where its edits may reach."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from ganshift.models.photo.attributes import statistics
from ganshift.models.photo.attributes.statistics import (
    RIDGE,
    aligned_part,
    effects_of,
    fit_groups,
    ridge_weights,
)
from tests.models.spots import Examples, giving, noise, pairs, spotted

MEMBERS = F.one_hot(torch.arange(400) % 2).float()
MIDDLE = slice(2, 6), slice(2, 6)


def test_the_regression_agrees_with_scikit_learn():
    x, members = noise(12, 30).double() + 1, F.one_hot(torch.arange(12) % 3).double()
    ridge = Ridge(RIDGE * float((x - x.mean(0)).square().sum(1).mean())).fit(x.numpy(), members.numpy())
    assert ridge_weights(x, members).numpy() == pytest.approx(ridge.coef_, abs=1e-6)


def test_a_cell_that_varies_anyway_has_less_effect_and_noise_has_none():
    features = noise(400, 8, 2, 2)
    features[:, :, 0] += 2 * MEMBERS[:, 1, None, None]
    features[:, :, 0, 1] += 3 * noise(400, 1).flip(0)
    (steady, varying), of_noise = effects_of(features, MEMBERS)
    assert steady > 5 * varying
    assert of_noise.abs().max() < steady / 50


def test_the_aligned_part_is_where_all_images_show_the_same():
    features = noise(100, 4, 8, 8)
    features[:, :, *MIDDLE] += 5 * noise(4, 4, 4).sign()
    found = aligned_part(features, (8, 8))
    assert (found[3:5, 3:5].min(), found[0].max()) == (1, 0)


def test_an_edit_may_reach_a_little_past_its_mask(fitted):
    masks = fitted.nets.generator.edit_masks
    assert (masks.reach >= masks.cores()).all()
    assert masks.cores()[0].sum() < masks.reach[0].sum() < 0.6 * 64


@pytest.mark.parametrize(("inside", "outside", "confined"), [(2, 1, True), (1, 2, False), (2, 0, False)])
def test_an_attribute_that_shows_all_over_and_most_in_the_aligned_part_stays_there(
    own, monkeypatch, inside, outside, confined
):
    aligned, effect = torch.zeros(8, 8), torch.full((8, 8), float(outside))
    aligned[MIDDLE], effect[MIDDLE] = 1, inside
    monkeypatch.setattr(statistics, "aligned_part", lambda *_: aligned)
    monkeypatch.setattr(statistics, "effects_of", lambda *_: effect)
    fit_groups(own.nets, Examples())
    masks = own.nets.generator.edit_masks
    reach = masks.reach[0]
    assert reach[MIDDLE].min() == 1
    assert torch.equal(reach, aligned) == confined
    assert torch.equal(masks.windows()[0], aligned if confined else torch.ones(8, 8))


@pytest.mark.parametrize("confined", [False, True])
def test_nothing_around_a_confined_edit_reaches_its_losses_or_what_they_aim_at(fitted, confined):
    def with_surroundings(shade):
        def make(group, count):
            batch = pairs(group, count)
            batch.source[..., 56:] = shade
            return batch

        method = deepcopy(fitted)
        masks, discriminator = method.nets.generator.edit_masks, method.nets.discriminator
        if confined:
            masks.reach[:2] = masks.cores()[:2]
        method.refit_statistics(Examples(make), None)
        batch = make(0, 4)
        fake = giving(method, batch, batch.source)
        return fake.seen.image, fake.real.image, discriminator.means[3].maps

    seen, real, (dark, light) = zip(with_surroundings(-1), with_surroundings(1), strict=True)
    assert torch.equal(*seen) == torch.equal(*real) == confined
    assert torch.equal(dark, light)
    measured_again = (dark != fitted.nets.discriminator.means[3].maps).flatten(1).any(1)
    assert measured_again.tolist() == [confined, confined, False, False]


@pytest.mark.parametrize(("side", "groups", "images"), [(64, 2, 768), (256, 2, 192), (64, 40, 192)])
def test_fewer_images_are_measured_where_they_are_large_or_the_groups_many(own, side, groups, images):
    def examples(count, group):
        raise LookupError(count)

    many = replace(own.arch.groups, members=own.arch.groups.members[:1] * groups)
    own.nets.arch, data = replace(own.arch, image_size=(side, side), groups=many), Examples(pairs)
    data.examples = examples
    with pytest.raises(LookupError, match=f"^{images}$"):
        fit_groups(own.nets, data)


def test_the_need_of_an_edit_is_learnt_from_the_other_groups_images_too(own):
    """The first group's own pairs show no square, so only the second's can tell what it looks like."""

    def make(group, count):
        batch = pairs(group, count)
        return batch if group else replace(batch, source=spotted(batch.source_label * torch.tensor([0, 1])))

    fit_groups(own.nets, Examples(make))
    generator, labels = own.nets.generator, torch.tensor([[0, 0], [1, 0]]).repeat(8, 1)
    needed = generator.need(generator.features(spotted(labels, seed=1)), torch.eye(4)[1])[:, 1]
    assert needed[1::2].median() == 0
    assert needed[::2].median() > 0.9
