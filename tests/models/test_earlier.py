"""The flow, and what only stored generators of attributes have, such as the clearing of a brim."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from ganshift.inference.clips import Steadier
from ganshift.inference.onnx_export import Exporter
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.translator import Style, Translation, Translator
from ganshift.media.images import to_pixels
from ganshift.models.layers import warped
from ganshift.models.photo.attributes import earlier
from ganshift.models.photo.attributes.earlier import Clearing
from ganshift.runtime.hardware import Hardware
from tests.models.spots import ALIGNED, GROUPS, even_flow, fit, noise, pairs, untrained
from tests.support import need_module, rendered, small_setup

VARIANT = {"skip_scales": 3, "embedded_stages": [1, 2], "margin": 1 / 8, "clears": True, "warps": True}
RED, GREEN, BLUE = 2 * torch.eye(3)[:, :, None, None] - 1
CROWN, BRIM, LEAF = (
    (..., slice(8, 32), slice(16, 48)),
    (..., slice(26, 32), slice(4, 16)),
    (..., slice(8, 16), slice(54, 62)),
)
OFF, ON = torch.eye(4)[:2, None]


@pytest.fixture(scope="module")
def stored(backbone):
    """Its first group is cleared at the upper left. Its second is confined to the middle, and has a flow."""
    method = fit(untrained(backbone=backbone, variant=VARIANT))
    generator = method.nets.generator
    masks, head, clearing = generator.edit_masks, generator.flow_head, generator.clearing
    masks.confined[2:], masks.effects[2:] = 1, 1e-3
    masks.effects[2:, 1:7, 1:7] = 1
    generator.need.weight[:], generator.need.bias[:] = 0, 1  # every source needs all of its flow
    head.conv.weight += 0.3 * noise(*head.conv.weight.shape)
    head.embedding.weight[:, 1] = 0.1
    clearing.zones[0, :3, :3], clearing.surroundings[0], clearing.localiser.bias[0] = 1, 1, 10
    return method


def edit_of(method, group):
    batch, generator = pairs(group, 4), method.nets.generator
    style = method.generate(batch).style
    return batch.source, style, generator.generate(generator.encode(batch.source), style)


def test_a_flow_says_where_each_pixel_comes_from():
    image = noise(1, 3, 12, 16)
    assert torch.equal(warped(image, even_flow(0, 0)), image)
    assert torch.equal(warped(image, even_flow(2, -1))[..., 1:, :-2], image[..., :-1, 2:])
    parabola = torch.arange(16.0).square().expand(1, 1, 12, 16)
    assert torch.allclose(
        warped(parabola, even_flow(0.5, 0))[0, 0, 0, 1:-2], (torch.arange(1, 14) + 0.5) ** 2
    )


def test_a_flow_at_rest_learns_from_the_slope_of_the_picture():
    flow = torch.zeros(1, 2, 12, 16, requires_grad=True)
    warped(3 * torch.arange(16.0).expand(1, 1, 12, 16), flow).sum().backward()
    assert flow.grad[0, :, 5, 5].tolist() == [3, 0]


def test_only_a_confined_edit_has_a_window_and_that_is_where_it_paints(stored):
    masks = stored.nets.generator.edit_masks
    assert (masks.windows()[:2] == 1).all()
    assert torch.allclose(masks.windows()[2:], masks.alpha(torch.eye(4)[2:])[:, 0])


def test_only_a_confined_edit_moves_pixels(stored):
    assert not edit_of(stored, 0)[2].flow.any()
    assert 1 < edit_of(stored, 1)[2].flow.abs().max() <= 64 / 16


def test_the_flow_moves_all_of_its_mask_and_fades_beyond(stored):
    moving = stored.nets.generator.edit_masks.moving(torch.eye(4)[2:3])[0, 0]
    assert (moving[1:7, 1:7] > 0.99).all()
    assert (moving[0] < 0.7).all()


def test_a_confined_edit_ends_with_the_frame_of_a_tall_picture(stored):
    generator, (_, style, _) = deepcopy(stored.nets.generator).eval(), edit_of(stored, 1)
    generator.edit_masks.effects[2:, 1:, 1:7] = 1  # down to the lower edge, as a chin is
    _, alpha, flow = generator.generate(generator.encode(noise(4, 3, 128, 64) / 9), style)
    assert flow[:, :, 90].abs().max() > 1
    assert flow[:, :, 95].abs().max() < 0.5
    assert not flow[:, :, 96:].any()
    assert (alpha[:, :, 95].max(), alpha[:, :, 100:].max()) == (1, 0)


def test_a_mirrored_face_gets_the_mirrored_flow(stored):
    generator, (source, style, output) = stored.nets.generator, edit_of(stored, 1)
    flow = generator.generate(generator.encode(source.flip(3)), style).flow.flip(3)
    assert torch.allclose(flow * torch.tensor([-1, 1])[:, None, None], output.flow, atol=1e-4)


def test_training_and_every_way_to_translate_give_the_same_picture(stored):
    generator, fake = stored.nets.generator, stored.generate(pairs(1, 4))
    assert torch.allclose(generator(fake.source.image, fake.style), fake.image, atol=1e-5)
    translator, pixels = Translator(deepcopy(stored.nets), Hardware()), to_pixels(fake.source.image)
    source = translator.encode(pixels)
    wanted, (translation,) = generator(source, fake.style), translator.translate(source, [fake.style])
    assert (wanted - translation.image.clamp(-1, 1)).abs().max() > 20 / 127.5
    assert torch.allclose(Pipeline(translator)(source, fake.style), wanted, atol=1e-4)
    assert torch.equal(Pipeline(translator, strength=0)(source, fake.style), source)
    (found,) = translator.translate_pixels(pixels, [fake.style])
    assert (found.int() - to_pixels(wanted)).abs().max() <= 1
    picture = rendered(translator, pixels[0].numpy(), Style({1: 1}, fake.style[0], "own")).picture
    assert np.abs(np.asarray(picture) - found[0].int().numpy()).max() <= 1


def test_a_video_gets_a_steadier_flow_than_its_frames_have():
    need_module("cv2")
    frame, steadier = torch.zeros(1, 3, 64, 64), Steadier()
    still, trembling = Translation(frame, frame), (2.0 + (-1) ** at for at in range(20))
    flows = [steadier(still._replace(flow=even_flow(each, each, (64, 64)))).flow for each in trembling]
    assert (torch.stack(flows[10:]) - 2).abs().max() < 0.25
    assert steadier(still).flow.min() > 1  # one frame that the probe misreads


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
    monkeypatch.setattr(earlier, "_whole_object", lambda e, *_: sizes.append(e.shape) or e)
    image = torch.zeros(1, 3, 256, 256)
    assert clearing(image, [], OFF, image[:, :1]).shape == image.shape
    assert sizes == [(1, 1, 32, 32)]


def test_it_clears_as_much_as_stored_models_have_learnt_to_expect():
    changes = [float((cleared(OFF, evidence) - hat()).abs().sum()) for evidence in (2.2, 6)]
    assert changes == pytest.approx([120.9, 468.3], rel=1e-3)


def test_an_exported_generator_warps_and_clears_too(stored, tmp_path):
    need_module("onnxruntime")
    assert Exporter(deepcopy(stored.nets)).export("generator", tmp_path / "generator.onnx") < 1e-3
    assert "Edit a confined group, such as gender, last." in stored.nets.generator.advice
