"""A flow on its way to a result of full size."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from ganshift.inference import reshaping
from ganshift.inference.draft import Draft
from ganshift.inference.onnx_export import Exporter
from ganshift.inference.steadying import Steadier
from ganshift.inference.translator import Translator
from ganshift.media.images import to_pixels
from ganshift.runtime.hardware import Hardware
from tests.models.spots import even_flow, noise, pairs
from tests.support import need_module


def test_training_and_every_way_to_translate_give_the_same_picture(warping):
    fake, translator = warping.generate(pairs(1, 4)), Translator(deepcopy(warping.nets), Hardware())
    assert torch.allclose(warping.nets.generator(fake.pairs.source.image, fake.style), fake.image, atol=1e-5)
    pixels = to_pixels(fake.pairs.source.image)
    source, (edit,) = translator.editors_input(pixels), translator.edit(pixels, [fake.style])
    wanted = warping.nets.generator(source, fake.style)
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
    result = Translator(deepcopy(warping.nets), Hardware()).finish(draft, large, strength).picture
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
    networks = deepcopy(warping.nets)
    assert Exporter(networks).export("generator", tmp_path / "generator.onnx") < 1e-3
