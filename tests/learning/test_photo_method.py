"""The parts of `photo`, each against a plain statement of it."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ganshift.learning import photo_losses as losses
from ganshift.learning.augment import shift
from ganshift.learning.calibration import describe_domains, standardise
from ganshift.learning.photo_fakes import clipped, confined, window
from ganshift.learning.subject_probes import fit_finder
from ganshift.models.photo.subjects import SubjectFinder, share_of_subject

from ganshift.datasets.sampler import SAME_DOMAIN, PartnerSampler
from ganshift.media.images import for_imagenet
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.decoder import reach
from ganshift.storage.backbone_file import download_backbone, read_backbone
from tests.support import small_setup
from tests.tiny_backbone import LAYOUT

OWN, TARGET = torch.tensor([[0], [1]]), torch.tensor([[2], [1]])


def normal(*sizes, seed=0):
    return torch.randn(*sizes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.fixture
def examples():
    return [
        (normal(20, 3, 1, 1, seed=n) / 2 + normal(20, 3, 64, 64, seed=n + 3) / 4).tanh() for n in range(3)
    ]


@pytest.fixture
def networks(backbone, examples):
    arch, _ = small_setup(
        {"model.backbone_layout": LAYOUT, "model.style_dim": 64, "model.subjects": True}, size=(64, 64)
    )
    networks = Networks(arch, 0).double()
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


@pytest.mark.parametrize("sub_pixel", [False, True])
def test_nothing_acts_beyond_the_stated_reach(sub_pixel):
    arch, _ = small_setup({"model.backbone_layout": LAYOUT, "model.sub_pixel": sub_pixel}, size=(64, 64))
    networks = Networks(arch, 0).double()
    far, style = reach(arch.model), networks.mapping(normal(1, 16), OWN[:1])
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


def test_a_change_costs_less_on_the_subject():
    source, subject = torch.zeros(1, 3, 16, 16), torch.ones(1, 1, 2, 2)
    assert float(losses.content(source + 0.1, source, subject)) == pytest.approx(0.3 * math.log(2))
    assert float(losses.content(source + 0.1, source, 0 * subject)) == pytest.approx(math.log(2))


def test_neighbours_pulls_three_times_as_hard_on_the_subject(networks):
    features, banks = networks.generator.backbone(normal(2, 3, 64, 64).tanh()), networks.discriminator.banks
    plain, beside, on = (
        3 - losses.neighbours(features, banks, OWN, TARGET, subject)
        for subject in (None, torch.zeros(2, 1, 8, 8), torch.ones(2, 1, 8, 8))
    )
    assert [float(beside / plain), float(on / plain)] == pytest.approx([0.5, 1.5])


@pytest.mark.parametrize(("share", "expected"), [(0, 0), (0.075, 25 / 4), (0.15, 25), (1, 25)])
def test_no_style_is_asked_of_an_image_without_a_subject(share, expected):
    found, subject = torch.tensor([[3.0, 4]]), torch.full((1, 1, 2, 2), float(share))
    assert float(losses.style(found, 0 * found, subject)) == pytest.approx(expected)


def test_smoothed_labels_are_those_of_a_cross_entropy():
    logits = normal(2, 3, 4)

    def entropy(labels, goal):
        picked = logits[range(2), labels[:, 0]]
        return F.binary_cross_entropy_with_logits(picked, torch.full_like(picked, goal))

    assert torch.allclose(losses.real([logits], OWN, 0.1), entropy(OWN, 0.9))
    assert torch.allclose(
        losses.fake([logits], OWN, [logits], OWN, OWN + 1, 0.1),
        0.75 * entropy(OWN, 0.1) + 0.25 * entropy(OWN + 1, 0.1),
    )


def test_a_clipped_pixel_is_never_pushed_further_out():
    image = torch.tensor([2.0, 2, -2, -2, 0.5, 1], requires_grad=True)
    result = clipped(image, inward=True)
    result.backward(torch.tensor([1.0, -1, 1, -1, -1, -1]))
    assert result.tolist() == [1, 1, -1, -1, 0.5, 1]
    assert image.grad.tolist() == [1, 0, 0, -1, -1, -1]


@pytest.mark.parametrize(("small", "beside"), [(0, 1), (0.125, 1), (0.5, 1 / 16)])
def test_the_gradient_fades_beside_a_small_subject(small, beside):
    image, subject = normal(1, 3, 2, 8).requires_grad_(), torch.zeros(1, 1, 2, 8)
    subject[..., 0] = 1
    result = confined(image, subject, small)
    result.sum().backward()
    assert torch.equal(result, image)
    assert image.grad[0, 0, 0].tolist() == pytest.approx([1, *[beside] * 7])


def test_the_cycles_windows_match_across_sizes_and_take_turns():
    cells = torch.arange(24.0).view(1, 1, 4, 6)
    pixels, corners = F.interpolate(cells, scale_factor=32), set()
    for step in range(12):
        fine, coarse = window([pixels, cells], 0.5, step)
        assert fine.shape[2:] == (64, 96)
        assert torch.equal(F.avg_pool2d(fine, 32), coarse)
        corners.add(int(coarse[0, 0, 0, 0]))
    assert corners == {6 * row + column for row in range(3) for column in range(4)}
    assert window([pixels, cells], 0.01, 5)[0].shape[2:] == (32, 32)


@pytest.mark.parametrize("domains", [2, 18])  # more than are fitted at once
def test_the_finder_learns_where_a_domain_shows_from_labels_of_whole_images(domains):
    def scenes(seed):
        labels = torch.arange(domains).repeat(12)
        places = torch.randint(16, (len(labels),), generator=torch.Generator().manual_seed(seed))
        truth = F.interpolate(F.one_hot(places, 16).view(-1, 1, 4, 4).double(), scale_factor=2)
        grounds = normal(4, 48)[torch.arange(len(labels)) // domains % 4]  # the same in every domain
        fine = torch.where(
            truth > 0, normal(domains, 48, seed=9)[labels, :, None, None], grounds[:, :, None, None]
        )
        fine = fine + normal(*fine.shape, seed=seed) / 4
        return [None, fine, torch.ones(len(labels), 4, 4, 4)], labels, truth > 0

    finder, (features, labels, _) = SubjectFinder(domains, [1, 48, 4]).double(), scenes(1)
    fit_finder(finder, features, labels)
    features, labels, truth = scenes(2)
    found = share_of_subject(finder(features, labels[:, None])) > 0.5
    assert found[truth].double().mean() > 0.9
    assert found[~truth].double().mean() < 0.05


@pytest.mark.parametrize(("faint", "widened"), [(0, False), (0.2, False), (1.2, True)])
def test_the_subject_fills_the_frame_only_where_every_domain_shows_all_over(faint, widened):
    """Each domain shows clearly in two rows of patches, and as `faint` as given in the rest."""
    labels, fine = torch.arange(2).repeat(40), normal(80, 48, 8, 8)
    for domain in range(2):
        fine[labels == domain, domain] += torch.tensor([6, 6, *[faint] * 6])[:, None]
    finder, features = SubjectFinder(2, [1, 48, 4]).double(), [None, fine, 0 * fine[:, :4, ::2, ::2]]
    fit_finder(finder, features, labels)
    rest = share_of_subject(finder(features, labels[:, None]))[:, :, 2:].mean()
    assert rest > 0.75 if widened else rest < 0.25


@pytest.mark.parametrize("subjects", [True, False])
def test_a_generator_for_the_whole_frame_starts_from_paint_and_not_from_a_copy(subjects):
    values = {"model.backbone_layout": LAYOUT, "model.style_dim": 64, "model.sub_pixel": True}
    arch, _ = small_setup(values | {"model.subjects": subjects}, size=(64, 64))
    generator = Networks(arch, seed=0).generator.double()
    source = normal(1, 3, 64, 64).tanh()
    output = generator.paint(generator.encode(source), normal(1, 64) / 8)
    share = (output * source).sum() / source.square().sum()
    assert share.item() == pytest.approx(1 if subjects else 0, abs=0.25)


def test_a_references_style_is_that_of_its_subject(networks):
    def scenes(seed, domain):
        images = normal(20, 3, 1, 1, seed=seed).tanh().repeat(1, 1, 64, 64)
        stripes = torch.arange(32) % 2 * 2 - 1.0
        images[:, :, :32, :32] = 0.8 * (stripes if domain else stripes[:, None]) * (1 if domain < 2 else 0)
        return images

    describe_domains(networks, [scenes(domain, domain) for domain in range(3)], {})
    features, label = networks.generator.backbone(scenes(9, 1)), torch.ones(20, 1, dtype=torch.long)
    weights = networks.style_encoder.weights(features, label)
    assert weights[:, :, :4, :4].sum() > 0.8 * weights.sum()  # on a quarter of the image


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
