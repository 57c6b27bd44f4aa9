import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ganshift.config import Settings
from ganshift.data_loader import get_loader
from ganshift.datasets import cache, cache_files
from ganshift.datasets.crops import apply_windows, crop_windows
from ganshift.datasets.opening import open_dataset
from ganshift.datasets.sampler import Sampler
from ganshift.media.images import UnreadableImage, fit
from ganshift.media.reading import read_file, read_image
from ganshift.misc.sizes import even_shares
from ganshift.runtime.hardware import Hardware
from tests.support import CHECKOUT, COLOURS, dataset_of, draw_photos, shared_data, tiny


def settings_for(root, **data):
    return Settings().replace({f"data.{k}": v for k, v in {"root": root, "image_size": 16, **data}.items()})


def dataset_at(root, **data):
    return open_dataset(settings_for(root, **data))


def test_shoes_ship_in_the_package():
    loader = get_loader(Settings().replace({"data.builtin": "shoes", "data.image_size": 32}), Hardware())
    assert loader.dataset.groups.names == ["boot", "sandal", "sneaker"]
    assert np.bincount(loader.dataset.train.labels[:, 0]).tolist() == [1000] * 3
    assert np.bincount(loader.dataset.held_out.labels[:, 0]).tolist() == [100] * 3
    assert next(loader.batches(range(1, 2), range(4))).source.shape == (4, 1, 32, 32)
    assert (CHECKOUT / "ganshift/datasets/shoes.npz").stat().st_size < 2e6


def test_the_held_out_part_is_stable_as_files_come_and_the_folder_moves():
    root = draw_photos(Path("a").resolve(), count=60)
    before = dataset_at(root)
    assert min(np.bincount(before.held_out.labels[:, 0])) >= 2
    assert not set(before.held_out.paths) & set(before.train.paths)
    for number in range(30):
        shutil.copy(root / "red/00.png", root / f"red/new{number}.png")
    after = dataset_at(root.rename("b"))
    assert {path for path in after.held_out.paths if "new" not in path} == set(before.held_out.paths)


@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("Train", "TEST")])
def test_a_given_split_is_used(train, val):
    draw_photos(Path("d", train), count=4)
    draw_photos(Path("d", val), count=3)
    dataset = dataset_at("d")
    assert (len(dataset.train), len(dataset.held_out)) == (12, 9)
    assert all(path.startswith(val) for path in dataset.held_out.paths)


def test_held_out_images_may_lie_beside_the_domains(cli, own_photos):
    draw_photos(own_photos / "val", count=3)
    (own_photos / "phone").mkdir()
    (own_photos / "phone/a.xyz").touch()
    assert len(dataset_at(own_photos).held_out) == 9
    assert "phone has no image in a known format" in cli(*tiny(own_photos, "run", "--steps", 1)).err


def test_cyclegan_folders_are_two_domains():
    draw_photos(Path("d"), dict.fromkeys(["trainA", "trainB", "testA", "testB"], (9, 9, 9)), count=3)
    dataset = dataset_at("d")
    assert (dataset.groups.names, len(dataset.train), len(dataset.held_out)) == (["A", "B"], 6, 6)


def test_clutter_is_ignored_and_nesting_is_not(own_photos):
    draw_photos(
        own_photos, {".ipynb_checkpoints": (0, 0, 0), "__MACOSX": (0, 0, 0), "red/deep/er": (9, 0, 0)}
    )
    (own_photos / "empty").mkdir()
    (own_photos / "red/._00.png").write_text("resource fork")
    (own_photos / "red/loop").symlink_to(own_photos)
    dataset = dataset_at(own_photos)
    assert dataset.groups.names == list(COLOURS)
    assert len(dataset.train) + len(dataset.held_out) == 48


def test_a_sample_of_the_data_is_part_of_a_larger_sample(photos):
    small, large, whole = (set(dataset_at(photos, sampled=p).train.paths) for p in (20, 50, 100))
    assert small < large < whole
    assert len(large) == pytest.approx(len(whole) / 2, abs=2)


def test_bad_folders_are_explained(refused):
    assert "no data folder 'nowhere'" in refused(*tiny("nowhere", "run"))
    draw_photos(Path("d"), {"cat": (0, 0, 0)})
    assert "only the domain 'cat'" in refused(*tiny("d", "run"))
    assert "no subfolder with images" in refused(*tiny("d/cat", "run"))
    assert all("your own photos" in refused(*tiny(lone, "run")) for lone in ("d", "d/cat"))
    draw_photos(Path("d"), {"dog": (0, 0, 0)}, count=2)
    assert "'dog' has 2 readable" in refused(*tiny("d", "run"))


def test_broken_images_are_named_and_skipped_unless_most_are(cli, refused, own_photos):
    broken = own_photos / "red/03.png"
    broken.write_bytes(broken.read_bytes()[:80])
    assert f"Skipped {broken}" in cli(*tiny(own_photos, "run", "--steps", 1)).err
    for path in list(own_photos.glob("*/0*.png")):
        path.write_text("<html>")
    assert "30 of the 36 images" in refused(*tiny(own_photos, "other"))


