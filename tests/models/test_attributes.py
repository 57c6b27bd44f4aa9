"""The pieces of `photo` on attributes and masks, each against what it should give."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ganshift.labels.classes import Classes
from ganshift.metrics.classifier import double_accuracy
from ganshift.models.photo.attributes import losses
from ganshift.models.photo.attributes.fakes import Shift, Zoom
from ganshift.models.photo.attributes.generator import with_skips
from ganshift.models.photo.attributes.statistics import fit_group, fit_probes
from ganshift.models.photo.attributes.styles import directions_of_object
from ganshift.models.photo.decoder import STYLE_WIDTH, Guide, ModulatedConv, with_detail
from ganshift.models.photo.features import moved
from ganshift.runtime.distributed import ProcessGroup
from tests.models.spots import (
    SPOTS,
    Examples,
    alphas,
    fit,
    giving,
    pairs,
    seen_as_it_is,
    spotted,
    spotted_masks,
    untrained,
)

MASKS = {"model.edits_masks": True}
mask_pairs = partial(pairs, draw=spotted_masks)


@pytest.fixture(scope="module")
def on_masks(backbone):
    return fit(untrained(MASKS, backbone=backbone), mask_pairs)


@pytest.mark.parametrize("kind", ["fitted", "on_masks"])
def test_each_group_finds_its_own_edit_mask(request, kind):
    first, _, second, _ = request.getfixturevalue(kind).nets.generator.edit_masks.cores()
    assert (first[1:3, 1:3].min(), second[5:7, 5:7].min()) == (1, 1)
    assert (first[5:7, 5:7].max(), second[1:3, 1:3].max()) == (0, 0)


def test_an_appearance_code_is_what_varies_in_the_value_and_random_ones_reach_one_std(fitted):
    networks, label = fitted.nets, torch.tensor([[1, 0]]).expand(200, 2)
    images = spotted(label, seed=1)
    read, shades = networks.style_encoder(images, label), images[:, :, *SPOTS[0]].mean((1, 2, 3))
    assert torch.stack([read[:, 2], shades]).corrcoef()[0, 1].abs() > 0.9
    drawn = networks.mapping(torch.randn(200, 16, generator=torch.Generator().manual_seed(0)), label)
    assert torch.equal(read[:, :2], drawn[:, :2])
    assert float(read[:, 2].std()) == pytest.approx(float(drawn[:, 2].max()), rel=0.25)
    assert drawn[:, 2].min() == -drawn[:, 2].max()


@pytest.mark.parametrize(("kind", "draw"), [("fitted", spotted), ("on_masks", spotted_masks)])
def test_the_terms_of_a_copy_and_of_a_perfect_edit(request, kind, draw):
    method, batch = request.getfixturevalue(kind), seen_as_it_is(pairs(0, 32, draw))
    half = batch.source.clone()
    half[..., :16] = batch.references[:, 0, ..., :16]
    copy, partly, perfect = (
        giving(method, batch, each) for each in (batch.source, half, batch.references[:, 0])
    )
    for term in (losses.content, losses.structure, losses.others_kept):
        assert float(term(copy)) == pytest.approx(0, abs=1e-4)
    assert losses.contrast(perfect) < losses.contrast(partly) < losses.contrast(copy)
    assert float(losses.style(perfect)) == pytest.approx(0, abs=1e-6)
    assert losses.neighbours(perfect) < losses.neighbours(copy)
    disturbed = giving(method, batch, draw(batch.source_label ^ torch.tensor([0, 1])))
    assert float(losses.others_kept(disturbed)) == pytest.approx(1, abs=0.1)


def test_the_contrast_of_masks_is_the_fraction_of_the_way_that_is_left(on_masks):
    batch = mask_pairs(0, 32)
    assert float(losses.contrast(giving(on_masks, batch, batch.source))) == pytest.approx(1, abs=0.1)
    assert losses.contrast(giving(on_masks, batch, batch.references[:, 0])) < 0.25


def test_a_copy_lacks_the_references_style(fitted):
    batch = pairs(0, 32)
    assert losses.style(giving(fitted, batch, batch.source)) > 0.1


def test_an_inpainting_starts_from_a_part_of_the_reference_and_must_give_the_sources_value(fitted):
    batch = pairs(1, 4)
    fake = fitted.generate(batch, "inpainting")
    assert torch.equal(fake.wanted[:, 0], 2 + batch.source_label[:, 1])
    # An untrained generator nearly copies what it gets.
    assert (fake.image - batch.references[:, 0])[:, :, *SPOTS[1]].abs().mean() < 0.25
    assert torch.equal(fake.image[..., :20, :20], batch.source[..., :20, :20])  # past the margin


def test_a_source_whose_reference_has_its_value_is_not_spoilt(fitted):
    batch = pairs(1, 4)
    fake = fitted.generate(replace(batch, target_label=batch.source_label), "inpainting")
    assert (fake.image - batch.source)[:, :, *SPOTS[1]].abs().mean() < 0.25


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
def test_the_mean_features_of_mirrored_views_are_not_the_mirrored_means(fitted, mirrored):
    halves, features = spotted(torch.ones(8, 2)), fitted.nets.generator.features
    images = torch.cat([halves, halves.flip(3)])
    view = Zoom(torch.tensor([[0.5, 0.5, 2 / 3, mirrored]]), mirrors=True)
    means, found = (features(each)[0].mean(0, keepdim=True) for each in (images, view.image(images)))
    assert torch.allclose(view.means(means), found, atol=1e-3)
    assert torch.allclose(view.maps(means), found, atol=0.1) == (mirrored < 0.5)


def test_an_edit_may_reach_past_its_mask_and_the_source_says_where(fitted):
    masks = fitted.nets.generator.edit_masks
    assert torch.equal(alphas(masks)[1], masks.cores()[1])  # the square is an object
    assert alphas(masks)[0].sum() > masks.cores()[0].sum()
    foreground = fitted.generate(pairs(0, 16)).pairs.foreground[1::2, 0]
    assert foreground[:, 1:3, 1:3].mean() > 5 * foreground[:, 4, :5].mean() > 0
    assert foreground[:, 6:, 6:].max() == 0


def test_an_object_that_replaces_another_has_the_margin(own):
    masks = own.nets.generator.edit_masks
    masks.objects[:2] = 1
    assert torch.equal(alphas(masks)[:2], masks.with_margins()[:2])


@pytest.mark.parametrize("width", [32, 64, 160])
def test_a_mirrored_source_gives_the_mirrored_edit(own, width):
    generator, images = own.nets.generator.eval(), F.interpolate(pairs(0, 2).source, (64, width))
    generator.edit_masks.effects.fill_(1)
    style = own.nets.mapping(torch.zeros(2, 16), torch.ones(2, 2, dtype=torch.long))
    edit = generator(images, style)
    assert (edit - images).abs().mean() > 0.01
    assert torch.allclose(generator(images.flip(3), style).flip(3), edit, atol=1e-5)


def test_only_an_object_is_searched_for(fitted):
    foreground = fitted.generate(pairs(0, 16)).pairs.foreground
    assert foreground[::2].max() < 1e-6 < 0.5 < foreground[1::2].max()


@pytest.mark.parametrize(("tints", "followed"), [(2, True), (1, False)])
def test_an_objects_code_holds_its_colour_where_that_varies_more_than_without_it(tints, followed):
    others, own = torch.randn(2, 400, 12, generator=torch.Generator().manual_seed(0))
    own = own * torch.tensor([tints] * 3 + [4] + [1] * 8)
    assert not directions_of_object(others.flip(0), others, 8, 3).stds.any()
    projection, stds = directions_of_object(own, others, 8, 3)
    assert (own @ projection).std(0).tolist() == pytest.approx(stds.tolist(), abs=0.01)
    read = (own @ projection)[:, stds > 0]
    unexplained = own[:, :3] - read @ torch.linalg.lstsq(read, own[:, :3]).solution
    assert (unexplained.std() < 0.1) == followed


@pytest.mark.parametrize("left", [0, 0.5, 1])
def test_traces_are_the_fraction_of_the_evidence_that_is_left_within_reach(own, left):
    fake, evidence = own.generate(seen_as_it_is(pairs(0, 2))), torch.zeros(2, 1, 8, 8)
    evidence[..., 1:3, 1:3] = 1000
    fake.pairs.real, fake.seen = (fake.seen._replace(features=each * evidence) for each in (1, left))
    fake.seen.features[..., 7, 7] = 1000  # out of reach
    own.nets.discriminator.localiser.forward = lambda features, _: features
    assert float(losses.traces(fake)) == pytest.approx(left, abs=0.01)


def test_the_probes_count_the_way_that_is_left_and_what_goes_astray(fitted):
    batch = seen_as_it_is(pairs(1, 32))
    outputs = batch.source, spotted(batch.target_label), spotted(batch.target_label ^ torch.tensor([1, 0]))
    copy, perfect, disturbed = (float(losses.probe(giving(fitted, batch, each))) for each in outputs)
    assert fitted.nets.generator.edit_masks.objects[2:].tolist() == [0, 1]  # half of the edits add it
    assert copy == pytest.approx((1 + losses.PAST_THE_MEAN + losses.FOR_OBJECTS) / 2, abs=0.05)
    assert perfect < 0.3
    assert disturbed - perfect == pytest.approx(1, abs=0.2)


def test_a_probe_discounts_what_varies_within_a_value(own):
    """Both squares go with the value, but the first only on average."""
    networks, batch, random = own.nets, pairs(1, 128), torch.Generator().manual_seed(0)
    networks.generator.edit_masks.effects.fill_(1)
    shades = 0.4 * batch.source_label[:, 1] + 0.4 * torch.randn(128, generator=random)
    batch.source[:, :, *SPOTS[0]] = -shades[:, None, None, None]
    batch.source[:, :, *SPOTS[1]] /= 2
    fit_probes(networks, 1, Examples(lambda *_: batch))
    features, values = networks.generator.features(batch.source)[1], batch.source_label[:, 1] == 1
    weights = features[values].mean(0) - features[~values].mean(0), networks.discriminator.probes[0].maps[3]
    by_means, by_probe = (each[:, 1:3, 1:3].norm() / each[:, 5:7, 5:7].norm() for each in weights)
    assert by_probe < 0.8 * by_means


def test_values_that_look_the_same_give_a_small_term(own):
    batch = pairs(0, 8)
    same = Examples(lambda *_: replace(batch, source=torch.zeros_like(batch.source)))
    fit_group(own.nets, 0, same)
    fit_probes(own.nets, 0, same)
    term = losses.probe(giving(own, batch, batch.source))
    assert float(term) == pytest.approx(losses.PAST_THE_MEAN, abs=0.01)


def test_a_confined_group_has_no_margin_and_is_spoilt_only_in_a_window(fitted, own):
    masks = own.nets.generator.edit_masks
    masks.confined[2:] = 1
    assert torch.equal(alphas(masks)[2:], masks.cores()[2:])
    assert alphas(masks)[0].sum() > masks.cores()[0].sum()
    whole, windowed = (each.generate(pairs(1, 4), "inpainting").hole for each in (fitted, own))
    assert 0 < windowed.sum() < 0.6 * whole.sum()


def test_a_confined_edit_is_pushed_further_and_its_change_counts_against_the_whole_frame(own):
    masks, batch = own.nets.generator.edit_masks, seen_as_it_is(pairs(1, 32))
    masks.objects.zero_()

    def terms():
        copy, edit = (giving(own, batch, each) for each in (batch.source, spotted(batch.target_label)))
        return float(losses.probe(copy)), float(losses.structure(edit))

    left, changed = terms()
    masks.confined[2:] = 1
    expected = (1 + losses.HARDER) * (left + losses.FURTHER), changed * float(masks.cores()[2].mean())
    assert terms() == pytest.approx(expected, rel=0.01)


def test_each_skip_scale_erases_its_own_part_of_the_source():
    source, output = (0.5 + 0.25 * (-1) ** torch.arange(32)).expand(1, 1, 32, 32), torch.zeros(1, 4, 32, 32)
    assert torch.allclose(with_skips(source, output), source)
    output[:, 3] = -2
    assert torch.allclose(with_skips(source, output), torch.tensor(0.5))
    output[:, 0], output[:, 1:] = 0.3, -2
    assert torch.allclose(with_skips(spotted(torch.ones(1, 2))[:, :1, :32, :32], output), torch.tensor(0.3))


@pytest.mark.parametrize(
    ("values", "first", "expected"), [({}, 1201, "eeieec"), ({}, 1, "eeieei"), (MASKS, 1201, "eieiei")]
)
def test_edits_inpaintings_and_cycles_take_turns(values, first, expected):
    method = untrained(values)
    assert "".join(method.task(step)[0] for step in range(first, first + 6)) == expected


def test_without_a_warm_up_the_first_step_has_the_lasting_weights(fitted):
    without = untrained({"loss.lead_in": False})
    assert [fitted.warmed_up(1), fitted.warmed_up(1500), without.warmed_up(1)] == [0, 1, 1]


def test_a_cycle_undoes_the_generators_own_edit(fitted):
    batch, generator = pairs(1, 4), fitted.nets.generator
    edit, cycle = fitted.generate(batch), fitted.generate(batch, "cycle")
    start = generator.cleared(generator.encode(edit.image), cycle.style)
    back = generator.generate(start, cycle.style, under=batch.source).image
    assert torch.allclose(cycle.output.image, back, atol=1e-5)
    assert torch.equal(cycle.wanted, edit.pairs.edits.own)


def test_a_shift_of_features_can_be_undone():
    view, features = Shift(torch.full((2, 12), 0.9)), spotted(torch.ones(2, 2))[:, :, ::8, ::8]
    assert torch.allclose(view.undone(features), moved(features, -view.shifts), atol=1e-4)


def test_two_edits_are_made_in_turn_and_none_changes_nothing(fitted):
    generator, images = fitted.nets.generator, pairs(0, 2).source
    both = fitted.nets.mapping(torch.zeros(2, 16), torch.ones(2, 2, dtype=torch.long))
    first, second = (both * (torch.arange(20) // 10 == group) for group in range(2))
    in_turn = generator(generator(images, first), second), generator(generator(images, second), first)
    drawn = generator.decode(generator.encode(images), both).image
    assert any(torch.allclose(drawn, each, atol=1e-6) for each in in_turn)
    assert not torch.allclose(drawn, generator(images, both), atol=1e-3)
    assert torch.equal(generator.decode(generator.encode(images), 0 * both).image, images)


def test_a_modulated_layer_equals_a_kernel_for_each_sample():
    torch.manual_seed(0)
    layer, x, style = ModulatedConv(3, 5), torch.randn(1, 3, 8, 8), torch.randn(1, STYLE_WIDTH)
    scale, shift = layer.affine(style)[0].split([3, 5])
    kernel = layer.conv.weight * (1 + scale)[:, None, None]
    norms = kernel.flatten(1).norm(dim=1)
    expected = F.conv2d(x, kernel / norms[:, None, None, None], layer.conv.bias / norms + shift, padding=1)
    assert torch.allclose(layer(x, style), F.leaky_relu(expected, 0.2), atol=1e-3)


def test_fan_keeps_detail_in_its_classes_unless_the_edit_is_theirs(fitted):
    guide = Guide(replace(fitted.arch, classes=Classes(("skin", "mouth"), kept=(1,), edits={"b": (1,)})))
    mouth = torch.tensor([0.0, 1])[None, :, None, None].expand(2, 2, 12, 12)
    source = (torch.arange(12) % 3 - 1.0).expand(2, 1, 12, 12)
    kept, released = with_detail(torch.full_like(source, 0.5), source, guide(mouth, torch.eye(2)))[
        :, 0, 2:-2, 2:-2
    ]
    assert torch.allclose(kept, source[0, 0, 2:-2, 2:-2] + 0.5, atol=1e-6)
    assert torch.equal(released, torch.full_like(released, 0.5))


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
