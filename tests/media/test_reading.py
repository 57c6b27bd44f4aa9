"""What the reader makes of TIFFs, arrays and other formats, and what their numbers mean."""

import pickle
from pathlib import Path
from zipfile import ZipFile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from ganshift.config import Settings
from ganshift.datasets.opening import open_unlabelled
from ganshift.media import tiff
from ganshift.media.images import UnreadableImage, find_images
from ganshift.media.rasters import filled, flat_colours, usual_range, with_gaps, without_marks
from ganshift.media.reading import read_header, read_image
from ganshift.media.writing import SRGB_PROFILE
from tests.support import read_pages

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (48, 64, 3), np.uint8)
GREY = COLOUR[..., 0]


@pytest.mark.parametrize("suffix", ["tga", "qoi", "jp2", "pcx", "sgi", "dds", "svs", "npy", "npz"])
def test_any_picture_that_the_libraries_read_is_found(suffix):
    write = {"svs": tifffile.imwrite, "npy": np.save, "npz": np.savez_compressed}
    write.get(suffix, lambda name, values: Image.fromarray(values).save(name))(f"a.{suffix}", COLOUR)
    (name,) = find_images(Path())
    assert np.array_equal(read_image(Path(name)), COLOUR)


def test_a_stereo_photo_is_found_and_is_one_picture():
    Image.fromarray(COLOUR).save("a.mpo", save_all=True, append_images=[Image.fromarray(COLOUR[::-1])])
    assert [len(read_pages(name)) for name in find_images(Path())] == [1]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((40, 50), (1, 40, 50, 1)),
        ((40, 50, 5), (1, 40, 50, 5)),
        ((3, 40, 50), (1, 40, 50, 3)),
        ((9, 40, 50), (9, 40, 50, 1)),
        ((5, 3, 40, 50), (5, 40, 50, 3)),
    ],
)
def test_an_arrays_shape_tells_its_bands_from_its_pages(shape, expected):
    np.save("a.npy", values := RANDOM.random(shape).astype(">f4"))
    pages = np.stack(read_pages("a.npy"))
    assert (pages.shape, pages.dtype, pages.max()) == (expected, np.float32, values.max())


def test_a_huge_array_is_refused_before_it_is_unpacked():
    with ZipFile("a.npz", "w") as archive, archive.open("a.npy", "w") as member:
        about = {"descr": "|u1", "fortran_order": False, "shape": (60_000, 60_000)}
        np.lib.format.write_array_header_1_0(member, about)
    with pytest.raises(UnreadableImage, match="more than 120,000,000 pixels"):
        read_pages("a.npz")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_what_would_run_code_is_not_read(monkeypatch):
    monkeypatch.setattr("PIL.EpsImagePlugin.Ghostscript", lambda *_: Path("ran").touch())
    np.save("objects.npy", np.array([[Trap()]]))
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    Image.fromarray(COLOUR).save("eps.png", "EPS")
    for name in ("objects.npy", "pickle.npy", "eps.png"):
        with pytest.raises(UnreadableImage):
            read_image(Path(name))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "options", [{"description": "Aperio\n|MPP = 0.5", "metadata": None}, {"metadata": None}, {}]
)
def test_thumbnails_overviews_labels_and_masks_are_no_pages(options):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(COLOUR, tile=(16, 16), **options)
        file.write(COLOUR[::5, ::5], **options)
        file.write(COLOUR[::2, ::2], tile=(16, 16), **options)
        file.write(GREY[:9], subfiletype=1, **options)
    assert np.array_equal(read_pages("a.tif"), [COLOUR])


def test_the_unmarked_thumbnail_of_a_scan_is_no_page():
    Image.fromarray(COLOUR).save("a.tif", save_all=True, append_images=[Image.fromarray(COLOUR[::7, ::7])])
    assert np.array_equal(read_pages("a.tif"), [COLOUR])


def test_pages_of_several_sizes_keep_their_order():
    pages = [COLOUR, COLOUR[:40], COLOUR[::-1]]
    first, *rest = map(Image.fromarray, pages)
    first.save("a.tif", save_all=True, append_images=rest)
    assert [each.tolist() for each in read_pages("a.tif")] == [each.tolist() for each in pages]


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("LA", None), ("RGB", "jpeg"), ("YCbCr", "jpeg")],
)
def test_a_tiff_has_the_colours_that_pillow_gives_it(mode, compression):
    Image.fromarray(COLOUR).convert(mode).save("a.tif", compression=compression)
    found, expected = (
        np.asarray(each.convert("RGBA"), int) for each in (read_image(Path("a.tif")), Image.open("a.tif"))
    )
    assert abs(found - expected).max() <= 2


