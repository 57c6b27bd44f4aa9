"""Domains that differ all over: their styles are palettes, and large pictures get detail at each scale."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import ganshift
from ganshift.inference.pipeline import Pipeline
from ganshift.main import main
from ganshift.models.photo.domains.palettes import separability, tinted
from tests.inference.test_module import assert_all_ways_agree
from tests.inference.test_server import served, translated
from tests.support import dataset_of, largest_difference, last_state, lock, pixels, records
from tests.tiny_backbone import LAYOUT
from tests.training.test_patches import words

SIDE = 160


def draw_scenes(root, dark_part):
    """Noise in tints. That part of each side of a night is darker than a day."""
    random, dark = np.random.default_rng(0), slice(round(dark_part * SIDE))
    for domain, exposure in (("day", 1), ("night", 0.25)):
        (root / domain).mkdir(parents=True)
        for number in range(8):
            scene = random.uniform(130, 170, 3) + random.normal(0, 20, (SIDE, SIDE, 3))
            scene[dark, dark] *= exposure
            Image.fromarray(scene.clip(0, 255).astype(np.uint8)).save(root / domain / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"), 1)


@pytest.fixture(scope="module")
def run(scenes, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("palettes") / "run"
    command = words(scenes, folder, backbone, "--steps", 3, "--log_every", 1, "--set", "model.subjects=true")
    assert main(list(map(str, command))) == 0
    return folder


def noise(height, width):
    return np.random.default_rng(1).integers(60, 200, (height, width, 3), np.uint8)


def test_domains_that_differ_all_over_get_palettes_and_others_do_not(cli, backbone, run):
    assert (lock(run)["model"]["palettes"], lock(run)["model"]["finest_size"]) == (True, 1536)
    assert not {"g/style", "g/structure", "g/cycle"} & records(run)[-1].keys()
    cli(*words(draw_scenes(Path("spots"), 0.3), "run", backbone, "--steps", 1))
    assert (lock()["model"]["palettes"], lock()["model"]["finest_size"]) == (False, None)


def test_a_few_photos_that_differ_only_from_each_other_are_not_taken_for_such_domains(backbone):
    tints = torch.rand(2, 4, 3, 1, 1, generator=torch.Generator().manual_seed(0)) * 2 - 1
    assert separability(list(tints.expand(-1, -1, -1, 64, 64)), LAYOUT, load_file(backbone)) < 0.3


def test_a_dry_run_sees_textures_that_its_small_copies_lack(scenes):
    small, whole = (dataset_of("--dataset", scenes, "--image_size", side) for side in (32, SIDE))
    assert all(map(torch.equal, *(each.some_images(8, (SIDE, SIDE)) for each in (small, whole))))


def test_a_given_image_size_stays_the_only_scale(cli, scenes, backbone):
    cli(*words(scenes, "run", backbone, "--image_size", 64, "--steps", 1))
    assert (lock()["model"]["palettes"], lock()["model"]["finest_size"]) == (True, None)


def test_a_weight_for_the_style_loss_keeps_the_styles_that_it_weighs(cli, scenes, backbone):
    cli(*words(scenes, "run", backbone, "--image_size", 64, "--steps", 1, "--set", "loss.style=2"))
    assert not lock()["model"]["palettes"]


def test_a_run_in_one_direction_eases_its_neighbours_in(cli, scenes, backbone):
    """They would otherwise let one picture stand for all. In the first step, `neighbours` hardly acts."""
    for run, weight in (("with", 4), ("without", 0)):
        command = words(scenes, run, backbone, "--direction", "day:night", "--steps", 1, "--log_every", 1)
        cli(*command, "--set", f"loss.neighbours={weight}", "train.clip_norm=1e9")
    norms = [records(run)[-1]["g/generator_gradient"] for run in ("with", "without")]
    assert norms[0] == pytest.approx(norms[1], rel=0.1)


def test_a_resumed_run_has_the_same_bits(cli, scenes, backbone, run):
    command = words(scenes, "run", backbone, "--steps", 3, "--set", "model.subjects=true")
    cli(*command, "--stop_at", 1)
    cli(*command)
    assert largest_difference(last_state("run"), last_state(run)) == 0


def test_a_result_takes_most_of_its_references_colours(run):
    model, tints = ganshift.load(run), np.array([[170, 150, 120], [120, 150, 170]])
    references = [np.full((SIDE, SIDE, 3), each, np.uint8) for each in tints]
    warm, cool = (model.translate(noise(SIDE, SIDE), "day", each).mean((0, 1)) for each in references)
    assert warm - cool == pytest.approx(tints[0] - tints[1], abs=12)


def test_random_styles_vary_in_colour_as_the_domain_does(run, scenes):
    model, source = ganshift.load(run), np.full((32, 32, 3), 150, np.uint8)
    made = [model.translate(source, style=each, native=True).mean((0, 1)) for each in model.styles("day", 40)]
    real = [pixels(each).mean((0, 1)) for each in (scenes / "day").iterdir()]
    assert np.std(made, 0).mean() == pytest.approx(np.std(real, 0).mean(), rel=0.35)


def test_a_tint_keeps_black_and_white_and_the_order_of_levels():
    levels = torch.linspace(-1, 1, 50).expand(1, 3, 1, 50)
    result = tinted(levels, torch.tensor([[2.0, 0, -2, 5]]))
    assert torch.allclose(result[..., [0, -1]], levels[..., [0, -1]], atol=1e-6)
    assert (result.diff() > 0).all()
    assert torch.allclose(result[:, 1], levels[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("size", "working"),
    [
        ((100, 150), (160, 240)),
        ((200, 300), (160, 240)),
        ((720, 1280),) * 2,
        ((3000, 4000), (1536, 2048)),
        ((2000, 16000), (768, 6144)),
    ],
)
def test_the_networks_work_at_a_larger_pictures_own_size_up_to_the_finest(run, size, working):
    assert Pipeline(ganshift.load(run)._translator).working_size(size) == working


def test_finer_scales_add_detail_and_leave_the_coarse_picture(run):
    model, source = ganshift.load(run), noise(4 * SIDE, 4 * SIDE)
    fine, coarse = (model.translate(source, "night", work_size=each) for each in (None, SIDE))
    small = [np.asarray(Image.fromarray(each).resize((40, 40)), float) for each in (fine, coarse)]
    assert abs(small[0] - small[1]).mean() < 1
    assert abs(fine.astype(float) - coarse).mean() > 5 * abs(small[0] - small[1]).mean()


def test_stills_get_the_finer_scales_everywhere_and_frames_only_if_asked(cli, run):
    model, frames = ganshift.load(run), [Image.fromarray(noise(2 * SIDE, 2 * SIDE) + each) for each in (0, 1)]
    frames[0].save("still.png"), frames[0].save("clip.png", save_all=True, append_images=frames[1:])
    fine, coarse = (np.asarray(model.translate("still.png", "day", work_size=each)) for each in (None, SIDE))
    with served(run) as port:
        assert np.array_equal(translated(port, "target=day", Path("still.png").read_bytes()), fine)
    demo = "--mode", "demo", "--pretrained_model", run, "--target", "day", "--rgb_demo", "clip.png"
    for out, size, expected in (("a", [], coarse), ("b", ["--work_size", 2 * SIDE], fine)):
        cli(*demo, "--out", out, *size)
        assert abs(pixels(f"{out}/day/clip.png") - expected).max() <= 1
    cli(*demo, "--out", "c", "--work_size", SIDE)
    assert np.array_equal(pixels("a/sheet.png"), pixels("c/sheet.png"))
    assert not np.array_equal(pixels("a/sheet.png"), pixels("b/sheet.png"))


def test_a_warm_start_can_give_palettes_up(cli, scenes, backbone, run):
    start = "--pretrained_model", run, "--steps", 1, "--set", "model.palettes=false"
    assert "model.palettes" in cli(*words(scenes, "run", backbone, *start)).out
    assert lock()["model"]["finest_size"] is None
    assert not torch.equal(*(last_state(each)["style_encoder.projection"] for each in ("run", run)))


def test_the_module_and_onnx_go_through_the_finer_scales(cli, run):
    assert_all_ways_agree(cli, run, {"night": [1]}, [(333, 217), (400, 300), (530, 500)])


@pytest.mark.parametrize(("plenty", "factor"), [(1, 1), (24, 2), (400, 4)])
def test_few_images_leave_less_to_the_discriminator(cli, scenes, backbone, monkeypatch, plenty, factor):
    """Each domain has six to train on."""
    monkeypatch.setattr("ganshift.models.photo.domains.method.PLENTY", plenty)
    cli(*words(scenes, "run", backbone, "--image_size", 64, "--steps", 1, "--set", "model.subjects=true"))
    assert (lock()["loss"]["neighbours"], lock()["loss"]["content"]) == (21 * factor, 1.5 * factor**0.5)


def test_only_a_target_can_have_too_few_images():
    scenes = draw_scenes(Path("scenes"), 1)
    for number in range(3):
        (scenes / "day" / f"{number}.png").unlink()
    dataset = dataset_of("--dataset", scenes, "--image_size", 32)
    assert [dataset.smallest_target(each) for each in (None, "night:day", "day:night")] == [3, 3, 6]