def test_the_cache_decodes_only_what_changed(own_photos, monkeypatch):
    dataset_at(own_photos)
    decoded = []
    monkeypatch.setattr(cache, "read_file", lambda path: decoded.append(path.name) or read_file(path))
    dataset_at(own_photos)
    assert decoded == []
    Image.new("RGB", (9, 9), (1, 2, 3)).save(own_photos / "red/05.png")
    dataset = dataset_at(own_photos)
    assert decoded == ["05.png"]
    for images in (dataset.train, dataset.held_out):
        expected = [np.asarray(fit(read_image(own_photos / path), (16, 16))) for path in images.paths]
        assert np.array_equal(images.pixels(np.arange(len(images))), expected)


@pytest.mark.parametrize("words", [(), ("--load_size", 32)])
def test_a_first_start_decodes_each_image_once(cli, own_photos, monkeypatch, words):
    decoded = []
    monkeypatch.setattr(cache, "read_file", lambda path: decoded.append(path) or read_file(path))
    assert "classifier" in cli(*tiny(own_photos, "run", "--steps", 1, *words)).out
    assert sorted(decoded) == sorted(own_photos.glob("*/*.png"))


@pytest.mark.parametrize("words", [(), ("--load_size", 32)])
def test_a_failure_to_read_is_tried_again(own_photos, monkeypatch, words):
    def without_a_codec(path):
        if path.name == "05.png":
            raise UnreadableImage(path, "no codec")
        return read_file(path)

    with monkeypatch.context() as patch:
        patch.setattr(cache, "read_file", without_a_codec)
        assert len(dataset_of("--dataset", own_photos, *words).skipped) == 3
    healed, clean = (
        dataset_of("--dataset", own_photos, *words, *more) for more in ((), ("--cache_dir", "new"))
    )
    every = np.arange(len(clean.train))
    assert not healed.skipped
    assert np.array_equal(healed.train.pixels(every), clean.train.pixels(every))


def test_a_damaged_cache_is_rebuilt(own_photos):
    whole = np.array(dataset_at(own_photos).train.cache.pixels)
    os.truncate(dataset_at(own_photos).train.cache.pixels.filename, 100)
    assert np.array_equal(dataset_at(own_photos).train.cache.pixels, whole)


@pytest.mark.parametrize("words", [(), ("--load_size", 32)])
@pytest.mark.parametrize("large", [False, True])
def test_a_cache_with_zeroed_pixels_is_rebuilt(own_photos, monkeypatch, words, large):
    """A large one is noticed by its time of change, and a small one even without."""

    def every_pixel():
        images = dataset_of("--dataset", own_photos, "--cache_dir", "cache", *words).train
        return images.pixels(np.arange(len(images))).clone()

    if large:
        monkeypatch.setattr(cache_files, "CHECKED_BYTES", 1, raising=False)
    else:
        monkeypatch.setattr(cache_files, "stamp", lambda file, path: path)
    whole = every_pixel()
    for file in Path("cache").rglob("*.pixels"):
        np.memmap(file, mode="r+")[5000:9000] = 0
    assert torch.equal(every_pixel(), whole)


def test_free_space_is_checked_first(refused, own_photos, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "--cache_dir" in refused(*tiny(own_photos, "run"))


def test_photos_are_cropped_and_not_squashed():
    wide = Image.new("RGB", (300, 100), "red")
    wide.paste("blue", (90, 0, 210, 100))
    assert (np.asarray(fit(wide, (16, 16))) == (0, 0, 255)).all()


def test_every_exif_orientation_comes_out_upright():
    folder = shared_data("formats/exif")
    upright, *others = (
        np.asarray(fit(read_image(p), (32, 48))).astype(int) for p in sorted(folder.glob("*.jpg"))
    )
    assert len(others) == 8
    assert all(np.abs(each - upright).mean() < 3 for each in others)


def test_16_bit_images_are_scaled():
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save("deep.png")
    assert np.asarray(read_image(Path("deep.png")))[0, :, 0].tolist() == [0, 100, 255]


LABELS = np.array([[0, 0]] * 90 + [[1, 0]] * 8 + [[1, 1]] * 2)


@given(st.integers(0, 2**62), st.integers(1, 10**6), st.integers(1, 12), st.integers(1, 5))
def test_draws_do_not_depend_on_how_the_batch_is_shared(seed, step, batch, workers):
    sampler = Sampler(LABELS, seed, 4)
    whole = sampler.draw(step, range(batch))
    parts = [sampler.draw(step, share) for share in even_shares(batch, min(workers, batch))]
    for name, values in vars(whole).items():
        assert np.array_equal(values, np.concatenate([getattr(part, name) for part in parts]))
    assert (LABELS[whole.images[:, 1]] == LABELS[whole.images[:, 2]])[whole.edited].all()
    assert not np.array_equal(whole.codes, sampler.draw(step + 1, range(batch)).codes)


def test_rare_values_come_up_as_often_as_common_ones():
    draws = Sampler(LABELS[:, :1], 0, 4).draw(1, range(1000))
    for role in range(3):
        assert 450 < Counter(LABELS[draws.images[:, role], 0])[1] < 550


def test_crops_stay_inside_and_flips_mirror():
    draws = np.random.default_rng(0).random((500, 6))
    windows = crop_windows(draws, crop=1, flip=0)
    assert (np.abs(windows).sum(2) <= 1 + 1e-12).all()
    assert 0.79 < np.linalg.det(windows[:, :, :2]).min() < 0.82
    images = torch.rand(2, 3, 4, 6, dtype=torch.float64)
    flipped = apply_windows(images, torch.from_numpy(crop_windows(draws[:2], crop=0, flip=1)))
    assert torch.allclose(flipped, images.flip(3))
