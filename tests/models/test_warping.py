"""Confined edits that move pixels: the flow, and what it costs."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ganshift.inference.clips import Steadier
from ganshift.inference.onnx_export import Exporter
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.translator import Style, Translation, Translator
from ganshift.media.images import to_pixels
from ganshift.models.layers import warped
from ganshift.models.photo.attributes import losses
from ganshift.models.photo.attributes.losses import mark_costs
from ganshift.runtime.hardware import Hardware
from tests.models.spots import even_flow, giving, noise, pairs, untrained
from tests.support import need_module, rendered


def fake_of(method, group, task="edit", **more):
    return method.generate(pairs(group, 4), task, **more)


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


def test_only_a_confined_edit_moves_pixels_and_a_new_one_moves_none(confined, warping):
    assert not fake_of(confined, 1).output.flow.any()
    assert not fake_of(warping, 0).output.flow.any()
    assert 1 < fake_of(warping, 1).output.flow.abs().max() <= 64 / 16


def test_the_flow_moves_all_of_its_mask_and_fades_beyond(warping):
    moving = warping.nets.generator.edit_masks.moving(torch.eye(4)[2:3])[0, 0]
    assert (moving[1:7, 1:7] > 0.99).all()
    assert (moving[0] < 0.7).all()


def test_a_confined_edit_ends_with_the_frame_of_a_tall_picture(warping):
    generator, fake = deepcopy(warping.nets.generator).eval(), fake_of(warping, 1)
    generator.edit_masks.effects[2:, 1:, 1:7] = 1  # down to the lower edge, as a chin is
    _, alpha, flow = generator.generate(generator.encode(noise(4, 3, 128, 64) / 9), fake.style)
    assert flow[:, :, 90].abs().max() > 1
    assert flow[:, :, 95].abs().max() < 0.5
    assert not flow[:, :, 96:].any()
    assert (alpha[:, :, 95].max(), alpha[:, :, 100:].max()) == (1, 0)


def test_a_mirrored_face_gets_the_mirrored_flow(warping):
    generator, fake = warping.nets.generator, fake_of(warping, 1)
    flow = generator.generate(generator.encode(fake.pairs.source.image.flip(3)), fake.style).flow.flip(3)
    assert torch.allclose(flow * torch.tensor([-1, 1])[:, None, None], fake.output.flow, atol=1e-4)


def test_a_flow_costs_by_its_length_and_bending_and_not_by_the_pixels_that_it_changes(warping):
    batch, flows = pairs(1, 4), (even_flow(1, -1, (64, 64)), noise(4, 2, 64, 64).sign())
    even, bent = (losses.content(giving(warping, batch, batch.source, each)) for each in flows)
    assert even == pytest.approx(losses.LENGTH)
    assert bent > 10 * losses.LENGTH


def test_a_source_that_has_the_value_already_does_not_move(own):
    networks, batch = own.nets, pairs(1, 8)
    generator = networks.generator.eval()
    generator.edit_masks.confined[2:], generator.flow_head.embedding.weight[:] = 1, 0.1
    for value in (0, 1):
        style = networks.mapping(batch.codes[:, 0], torch.full((8, 2), value))
        style[:, : networks.arch.style_dims[0]] = 0
        moves = generator.generate(generator.encode(batch.source), style).flow.flatten(1).any(1)
        assert torch.equal(moves, batch.source_label[:, 1] != value)
    features, every_head = generator.features(batch.source), torch.ones(8, 4)
    taller = [F.pad(each, (0, 0, 2, 2), value=9) for each in features]
    assert torch.allclose(generator.need(taller, every_head), generator.need(features, every_head), atol=1e-4)


def test_a_mark_costs_far_more_to_add_than_to_erase_and_most_on_the_rim():
    smooth, marked, inside = torch.zeros(1, 3, 16, 16), 0.1 * noise(1, 3, 16, 16), torch.ones(1, 1, 2, 2)
    marked -= marked.mean(1, keepdim=True)  # of colour alone
    adding, erasing = (mark_costs(*pair, inside).mean() for pair in ((smooth, marked), (marked, smooth)))
    assert adding > 10 * erasing > 0
    assert mark_costs(smooth, marked, 0 * inside).mean() > 2 * adding


def test_an_edit_that_is_not_confined_pays_nothing_more(warping):
    assert losses.content(fake_of(warping, 0)) == losses.content(fake_of(warping, 0, warps=False))


def test_a_cycle_starts_from_the_warped_edit(warping):
    assert torch.allclose(fake_of(warping, 1, "cycle").start.source, fake_of(warping, 1).image, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "lead_in", "first"),
    [(5000, True, 2751), (50_000, True, 2751), (200, True, 111), (5000, False, 1)],
)
def test_the_residual_learns_alone_at_first(steps, lead_in, first):
    values = {"loss.lead_in": lead_in, "train.steps": steps}
    method = untrained(values)
    assert next(step for step in range(1, steps) if method.warps(step)) == first
    assert not untrained(values | {"model.warps": False}).warps(steps)
    assert (method.kind_of_step(1) != method.kind_of_step(6 * steps + 1)) == lead_in


@pytest.mark.parametrize("warps", [False, True])
def test_a_flow_that_is_left_out_moves_nothing_and_learns_nothing(warping, warps):
    method = deepcopy(warping)
    networks = method.nets.requires_grad_()
    fake = fake_of(method, 1, warps=warps)
    (fake.image.square().mean() + losses.content(fake)).backward()
    assert torch.equal(fake.image, fake.unwarped) != warps
    assert (networks.generator.flow_head.conv.weight.grad is not None) == warps


def test_a_tint_without_edges_costs_more_than_a_shade_only_on_the_rim():
    grey, inside = torch.zeros(1, 3, 16, 16), torch.ones(1, 1, 2, 2)
    shaded, tinted = grey + 0.1, grey + torch.tensor([0.1, -0.1, -0.1])[:, None, None]
    assert torch.allclose(mark_costs(grey, tinted, inside), mark_costs(grey, shaded, inside), atol=1e-4)
    assert mark_costs(grey, tinted, 0 * inside).min() > 10 * mark_costs(grey, shaded, 0 * inside).max()


def test_a_flow_that_is_left_out_does_not_move_the_start_of_a_cycle(warping):
    edit, cycle = (fake_of(warping, 1, task, warps=False) for task in ("edit", "cycle"))
    assert torch.allclose(cycle.start.source, edit.unwarped, atol=1e-5)


def test_training_and_every_way_to_translate_give_the_same_picture(warping):
    generator, fake = warping.nets.generator, fake_of(warping, 1)
    assert torch.allclose(generator(fake.pairs.source.image, fake.style), fake.image, atol=1e-5)
    translator, pixels = Translator(deepcopy(warping.nets), Hardware()), to_pixels(fake.pairs.source.image)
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


def test_an_exported_generator_warps_too(warping, tmp_path):
    need_module("onnxruntime")
    assert Exporter(deepcopy(warping.nets)).export("generator", tmp_path / "generator.onnx") < 1e-3
