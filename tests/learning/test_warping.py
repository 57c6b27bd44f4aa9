"""Confined edits that move pixels, from the flow to a result of full size."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ganshift.learning import attribute_losses
from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.attribute_terms import learns_warp
from ganshift.learning.recipes import kind_of_step
from ganshift.learning.repairs import RoundTrip
from ganshift.learning.value_probes import fit_probes
from ganshift.learning.warp_costs import LENGTH, paint_cost
from PIL import Image

from ganshift.config import Settings
from ganshift.inference import reshaping
from ganshift.inference.draft import Draft
from ganshift.inference.onnx_export import Exporter
from ganshift.inference.steadying import Steadier
from ganshift.inference.translator import Translator
from ganshift.media.images import to_pixels
from ganshift.models.layers import warped
from ganshift.runtime.hardware import Hardware
from tests.learning.test_attribute_method import VALUES, described, pairs
from tests.support import need_module

WARPING = VALUES | dict.fromkeys(("model.locates", "model.symmetric", "model.confines", "model.warps"), True)


def even_flow(across, down, size=(12, 16)):
    return torch.tensor([across, down], dtype=torch.float32)[None, :, None, None].expand(1, 2, *size)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def fresh(backbone):
    """The second group is confined to the middle."""
    networks = described(backbone, WARPING)
    regions = networks.generator.regions
    regions.confined[2:], regions.things[2:], regions.effects[2:] = 1, 0, 1e-3
    regions.effects[2:, 1:7, 1:7] = 1
    return networks


@pytest.fixture(scope="module")
def warping(fresh):
    networks = deepcopy(fresh)
    head = networks.generator.flow_head
    head.conv.weight += 0.3 * noise(*head.conv.weight.shape)
    head.template.weight[:, 1] = 0.1
    return networks


def fake_of(networks, group, kind=AttributeFake):
    return kind(networks, pairs(group, 4), torch.contiguous_format, reuses=True)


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


def test_only_a_confined_edit_moves_pixels_and_a_new_one_moves_none(fresh, warping):
    assert not fake_of(fresh, 1).flow.any()
    assert not fake_of(warping, 0).flow.any()
    assert 1 < fake_of(warping, 1).flow.abs().max() <= 64 / 16


def test_the_flow_moves_all_of_its_region_and_fades_beyond(warping):
    moving = warping.generator.regions.moving(torch.eye(4)[2:3])[0, 0]
    assert (moving[1:7, 1:7] > 0.99).all()
    assert (moving[0] < 0.7).all()


def test_a_confined_edit_ends_with_the_frame_of_a_tall_picture(warping):
    generator, fake = deepcopy(warping.generator).eval(), fake_of(warping, 1)
    generator.regions.effects[2:, 1:, 1:7] = 1  # down to the lower edge, as a chin is
    _, share, flow = generator.paint(generator.encode(noise(4, 3, 128, 64) / 9), fake.style)
    assert flow[:, :, 90].abs().max() > 1
    assert flow[:, :, 95].abs().max() < 0.5
    assert not flow[:, :, 96:].any()
    assert (share[:, :, 95].max(), share[:, :, 100:].max()) == (1, 0)


def test_a_mirrored_face_gets_the_mirrored_flow(warping):
    generator, fake = warping.generator, fake_of(warping, 1)
    flow = generator.paint(generator.encode(fake.source.image.flip(3)), fake.style).flow.flip(3)
    assert torch.allclose(flow * torch.tensor([-1, 1])[:, None, None], fake.flow, atol=1e-4)


def test_a_flow_costs_by_its_length_and_bending_and_not_by_the_pixels_that_it_changes(warping):
    fake = fake_of(warping, 1)
    fake.unwarped, fake.flow = fake.start.source, even_flow(1, -1, (64, 64))
    assert attribute_losses.content(fake, warping) == pytest.approx(LENGTH)
    fake.flow = noise(4, 2, 64, 64).sign()
    assert attribute_losses.content(fake, warping) > 10 * LENGTH


def test_a_source_that_has_the_value_already_does_not_move(backbone):
    networks, batch = described(backbone, WARPING | {"model.probes": True}), pairs(1, 8)
    fit_probes(networks, 1, [pairs(1, 128)])
    generator = networks.generator.eval()
    generator.regions.confined[2:], generator.flow_head.template.weight[:] = 1, 0.1
    for value in (0, 1):
        style = networks.mapping(batch.codes[:, 0], torch.full((8, 2), value))
        style[:, : networks.arch.style_dims[0]] = 0
        moves = generator.paint(generator.encode(batch.source), style).flow.flatten(1).any(1)
        assert torch.equal(moves, batch.source_label[:, 1] != value)
    deep, every_head = generator.see(batch.source)[1], torch.ones(8, 4)
    taller = [F.pad(each, (0, 0, 2, 2), value=9) for each in deep]
    assert torch.allclose(generator.need(taller, every_head), generator.need(deep, every_head), atol=1e-4)


def test_a_mark_costs_far_more_to_add_than_to_erase_and_most_on_the_rim():
    smooth, marked, inside = torch.zeros(1, 3, 16, 16), 0.1 * noise(1, 3, 16, 16), torch.ones(1, 1, 2, 2)
    marked -= marked.mean(1, keepdim=True)  # of colour alone
    adding, erasing = (paint_cost(*pair, inside).mean() for pair in ((smooth, marked), (marked, smooth)))
    assert adding > 10 * erasing > 0
    assert paint_cost(smooth, marked, 0 * inside).mean() > 2 * adding


def test_an_edit_that_is_not_confined_pays_nothing_more(warping):
    fake = fake_of(warping, 0)
    with_flow, fake.flow = attribute_losses.content(fake, warping), None
    assert with_flow == attribute_losses.content(fake, warping)


def test_a_round_trip_starts_from_the_warped_edit(warping):
    assert torch.allclose(fake_of(warping, 1, RoundTrip).start.source, fake_of(warping, 1).image, atol=1e-5)


def test_training_and_every_way_to_translate_give_the_same_picture(warping):
    fake, translator = fake_of(warping, 1), Translator(deepcopy(warping), Hardware())
    assert torch.allclose(warping.generator(fake.source.image, fake.style), fake.image, atol=1e-5)
    pixels = to_pixels(fake.source.image)
    source, (edit,) = translator.editors_input(pixels), translator.edit(pixels, [fake.style])
    wanted = warping.generator(source, fake.style)
    assert torch.allclose(edit.floats(source), wanted, atol=1e-4)
    assert torch.equal(edit.floats(source, 0), source)
    assert (edit.pixels.int() - to_pixels(wanted)).abs().max() <= 1
    assert (edit.pixels.int() - edit.painted).abs().max() > 20
    picture = Image.fromarray(pixels[0].numpy())
    assert np.array_equal(translator.finish(edit.draft(0, picture), picture).picture, edit.pixels[0])


@pytest.mark.parametrize(("strength", "moved"), [(1, 8), (0.5, 4), (0, 0)])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_fine_detail_moves_with_the_flow_and_strength_shortens_the_way(warping, strength, moved, mode):
    values = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    large = Image.fromarray(values).convert(mode)
    small = large.convert("RGB").resize((64, 64))
    draft = Draft(small, small, Image.new("L", small.size, 255), flow=even_flow(2, 0, (64, 64))[0].numpy())
    result = Translator(deepcopy(warping), Hardware()).finish(draft, large, strength).picture
    assert result.mode == mode
    assert np.array_equal(np.asarray(result)[:, :200, :3], values[:, moved : 200 + moved])


def test_the_hidden_colour_of_a_cut_out_stays_hidden():
    cut_out = Image.new("RGBA", (16, 12), (0, 255, 0, 0))
    cut_out.paste((255, 0, 0, 255), (0, 0, 8, 12))
    edge = reshaping.reshaped_picture(cut_out, even_flow(0.5, 0)[0].numpy()).getpixel((7, 5))
    assert edge == (255, 0, 0, 128)


def test_a_picture_that_is_warped_in_bands_has_no_seams(monkeypatch):
    values, flow = noise(90, 70, 1).numpy(), 2 * noise(2, 16, 16).numpy()
    whole = reshaping.reshaped(values, flow)
    monkeypatch.setattr(reshaping, "PIXELS_AT_ONCE", 70 * 7)
    assert np.allclose(reshaping.reshaped(values, flow), whole, atol=1e-3)


def test_a_video_gets_a_steadier_flow_than_its_frames_have():
    need_module("cv2")
    frame, steadier = Image.new("RGB", (64, 64)), Steadier()
    draft = Draft(frame, frame)
    flows = [steadier(replace(draft, flow=np.full((2, 64, 64), 2.0 + (-1) ** at))).flow for at in range(20)]
    assert abs(np.stack(flows[10:]) - 2).max() < 0.25
    assert steadier(draft).flow.min() > 1  # one frame that the probe misreads


def test_an_exported_generator_warps_too(warping, tmp_path):
    need_module("onnxruntime")
    networks = deepcopy(warping)
    assert Exporter(networks).export("generator", tmp_path / "generator.onnx") < 1e-3


@pytest.mark.parametrize(
    ("steps", "lead_in", "first"),
    [(5000, True, 2751), (50_000, True, 2751), (200, True, 111), (5000, False, 1)],
)
def test_paint_learns_alone_at_first(steps, lead_in, first):
    values = {"model.regions": True, "model.warps": True, "loss.lead_in": lead_in, "train.steps": steps}
    settings = Settings().replace(values)
    assert next(step for step in range(1, steps) if learns_warp(settings, step)) == first
    assert not learns_warp(settings.replace({"model.warps": False}), steps)
    assert (kind_of_step(settings, 1) != kind_of_step(settings, 6 * steps + 1)) == lead_in


@pytest.mark.parametrize("warps", [False, True])
def test_a_flow_that_is_left_out_moves_nothing_and_learns_nothing(warping, warps):
    networks = deepcopy(warping).requires_grad_()
    fake = AttributeFake(networks, pairs(1, 4), torch.contiguous_format, reuses=True, warps=warps)
    (fake.image.square().mean() + attribute_losses.content(fake, networks)).backward()
    assert torch.equal(fake.image, fake.unwarped) != warps
    assert (networks.generator.flow_head.conv.weight.grad is not None) == warps


def test_a_tint_without_edges_costs_more_than_a_shade_only_on_the_rim():
    grey, inside = torch.zeros(1, 3, 16, 16), torch.ones(1, 1, 2, 2)
    shaded, tinted = grey + 0.1, grey + torch.tensor([0.1, -0.1, -0.1])[:, None, None]
    assert torch.allclose(paint_cost(grey, tinted, inside), paint_cost(grey, shaded, inside), atol=1e-4)
    assert paint_cost(grey, tinted, 0 * inside).min() > 10 * paint_cost(grey, shaded, 0 * inside).max()


def test_a_flow_that_is_left_out_does_not_move_the_start_of_a_round_trip(warping):
    edit, trip = (
        kind(warping, pairs(1, 4), torch.contiguous_format, reuses=True, warps=False)
        for kind in (AttributeFake, RoundTrip)
    )
    assert torch.allclose(trip.start.source, edit.unwarped, atol=1e-5)
