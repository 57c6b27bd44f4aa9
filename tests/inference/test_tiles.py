"""Pictures that are too large for the networks go through them in tiles."""

import numpy as np
import pytest
import torch
from PIL import Image

import ganshift
from ganshift.inference import tiles
from ganshift.inference.tiles import Tiling, in_tiles
from ganshift.inference.translator import Translation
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
    tiling = Tiling.of(load_model(STORED / f"version-{version}").networks)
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


@pytest.mark.parametrize(("width", "most"), [(16, 2**23), (64, 2**21)])
def test_models_with_instance_norms_stay_whole_as_far_as_the_manual_says(width, most):
    networks = load_model(STORED / "version-5").networks
    networks.main.full_size_width = width
    assert Tiling.of(networks).most_whole == most


@pytest.mark.parametrize(("width", "side"), [(16, 1408), (32, 1408), (64, 1024)])
def test_a_photo_model_uses_tiles_from_two_megapixels_unless_it_is_wider_than_the_default(width, side):
    networks = load_model(STORED / "version-8").networks
    networks.main.full_size_width = width
    assert Tiling.of(networks)[:2] == (side**2, side)


@pytest.mark.parametrize("size", [(1, 700), (300, 1), (384, 384), (385, 513)])
def test_every_pixel_and_mask_comes_from_a_tile(size):
    image = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    mask = (255 * image[:, 1]).byte()

    def unchanged(part, mask):
        return Translation(part, part, part[:, :1], masks=torch.stack([mask, mask], 1))

    found, wanted = in_tiles(unchanged, image, mask, Tiling(0, 384, 128)), unchanged(image, mask)
    assert found.image.equal(image)
    assert found.alpha.equal(wanted.alpha)
    assert found.masks.equal(wanted.masks)


def test_tiles_fade_into_each_other_but_their_masks_do_not():
    shades = iter(range(0, 1000, 100))

    def plain(part, _):
        shade = torch.full_like(part, next(shades))
        return Translation(part, shade / 255, masks=shade.byte())

    found = in_tiles(plain, torch.zeros(1, 1, 8, 512), None, Tiling(0, 384, 128))
    assert (255 * found.image).diff().abs().max() <= 4
    assert found.masks.unique().tolist() == [100, 200]
