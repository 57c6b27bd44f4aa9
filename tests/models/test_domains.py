"""The parts of `photo` on domains, each against a plain statement of it."""

import math
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ganshift.media.images import for_imagenet
from ganshift.models.layers import shift
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.decoder import NOISE_PERIOD, FixedNoise
from ganshift.models.photo.discriminator import Edits, Logits, adversarial_loss, fake_loss, real_loss
from ganshift.models.photo.domains import losses
from ganshift.models.photo.features import Encoded, clipped
from ganshift.models.photo.localiser import Localiser, foreground_of
from ganshift.storage.backbone_file import download_backbone, read_backbone
from tests.support import STILL, random_batch, recorded, small_learner
from tests.tiny_backbone import PHOTO

OWN, TARGET = torch.tensor([[0], [1]]), torch.tensor([[2], [1]])
EDITS = Edits(OWN, TARGET)


def normal(*sizes, seed=0):
    return torch.randn(*sizes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def photo_learner(backbone, values=None, size=(64, 64)):
    learner = small_learner(PHOTO | (values or {}), size=size)
    learner.networks.generator.backbone.load_state_dict(read_backbone(backbone).tensors, strict=False)
    return learner


def fitted_to(backbone, images):
    """The method, with the statistics of each domain's `images`."""
    (method,), data = photo_learner(backbone).methods, SimpleNamespace(first_images=lambda _: images)
    method.fit_statistics(data, None)
    method.refit_statistics(data, None)
    return method


@pytest.fixture(scope="module")
def examples():
    return [
        (normal(20, 3, 1, 1, seed=n) / 2 + normal(20, 3, 64, 64, seed=n + 3) / 4).tanh() for n in range(3)
    ]


@pytest.fixture(scope="module")
def method(backbone, examples):
    return fitted_to(backbone, examples)


@pytest.fixture(scope="module")
def networks(method):
    return method.nets


@pytest.fixture
def fake(method):
    """Of two samples, for a test to set what its loss reads."""
    with torch.no_grad():
        fake = method.generate(random_batch(method.arch, 1, count=2))
    fake.edits, fake.foreground, fake.seen_foreground = EDITS, None, None
    return fake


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


@torch.no_grad()
def test_nothing_acts_beyond_the_receptive_field(networks):
    far, style = networks.generator.receptive_field, networks.mapping(normal(1, 16), OWN[:1])
    image = normal(1, 3, 32, 2 * far // 32 * 32 + 96).tanh()
    middle = image.shape[3] // 64 * 32
    images = image.repeat(32, 1, 1, 1)  # a copy for each place in a cell of the last stage
    images[range(32), :, 0, range(middle, middle + 32)] = torch.nan
    copies, columns = networks.generator(images, style.expand(32, -1)).isnan().any(2).any(1).nonzero().T
    assert (columns - middle - copies).abs().max() == far


def test_features_are_standardised(networks, examples):
    for features in networks.generator.backbone(torch.cat([each[:16] for each in examples])):
        std, mean = torch.std_mean(features, (0, 2, 3))
        assert mean.abs().max() < 1e-9
        assert 0.5 < std.min() <= std.max() < 1


def test_random_styles_are_distributed_as_those_of_the_images_are(networks, examples):
    label = torch.ones(20, 1, dtype=torch.long)
    read = networks.style_encoder(examples[1], label)
    centre = networks.mapping(torch.zeros(1, 16).double(), label[:1])
    stds = networks.mapping(torch.eye(16).double(), label[:16]) - centre
    assert torch.allclose(read.mean(0), centre[0])
    assert torch.allclose(read.T.cov(correction=0), stds.T @ stds, atol=1e-7)
    assert (read[:, 0] == 1).all()
    assert stds.norm() > 0.3


def test_the_discriminators_losses():
    logits, of_reals = ([normal(2, 3, 4, seed=seed + n) for n in range(5)] for seed in (0, 5))

    def cost(each, sample, domain, sign):
        return math.fsum(math.log1p(math.exp(-sign * x)) for x in each[sample, domain]) / 4 / 2

    passing = [cost(each, 0, 2, 1) + cost(each, 1, 1, 1) for each in logits]
    leaving = [cost(each, 0, 0, -1) for each in logits]  # the second sample stays in its domain
    expected = np.dot([1.5, 1, 1, 1, 1], np.add(passing, np.divide(leaving, 4)))
    assert float(adversarial_loss(Logits(logits), EDITS)) == pytest.approx(expected)
    assert float(real_loss(Logits(logits), EDITS._replace(own=TARGET), 0)) == pytest.approx(sum(passing))
    fakes = sum(cost(each, 0, 2, -1) + cost(each, 1, 1, -1) for each in logits)
    strangers = sum(cost(each, 0, 2, -1) for each in of_reals)
    assert float(fake_loss(Logits(logits), EDITS, Logits(of_reals), EDITS, 0)) == pytest.approx(
        0.75 * fakes + 0.25 * strangers
    )


@pytest.mark.parametrize("is_cpu", [True, False])
def test_neighbours_compares_each_patch_with_the_most_similar_real_ones(networks, fake, monkeypatch, is_cpu):
    monkeypatch.setattr(torch.Tensor, "is_cpu", is_cpu, raising=False)
    features, banks = fake.seen.features, networks.discriminator.banks

    def best(stage, sample, domain):
        patches = features[stage][sample].flatten(1).T
        return F.cosine_similarity(patches[:, None], banks[stage - 1].patches[domain], dim=2).amax(1).mean()

    expected = sum(1 - (best(s, 0, 2) - 0.4 * best(s, 0, 0) + best(s, 1, 1)) / 2 for s in (1, 2, 3))
    assert torch.allclose(losses.neighbours(networks, fake), expected)


def test_a_patch_is_drawn_to_the_real_one_that_is_expected_and_not_to_the_one_it_matches_best(networks):
    bank, heads = deepcopy(networks.discriminator.banks[0]), torch.zeros(1, dtype=torch.long)
    sky, foliage = torch.eye(bank.patches.shape[2]).double()[:2]
    bank.patches[0, ::2], bank.patches[0, 1::2] = sky, foliage
    drawn = (0.6 * sky + 0.8 * foliage)[None, None]
    assert float(bank.attraction(drawn, 0, heads, heads, 0)) == pytest.approx(0.8)
    assert float(bank.attraction(drawn, losses.FAITHFULNESS * sky, heads, heads, 0)) == pytest.approx(0.6)


def content_of(fake, change, foreground=None):
    fake.image, fake.foreground = fake.source.image + change, foreground
    return float(losses.content(fake))


def test_a_bold_change_in_one_place_costs_less_than_a_tint(fake):
    assert content_of(fake, 0.1) == pytest.approx(math.log(2))
    assert content_of(fake, 0.9 * (torch.arange(64) < 8)) == pytest.approx(math.log(10) / 8)


def test_a_change_costs_less_on_the_foreground(fake):
    assert content_of(fake, 0.1, torch.ones(2, 1, 8, 8)) == pytest.approx(0.3 * math.log(2))
    assert content_of(fake, 0.1, torch.zeros(2, 1, 8, 8)) == pytest.approx(math.log(2))


@pytest.mark.parametrize(("fraction", "pull"), [(0.0, 0.5), (1.0, 1.5)])
def test_neighbours_pulls_three_times_as_hard_on_the_foreground(networks, fake, fraction, pull):
    plain = 3 - losses.neighbours(networks, fake)
    fake.seen_foreground = torch.full((2, 1, 8, 8), fraction)
    assert float((3 - losses.neighbours(networks, fake)) / plain) == pytest.approx(pull)


@pytest.mark.parametrize(("fraction", "expected"), [(0, 0), (0.075, 25 / 4), (0.15, 25), (1, 25)])
def test_no_style_is_asked_of_an_image_without_a_foreground(networks, fake, fraction, expected):
    fake.seen_foreground = torch.full((2, 1, 8, 8), float(fraction))
    fake.style = networks.style_encoder.read(*fake.seen, TARGET) + F.pad(torch.tensor([3.0, 4]), (0, 62))
    assert float(losses.style(networks, fake)) == pytest.approx(expected)


def test_range_and_cycle_of_a_generator_that_adds_a_constant(backbone):
    learner = photo_learner(backbone, STILL, (32, 32))
    last, batch = learner.networks.generator.to_output, random_batch(learner.networks.arch, 1)
    with torch.no_grad():
        last.weight[:], last.bias[:3] = 0, 0.5
    batch.augments[:] = 0.5  # no shift
    found, there = recorded(learner, batch), batch.source + 0.5
    assert found["g/range"] == pytest.approx(float((there - 1).clamp(min=0).mean()))
    assert found["g/cycle"] == pytest.approx(float((there.clamp(max=1) + 0.5 - batch.source).abs().mean()))


def test_smoothed_labels_are_those_of_a_cross_entropy():
    logits = normal(2, 3, 4)
    levels, edits = Logits([logits] * 5), EDITS._replace(target=OWN + 1)

    def entropy(labels, goal):
        picked = logits[range(2), labels[:, 0]]
        return 5 * F.binary_cross_entropy_with_logits(picked, torch.full_like(picked, goal))

    assert torch.allclose(real_loss(levels, edits, 0.1), entropy(OWN, 0.9))
    expected = 0.75 * entropy(OWN, 0.1) + 0.25 * entropy(OWN + 1, 0.1)
    assert torch.allclose(fake_loss(levels, edits._replace(target=OWN), levels, edits, 0.1), expected)


def test_a_clipped_pixel_is_never_pushed_further_out():
    image = torch.tensor([2.0, 2, -2, -2, 0.5, 1], requires_grad=True)
    result = clipped(image, inward=True)
    result.backward(torch.tensor([1.0, -1, 1, -1, -1, -1]))
    assert result.tolist() == [1, 1, -1, -1, 0.5, 1]
    assert image.grad.tolist() == [1, 0, 0, -1, -1, -1]


@pytest.mark.parametrize(("small", "beside"), [(0, 1), (0.125, 1), (0.5, 1 / 16)])
def test_the_gradient_fades_beside_a_small_foreground(backbone, small, beside):
    (method,) = photo_learner(backbone, {"loss.small_subject": small}).methods
    evidence, batch = torch.full((1, 1, 8, 8), -100.0).double(), random_batch(method.arch, 1, count=1)
    evidence[..., 0], batch.augments[:] = 100, 0.5  # no shift
    method.nets.style_encoder.localiser.forward = lambda *_: evidence
    fake = method.generate(batch)
    (gradient,) = torch.autograd.grad((fake.seen.image * fake.image.detach().sign()).sum(), fake.image)
    assert torch.equal(fake.seen.image, fake.image)
    assert gradient[0, 0, 0].abs()[[0, *range(12, 64, 8)]].tolist() == pytest.approx([1, *[beside] * 7])


def test_the_cycles_crops_match_across_sizes_and_take_turns():
    cells = torch.arange(24.0).view(1, 1, 4, 6)
    pixels, corners = F.interpolate(cells, scale_factor=32), set()
    for step in range(12):
        fine, coarse = losses.crops([pixels, cells], 0.5, step)
        assert fine.shape[2:] == (64, 96)
        assert torch.equal(F.avg_pool2d(fine, 32), coarse)
        corners.add(int(coarse[0, 0, 0, 0]))
    assert corners == {6 * row + column for row in range(3) for column in range(4)}
    assert losses.crops([pixels, cells], 0.01, 5)[0].shape[2:] == (32, 32)


@pytest.mark.parametrize("domains", [2, 18])  # more than are fitted at once
def test_the_localiser_learns_where_a_domain_shows_from_labels_of_whole_images(domains):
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

    localiser, (features, labels, _) = Localiser(domains, [1, 48, 4]).double(), scenes(1)
    localiser.fit(features, labels)
    features, labels, truth = scenes(2)
    found = foreground_of(localiser(features, labels[:, None])) > 0.5
    assert found[truth].double().mean() > 0.9
    assert found[~truth].double().mean() < 0.05


@pytest.mark.parametrize(("faint", "widened"), [(0, False), (0.2, False), (1.2, True)])
def test_the_foreground_fills_the_frame_only_where_every_domain_shows_all_over(faint, widened):
    """Each domain shows clearly in two rows of patches, and as `faint` as given in the rest."""
    labels, fine = torch.arange(2).repeat(40), normal(80, 48, 8, 8)
    for domain in range(2):
        fine[labels == domain, domain] += torch.tensor([6, 6, *[faint] * 6])[:, None]
    localiser, features = Localiser(2, [1, 48, 4]).double(), [None, fine, 0 * fine[:, :4, ::2, ::2]]
    localiser.fit(features, labels)
    rest = foreground_of(localiser(features, labels[:, None]))[:, :, 2:].mean()
    assert rest > 0.75 if widened else rest < 0.25


@pytest.mark.parametrize("subjects", [True, False])
def test_a_generator_for_the_whole_frame_starts_from_its_residual_and_not_from_a_copy(backbone, subjects):
    generator = photo_learner(backbone, {"model.subjects": subjects}).networks.generator
    source = normal(1, 3, 64, 64).tanh()
    output = generator.generate(generator.encode(source), normal(1, 64) / 8)
    fraction = (output * source).sum() / source.square().sum()
    assert fraction.item() == pytest.approx(1 if subjects else 0, abs=0.25)


def test_a_references_style_is_that_of_its_foreground(backbone):
    def scenes(seed, domain):
        images = normal(20, 3, 1, 1, seed=seed).tanh().repeat(1, 1, 64, 64)
        stripes = torch.arange(32) % 2 * 2 - 1.0
        images[:, :, :32, :32] = 0.8 * (stripes if domain else stripes[:, None]) * (1 if domain < 2 else 0)
        return images

    networks = fitted_to(backbone, [scenes(domain, domain) for domain in range(3)]).nets
    features, label = networks.generator.backbone(scenes(9, 1)), torch.ones(20, 1, dtype=torch.long)
    weights = networks.style_encoder.weights(features, label)
    assert weights[:, :, :4, :4].sum() > 0.8 * weights.sum()  # on a quarter of the image


def test_structure_ignores_what_patches_look_like_and_follows_the_shift(fake):
    def structure(features, shifts):
        fake.real, fake.seen, fake.shifts = Encoded(None, source), Encoded(None, features), shifts
        return losses.structure(fake)

    source = [normal(1, 6, 17, 17, seed=n) for n in range(3)]
    turn, shifts = torch.linalg.qr(normal(6, 6))[0], torch.tensor([[2 / 17, -1 / 17]]).double()
    inverted = [-torch.einsum("nchw,cd->ndhw", each, turn) for each in source]
    assert structure(inverted, 0 * shifts) < 1e-9
    moved = [shift(each, shifts) for each in inverted]
    assert structure(moved, shifts) < structure(moved, 0 * shifts) / 2


def test_each_channel_of_the_noise_has_its_own_wavelength_and_direction():
    noise = FixedNoise(64)
    noise.make_waves()
    power, bins = torch.fft.fft2(noise.pattern[0]).abs().square(), torch.fft.fftfreq(NOISE_PERIOD)
    power /= power.sum((1, 2), keepdim=True)
    frequencies = (power * torch.hypot(bins[:, None], bins)).sum((1, 2))
    assert frequencies[:8].mean() > 5 * frequencies[-8:].mean()
    upright = (power * (bins.abs() > bins[:, None].abs())).sum((1, 2))
    assert (upright > 0.9).sum() > 12 < (upright < 0.1).sum()
    assert noise.pattern.std((2, 3)).numpy() == pytest.approx(1, abs=1e-4)


@torch.no_grad()
def test_training_shifts_each_samples_noise():
    noise, plain = FixedNoise(4), torch.zeros(2, 4, 40, NOISE_PERIOD)
    shifted, fixed = noise(plain, torch.tensor([[0, 0], [0, 0.25]])), noise(plain)
    assert shifted[0].equal(fixed[0])
    assert shifted[1].equal(fixed[1].roll(-NOISE_PERIOD // 4, 2))


@pytest.mark.parametrize(("size", "from_afar"), [((64, 128), True), ((64, 96), False), ((32, 32), False)])
def test_every_other_step_looks_from_afar_where_the_size_allows(backbone, size, from_afar):
    learner = photo_learner(backbone, size=size)
    near, far = (recorded(learner, random_batch(learner.networks.arch, step, 2), step) for step in (1, 2))
    assert near.keys() - far.keys() == ({"g/style", "g/cycle"} if from_afar else set())


@torch.no_grad()
def test_from_afar_the_finest_stripes_are_grey(method):
    batch = random_batch(method.arch, 1, count=2)
    batch.source.zero_()[..., ::2] = 1
    fake = method.generate(batch, from_afar=True)
    assert fake.seen.image.shape[2:] == fake.real.image.shape[2:] == (32, 32)
    assert fake.real.image[..., 1:-1].numpy() == pytest.approx(0.5)


def test_the_cycles_crop_visits_every_place_though_half_of_the_steps_look_from_afar(backbone, monkeypatch):
    learner, corners, crops = photo_learner(backbone, size=(64, 64)), set(), losses.crops

    def noted(maps, fraction, turn):
        corners.add(int(crops([torch.arange(4).view(1, 1, 2, 2)], fraction, turn)[0]))
        return crops(maps, fraction, turn)

    monkeypatch.setattr(losses, "crops", noted)
    for step in (1, 3, 5, 7):
        recorded(learner, random_batch(learner.networks.arch, step, 2), step)
    assert corners == {0, 1, 2, 3}
