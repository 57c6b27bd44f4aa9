"""`--load_size`: training on crops of large images."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import ganshift
from tests.support import SHEETS, checkpoints, loader_of, pixels, tiny


def maps(count=1, size=(50, 200)):
    """Red and green give each pixel's row and column."""
    rows, columns = np.indices(size, np.uint8)
    for shade, domain in enumerate("ab"):
        Path("d", domain).mkdir(parents=True)
        for number in range(count):
            planes = np.dstack([rows, columns, np.full(size, 100 * shade + number, np.uint8)])
            Image.fromarray(planes).save(f"d/{domain}/{number}.png")
    return "d"


def everything(images):
    return images.pixels(np.arange(len(images))).numpy().astype(int)


def test_crops_come_from_anywhere_but_the_strip_that_is_held_out():
    loader = loader_of("--dataset", maps(), "--load_size", "native")
    crops = loader.read(1, range(1500)).pixels.numpy().astype(int)
    assert (crops[..., :2] - crops[:, :1, :1, :2] == np.indices((16, 16)).transpose(1, 2, 0)).all()
    assert set(crops[:, 0, 0, 0]) == set(range(50 - 16 + 1))
    assert set(crops[:, 0, 0, 1]) == set(range(180 - 16 + 1))
    held_out = everything(loader.dataset.held_out)
    assert held_out[..., 1].min() >= 180
    assert sorted(held_out[:, 0, 0, 2]) == [0] * 3 + [100] * 3
    assert (held_out[:, 0, 0, 2] == 100 * loader.dataset.held_out.labels[:, 0]).all()
    assert np.array_equal(loader.read(1, range(4, 6)).pixels, crops[12:18])


@pytest.mark.parametrize(("count", "size"), [(20, (20, 40)), (4, (20, 24))], ids=["many", "no room"])
def test_whole_files_are_held_out_where_strips_are_needless_or_impossible(count, size):
    dataset = loader_of("--dataset", maps(count, size), "--load_size", "native").dataset
    assert not set(dataset.train.paths) & set(dataset.held_out.paths)
    assert len({*dataset.train.paths, *dataset.held_out.paths}) == 2 * count


def test_images_are_scaled_to_the_load_size_and_small_ones_to_a_crop():
    maps(size=(64, 200))
    crop = everything(loader_of("--dataset", "d", "--load_size", 32).dataset.train)[0]
    assert np.ptp(crop[..., 0]) == pytest.approx(30, abs=1)
    Image.new("RGB", (9, 5)).save("d/a/small.png")
    Path("d/a/broken.png").write_text("no")
    dataset = loader_of("--dataset", "d", "--load_size", "native").dataset
    assert ("a/small.png" in dataset.train.paths, dataset.skipped) == (True, ["a/broken.png"])


@pytest.mark.parametrize(("load_size", "scale"), [("native", {"native": True}), (32, {"work_size": 32})])
def test_a_run_resumes_exactly_and_its_model_remembers_the_scale(cli, load_size, scale):
    words = [maps(), "--load_size", load_size, "--steps", 2, "--eval_every", 0]
    cli(*tiny(words[0], "whole", *words[1:], *SHEETS))
    cli(*tiny(words[0], "halves", *words[1:], "--stop_at", 1))
    cli(*tiny(words[0], "halves", *words[1:]))
    assert checkpoints("whole")[-1].read_bytes() == checkpoints("halves")[-1].read_bytes()
    assert Path("whole/held-out.txt").read_text() == "a/0.png\nb/0.png\n"
    cli("--mode", "demo", "--run_dir", "whole", "--rgb_demo", "d/a/0.png", "--target", "b", "--out", "r.png")
    model = ganshift.load("whole")
    assert np.array_equal(pixels("r.png"), model.translate("d/a/0.png", "b", **scale))
    assert not np.array_equal(pixels("r.png"), model.translate("d/a/0.png", "b", work_size=16))


def test_the_other_modes_and_references_use_crops_too(cli):
    words = tiny(maps(), "run", "--load_size", "native", "--steps", 1)
    assert "66 training crops" in cli(*words, "--mode", "pass").out
    cli(*words)
    cli("--mode", "test", "--run_dir", "run")
    cli("--mode", "eval", "--run_dir", "run", "--set", "eval.styles=2")
    model, reference = ganshift.load("run"), Image.open("d/b/0.png")
    (whole,), (middle,) = (
        model.styles("b", reference=r) for r in (reference, reference.crop((92, 17, 108, 33)))
    )
    assert whole.vector.equal(middle.vector)


def test_free_space_is_checked_for_the_whole_images(refused, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * 3 * 50 * 200 - 1))
    assert "The image cache needs" in refused(*tiny(maps(), "run", "--load_size", "native"))


def test_mistakes_are_explained(refused, drawn):
    assert "--load_size" in refused(*tiny(maps(size=(128, 200)), "run"))
    assert "smaller than a crop" in refused(*tiny("d", "run", "--load_size", 8))
    assert "two crops long" in refused(
        *tiny("d", "run", "--load_size", "native", "--image_size", 128, "--recipe", "fast")
    )
    assert "such as 512, or native" in refused(*tiny("d", "run", "--load_size", "big"))
    assert "masks" in refused(*tiny(drawn, "run", "--load_size", 32, "--TRAIN_MASK"))
