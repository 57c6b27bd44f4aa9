"""A result keeps its input's coordinates, axes and gaps, and takes its target's form."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import ganshift
from ganshift.config_types import Form
from ganshift.inference import slides
from ganshift.main import main
from ganshift.media import rasters
from ganshift.storage.model_file import load_model
from tests.inference.test_deep import QUICK, put, scene
from tests.inference.test_module import assert_all_ways_agree
from tests.inference.test_tiles import STORED
from tests.inference.test_tiles import scene as grain
from tests.support import dataset_of, draw_photos, loader_of, pixels, read_pages, tiny

PLACE = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 500000.0, 4100000.0, 0.0)),
    (34735, "H", 12, (1, 1, 0, 2, 1026, 34737, 4, 0, 3072, 0, 1, 32633)),
    (34737, "s", 0, "UTM|"),
]
GAP = np.tri(32, k=-8, dtype=bool)
LABELS = np.array([(255, 0, 0), (0, 0, 255), (128, 0, 128)], np.uint8)


def no_data(mark):
    return [(42113, "s", 0, str(mark))]


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A run on arrays of floats and on 12-bit TIFFs, which span the same values."""
    folder = tmp_path_factory.mktemp("deep")
    (folder / "data/floats").mkdir(parents=True)
    for number in range(4):
        np.save(folder / f"data/floats/{number}.npy", scene("float32", 0, 4000, seed=number)[..., 0])
        put(f"{folder}/data/whole/{number}.tif", scene("uint16", 0, 4000, seed=number))
    assert main(tiny(folder / "data", folder / "run", *QUICK)) == 0
    return folder / "run"


@pytest.fixture
def demo(cli):
    def run(model, source, target, *words, **options):
        return cli(
            "--mode",
            "demo",
            "--pretrained_model",
            model,
            "--rgb_demo",
            source,
            "--target",
            target,
            "--out",
            "out",
            *words,
            **options,
        )

    return run


def test_a_map_stays_where_it_lies(demo, trained):
    tifffile.imwrite("a.tif", given := scene("uint8", 1, 255, 3), extratags=PLACE, byteorder=">")
    assert not demo(trained, "a.tif", "red", "--strength", 0).err
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("out/red/a.tif") as after:
        assert after.geotiff_metadata == before.geotiff_metadata
        assert after.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633
        assert np.array_equal(after.asarray(), given)
    assert "cannot hold the map coordinates" in demo(trained, "a.tif", "red", "--format", "png").err


@pytest.mark.parametrize(
    ("dialect", "axes", "spacing"),
    [
        ("imagej", "TZYX", {"spacing": 2.5, "unit": "um", "finterval": 3}),
        ("ome", "ZTYX", {"PhysicalSizeZ": 2.5, "PhysicalSizeZUnit": "nm", "TimeIncrement": 3.0}),
    ],
)
def test_a_stack_keeps_its_axes_and_their_spacing(demo, deep, trained, dialect, axes, spacing):
    given = scene("uint16", 0, 4000, 6).T.reshape(2, 3, 32, 32)
    tifffile.imwrite("a.tif", given, resolution=(4, 2), metadata={"axes": axes, **spacing}, **{dialect: True})
    demo(deep, "a.tif", "floats", "--strength", 0)
    demo(trained, "a.tif", "red", "--overwrite", "--out", "colour")
    for name, samples in (("out/floats/a.tif", ""), ("colour/red/a.tif", "S")):
        with tifffile.TiffFile(name) as file:
            about = file.imagej_metadata or tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            assert (file.series[0].axes, file.pages.first.resolution) == (axes + samples, (4, 2))
            assert spacing.items() <= about.items()
    assert tifffile.imread("out/floats/a.tif") == pytest.approx(given, abs=0.01)


@pytest.mark.parametrize("target", ["floats", "whole"])
@pytest.mark.parametrize("way", ["nan", "declared", "undeclared", "mask"])
def test_gaps_come_back_as_gaps(demo, deep, way, target):
    given = scene("float32", 100, 3000)[..., 0]
    marked = np.where(GAP, {"nan": np.nan, "undeclared": -9999}.get(way, 0), given).astype("float32")
    with tifffile.TiffWriter("a.tif") as file:
        file.write(marked, metadata=None, extratags=no_data(0) if way == "declared" else None)
        if way == "mask":
            file.write(~GAP, photometric="mask", subfiletype=4, metadata=None)
    assert not demo(deep, "a.tif", target, "--strength", 0, "--format", "tif").err
    (found,) = read_pages(f"out/{target}/a.tif")
    assert np.array_equal(found.mask[..., 0], GAP)
    assert abs(found[..., 0] - given).max() <= 0.501
    assert 42113 in tifffile.TiffFile(f"out/{target}/a.tif").pages.first.tags


