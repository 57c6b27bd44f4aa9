"""`photo` works at its images' own size, and learns that from patches."""

import numpy as np
import pytest
import torch

from ganshift.config import Settings
from ganshift.datasets.crops import cut_patches
from tests.support import draw_photos, largest_difference, last_state, lock, resolved


def words(data, run_dir, backbone, *more):
    small = ["--eval_every", 0, "--precision", "fp32", "--set", "model.base_width=1", "log.plots=false"]
    return ["--mode", "train", "--dataset", data, "--run_dir", run_dir, "--backbone", backbone, *small, *more]


@pytest.mark.parametrize(
    ("own", "given", "size", "patch_size", "steps"),
    [
        (720, {}, 256, 128, 3000),
        (200, {}, 192, 128, 3000),
        (140, {}, 128, None, 2500),
        (40, {}, 128, None, 2500),
        (720, {"data.image_size": 256}, 256, None, 1000),
        (720, {"data.load_size": 512}, 128, None, 2500),
        (720, {"data.paired": True}, 256, 128, 3000),
        (720, {"data.crop": 0}, 128, None, 2500),
        (720, {"train.steps": 9}, 256, 128, 9),
    ],
)
def test_the_size_follows_the_images_unless_it_is_given(own, given, size, patch_size, steps):
    found = resolved(Settings().replace({"train.recipe": "photo", **given}), usual_size=own)
    assert (found.data.image_size, found.train.patch_size, found.train.steps) == (
        (size, size),
        patch_size,
        steps,
    )
    assert found.model.base_width == (32 if patch_size else 16)


def test_a_gpu_takes_the_defaults_that_a_cpu_has_measured():
    asked = Settings().replace({"train.recipe": "photo"})
    assert resolved(asked, usual_size=720, device="cuda").flat() == resolved(asked, usual_size=720).flat()


def test_a_run_on_patches_resumes_exactly_and_its_lock_repeats_it(cli, backbone, tmp_path):
    data = draw_photos(tmp_path / "large", count=4, size=(200, 170))
    command = words(data, "run", backbone, "--steps", 2)
    assert "160x160, colour, learnt from patches of 128 px" in cli(*command, "--stop_at", 1).out
    cli(*command)
    assert lock()["train"]["patch_size"] == 128
    cli("--mode", "train", "--config", "run/config-lock.yaml", "--run_dir", "again", "--eval_every", 0)
    assert largest_difference(last_state("run"), last_state("again")) == 0


def test_a_bank_of_an_odd_length_takes_both_scales(cli, backbone, tmp_path):
    data = draw_photos(tmp_path / "many", {f"d{at}": (18 * at,) * 3 for at in range(13)}, 3, size=(160, 160))
    cli(*words(data, "run", backbone, "--steps", 1))
    bank = last_state("run")["raw.discriminator.banks.2.patches"]
    assert bank.shape[1] % 2
    assert bank.norm(dim=2).min() > 0.99


def test_patches_are_squares_from_close_ups_to_the_whole_height_and_reach_every_part():
    draws = np.random.default_rng(0).random((500, 6))
    places = torch.stack(torch.meshgrid(torch.arange(64.0), torch.arange(96.0), indexing="ij"), 2)
    patches = cut_patches(places.double().expand(500, -1, -1, -1), draws, 32, flip=0.5).movedim(3, 1)
    assert patches.shape == (500, 2, 32, 32)
    down, across = patches[:, 0].diff(dim=1).mean((1, 2)), patches[:, 1].diff(dim=2).mean((1, 2))
    assert down.numpy() == pytest.approx(abs(across).numpy(), abs=0.02)
    assert (float(down.min()), float(down.max())) == pytest.approx((0.85, 2), abs=0.03)
    assert 0.28 < (down > 1.99).double().mean() < 0.4
    assert 0.4 < (across < 0).double().mean() < 0.6
    assert patches[:, 1].min() < 4 and patches[:, 1].max() > 91


def test_a_patch_larger_than_the_image_is_refused(refused, photos, backbone):
    command = words(photos, "run", backbone, "--image_size", 64, "--set", "train.patch_size=96")
    assert "train.patch_size cannot exceed" in refused(*command)
