"""The pieces of `photo` on attributes and masks, each against what it should give."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ganshift.learning import attribute_losses
from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.attribute_terms import started
from ganshift.learning.calibration import standardise
from ganshift.learning.class_calibration import describe_classes
from ganshift.learning.group_calibration import describe_group
from ganshift.learning.looks import looks_of_thing
from ganshift.learning.photo_losses import moved
from ganshift.learning.recipes import kind_of_step
from ganshift.learning.repairs import Repair, RoundTrip
from ganshift.learning.terms import names_in_use
from ganshift.learning.value_probes import FOR_THINGS, FURTHER, HARDER, PAST_THE_MEAN, fit_probes, probe
from ganshift.learning.views import Shift, Zoom
from ganshift.models.photo.erasing import erased_and_painted
from ganshift.models.photo.guide import Guide, with_detail
from ganshift.models.photo.layers import STYLE_WIDTH, ModulatedConv

from ganshift.config import Settings
from ganshift.datasets.sampler import MatchedSampler
from ganshift.inference.seams import set_into
from ganshift.labels.classes import Classes
from ganshift.metrics.double_edits import double_accuracy
from ganshift.models.method import Batch
from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.storage.backbone_file import read_backbone
from ganshift.training.optimisers import Optimisers
from tests.support import small_setup
from tests.tiny_backbone import LAYOUT

VALUES = {
    "model.backbone_layout": LAYOUT,
    "model.regions": True,
    "model.aligned": True,
    "model.style_dim": 64,
}
SPOTS = (slice(8, 24), slice(8, 24)), (slice(40, 56), slice(40, 56))


def spotted(labels, seed=0):
    """Noise, with a square for each group that is 1. The first group's comes in many shades."""
    random = torch.Generator().manual_seed(seed)
    images = 0.1 * torch.randn(len(labels), 3, 64, 64, generator=random)
    shades = 0.3 + 0.7 * torch.rand(len(labels), generator=random), torch.full((len(labels),), -0.8)
    for group, (rows, columns) in enumerate(SPOTS):
        images[:, :, rows, columns] += (labels[:, group] * shades[group])[:, None, None, None]
    return images