def test_what_lies_under_a_gap_does_not_reach_the_result(deep):
    model, given = ganshift.load(deep), scene("float32", 0, 4000)[..., 0]
    with_nan = model.translate(np.where(GAP, np.nan, given), "floats")
    assert np.array_equal(np.isnan(with_nan), GAP)
    assert np.array_equal(model.translate(np.ma.masked_array(given, GAP), "floats"), with_nan, equal_nan=True)
    assert np.array_equal(model.translate(np.where(GAP, np.nan, given), "whole").mask, GAP)


def test_the_collar_of_an_aerial_photo_is_missing_but_pure_red_is_not(demo, trained):
    tifffile.imwrite("a.tif", np.where(GAP[..., None], 0, [255, 0, 0]).astype("uint8"), extratags=no_data(0))
    demo(trained, "a.tif", "red", "--strength", 0)
    assert np.array_equal(tifffile.imread("out/red/a.tif"), np.where(GAP[..., None], 0, [255, 1, 1]))
    demo(trained, "a.tif", "red", "--format", "png")
    assert np.array_equal(pixels("out/red/a.png")[..., 3] == 0, GAP)


def test_training_sees_only_measured_values_and_true_pairs():
    for number in range(5):
        heights = scene("float32", 200, 1200, seed=number)
        put(f"data/a/{number}.tif", np.where(GAP[..., None], -9999, heights))
        put(f"data/b/{number}.tif", np.where(GAP.T[..., None], 0, heights), extratags=no_data(0))
    loader = loader_of("--dataset", "data", "--paired", "--image_size", 32, "--set", "data.crop=0")
    assert [each[2:] for each in loader.dataset.formats] == [pytest.approx((200, 1200), abs=2)] * 2
    batch = loader.to_device(loader.read(1, range(6)), 0)
    assert (batch.source - batch.references[:, 0]).abs().max() < 1e-4
    assert (batch.source < -0.98).float().mean() < 0.03


def test_no_crop_is_drawn_from_within_a_gap():
    for name in "ab":
        values = scene("float32", 0, 1, side=160, seed=ord(name))
        values[:80] = np.nan
        put(f"data/{name}/map.tif", values)
    assert dataset_of("--dataset", "data", "--load_size", "native").train.cache.pixels.usual[:, 0].min() >= 72


@pytest.mark.parametrize("kind", ["float64", "int32"])
def test_values_on_a_large_offset_stay_apart_in_the_cache(kind):
    for number in range(8):
        put(
            f"data/{'ab'[number % 2]}/{number}.tif",
            10**9 + scene("uint8", 0, 255, seed=number, side=16).astype(kind),
        )
    train = dataset_of("--dataset", "data").train
    expected = tifffile.imread(f"data/{train.paths[0]}") - 10**9
    assert train.pixels(np.array([0]))[0, ..., 0].numpy() == pytest.approx(expected, abs=1e-3)


def test_a_file_that_is_passed_over_is_named(cli, demo, own_photos):
    Path("photos/red/figure.eps").touch()
    assert "red/figure.eps" in cli(*tiny(own_photos, "run", *QUICK)).out
    assert "figure.eps" in demo("run", "photos/red", "blue").out


def test_arrays_that_describe_photos_do_not_take_their_place(cli, own_photos):
    for photo in Path("photos").glob("*/*"):
        np.save(photo.with_suffix(".npy"), np.zeros((68, 2)))
        np.savez(photo.with_name(f"{photo.stem}_latents"), np.zeros(4), np.zeros(4))
    said = cli(*tiny(own_photos, "run", *QUICK))
    assert "as data about a picture" in said.out
    assert "Skipped" not in said.err
    assert load_model(Path("run")).arch.formats == ()


def blocks(number, values):
    return values[np.random.default_rng(number).integers(len(values), size=(4, 4))].repeat(8, 0).repeat(8, 1)


