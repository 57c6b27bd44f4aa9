"""Scientific images, from file to result. At a strength of 0, a result shows what reading and writing do."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import ganshift
from ganshift.config_types import PixelFormat
from ganshift.inference import tiles
from ganshift.media.images import UnreadableImage
from ganshift.media.pixels import Levels, Picture, to_scale
from ganshift.media.reading import read_header, read_image
from ganshift.media.writing import read_metadata, write_picture
from tests.support import SHEETS, dataset_of, largest_difference, last_state, lock, read_pages, tiny
from tests.tiny_backbone import tiny_photo

QUICK = "--steps", 1, "--eval_every", 0


def scene(kind, low, high, bands=1, seed=0, side=32):
    values = np.random.default_rng(seed).uniform(low, high, (side, side, bands))
    values[0, :2] = [[low], [high]]
    return values.astype(kind)


def put(name, values, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".png"):
        Path(name).write_bytes(imagecodecs.png_encode(values))
        return
    layout = {"photometric": "minisblack", "planarconfig": "contig" if values.shape[-1] > 1 else None}
    tifffile.imwrite(name, values[..., 0] if values.shape[-1] == 1 else values, **layout | options)


def domains(first, second=None, *more, suffix=".tif", count=5):
    for name, kind in zip("abc", (first, second or first, *more), strict=False):
        for number in range(count):
            put(f"data/{name}/{number}{suffix}", scene(*kind, seed=number))
    return "data"


def demo(cli, *words, **options):
    return cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", "in", "--out", "out", *words, **options)


def result(name):
    return np.stack(read_pages(Path("out", name)))


@pytest.mark.parametrize(
    ("kind", "suffix", "written"),
    [
        (("uint16", 100, 4095), ".tif", ".png"),
        (("uint16", 0, 65535, 3), ".png", ".png"),
        (("uint16", 0, 9000, 4), ".tif", ".tif"),
        (("int16", -1000, 3000), ".tif", ".tif"),
        (("int32", -70000, 70000, 2), ".tif", ".tif"),
        (("uint8", 0, 255, 5), ".tif", ".tif"),
        (("float32", 1000, 1400), ".tif", ".tif"),
        (("float64", -1e-6, 1e-6, 13), ".tif", ".tif"),
    ],
    ids=str,
)
def test_values_come_back_as_they_went_in(cli, kind, suffix, written):
    cli(*tiny(domains(kind, suffix=suffix), "run", *QUICK, *SHEETS))
    put(f"in/x{suffix}", given := scene(*kind, seed=9, side=50))
    assert not demo(cli, "--target", "b", "--strength", 0).err
    (found,) = result(f"b/x{written}")
    assert (found.dtype, found.shape) == (given.dtype, given.shape)
    assert np.abs(found.astype(float) - given).max() <= 1e-6 * (kind[2] - kind[1])
    assert "1 were there already" in demo(cli, "--target", "b", "--strength", 0).out
    demo(cli, "--target", "b")
    assert len(np.unique(result(f"b/x{written}"))) > (256 if kind[0] != "uint8" else 20)


def test_all_images_share_one_scale_and_the_cache_keeps_their_depth():
    for number in range(8):
        put(f"data/{'ab'[number % 2]}/{number}.tif", np.full((16, 16, 1), 1000 + number, "uint16"))
    for name in "ab":
        put(f"data/{name}/bright.tif", np.full((16, 16, 1), 52000, "uint16"))
    train = dataset_of("--dataset", "data").train
    for index, path in enumerate(train.paths):
        assert train.pixels(np.array([index])) == pytest.approx(
            (tifffile.imread(f"data/{path}")[0, 0] - 1000) / 200, abs=1e-4
        )


def test_domains_may_differ_in_type_bands_and_range(cli, backbone):
    domains(("int16", -1000, 2000), ("float32", 0, 1, 5), count=12)
    cli(
        *tiny_photo(
            "data", "run", backbone, "--steps", 2, "--paired", "--eval_every", 2, "--set", "eval.judge=none"
        )
    )
    assert lock()["data"]["formats"] == [["int16", 1, -1000, 2000], ["float32", 5, 0, 1]]
    put("in/x.tif", scene("int16", 0, 500), resolution=(5000, 5000), resolutionunit="CENTIMETER")
    put("in/wrong.tif", scene("uint16", 0, 500, 2))
    assert "wrong.tif: it has 2 band(s) of uint16" in demo(cli, "--ref_demo", "data/b/0.tif").err
    found = result("b/x.tif")
    assert (found.dtype, found.shape, found.min() >= 0, found.max() <= 1) == (
        "float32",
        (1, 32, 32, 5),
        True,
        True,
    )
    assert tifffile.TiffFile("out/b/x.tif").pages.first.resolution == (12700, 12700)
    model = ganshift.load("run")
    assert np.array_equal(model.translate(scene("int16", 0, 500), reference="data/b/0.tif"), found[0])
    assert model.translate("data/b/0.tif", "a").dtype == "int16"
    for mode in ("test", "eval", "export", "pass"):
        cli(
            "--mode", mode, "--config", "run/config-lock.yaml", "--run_dir", "run", "--set", "eval.judge=none"
        )


def test_a_deep_domain_translates_to_photos(cli, photos):
    domains(("uint16", 0, 4000))
    for number, each in enumerate(Path("data/b").iterdir()):
        each.write_bytes((photos / f"red/{number:02}.png").read_bytes())
    cli(*tiny("data", "run", *QUICK))
    put("in/x.tif", scene("uint16", 0, 4000))
    demo(cli, "--target", "b", "--format", "jpg")
    assert Image.open("out/b/x.jpg").mode == "RGB"
    assert "only .png, .tif, .tiff can hold" in demo(cli, "--target", "a", "--format", "jpg", status=2).err


def test_domains_far_apart_get_ranges_of_their_own(cli):
    cli(*tiny(domains(("float32", 0, 1), ("float32", -1000, 3000)), "run", *QUICK))
    put("in/x.tif", scene("float32", 0.25, 0.5))
    assert "--rgb_label" in demo(cli, status=2).err
    demo(cli, "--target", "b", "--strength", 0)
    assert (result("b/x.tif").min(), result("b/x.tif").max()) == pytest.approx((0, 1000), abs=0.01)


def test_another_direction_makes_the_result_anew(cli):
    cli(*tiny(domains(("float32", 0, 1), ("float32", -1000, 3000), ("float32", 0, 50)), "run", *QUICK))
    put("in/x.tif", scene("float32", 0.25, 0.5))
    for direction, highest in (("a:c", 25), ("b:c", 12.5)):
        demo(cli, "--direction", direction, "--strength", 0)
        assert result("c/x.tif").max() == pytest.approx(highest, abs=0.1)


def test_a_range_from_the_settings_wins_and_clipping_is_named(cli, refused):
    words = tiny(domains(("uint16", 0, 4000)), "run", *QUICK)
    assert "lowest value comes first" in refused(*words, "--set", "data.value_range=9,1")
    assert "names 'c'" in refused(*words, "--set", "data.value_range={c: [0, 1]}")
    assert (
        "clipped in: b/0.tif" in cli(*words, "--set", "data.value_range={'*': [0, 4095], b: [0, 2000]}").err
    )
    assert [each[3] for each in lock()["data"]["formats"]] == [4095, 2000]
    put("in/bright.tif", scene("uint16", 0, 4500))
    put("in/far.tif", scene("uint16", 0, 9000))
    err = demo(cli, "--target", "b").err
    assert "bright.tif has values from 0 to 4500" in err
    assert "far.tif: it has values from 0 to 9000, far outside the model's range of 0 to 4095" in err
    assert [each.name for each in Path("out/b").iterdir()] == ["bright.png"]


def test_a_run_keeps_its_scale_when_files_are_added(cli):
    for run, stops in (("whole", [2]), ("run", [1, 2])):
        for stop in stops:
            cli(*tiny(domains(("float32", 0, 10)), run, "--eval_every", 0, "--stop_at", stop))
    assert largest_difference(last_state("whole"), last_state("run")) == 0
    put("data/a/new.tif", scene("float32", 0, 99))
    assert "clipped in: a/new.tif" in cli(*tiny("data", "run", "--eval_every", 0, "--allow_changes")).err
    assert lock()["data"]["formats"][0][3] == 10


def test_what_training_leaves_out_is_named(cli, own_photos):
    domains(("float32", 0, 10))
    put("data/a/bands.tif", scene("float32", 0, 1, 2))
    put("data/a/many.tif", scene("float32", 0, 1, 33))
    put(
        "data/a/hot.tif",
        np.pad([[[1e6]]], ((0, 31), (0, 31), (0, 0))).astype("float32") + scene("float32", 0, 5),
    )
    put("data/a/empty.tif", np.full((32, 32, 1), np.nan, "float32"))
    put("data/b/cut.tif", scene("float32", 0, 1), compression="lzw")
    Path("data/b/cut.tif").write_bytes(Path("data/b/cut.tif").read_bytes()[:400])
    err = cli(*tiny("data", "run", *QUICK)).err
    for named in (
        "domain: a/bands.tif",
        "many.tif: it has 33 bands",
        "range in: a/hot.tif",
        "empty.tif",
        "cut.tif",
    ):
        assert named in err
    put(f"{own_photos}/red/deep.png", scene("uint16", 0, 65535, 3))
    assert "8-bit picture from each of: red/deep.png" in cli(*tiny(own_photos, "photos-run", *QUICK)).err


def test_each_page_trains_and_is_translated(cli):
    pages = np.stack([scene("uint16", 0, 4000, 2, seed) for seed in range(6)])
    for shift, name in enumerate(
        ("in/x.tif", "data/a/1.tif", "data/a/2.tif", "data/b/1.tif", "data/b/2.tif")
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        stack = np.moveaxis(np.roll(pages, shift, 1), 3, 1)
        tifffile.imwrite(name, stack, imagej=True, metadata={"axes": "ZCYX"})
    assert "(a 6, b 6), 12 held out" in cli(*tiny("data", "run", *QUICK, *SHEETS, "--paired")).out
    demo(cli, "--target", "b", "--strength", 0)
    assert np.array_equal(result("b/x.tif"), pages)


def test_a_model_of_photos_translates_each_page_and_names_lost_depth(cli, trained):
    pages = [Image.fromarray(scene("uint8", 0, 255, 3, seed, 20 + seed)) for seed in range(3)]
    put("in/deep.tif", scene("uint16", 0, 65535))
    put("in/bands.tif", scene("uint16", 0, 65535, 6))
    pages[0].save("in/x.tif", save_all=True, append_images=pages[1:])
    pages[2].save("in/last.png")
    err = demo(cli, "--pretrained_model", trained, "--target", "red").err
    assert "deep.tif has 1 band(s) of uint16" in err
    assert "bands.tif: it has 6 band(s) of uint16" in err
    assert read_header(Path("out/red/x.tif")).pages == 3
    assert np.array_equal(read_pages("out/red/x.tif")[2], read_image(Path("out/red/last.png")))


def test_crops_train_and_tiles_agree_with_the_whole(cli, backbone, monkeypatch):
    for name in "ab":
        put(f"data/{name}/slide.tif", scene("uint16", 0, 4000, 2, side=200))
    cli(*tiny_photo("data", "run", backbone, *SHEETS, "--steps", 1, "--load_size", "native"))
    model, given = ganshift.load("run"), scene("uint16", 0, 4000, 2, side=800)[:64]
    whole = model.translate(given, "b")
    monkeypatch.setattr(tiles.Tiling, "of", lambda _: tiles.Tiling(100, 768, 320))
    assert np.abs(model.translate(given, "b").astype(int) - whole).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_raster_is_turned_as_a_picture_is(orientation):
    values = scene("uint8", 0, 255)[:20]
    for name, each in (("plain.tif", values), ("deep.tif", values.astype("uint16"))):
        put(name, each, extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(read_pages(Path("deep.tif"))[0], np.asarray(read_image(Path("plain.tif")))[..., :1])


def test_a_file_past_the_limit_is_refused_from_its_header():
    tifffile.imwrite("vast.tif", shape=(9, 8192, 8192), dtype="uint8")  # a hole in the disk
    with pytest.raises(UnreadableImage, match="split the stack"):
        read_header(Path("vast.tif"))


@pytest.mark.parametrize("options", [{}, {"imagej": True}])
@pytest.mark.parametrize("lost", [400, 6000])
def test_a_stack_that_is_cut_short_is_refused(options, lost):
    tifffile.imwrite("x.tif", np.ones((6, 32, 32), "uint16"), **options)
    Path("x.tif").write_bytes(Path("x.tif").read_bytes()[:-lost])
    with pytest.raises(UnreadableImage):
        read_pages(Path("x.tif"))


def test_bands_that_tifffile_wrote_as_narrow_pages_are_bands():
    tifffile.imwrite("x.tif", given := scene("uint16", 0, 9, 5))
    assert np.array_equal(read_pages(Path("x.tif")), [given])


def test_an_ome_file_of_a_set_gives_only_its_own_page():
    planes = "".join(
        f'<TiffData FirstZ="{n}" PlaneCount="1"><UUID FileName="{n}.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in (0, 1)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="32" SizeY="32" SizeZ="2" SizeC="1" SizeT="1"'
    xml = (
        f'<?xml version="1.0"?><OME UUID="urn:uuid:0"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
    )
    put("0.tif", given := scene("uint16", 0, 9), description=xml, metadata=None)
    assert np.array_equal(read_pages(Path("0.tif")), [given])


@pytest.mark.parametrize(
    ("options", "dpi"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, 101_600),
        ({"imagej": True, "resolution": (100, 100), "metadata": {"unit": "cm"}}, 254),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, 300),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}}, 101_600),
    ],
)
@pytest.mark.parametrize("kind", ["uint8", "uint16"])
def test_a_microscopes_pixel_size_is_kept(options, dpi, kind):
    tifffile.imwrite("x.tif", scene(kind, 0, 9)[..., 0], **options)
    picture = Picture(read_pages("x.tif")[0], Levels(PixelFormat(kind, 1, 0, 9), 1))
    write_picture(Path("y.png"), picture, read_metadata(Path("x.tif")), "")
    assert Image.open("y.png").info["dpi"] == pytest.approx((dpi, dpi), abs=0.02)


def test_every_colour_counts_in_a_grey_domain():
    assert to_scale(
        np.array([[[0, 255, 0]]], "uint8"), PixelFormat("uint8", 1, 0, 255), 2
    ).round().tolist() == [[[150, 150]]]
