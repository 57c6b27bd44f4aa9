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
from ganshift.models.photo.attributes.generator import with_skips
from ganshift.models.photo.attributes.statistics import fit_groups
from ganshift.models.photo.decoder import STYLE_WIDTH, Guide, ModulatedConv, with_detail
from ganshift.runtime.distributed import ProcessGroup
from tests.models.spots import (
    SPOTS,
    Examples,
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
    assert losses.content(copy) < 1e-4 < losses.content(perfect)
    assert losses.contrast(perfect) < losses.contrast(partly) < losses.contrast(copy)
    assert losses.style(perfect) < 1e-3
    in_place = batch.source.clone()  # the rest of a reference is not what the source leads to expect
    in_place[..., *SPOTS[0]] = batch.references[:, 0][..., *SPOTS[0]]
    assert losses.neighbours(giving(method, batch, in_place)) < losses.neighbours(copy)
    assert float(losses.contrast(copy)) == pytest.approx(1 + losses.OVERSHOOT, abs=0.1)


def test_a_mask_without_a_class_is_drawn_to_its_references(backbone):
    method, batch = fit(untrained(MASKS, backbone=backbone), mask_pairs), seen_as_it_is(mask_pairs(0, 4))
    method.nets.generator.softmax.editable[:] = torch.eye(3, dtype=torch.bool)[1:]
    unsure = (0.97 * batch.source + 0.01).requires_grad_()
    losses.outline(giving(method, batch, unsure)).backward()
    lacking = batch.source_label[:, 0] == 0
    assert (unsure.grad[lacking][:, 1, *SPOTS[0]] < 0).all()
    assert not unsure.grad[~lacking].any()
    assert losses.outline(giving(method, batch, batch.references[:, 0])) < 1e-6


def test_inpainting_a_mask_still_learns_where_it_is_sure_of_the_wrong_class(on_masks):
    batch = seen_as_it_is(mask_pairs(0, 4))
    logits = (20 * batch.references[:, 0]).requires_grad_()
    losses.inpainting(giving(on_masks, batch, logits.softmax(1), inpaints=True)).backward()
    true_class = (logits.grad * batch.source).sum(1)
    assert true_class[:, *SPOTS[0]].max() < -1 / true_class.numel()


def test_a_copy_lacks_the_references_style(fitted):
    batch = pairs(0, 32)
    assert losses.style(giving(fitted, batch, batch.source)) > 0.1


def test_an_inpainting_starts_from_a_part_of_the_reference_and_must_give_the_source(fitted):
    batch = seen_as_it_is(pairs(1, 4))
    fake = fitted.generate(batch, inpaints=True)
    assert torch.equal(fake.asked.target[:, 0], 2 + batch.source_label[:, 1])
    # An untrained generator nearly copies what it gets.
    assert (fake.image - batch.references[:, 0])[:, :, *SPOTS[1]].abs().mean() < 0.25
    assert torch.equal(fake.image[..., :16, :16], batch.source[..., :16, :16])  # past the margin
    assert (
        losses.inpainting(giving(fitted, batch, batch.source, inpaints=True)) < 1e-4 < losses.inpainting(fake)
    )


def test_a_source_whose_reference_has_its_value_is_not_spoilt(fitted):
    batch = pairs(1, 4)
    fake = fitted.generate(replace(batch, target_label=batch.source_label), inpaints=True)
    assert (fake.image - batch.source)[:, :, *SPOTS[1]].abs().mean() < 0.25


def test_a_large_mask_is_spoilt_only_in_a_window(own):
    own.nets.generator.edit_masks.effects.fill_(1)
    assert float(own.generate(seen_as_it_is(pairs(1, 4)), inpaints=True).core.mean()) == pytest.approx(
        0.25, abs=0.05
    )


def test_a_view_scales_and_shifts_as_grid_sample_would():
    draws = torch.tensor([[0.5, 0.5, 2 / 3], [1, 0, 0], [0.2, 0.7, 1]])
    images = spotted(torch.ones(3, 2))
    seen = losses.View(draws)(images)
    assert torch.allclose(seen[0], images[0], atol=1e-4)
    shift = 2 * 2 / 63  # two pixels
    windows = torch.tensor(
        [[[0.84, 0, -shift], [0, 0.84, shift]], [[1.08, 0, 0.4 * shift], [0, 1.08, -0.6 * shift]]]
    )
    grid = F.affine_grid(windows, [2, 3, 64, 64], align_corners=True)
    assert torch.allclose(
        seen[1:], F.grid_sample(images[1:], grid, "bilinear", "reflection", True), atol=1e-4
    )


def test_values_that_look_the_same_give_a_small_term(own):
    batch = pairs(0, 8)
    fit_groups(own.nets, Examples(lambda *_: replace(batch, source=torch.zeros_like(batch.source))))
    assert float(losses.contrast(giving(own, batch, batch.source))) == pytest.approx(0, abs=0.01)


def test_an_edit_reshapes_only_around_its_mask_and_only_a_source_that_needs_it(own):
    generator, batch = own.nets.generator.eval(), pairs(0, 32)
    generator.flow_head.embedding.weight[:, 1] = 0.1
    typical = own.nets.mapping(torch.zeros(32, 16), torch.ones_like(batch.source_label))
    flow = generator.decode(generator.encode(batch.source), batch.only_edited(typical, own.arch)).flow
    moves, has_it = flow[:, 1, *SPOTS[0]].abs().mean((1, 2)), batch.source_label[:, 0] == 1
    assert moves[has_it].median() == 0
    assert moves[~has_it].median() > 1
    assert not flow[..., 56:, :].any()


@pytest.mark.parametrize("values", [MASKS, {"model.aligned": False}])
def test_masks_and_images_that_are_not_aligned_are_not_reshaped(values):
    method = untrained(values)
    generator, images = method.nets.generator, (mask_pairs if values is MASKS else pairs)(0, 2).source
    style = method.nets.mapping(torch.zeros(2, 16), torch.ones(2, 2, dtype=torch.long))
    assert generator.generate(generator.encode(images), style).flow is None


def test_a_tint_costs_far_more_beside_the_mask_than_under_it(fitted):
    batch, costs = seen_as_it_is(pairs(1, 4)), []
    for spot in SPOTS:
        tinted = batch.source.clone()
        tinted[:, :, *spot] += 0.1
        costs.append(losses.content(giving(fitted, batch, tinted)))
    assert costs[0] > 3 * costs[1]


def test_a_source_that_has_the_value_stays_as_it_is_unless_a_style_asks_for_more(own):
    networks, batch = own.nets, pairs(0, 32)
    generator, has_it = networks.generator.eval(), batch.source_label[:, 0] == 1

    def changes(code):
        style = batch.only_edited(
            networks.mapping(code.expand(32, 16), torch.ones_like(batch.source_label)), own.arch
        )
        return (
            (generator.decode(generator.encode(batch.source), style).image - batch.source)
            .abs()
            .mean((1, 2, 3))
        )

    typical, styled = changes(torch.zeros(1)), changes(torch.ones(1))
    assert typical[has_it].median() == 0 < typical[~has_it].min()
    assert styled.min() > 0


@pytest.mark.parametrize("width", [32, 64, 160])
def test_a_mirrored_source_gives_the_mirrored_edit(own, width):
    generator, images = own.nets.generator.eval(), F.interpolate(pairs(0, 2).source, (64, width))
    generator.need = None
    generator.edit_masks.reach.fill_(1)
    style = own.nets.mapping(torch.zeros(2, 16), torch.ones(2, 2, dtype=torch.long))
    edit = generator(images, style)
    assert (edit - images).abs().mean() > 0.01
    assert torch.allclose(generator(images.flip(3), style).flip(3), edit, atol=1e-5)


def test_each_skip_scale_erases_its_own_part_of_the_source():
    source, output = (0.5 + 0.25 * (-1) ** torch.arange(32)).expand(1, 1, 32, 32), torch.zeros(1, 4, 32, 32)
    assert torch.allclose(with_skips(source, output), source)
    output[:, 3] = -2
    assert torch.allclose(with_skips(source, output), torch.tensor(0.5))
    output[:, 0], output[:, 1:] = 0.3, -2
    assert torch.allclose(with_skips(spotted(torch.ones(1, 2))[:, :1, :32, :32], output), torch.tensor(0.3))


def test_every_third_step_is_an_inpainting(fitted):
    assert [fitted.kind_of_step(step) for step in range(1, 7)] == [False, False, True] * 2


def test_without_a_warm_up_the_first_step_has_the_lasting_weights(fitted):
    without = untrained({"loss.lead_in": False})
    assert [fitted.warmed_up(1), fitted.warmed_up(1500), without.warmed_up(1)] == [0, 1, 1]


def test_two_edits_are_made_in_turn_and_none_changes_nothing(fitted):
    generator, images = fitted.nets.generator, pairs(0, 2).source
    both = fitted.nets.mapping(torch.ones(2, 16), torch.ones(2, 2, dtype=torch.long))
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
