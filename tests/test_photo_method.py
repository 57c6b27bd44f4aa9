"""The parts of `photo`, each against a plain statement of it."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ganshift.datasets.sampler import SAME_DOMAIN, PartnerSampler
from ganshift.misc.images import for_imagenet
from ganshift.models.augment import shift
from ganshift.models.networks import Networks
from ganshift.models.photo import losses
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.backbone_file import download_backbone, read_backbone
from ganshift.models.photo.calibration import describe_domains, standardise
from ganshift.models.photo.generator import reach
from tests.support import small_setup
from tests.tiny_backbone import LAYOUT

OWN, TARGET = torch.tensor([[0], [1]]), torch.tensor([[2], [1]])


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.fixture
def examples():
    return [
        (normal(20, 3, 1, 1, seed=n) / 2 + normal(20, 3, 64, 64, seed=n + 3) / 4).tanh() for n in range(3)
    ]


@pytest.fixture
def networks(backbone, examples):
    shape, _ = small_setup({"model.backbone_layout": LAYOUT, "model.style_dim": 64}, size=(64, 64))
    networks = Networks(shape, 0).double()
    networks.generator.backbone.load_state_dict(read_backbone(backbone).tensors, strict=False)
    standardise(networks.generator.backbone, examples)
    describe_domains(networks, examples, {})
    return networks


def test_the_real_backbone_computes_what_another_convnext_does():
    from transformers import ConvNextConfig, ConvNextModel

    weights = download_backbone()
    ours = Backbone(weights.layout)
    ours.load_state_dict(weights.tensors, strict=False)
    widths, depths = map(list, zip(*weights.layout, strict=True))
    theirs = ConvNextModel(ConvNextConfig(hidden_sizes=widths, depths=depths)).eval()
    # Both list their tensors in the same order, and only theirs has a last norm.
    with torch.no_grad():
        for target, source in zip(theirs.parameters(), ours.pretrained().values(), strict=False):
            target.copy_(source.view_as(target))
    image = normal(1, 3, 64, 96).tanh().float()
    assert torch.allclose(
        ours(image)[-1], theirs(for_imagenet(image)).last_hidden_state, atol=1e-3, rtol=1e-3
    )


def test_nothing_acts_beyond_the_stated_reach(networks):
    far, style = reach(LAYOUT), networks.mapping(normal(1, 16), OWN[:1])
    image = normal(1, 3, 32, 2 * far // 32 * 32 + 96).tanh()
    middle = image.shape[3] // 64 * 32
    images = image.repeat(32, 1, 1, 1)  # a copy for each place in a cell of the last stage
    images[range(32), :, 0, range(middle, middle + 32)] = torch.nan
    copies, columns = networks.generator(images, style.expand(32, -1)).isnan().any(2).any(1).nonzero().T
    assert (columns - middle - copies).abs().max() == far


def test_features_are_standardised(networks, examples):
    for features in networks.generator.backbone(torch.cat([each[:16] for each in examples])):
        spread, mean = torch.std_mean(features, (0, 2, 3))
        assert mean.abs().max() < 1e-9
        assert 0.5 < spread.min() <= spread.max() < 1


def test_random_styles_are_spread_as_those_of_the_images_are(networks, examples):
    label = torch.ones(20, 1, dtype=torch.long)
    read = networks.style_encoder(examples[1], label)
    centre = networks.mapping(torch.zeros(1, 16).double(), label[:1])
    spreads = networks.mapping(torch.eye(16).double(), label[:16]) - centre
    assert torch.allclose(read.mean(0), centre[0])
    assert torch.allclose(read.T.cov(correction=0), spreads.T @ spreads, atol=1e-7)
    assert (read[:, 0] == 1).all()
    assert spreads.norm() > 0.3


def test_the_critics_losses():
    logits, of_reals = ([normal(2, 3, 4, seed=seed + n) for n in range(5)] for seed in (0, 5))

    def cost(each, sample, domain, sign):
        return math.fsum(math.log1p(math.exp(-sign * x)) for x in each[sample, domain]) / 4 / 2

    passing = [cost(each, 0, 2, 1) + cost(each, 1, 1, 1) for each in logits]
    leaving = [cost(each, 0, 0, -1) for each in logits]  # the second sample stays in its domain
    expected = np.dot([1.5, 1, 1, 1, 1], np.add(passing, np.divide(leaving, 4)))
    assert float(losses.adversarial(logits, OWN, TARGET)) == pytest.approx(expected)
    assert float(losses.real(logits, TARGET)) == pytest.approx(sum(passing))
    fakes = sum(cost(each, 0, 2, -1) + cost(each, 1, 1, -1) for each in logits)
    strangers = sum(cost(each, 0, 2, -1) for each in of_reals)
    assert float(losses.fake(logits, TARGET, of_reals, OWN, TARGET)) == pytest.approx(
        0.75 * fakes + 0.25 * strangers
    )


def test_neighbours_compares_each_patch_with_the_most_similar_real_ones(networks):
    features, banks = networks.generator.backbone(normal(2, 3, 64, 64).tanh()), networks.discriminator.banks

    def best(stage, sample, domain):
        patches = features[stage][sample].flatten(1).T
        return F.cosine_similarity(patches[:, None], banks[stage - 1].patches[domain], dim=2).amax(1).mean()

    expected = sum(1 - (best(s, 0, 2) - 0.4 * best(s, 0, 0) + best(s, 1, 1)) / 2 for s in (1, 2, 3))
    assert torch.allclose(losses.neighbours(features, banks, OWN, TARGET), expected)


def test_a_bold_change_in_one_place_costs_less_than_a_tint():
    source = torch.zeros(1, 3, 10, 10)
    spot = source.clone()
    spot[..., 0] = 0.9
    assert float(losses.content(source + 0.1, source)) == pytest.approx(math.log(2))
    assert float(losses.content(spot, source)) == pytest.approx(math.log(10) / 10)


def test_structure_ignores_what_patches_look_like_and_follows_the_shift():
    source = [normal(1, 6, 17, 17, seed=n) for n in range(3)]
    turn, shifts = torch.linalg.qr(normal(6, 6))[0], torch.tensor([[2 / 17, -1 / 17]]).double()
    inverted = [-torch.einsum("nchw,cd->ndhw", each, turn) for each in source]
    assert losses.structure(inverted, source, 0 * shifts) < 1e-9
    moved = [shift(each, shifts) for each in inverted]
    assert losses.structure(moved, source, shifts) < losses.structure(moved, source, 0 * shifts) / 2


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
