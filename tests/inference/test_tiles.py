"""Pictures that are too large for the networks go through them in tiles."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import ganshift
from ganshift.inference import tiles
from ganshift.inference.draft import Draft
from ganshift.inference.tiles import Tiling, in_tiles
from ganshift.storage.model_file import load_model
from tests.support import CHECKOUT

STORED = CHECKOUT / "tests/stored"


def scene(height, width):
    """Dark on the left and bright on the right, so that no two tiles have the same statistics."""
    grain = Image.fromarray(np.random.default_rng(0).integers(0, 70, (height // 6, width // 6, 3), np.uint8))
    ramp = np.linspace(0, 180, width)[:, None]
    return Image.fromarray((np.asarray(grain.resize((width, height))) + ramp).clip(0, 255).astype(np.uint8))


def translated(version, picture):
    model = ganshift.load(STORED / f"version-{version}")
    target = {name: choices[-1] for name, choices in model.groups.items()}
    return np.asarray(model.translate(picture, target, native=True)).astype(int)


def use_small_tiles(version, picture, monkeypatch):
    for name in ("WHOLE_NUMBERS", "TILE_NUMBERS"):
        monkeypatch.setattr(tiles, name, 2**16)
    tiling = Tiling.of(load_model(STORED / f"version-{version}").arch)
    assert tiling.most_whole < picture.width * picture.height
    assert len(list(tiling.spans(picture.width))) > 2


def test_a_photo_model_gives_the_same_pixels_in_tiles(monkeypatch):
    whole = translated(8, picture := scene(900, 1101))
    use_small_tiles(8, picture, monkeypatch)
    assert abs(whole - translated(8, picture)).max() <= 2


@pytest.mark.parametrize("version", [2, 5], ids=["masks", "domains"])
def test_instance_norms_leave_no_seam(version, monkeypatch):
    """A pattern that repeats must come out alike, whatever else its tile holds."""
    pattern = np.asarray(scene(96, 64))
    picture = Image.fromarray(np.hstack([np.full((96, 192, 3), 255, np.uint8), *[pattern] * 12]))
    use_small_tiles(version, picture, monkeypatch)
    repeats = translated(version, picture)[:, 256:-64]
    assert repeats.std() > 5
    assert abs(repeats[:, 64:] - repeats[:, :-64]).max() <= 1


def test_older_models_stay_whole_as_far_as_they_always_did():
    arch = load_model(STORED / "version-5").arch
    for width, most in ((16, 2**23), (64, 2**21)):
        assert (
            Tiling.of(replace(arch, model=arch.model.model_copy(update={"base_width": width}))).most_whole
            == most
        )


@pytest.mark.parametrize("size", [(1, 700), (300, 1), (384, 384), (385, 513)])
def test_every_pixel_and_mask_comes_from_a_tile(size):
    picture = Image.fromarray(np.random.default_rng(0).integers(1, 256, (*size, 3), np.uint8))
    red, green, _ = picture.split()
    draft = in_tiles(
        lambda part, mask: Draft(part, part, part.getchannel(0), (mask, mask)),
        picture,
        green,
        Tiling(0, 384, 128),
    )
    assert np.array_equal(draft.picture, picture)
    assert np.array_equal(draft.kept, red)
    assert np.array_equal(draft.masks, [green, green])


def test_tiles_fade_into_each_other_but_their_masks_do_not():
    shades = iter(range(0, 1000, 100))

    def plain(part, _):
        shade = Image.new("L", part.size, next(shades))
        return Draft(part, shade, masks=(shade.copy(),))

    draft = in_tiles(plain, Image.new("RGB", (512, 8)), None, Tiling(0, 384, 128))
    assert abs(np.diff(np.asarray(draft.picture)[0].astype(int))).max() <= 4
    assert np.unique(draft.masks[0]).tolist() == [100, 200]
