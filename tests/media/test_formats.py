"""Images as people really save them, and input past the limits."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
from PIL import Image, ImageCms

import ganshift
from ganshift.datasets.labelling import AttributeTable
from ganshift.media import table_file
from ganshift.media.images import UnreadableImage
from ganshift.media.reading import read_image
from ganshift.misc.errors import UserError
from ganshift.storage.tensor_file import Stored, read_tensor_file, write_tensor_file
from tests.support import dataset_of, draw_photos, shared_data, tiny

GREY = np.random.default_rng(0).integers(0, 256, (18, 24), np.uint8)
PICTURE = Image.fromarray(GREY)


def test_every_file_of_pngsuite_equals_another_decoders_reading():
    paths = sorted(shared_data("formats/pngsuite").glob("*.png"))
    assert len(paths) > 100
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # only a hint, which pypng would scale by
        width, height, rows, info = reader.asRGBA()
        expected = np.array(list(rows), float).reshape(height, width, 4) * 255 / (2 ** info["bitdepth"] - 1)
        assert np.abs(np.asarray(read_image(path).convert("RGBA")) - expected).max() <= 1, path.name


def save_turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(path, exif=exif)


def save_deep_colour(path):
    with open(path, "wb") as file:
        png.Writer(24, 18, greyscale=False, bitdepth=16, interlace=True).write(
            file, GREY.repeat(3, 1).astype(int) * 257
        )


LOSSLESS = {
    **{
        f"{mode}.png": lambda path, mode=mode: PICTURE.convert(mode).save(path)
        for mode in ("L", "LA", "P", "RGBA")
    },
    **{f"a.{suffix}": PICTURE.save for suffix in ("BMP", "Tiff", "gif", "pgm")},
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.tif": Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")).save,
    "deep-colour.png": save_deep_colour,
    "float.tif": Image.fromarray(GREY.astype(np.float32) / 255).save,
    "int.tif": Image.fromarray(GREY.astype(np.int32)).save,
    "cmyk.tif": PICTURE.convert("CMYK").save,
    "a.webp": lambda path: PICTURE.save(path, lossless=True),
    "a.avif": lambda path: PICTURE.save(path, quality=100, subsampling="4:4:4"),
    "a.heic": lambda path: PICTURE.convert("RGB").save(path, quality=-1, chroma=444),
    "really-png.jpg": lambda path: PICTURE.save(path, "PNG"),
    "turned.png": save_turned,
    "turned.tif": save_turned,
}


def test_one_picture_translates_alike_however_it_is_saved(trained):
    model = ganshift.load(trained)
    expected = np.asarray(model.translate(PICTURE, "red")).astype(int)
    for name, save in LOSSLESS.items():
        save(name)
        assert np.abs(np.asarray(model.translate(name, "red"))[..., :3] - expected).max() <= 2, name


def test_a_mistyped_exif_tag_does_not_stop_the_turning():
    entries = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    PICTURE.save("a.jpg", exif=b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4))
    assert read_image(Path("a.jpg")).size == PICTURE.size[::-1]


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_progressive_and_cmyk_jpegs_keep_their_colours(mode):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert(mode).save("a.jpg", progressive=True, quality=95)
    assert np.abs(np.asarray(read_image(Path("a.jpg"))) - np.array([200, 40, 90])).max() <= 2


def test_a_colour_profile_is_applied_and_a_broken_one_overlooked():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    for profile, expected in ((swapped, (90, 40, 200, 7)), (b"junk", (200, 40, 90, 7))):
        Image.new("RGBA", (4, 4), (200, 40, 90, 7)).save("a.png", icc_profile=profile)
        assert read_image(Path("a.png")).getpixel((0, 0)) == pytest.approx(expected, abs=1)


def test_an_untidy_folder_trains_and_names_stay_inside_the_results(cli):
    names = {"Ünï cødé 猫": (200, 0, 0), "con": (0, 200, 0), 'a:b?"..': (0, 0, 200)}
    root = draw_photos(Path("d/TRAIN"), names, count=3)
    draw_photos(root / "con", {"many more": (0, 200, 0)}, count=60)
    PICTURE.save(root / "con/grey.JPG")
    for link, place in {"con/loop": root.resolve(), "all": ".", "itself": "itself"}.items():
        (root / link).symlink_to(place)
    Path("d/val/con").mkdir(parents=True)
    for clutter in ("only-clutter/Thumbs.db", "con/._00.png", ".ipynb_checkpoints/00.png", "__MACOSX/00.png"):
        (root / clutter).parent.mkdir(exist_ok=True)
        (root / clutter).write_text("no")
    for path in Path("d").rglob("*"):
        if not path.is_symlink():
            path.chmod(0o555)
    assert cli(*tiny("d", "run", "--steps", 1, "--eval_every", 0)).err == ""
    assert len(dataset_of("--dataset", "d").train) < 70
    cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", root / "con/00.png")
    assert {path.parent.name for path in Path("run/demo").glob("*/00.png")} == {
        "Ünï cødé 猫",
        "_con",
        "a_b__._",
    }


def test_pass_reports_the_data_and_the_needs_and_writes_nothing(cli, own_photos):
    Path("photos/val/red").mkdir(parents=True)
    Image.open("photos/red/03.png").save("photos/val/red/copy.bmp")
    Path("photos/blue/cut.png").write_bytes(Path("photos/blue/00.png").read_bytes()[:60])
    before = set(Path().rglob("*"))
    out = cli(*tiny("photos", "run", "--cache_dir", "cache", "--image_size", "32x48"), "--mode", "pass").out
    for part in (
        "red 11",
        "median 20x24",
        "2 file(s): blue/cut.png, red/03.png",  # the second has a copy that is held out
        "generator ",
    ):
        assert part in out
    assert all(f"\n{title}:" in out for title in ("Memory", "Disk", "Time"))
    assert set(Path().rglob("*")) == before


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused_from_its_header():
    PICTURE.save("a.png")
    content = bytearray(Path("a.png").read_bytes())
    content[16:24] = struct.pack(">II", 11_000, 11_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(UnreadableImage, match="more than 120,000,000 pixels"):
        read_image(Path("a.png"))


@pytest.mark.parametrize(
    ("limit", "value"), [("MOST_MEGABYTES", 0), ("MOST_ROWS", 2), ("MOST_COLUMNS", 2), ("MOST_CELLS", 5)]
)
def test_a_table_past_a_limit_is_refused(limit, value, monkeypatch):
    monkeypatch.setattr(table_file, limit, value)
    Path("a.csv").write_text("file,a,b\n1.jpg,1,0\n2.jpg,0,1\n")
    with pytest.raises(UserError, match="limit"):
        AttributeTable(Path("a.csv"), ["1.jpg", "2.jpg"], quietly=False)


def test_a_stray_full_stop_or_wide_letters_make_no_further_value():
    cells = ["red", "red.", "\uff52\uff45\uff44", "St.", "St."]
    Path("a.csv").write_text(
        "file,a\n" + "".join(f"{at}.jpg,{each}\n" for at, each in enumerate(cells)), "utf-8"
    )
    column = AttributeTable(Path("a.csv"), [f"{at}.jpg" for at in range(5)], quietly=False).column("a")
    assert (column.group.values, column.values.tolist()) == (("St.", "red"), [1, 1, 1, 0, 0])


def with_header(trained, **changes):
    stored = read_tensor_file(trained / "model.safetensors")
    header = json.loads(json.dumps(stored.header))
    del header["checksum"]
    for key, change in changes.items():
        header[key] |= change
    write_tensor_file(Path("changed.safetensors"), "model", Stored(header, stored.tensors))
    return [
        "--mode",
        "demo",
        "--pretrained_model",
        "changed.safetensors",
        "--out",
        "out",
        "--rgb_demo",
        "a.png",
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"architecture": {"base_width": 4096, "max_width": 4096, "bottlenecks": 32}},
        {"architecture": {"parts": ["segmenter"]}},
        {"preprocessing": {"image_size": [10**6, 10**6]}},
        {"groups": {"domain": [str(number) for number in range(5000)]}},
        {"groups": {"domain": [1, None, "a"]}},
        {"data": {"name": "x" * 10**7}},
    ],
)
def test_a_header_that_claims_too_much_is_refused(refused, trained, changes):
    assert "damaged" in refused(*with_header(trained, **changes))


def test_a_label_cannot_lead_out_of_the_results(cli, trained, photos):
    shutil.copy(photos / "red/00.png", "a.png")
    cli(*with_header(trained, groups={"domain": ["../up", "/root", ".."]}))
    assert {path.parent.name for path in Path("out").glob("*/a.png")} == {"__", "_._up", "_root"}
