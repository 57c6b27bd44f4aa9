"""Clearing away a brim before its hat is taken off."""

from copy import deepcopy

import pytest
import torch

from ganshift.inference.onnx_export import Exporter
from ganshift.models.photo.attributes import clearing as clearing_module
from ganshift.models.photo.attributes import losses
from ganshift.models.photo.attributes.clearing import Clearing
from ganshift.models.photo.attributes.statistics import plan_clearing
from tests.models.spots import ALIGNED, GROUPS, giving, pairs
from tests.support import need_module, small_setup

RED, GREEN, BLUE = 2 * torch.eye(3)[:, :, None, None] - 1
CROWN, BRIM, LEAF = (
    (..., slice(8, 32), slice(16, 48)),
    (..., slice(26, 32), slice(4, 16)),
    (..., slice(8, 16), slice(54, 62)),
)
OFF, ON = torch.eye(4)[:2, None]


def hat():
    image = BLUE.repeat(1, 1, 64, 64)
    image[CROWN], image[BRIM], image[LEAF] = RED, RED, GREEN
    return image


def cleared(chosen, evidence_of_crown=6):
    """The localiser knows only the crown, and the zone is all beside that."""
    clearing = Clearing(small_setup(ALIGNED, GROUPS, (64, 64))[0], [1] * 4)
    clearing.zones[0] = clearing.surroundings[0] = 1
    clearing.zones[0, :, 2:6] = 0
    evidence = torch.zeros(1, 1, 8, 8)
    evidence[..., 1:4, 2:6] = evidence_of_crown
    clearing.localiser.forward = lambda *_: evidence
    return clearing(hat(), [], chosen, torch.ones(1, 1, 64, 64))


def test_a_brim_gets_the_colour_around_it_and_other_things_stay():
    result = cleared(OFF)
    assert (result[..., 26:32, 4:12] - BLUE).abs().max() < 0.1
    assert torch.equal(result[LEAF], hat()[LEAF])
    assert torch.equal(result[..., 22:42], hat()[..., 22:42])  # inside the soft edge of the zone


def test_nothing_is_cleared_for_another_value_or_where_no_object_is_found():
    assert torch.equal(cleared(ON), hat())
    assert torch.equal(cleared(OFF, evidence_of_crown=0), hat())


def test_a_larger_picture_is_compared_in_no_more_cells(monkeypatch):
    clearing, sizes = Clearing(small_setup(ALIGNED, GROUPS, (64, 64))[0], [1] * 4), []
    clearing.localiser.forward = lambda *_: torch.zeros(1, 1, 32, 32)
    monkeypatch.setattr(clearing_module, "_whole_object", lambda e, *_: sizes.append(e.shape) or e)
    image = torch.zeros(1, 3, 256, 256)
    assert clearing(image, [], OFF, image[:, :1]).shape == image.shape
    assert sizes == [(1, 1, 32, 32)]


def test_it_clears_as_much_as_stored_models_have_learnt_to_expect():
    changes = [float((cleared(OFF, evidence) - hat()).abs().sum()) for evidence in (2.2, 6)]
    assert changes == pytest.approx([120.9, 468.3], rel=1e-3)


@pytest.fixture(scope="module")
def planned(fitted):
    """The first group is an object at the upper left, which is found everywhere. The second is none."""
    method = deepcopy(fitted)
    method.nets.generator.edit_masks.objects[2:] = 0
    method.nets.discriminator.localiser.bias += 10
    return method


def with_aligned_part(method, part):
    """`part` is in cells of 16 pixels."""
    method, features = deepcopy(method), torch.randn(64, 4, 4, 4, generator=torch.Generator().manual_seed(0))
    features[:, :, *part] += torch.tensor([9, -9, 9, -9])[:, None, None]
    for heads in (slice(0, 2), slice(2, 4)):
        plan_clearing(method.nets, heads, features)
    return method


@pytest.fixture(scope="module")
def clearing(planned):
    return with_aligned_part(planned, (slice(2, 3), slice(0, 1)))


def test_only_taking_off_an_object_clears_and_never_in_the_aligned_part(clearing):
    generator, discriminator = clearing.nets.generator, clearing.nets.discriminator
    zones, masks = generator.clearing.zones, generator.edit_masks
    assert zones.flatten(1).any(1).tolist() == [True, False, False, False]
    assert masks.with_margins()[0, 4, :2].all()
    assert not zones[0, 4:6, :2].any()
    assert not zones[0][masks.cores()[0] == 1].any()
    assert torch.equal(generator.clearing.localiser.weight[0], discriminator.localiser.weight[1])


def test_an_object_within_the_aligned_part_is_not_cleared(planned):
    assert not with_aligned_part(planned, (slice(0, 2), slice(0, 2))).nets.generator.clearing.zones.any()


def test_training_and_translation_start_from_the_same_cleared_picture(clearing):
    batch = pairs(0, 4)
    fake = clearing.generate(batch)
    assert (fake.start.source != batch.source).flatten(1).any(1).tolist() == [False, True, False, True]
    generator = clearing.nets.generator
    assert torch.allclose(generator(batch.source, fake.style), fake.image, atol=1e-5)
    assert torch.allclose(
        generator.decode(generator.encode(batch.source), fake.style).image, fake.image, atol=1e-5
    )
    assert losses.content(giving(clearing, batch, fake.start.source)) == 0


def test_an_exported_generator_clears_too(clearing, tmp_path):
    need_module("onnxruntime")
    assert Exporter(deepcopy(clearing.nets)).export("generator", tmp_path / "generator.onnx") < 1e-3