def pairs(group, count):
    """Partners that differ in `group`."""
    labels = (torch.arange(count)[:, None] // 2 % 2).repeat(1, 2)
    labels[:, group] = torch.arange(count) % 2
    images, partners, edited = (
        spotted(labels),
        torch.arange(count) ^ 1,
        (torch.arange(2) == group).expand(count, 2),
    )
    references = images[partners, None].expand(-1, 2, -1, -1, -1)
    return Batch(
        0,
        images,
        labels,
        labels[partners],
        references,
        torch.zeros(count, 2, 16),
        torch.full((count, 2, 12), 0.5),
        edited,
    )


def seen_as_it_is(batch):
    return replace(batch, augments=torch.tensor([0.5, 0.5, 2 / 3] + [0] * 9).expand_as(batch.augments))


def built(arch, backbone, images):
    networks = Networks(arch, 0).requires_grad_(False)
    networks.generator.backbone.load_state_dict(read_backbone(backbone).tensors, strict=False)
    standardise(networks.generator.backbone, [images])
    return networks


def described(backbone, values):
    networks = built(small_setup(values, {"a": "ny", "b": "ny"}, (64, 64))[0], backbone, pairs(0, 48).source)
    for group in range(2):
        describe_group(networks, group, [pairs(group, 128)])
    return networks


@pytest.fixture(scope="module")
def networks(backbone):
    return described(backbone, VALUES)


@pytest.fixture(scope="module")
def locating(backbone):
    return described(backbone, VALUES | {"model.locates": True, "model.symmetric": True})


@pytest.fixture(scope="module")
def probing(backbone):
    chosen = dict.fromkeys(("model.locates", "model.symmetric", "model.probes", "model.erases"), True)
    networks = described(backbone, VALUES | chosen)
    for group in range(2):
        fit_probes(networks, group, [pairs(group, 128)])
    return networks


def giving(networks, batch, image):
    """A fake whose output is `image`."""
    fake = AttributeFake(networks, batch, torch.contiguous_format, reuses=True)
    fake.image = fake.unwarped = image
    fake.shifted = fake._encode(fake.view.image(image))
    return fake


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


def test_each_group_finds_its_own_region(networks):
    first, _, second, _ = networks.generator.regions.gates()
    assert (first[1:3, 1:3].min(), second[5:7, 5:7].min()) == (1, 1)
    assert (first[5:7, 5:7].max(), second[1:3, 1:3].max()) == (0, 0)


def test_a_look_is_what_varies_in_the_value_and_random_ones_reach_one_deviation(networks):
    label = torch.tensor([[1, 0]]).expand(200, 2)
    images = spotted(label, seed=1)
    read, shades = networks.style_encoder(images, label), images[:, :, *SPOTS[0]].mean((1, 2, 3))
    assert torch.stack([read[:, 2], shades]).corrcoef()[0, 1].abs() > 0.9
    drawn = networks.mapping(torch.randn(200, 16, generator=torch.Generator().manual_seed(0)), label)
    assert torch.equal(read[:, :2], drawn[:, :2])
    assert float(read[:, 2].std()) == pytest.approx(float(drawn[:, 2].max()), rel=0.25)
    assert drawn[:, 2].min() == -drawn[:, 2].max()


def test_the_terms_of_a_copy_and_of_a_perfect_edit(networks):
    batch = pairs(0, 32)
    copy, perfect = (giving(networks, batch, each) for each in (batch.source, batch.references[:, 0]))
    for term in (attribute_losses.content, attribute_losses.structure, attribute_losses.others_kept):
        assert float(term(copy, networks)) == pytest.approx(0, abs=1e-4)
    assert float(attribute_losses.contrast(copy, networks)) == pytest.approx(1, abs=0.1)
    assert attribute_losses.contrast(perfect, networks) < 0.25
    assert float(attribute_losses.style(perfect, networks)) == pytest.approx(0, abs=1e-6)
    assert attribute_losses.style(copy, networks) > 0.1
    assert attribute_losses.neighbours(perfect, networks) < attribute_losses.neighbours(copy, networks)
    disturbed = giving(networks, batch, spotted(batch.source_label ^ torch.tensor([0, 1])))
    assert float(attribute_losses.others_kept(disturbed, networks)) == pytest.approx(1, abs=0.1)


def test_a_repair_starts_from_the_partners_region_and_must_give_the_sources_value(networks):
    batch = pairs(1, 4)
    repair = Repair(networks, batch, torch.contiguous_format, reuses=True)
    assert torch.equal(repair.wanted[:, 0], 2 + batch.source_label[:, 1])
    # An untrained generator nearly copies what it gets.
    assert (repair.image - batch.references[:, 0])[:, :, *SPOTS[1]].abs().mean() < 0.25
    assert torch.equal(repair.image[:, :, *SPOTS[0]], batch.source[:, :, *SPOTS[0]].clamp(-1, 1))


def test_a_source_whose_partner_has_its_value_is_not_spoilt(networks):
    batch = pairs(1, 4)
    repair = Repair(
        networks, replace(batch, target_label=batch.source_label), torch.contiguous_format, reuses=True
    )
    assert (repair.image - batch.source)[:, :, *SPOTS[1]].abs().mean() < 0.25


def test_a_zoom_scales_shifts_and_mirrors_as_grid_sample_would():
    draws = torch.tensor([[0.5, 0.5, 2 / 3, 0.9], [1, 0, 0, 0.1], [0.2, 0.7, 1, 0.6]])
    images = spotted(torch.ones(3, 2))
    seen = Zoom(draws, mirrors=True).image(images)
    assert torch.allclose(seen[0], images[0].flip(2), atol=1e-4)
    shift = 2 * 2 / 63  # two pixels
    windows = torch.tensor(
        [[[0.84, 0, -shift], [0, 0.84, shift]], [[-1.08, 0, 0.4 * shift], [0, 1.08, -0.6 * shift]]]
    )
    grid = F.affine_grid(windows, [2, 3, 64, 64], align_corners=True)
    assert torch.allclose(
        seen[1:], F.grid_sample(images[1:], grid, "bilinear", "reflection", True), atol=1e-4
    )


@pytest.mark.parametrize("mirrored", [0.1, 0.9])
def test_the_mean_features_of_mirrored_views_are_not_the_mirrored_means(networks, mirrored):
    halves = spotted(torch.ones(8, 2))
    images, view = (
        torch.cat([halves, halves.flip(3)]),
        Zoom(torch.tensor([[0.5, 0.5, 2 / 3, mirrored]]), mirrors=True),
    )
    means, found = (
        networks.generator.see(each)[1][0].mean(0, keepdim=True) for each in (images, view.image(images))
    )
    assert torch.allclose(view.means(means), found, atol=1e-3)
    assert torch.allclose(view.maps(means), found, atol=0.1) == (mirrored < 0.5)


def test_an_edit_may_reach_past_the_region_and_the_source_says_where(locating):
    regions = locating.generator.regions
    assert torch.equal(regions.gates()[1], regions.cores()[1])  # the square is a thing
    assert regions.gates()[0].sum() > regions.cores()[0].sum()
    subject = AttributeFake(locating, pairs(0, 16), torch.contiguous_format, reuses=True).subject[1::2, 0]
    assert subject[:, 1:3, 1:3].mean() > 5 * subject[:, 4, :5].mean() > 0
    assert subject[:, 6:, 6:].max() == 0


def test_a_thing_that_replaces_another_has_the_margin(locating):
    regions = deepcopy(locating.generator.regions)
    regions.things[:2] = 1
    assert torch.equal(regions.gates()[:2], regions.reaches()[:2])


def test_the_terms_fall_as_an_edit_grows_whole(locating):
    batch = pairs(0, 32)
    half = batch.source.clone()
    half[..., :16] = batch.references[:, 0, ..., :16]
    copy, partly, perfect = (
        giving(locating, batch, each) for each in (batch.source, half, batch.references[:, 0])
    )
    left = [attribute_losses.contrast(each, locating) for each in (perfect, partly, copy)]
    assert left[0] < left[1] < left[2]
    for term in (attribute_losses.content, attribute_losses.structure, attribute_losses.others_kept):
        assert float(term(copy, locating)) == pytest.approx(0, abs=1e-4)
    assert float(attribute_losses.style(perfect, locating)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("width", [32, 64, 160])
def test_a_mirrored_source_gives_the_mirrored_edit(locating, width):
    generator, images = deepcopy(locating.generator).eval(), F.interpolate(pairs(0, 2).source, (64, width))
    generator.regions.effects.fill_(1)
    style = locating.mapping(torch.zeros(2, 16), torch.ones(2, 2, dtype=torch.long))
    edit = generator(images, style)
    assert (edit - images).abs().mean() > 0.01
    assert torch.allclose(generator(images.flip(3), style).flip(3), edit, atol=1e-5)


def test_only_a_value_that_brings_looks_of_its_own_is_searched_for(locating):
    subject = AttributeFake(locating, pairs(0, 16), torch.contiguous_format, reuses=True).subject
    assert subject[::2].max() < 1e-6 < 0.5 < subject[1::2].max()


@pytest.mark.parametrize(("tints", "followed"), [(2, True), (1, False)])
def test_a_things_look_holds_its_colour_where_that_varies_more_than_without_it(tints, followed):
    others, own = torch.randn(2, 400, 12, generator=torch.Generator().manual_seed(0))
    own = own * torch.tensor([tints] * 3 + [4] + [1] * 8)
    assert not looks_of_thing(others.flip(0), others, 8, 3).spreads.any()
    projection, spreads = looks_of_thing(own, others, 8, 3)
    assert (own @ projection).std(0).tolist() == pytest.approx(spreads.tolist(), abs=0.01)
    read = (own @ projection)[:, spreads > 0]
    unexplained = own[:, :3] - read @ torch.linalg.lstsq(read, own[:, :3]).solution
    assert (unexplained.std() < 0.1) == followed


@pytest.mark.parametrize("left", [0, 0.5, 1])
def test_traces_are_the_share_of_the_evidence_that_is_left_within_reach(locating, monkeypatch, left):
    fake = AttributeFake(locating, seen_as_it_is(pairs(0, 2)), torch.contiguous_format, reuses=True)
    evidence = torch.zeros(2, 1, 8, 8)
    evidence[..., 1:3, 1:3] = 1000
    fake.real, fake.shifted = (fake.real._replace(features=each * evidence) for each in (1, left))
    fake.shifted.features[..., 7, 7] = 1000  # out of reach
    monkeypatch.setattr(locating.discriminator.finder, "forward", lambda features, _: features)
    assert float(attribute_losses.traces(fake, locating)) == pytest.approx(left, abs=0.01)


def test_the_probes_count_the_way_that_is_left_and_what_goes_astray(probing):
    batch = seen_as_it_is(pairs(1, 32))
    both = spotted(batch.target_label ^ torch.tensor([1, 0]))
    copy, perfect, disturbed = (
        float(probe(giving(probing, batch, each), probing))
        for each in (batch.source, spotted(batch.target_label), both)
    )
    assert probing.generator.regions.things[2:].tolist() == [0, 1]  # half of the edits add it
    assert copy == pytest.approx((1 + PAST_THE_MEAN + FOR_THINGS) / 2, abs=0.05)
    assert perfect < 0.3
    assert disturbed - perfect == pytest.approx(1, abs=0.2)


def test_a_probe_discounts_what_varies_within_a_value(probing):
    """Both squares go with the value, but the first only on average."""
    networks, batch = deepcopy(probing), pairs(1, 128)
    networks.generator.regions.effects.fill_(1)
    shades = 0.4 * batch.source_label[:, 1] + 0.4 * torch.randn(
        128, generator=torch.Generator().manual_seed(0)
    )
    batch.source[:, :, *SPOTS[0]] = -shades[:, None, None, None]
    batch.source[:, :, *SPOTS[1]] /= 2
    fit_probes(networks, 1, [batch])
    features, values = networks.generator.see(batch.source)[1][1], batch.source_label[:, 1] == 1
    by_means, by_probe = (
        each[:, 1:3, 1:3].norm() / each[:, 5:7, 5:7].norm()
        for each in (
            features[values].mean(0) - features[~values].mean(0),
            networks.discriminator.probes[0].weight[3],
        )
    )
    assert by_probe < 0.8 * by_means


def test_values_that_look_the_same_give_a_small_term(probing):
    networks, batch = deepcopy(probing), pairs(0, 8)
    same = replace(batch, source=torch.zeros_like(batch.source))
    describe_group(networks, 0, [same])
    fit_probes(networks, 0, [same])
    assert float(probe(giving(networks, batch, batch.source), networks)) == pytest.approx(
        PAST_THE_MEAN, abs=0.01
    )


def test_a_confined_group_has_no_margin_and_is_spoilt_only_in_a_window(probing):
    networks, batch = deepcopy(probing), pairs(1, 4)
    regions = networks.generator.regions
    regions.confined[2:] = 1
    assert torch.equal(regions.gates()[2:], regions.cores()[2:])
    assert regions.gates()[0].sum() > regions.cores()[0].sum()
    whole, windowed = (
        Repair(each, batch, torch.contiguous_format, reuses=True).hole for each in (probing, networks)
    )
    assert 0 < windowed.sum() < 0.6 * whole.sum()


def test_a_confined_edit_is_pushed_further_and_its_change_counts_against_the_whole_frame(probing):
    networks, batch = deepcopy(probing), seen_as_it_is(pairs(1, 32))
    regions = networks.generator.regions
    regions.things.zero_()

    def terms():
        copy, edit = (giving(networks, batch, each) for each in (batch.source, spotted(batch.target_label)))
        return float(probe(copy, networks)), float(attribute_losses.structure(edit, networks))

    left, changed = terms()
    regions.confined[2:] = 1
    expected = (1 + HARDER) * (left + FURTHER), changed * float(regions.cores()[2].mean())
    assert terms() == pytest.approx(expected, rel=0.01)


def test_each_gain_erases_its_own_part_of_the_source():
    source, output = (0.5 + 0.25 * (-1) ** torch.arange(32)).expand(1, 1, 32, 32), torch.zeros(1, 4, 32, 32)
    assert torch.allclose(erased_and_painted(source, output), source)
    output[:, 3] = -2
    assert torch.allclose(erased_and_painted(source, output), torch.tensor(0.5))
    output[:, 0], output[:, 1:] = 0.3, -2
    assert torch.allclose(
        erased_and_painted(spotted(torch.ones(1, 2))[:, :1, :32, :32], output), torch.tensor(0.3)
    )


@pytest.mark.parametrize(("kind", "fades"), [("probing", True), ("locating", False)])
@pytest.mark.parametrize("muon", [0, 6])
def test_a_template_that_learns_nothing_fades_and_no_other_weight_does(request, kind, fades, muon):
    networks = deepcopy(request.getfixturevalue(kind)).requires_grad_()
    settings = Settings().replace({"train.recipe": "photo", "train.weight_decay": 0, "train.muon": muon})
    before = {name: each.clone() for name, each in networks.generator.named_parameters() if each.ndim < 4}
    for name in before:
        networks.generator.get_parameter(name).grad = torch.zeros_like(before[name])
    Optimisers(networks, settings)["generator"].step()
    shrunk = {
        name for name, old in before.items() if networks.generator.get_parameter(name).norm() < old.norm()
    }
    assert shrunk == ({"templates.1.weight", "templates.2.weight"} if fades else set())


@pytest.mark.parametrize(("probes", "expected"), [(True, "AARAAT"), (False, "ARATAR")])
def test_edits_repairs_and_round_trips_take_turns(probes, expected):
    settings = Settings().replace({"model.regions": True, "model.locates": True, "model.probes": probes})
    letters = {AttributeFake: "A", Repair: "R", RoundTrip: "T"}
    assert "".join(letters[kind_of_step(settings, step)[0]] for step in range(1201, 1207)) == expected


def test_without_a_lead_in_the_first_step_has_the_lasting_weights():
    usual, without = (
        Settings().replace({"loss.lead_in": each, "train.steps": 5000}) for each in (True, False)
    )
    assert [started(usual, 1), started(usual, 1500), started(without, 1)] == [0, 1, 1]


def test_a_round_trip_undoes_the_generators_own_edit(locating):
    batch, generator = pairs(1, 4), locating.generator
    edit = AttributeFake(locating, batch, torch.contiguous_format, reuses=True)
    trip = RoundTrip(locating, batch, torch.contiguous_format, reuses=True)
    back = generator.paint(generator.encode(edit.image), trip.style, under=batch.source).image
    assert torch.allclose(trip.unclipped, back, atol=1e-5)
    assert torch.equal(trip.wanted, edit.own)


@pytest.mark.parametrize("kind", ["networks", "locating", "probing"])
def test_a_step_has_no_gradient_that_a_gpu_cannot_repeat(request, kind):
    networks = deepcopy(request.getfixturevalue(kind)).requires_grad_()
    batch = replace(pairs(0, 2), augments=torch.full((2, 2, 12), 0.9))
    fake = AttributeFake(networks, batch, torch.contiguous_format, reuses=True)
    terms = (getattr(attribute_losses, name) for name in ("contrast", "others_kept", "structure", "style"))
    terms = (*terms, probe) if kind == "probing" else terms
    waiting, seen = [term(fake, networks).grad_fn for term in terms], set()
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
    assert not [each for each in seen if "GridSampler" in each.name() or "AdaptiveAvg" in each.name()]


def test_a_shift_of_features_can_be_undone():
    view, features = Shift(torch.full((2, 12), 0.9)), spotted(torch.ones(2, 2))[:, :, ::8, ::8]
    assert torch.allclose(view.undone(features), moved(features, -view.shares), atol=1e-4)


def test_a_users_loss_may_have_the_name_of_a_term_that_its_run_lacks():
    assert "outline" in names_in_use(Settings().replace({"model.regions": True}), photo=True)
    assert not {"outline", "contrast", "repair_pixels"} & names_in_use(Settings(), photo=True)


def test_two_edits_are_made_in_turn_and_none_changes_nothing(networks):
    generator, images = networks.generator, pairs(0, 2).source.clamp(-1, 1)
    both = networks.mapping(torch.zeros(2, 16), torch.ones(2, 2, dtype=torch.long))
    first, second = (both * (torch.arange(20) // 10 == group) for group in range(2))
    in_turn = generator(generator(images, first), second), generator(generator(images, second), first)
    drawn = generator.draw(generator.encode(images), both).image
    assert any(torch.allclose(drawn, each, atol=1e-6) for each in in_turn)
    assert not torch.allclose(drawn, generator(images, both), atol=1e-3)
    assert torch.equal(generator.draw(generator.encode(images), 0 * both).image, images)


def test_a_modulated_layer_equals_a_kernel_for_each_sample():
    torch.manual_seed(0)
    layer, x, style = ModulatedConv(3, 5), torch.randn(1, 3, 8, 8), torch.randn(1, STYLE_WIDTH)
    scale, shift = layer.affine(style)[0].split([3, 5])
    kernel = layer.conv.weight * (1 + scale)[:, None, None]
    norms = kernel.flatten(1).norm(dim=1)
    expected = F.conv2d(x, kernel / norms[:, None, None, None], layer.conv.bias / norms + shift, padding=1)
    assert torch.allclose(layer(x, style), F.leaky_relu(expected, 0.2), atol=1e-3)


def test_fan_keeps_detail_in_its_classes_unless_the_edit_is_theirs(networks):
    guide = Guide(replace(networks.arch, classes=Classes(("skin", "mouth"), kept=(1,), edits={"b": (1,)})))
    mouth = torch.tensor([0.0, 1])[None, :, None, None].expand(2, 2, 12, 12)
    source = (torch.arange(12) % 3 - 1.0).expand(2, 1, 12, 12)
    kept, released = with_detail(torch.full_like(source, 0.5), source, guide(mouth, torch.eye(2)))[
        :, 0, 2:-2, 2:-2
    ]
    assert torch.allclose(kept, source[0, 0, 2:-2, 2:-2] + 0.5, atol=1e-6)
    assert torch.equal(released, torch.full_like(released, 0.5))


def test_the_painters_random_styles_have_each_classs_colours(backbone):
    arch = small_setup(VALUES, size=(64, 64))[0]
    arch = replace(
        arch,
        classes=Classes(("skin", "hat")),
        model=arch.model.model_copy(update={"parts": ("editor", "painter")}),
    )
    batch, mask = pairs(0, 256), torch.zeros(256, 1, 64, 64)
    mask[1::2, :, *SPOTS[0]] = 1  # half have the square, in shades from 0.3 to 1
    networks = built(arch, backbone, batch.source)
    describe_classes(networks, [replace(batch, photo=batch.source, mask=torch.cat([1 - mask, mask], 1))])
    reds = networks.painter.mapping(torch.randn(500, 16, generator=torch.Generator().manual_seed(0)))[:, 1, 0]
    assert (float(reds.mean()), float(reds.std())) == pytest.approx((0.65, 0.7 / 12**0.5), abs=0.05)


def test_paint_takes_the_tone_of_its_own_class_around_it():
    masks, new = torch.zeros(1, 40, 40, dtype=torch.long), torch.zeros(1, 40, 40, dtype=torch.bool)
    masks[:, 18:22, 18:22], new[:, 14:26, 14:26] = 1, True
    photo, painted = (torch.full((1, 40, 40, 3), shade, dtype=torch.uint8) for shade in (100, 140))
    result, kept = set_into(photo, painted, new, masks)
    assert result[masks == 0].max() <= 101
    assert (result[masks == 1] == 140).all()
    assert (kept[new].max(), kept[0, :12].min()) == (0, 1)


@pytest.mark.parametrize(("obeyed", "expected"), [(2, 1), (1, 0)])
def test_a_model_that_makes_one_edit_of_two_scores_nothing(obeyed, expected):
    """Here an image is its labels."""
    labels = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 1]])

    def style(target, *_):
        return SimpleNamespace(
            vector=torch.tensor([dict(list(target.items())[:obeyed]).get(at, -1) for at in range(3)])
        )

    class Images:
        __len__, pixels = labels.__len__, torch.from_numpy(labels).__getitem__

    Images.labels = labels
    translator = SimpleNamespace(
        groups=SimpleNamespace(sizes=[2, 2, 2]),
        random_style=style,
        translate_pixels=lambda x, styles: [styles[0].where(styles[0] >= 0, x)],
    )
    classifier = SimpleNamespace(read=lambda x: (None, x), labels=lambda x: x)
    assert double_accuracy(translator, classifier, Images(), 10, 0, ProcessGroup()) == expected
