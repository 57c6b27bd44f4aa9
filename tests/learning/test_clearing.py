"""Clearing away a brim before its hat is taken off."""

from copy import deepcopy

import pytest
import torch
from ganshift.learning import attribute_losses
from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.group_calibration import plan_clearing
from ganshift.models.photo.clearing import Clearing

from ganshift.inference.onnx_export import Exporter
from tests.learning.test_attribute_method import VALUES, described, pairs
from tests.support import need_module, small_setup

CLEARING = VALUES | {"model.locates": True, "model.clears": True}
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
    """The finder knows only the crown, and the zone is all beside that."""
    clearing = Clearing(small_setup(CLEARING, {"a": "ny", "b": "ny"}, (64, 64))[0], [1] * 4)
    clearing.zones[0] = clearing.surroundings[0] = 1
    clearing.zones[0, :, 2:6] = 0
    evidence = torch.zeros(1, 1, 8, 8)
    evidence[..., 1:4, 2:6] = evidence_of_crown
    clearing.finder.forward = lambda *_: evidence
    return clearing(hat(), [], chosen, torch.ones(1, 1, 64, 64))


def test_a_brim_gets_the_colour_around_it_and_other_things_stay():
    result = cleared(OFF)
    assert (result[..., 26:32, 4:12] - BLUE).abs().max() < 0.1
    assert torch.equal(result[LEAF], hat()[LEAF])
    assert torch.equal(result[..., 22:42], hat()[..., 22:42])  # inside the soft edge of the zone


def test_nothing_is_cleared_for_another_value_or_where_no_thing_is_found():
    assert torch.equal(cleared(ON), hat())
    assert torch.equal(cleared(OFF, evidence_of_crown=0), hat())


def test_a_larger_picture_is_compared_in_no_more_cells(monkeypatch):
    clearing, sizes = Clearing(small_setup(CLEARING, {"a": "ny", "b": "ny"}, (64, 64))[0], [1] * 4), []
    clearing.finder.forward = lambda *_: torch.zeros(1, 1, 32, 32)
    monkeypatch.setattr(
        "ganshift.models.photo.clearing._whole_thing", lambda e, *_: sizes.append(e.shape) or e
    )
    image = torch.zeros(1, 3, 256, 256)
    assert clearing(image, [], OFF, image[:, :1]).shape == image.shape
    assert sizes == [(1, 1, 32, 32)]


def test_it_clears_as_much_as_stored_models_have_learnt_to_expect():
    changes = [float((cleared(OFF, evidence) - hat()).abs().sum()) for evidence in (2.2, 6)]
    assert changes == pytest.approx([120.9, 468.3], rel=1e-3)


@pytest.fixture(scope="module")
def planned(backbone):
    """The first group is a thing in the upper left corner, which is found everywhere. The second is none."""
    networks = described(backbone, CLEARING)
    networks.generator.regions.things[2:] = 0
    networks.discriminator.finder.bias += 10
    return networks


def with_aligned_part(networks, part):
    """`part` is in cells of 16 pixels."""
    networks, features = (
        deepcopy(networks),
        torch.randn(64, 4, 4, 4, generator=torch.Generator().manual_seed(0)),
    )
    features[:, :, *part] += torch.tensor([9, -9, 9, -9])[:, None, None]
    for heads in (slice(0, 2), slice(2, 4)):
        plan_clearing(networks, heads, features)
    return networks


@pytest.fixture(scope="module")
def clearing(planned):
    return with_aligned_part(planned, (slice(2, 3), slice(0, 1)))


def test_only_taking_off_a_thing_clears_and_never_in_the_aligned_part(clearing):
    zones, regions = clearing.generator.clearing.zones, clearing.generator.regions
    assert zones.flatten(1).any(1).tolist() == [True, False, False, False]
    assert regions.reaches()[0, 4, :2].all()
    assert not zones[0, 4:6, :2].any()
    assert not zones[0][regions.cores()[0] == 1].any()
    assert torch.equal(clearing.generator.clearing.finder.weight[0], clearing.discriminator.finder.weight[1])


def test_a_thing_within_the_aligned_part_is_not_cleared(planned):
    assert not with_aligned_part(planned, (slice(0, 2), slice(0, 2))).generator.clearing.zones.any()


def test_training_and_translation_start_from_the_same_cleared_picture(clearing):
    batch = pairs(0, 4)
    fake = AttributeFake(clearing, batch, torch.contiguous_format, reuses=True)
    assert (fake.start.source != batch.source).flatten(1).any(1).tolist() == [False, True, False, True]
    generator = clearing.generator
    assert torch.allclose(generator(batch.source, fake.style), fake.image, atol=1e-5)
    assert torch.allclose(
        generator.draw(generator.encode(batch.source), fake.style).image, fake.image, atol=1e-5
    )
    fake.unwarped = fake.start.source
    assert attribute_losses.content(fake, clearing) == 0


def test_an_exported_generator_clears_too(clearing, tmp_path):
    need_module("onnxruntime")
    assert Exporter(deepcopy(clearing)).export("generator", tmp_path / "generator.onnx") < 1e-3