@pytest.mark.parametrize("kind", ["uint8", "uint16"])
def test_min_is_white_is_turned_round(kind):
    tifffile.imwrite("a.tif", np.iinfo(kind).max - GREY.astype(kind), photometric="miniswhite")
    assert np.array_equal(read_pages("a.tif")[0][..., 0], GREY)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("values", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_sensors_bits_in_a_16_bit_png_are_not_nearly_black(bits, values):
    deep = (values / 255 * (2**bits - 1)).round().astype("uint16")
    deep[0, 0] = 65535  # a hot pixel
    Path("a.png").write_bytes(imagecodecs.png_encode(deep))
    assert (np.asarray(read_image(Path("a.png")))[1:] == np.atleast_3d(values)[1:]).all()


def test_a_dark_16_bit_photo_with_a_profile_stays_dark():
    tifffile.imwrite("a.tif", (COLOUR // 8).astype("uint16") * 257, iccprofile=SRGB_PROFILE)
    assert np.array_equal(read_image(Path("a.tif")), COLOUR // 8)


def test_the_files_of_a_scored_folder_share_their_white():
    for name, value in (("dark.png", 819), ("bright.png", 4095)):
        Image.fromarray(np.full((16, 16), value, "uint16")).save(name)
    images = open_unlabelled(Path.cwd(), (16, 16), Settings())
    found = dict(zip(images.paths, images.pixels(np.arange(2)).mean((1, 2, 3)).tolist(), strict=True))
    assert found == pytest.approx({"dark.png": 51, "bright.png": 255})


def test_a_damaged_file_gets_our_own_sentence():
    tifffile.imwrite("a.tif", COLOUR // 64, compression="zlib")
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-200] + b"\xff" * 200)
    with pytest.raises(UnreadableImage) as error:
        read_pages("a.tif")
    assert error.value.reason == "it is damaged, or in a form that cannot be decoded"


def test_the_range_leaves_out_what_is_rare_and_far_but_not_a_bright_cell():
    dark = RANDOM.integers(100, 121, (200, 200, 1)).astype("uint16")
    dark[:4, :4, 0] = np.geomspace(130, 3000, 16).round().reshape(4, 4)
    dark[50, 50] = 65535
    assert usual_range(dark) == (100, 3000)
    assert usual_range(np.where(dark > 110, 0, 4000 + dark)) == (0, 4110)


@pytest.mark.parametrize(("mark", "is_missing"), [(-9999, True), (-32768, True), (-1000, False), (0, False)])
def test_only_a_usual_mark_far_below_the_rest_is_missing_without_a_word(mark, is_missing):
    heights = 200 + GREY[..., None].astype("int16")
    heights[:, :40] = mark
    assert np.ma.count_masked(without_marks(heights)) == is_missing * 48 * 40


def test_a_usual_mark_is_missing_below_a_range_that_is_wider_than_the_gap():
    reflectance = 60 * COLOUR.astype("int16")
    reflectance[:, :40], reflectance[0, -1] = -9999, 32767
    assert np.ma.count_masked(without_marks(reflectance)) == 48 * 40 * 3
    assert not np.ma.is_masked(without_marks(np.arange(-9999, 1).reshape(100, 100, 1)))


def test_a_hot_pixel_among_a_few_photons_stays_out_of_the_range():
    photons = GREY[..., None].astype("uint16") % 5
    photons[3, 3] = 65535
    assert usual_range(photons) == (0, 4)


def test_a_gap_is_filled_with_the_mirror_image_of_what_lies_beside_it():
    ramp = np.arange(8)[None, :, None]
    assert filled(with_gaps(ramp, ramp[..., 0] < 3)).ravel().tolist() == [6, 5, 4, 3, 4, 5, 6, 7]


def test_noise_of_a_few_levels_is_no_set_of_flat_colours():
    assert flat_colours(GREY[..., None] // 64) == []
    assert flat_colours((GREY[..., None] // 128).repeat(4, 1)) == [[0], [1]]


def test_the_shades_of_a_dark_picture_are_no_flat_colours():
    ramp = np.arange(40, dtype=np.uint8).repeat(4)[None, :, None]
    assert flat_colours(ramp) == []
    assert len(flat_colours(ramp // 4)) == 10  # layers of tissue, numbered in their order
    assert len(flat_colours(ramp * 5)) == 40


@pytest.mark.parametrize(
    "options", [{"compression": "jpeg"}, {"planarconfig": "separate", "photometric": "rgb"}]
)
def test_a_window_equals_that_part_of_the_whole(options):
    values = COLOUR[:45, :61]
    tifffile.imwrite(
        "a.tif", np.moveaxis(values, 2, 0) if "planarconfig" in options else values, tile=(16, 32), **options
    )
    with tiff.opened(Path("a.tif")) as file:
        assert np.array_equal(file.window(slice(7, 45), slice(33, 61)), file.pages()[0][7:, 33:])


def test_past_the_limit_only_a_tiled_tiff_is_a_slide(monkeypatch):
    tifffile.imwrite("strips.tif", shape=(11_000, 11_000), dtype="uint8")  # holes in the disk
    tifffile.imwrite("tiles.tif", shape=(11_000, 11_000), dtype="uint8", tile=(512, 512))
    assert read_header(Path("tiles.tif")).is_slide
    with pytest.raises(UnreadableImage, match="only a tiled TIFF may be larger"):
        read_header(Path("strips.tif"))
    with pytest.raises(UnreadableImage, match="more than 120,000,000 pixels"):
        read_pages("tiles.tif")
    monkeypatch.setattr(tiff, "MOST_SLIDE_PIXELS", 120_500_000)
    with pytest.raises(UnreadableImage, match="more than 120,500,000 pixels"):
        read_header(Path("tiles.tif"))