def test_a_result_takes_its_targets_channels_and_flat_colours(cli):
    draw_photos(Path("data"), {"colour": (200, 90, 30), "grey": (99, 99, 99), "labels": (0, 0, 0)}, count=4)
    for number in range(4):
        Image.open(f"data/grey/0{number}.png").convert("L").save(f"data/grey/0{number}.png")
        Image.fromarray(blocks(number, LABELS)).save(f"data/labels/0{number}.png")
    cli(*tiny("data", "run", *QUICK))
    model, given = ganshift.load("run"), Image.fromarray(scene("uint8", 0, 255, 4, side=50))
    results = {name: model.translate(given, name) for name in ("colour", "grey", "labels")}
    assert [each.mode for each in results.values()] == ["RGBA", "LA", "RGBA"]
    assert all(each.getchannel("A") == given.getchannel("A") for each in results.values())
    assert {colour for _, colour in results["labels"].convert("RGB").getcolors()} <= set(map(tuple, LABELS))
    assert np.array_equal(model.translate(given.convert("RGB"), "labels", strength=0), given.convert("RGB"))
    left = np.arange(given.width) < np.full((given.height, 1), 20)
    expected = np.where(left[..., None], results["grey"].convert("RGBA"), given)
    assert np.array_equal(model.translate(given, "grey", region=left), expected)
    assert_all_ways_agree(cli, "run", {"colour": [0], "grey": [1], "labels": [2]}, [(50, 37)])


def test_a_deep_label_map_gets_only_its_own_numbers(cli):
    for number in range(4):
        put(f"data/a/{number}.tif", scene("float32", 0, 1, seed=number))
        put(f"data/b/{number}.tif", blocks(number, np.array([[0], [300], [1001]], "uint16")))
    cli(*tiny("data", "run", *QUICK))
    assert set(ganshift.load("run").translate("data/a/0.tif", "b").ravel()) <= {0, 300, 1001}


def test_a_target_of_cut_outs_teaches_transparency(cli):
    for number in range(6):
        shape = blocks(number, np.array([[0], [255]], "uint8"))
        for name, values in (
            ("a", np.where(shape, [200, 40, 40], [20, 200, 20])),
            ("b", np.where(shape, [200, 40, 40, 255], 0)),
        ):
            noise = np.random.default_rng(number).integers(9, size=(32, 32, 1)) * (
                np.arange(values.shape[2]) < 3
            )
            put(f"data/{name}/{number}.png", (values + noise).astype("uint8"))
    words = "--paired", "--direction", "a:b", "--steps", 40, "--lr", 0.01, "--eval_every", 0
    cli(*tiny("data", "run", *words))
    result = np.asarray(ganshift.load("run").translate("data/a/0.png", "b"))
    assert ((result[..., 3] > 127) == (pixels("data/b/0.png")[..., 3] > 127)).mean() > 0.85


def test_photos_with_a_soft_edge_are_no_cut_outs():
    for number in range(8):
        photo = scene("uint8", 0, 255, 4, seed=number)
        photo[..., 3], photo[-1, :, 3], photo[0, 0, 3] = 255, 200, 0
        put(f"data/{'ab'[number % 2]}/{number}.png", photo)
    assert dataset_of("--dataset", "data").forms == (Form(), Form())


def test_a_stored_model_has_no_forms():
    assert load_model(STORED / "version-16").arch.forms == ()


@pytest.mark.parametrize("scale", ["native", 112])
def test_a_slide_in_tiles_equals_the_picture_as_a_whole(demo, monkeypatch, scale):
    model = STORED / "version-8"
    target = ganshift.load(model).groups["domain"][-1]
    given = np.array(grain(448, 1000)).clip(1)
    given[:20, 500:530] = 0
    tifffile.imwrite("a.tif", given, tile=(64, 64), extratags=PLACE + no_data(0))
    demo(model, "a.tif", target, "--work_size", scale)
    whole = tifffile.imread(f"out/{target}/a.tif").astype(int)
    shutil.rmtree("out")
    monkeypatch.setattr(rasters, "MOST_PIXELS", 1000)
    monkeypatch.setattr(slides, "LARGEST_TILE", 512)
    demo(model, "a.tif", target, "--work_size", scale)
    with tifffile.TiffFile(f"out/{target}/a.tif") as file:
        assert (file.pages.first.tile, file.geotiff_metadata["ProjectedCSTypeGeoKey"]) == ((512, 512), 32633)
        assert abs(file.asarray() - whole).max() <= 2
    assert np.array_equal(whole == 0, given == 0)
    assert abs(whole - given).mean() > 2
