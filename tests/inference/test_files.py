"""The files that `demo` writes: their formats, their metadata, and `--out` with a file's name."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from tests.support import pixels


@pytest.fixture
def demo(trained):
    return ["--mode", "demo", "--pretrained_model", trained, "--target", "red", "--rgb_demo"]


def picture(path, size=(40, 30), mode="RGB", **how):
    Path(path).parent.mkdir(exist_ok=True)
    Image.radial_gradient("L").resize(size).convert(mode).save(path, **how)
    return path


def from_a_phone(path):
    exif = Image.Exif()
    exif.update(
        {
            Base.Make: "Acme",
            Base.Orientation: 6,
            Base.Copyright: "© Zoë".encode(),
            Base.ImageDescription: "secret street",
        }
    )
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2020:01:02 03:04:05",
        Base.ExposureTime: IFDRational(1, 250),
        Base.MakerNote: b"secret thumbnail",
        Base.ColorSpace: 0xFFFF,
    }
    exif[IFD.GPSInfo] = {GPS.GPSMapDatum: "secret place"}
    return picture(path, exif=exif.tobytes(), dpi=(300, 150), xmp=b"secret location")


@pytest.mark.parametrize(
    ("name", "kind"), [("png", "PNG"), ("JPEG", "JPEG"), ("webp", "WEBP"), ("tif", "TIFF")]
)
def test_each_format_keeps_capture_data_and_nothing_private(cli, demo, name, kind):
    words = [*demo, from_a_phone("a.jpg"), "--out", "out", "--format", name]
    cli(*words)
    (path,) = Path("out/red").iterdir()
    with Image.open(path) as result:
        exif = result.getexif()
        assert (result.format, result.size) == (kind, (30, 40))
        assert (exif[Base.Make], exif[Base.Orientation]) == ("Acme", 1)
        assert (exif[Base.XResolution], exif[Base.YResolution]) == (150, 300)
        assert result.info.get("dpi", (150, 300)) == pytest.approx((150, 300), abs=0.1)
        assert exif.get_ifd(IFD.Exif) == {
            Base.DateTimeOriginal: "2020:01:02 03:04:05",
            Base.ExposureTime: IFDRational(1, 250),
            Base.ColorSpace: 1,
        }
        assert "sRGB" in ImageCms.getProfileName(io.BytesIO(result.info["icc_profile"]))
    assert "© Zoë".encode() in path.read_bytes()
    assert b"secret" not in path.read_bytes()
    assert "Wrote 0 file(s)" in cli(*words).out
    cli(*demo, "a.jpg", "--out", "exact.png")
    assert abs(pixels(path) - pixels("exact.png")).mean() <= (0 if kind in ("PNG", "TIFF") else 6)


def test_no_resolution_is_made_up_and_broken_metadata_is_left_out(cli, demo):
    whole = Path(from_a_phone("a.jpg")).read_bytes()
    mistyped = whole.replace(b"\x82\x9a\x00\x05\x00\x00\x00\x01", b"\x82\x9a\x00\x02\x00\x00\x00\x08")
    assert mistyped != whole
    picture("in/plain.tif")
    Path("in/mistyped.jpg").write_bytes(mistyped)
    assert "Wrote 2 file(s)" in cli(*demo, "in", "--out", "out").out
    assert "dpi" not in Image.open("out/red/plain.png").info
    assert Base.DateTimeOriginal in Image.open("out/red/mistyped.png").getexif().get_ifd(IFD.Exif)


def test_same_follows_each_input_where_it_can(cli, demo):
    for name in ("a.JPEG", "b.tiff", "c.bmp", "d.webp"):
        picture(f"in/{name}")
    cli(*demo, "in", "--out", "out", "--format", "same")
    assert sorted(each.name for each in Path("out/red").iterdir()) == ["a.jpeg", "b.tiff", "c.png", "d.webp"]


def test_what_a_format_cannot_hold_is_said(cli, refused, demo):
    Image.new("RGBA", (20, 20), (9, 9, 9, 0)).save("clear.png")
    assert "laid on white" in cli(*demo, "clear.png", "--out", "clear.jpg").err
    assert pixels("clear.jpg").min() > 250
    assert "16,383 px" in refused(*demo, picture("wide.png", (16_384, 2)), "--out", "wide.webp")
    assert "'png', 'jpg'" in refused(*demo, "clear.png", "--format", "gif")


def test_out_names_the_one_result_and_nothing_else_is_written(cli, demo):
    words = [*demo, Path(picture("in/a.png")).parent, "--out", "in/result.JPG"]
    cli(*words)
    assert Image.open("in/result.JPG").format == "JPEG"
    assert sorted(each.name for each in Path("in").iterdir()) == ["a.png", "result.JPG"]
    assert "there already" in cli(*words).out
    assert "Wrote" in cli(*words, "--strength", 0.5).out
    cli(*demo, "in/a.png", "--out", "glide.gif", "--glide", "--samples", 2)
    assert Image.open("glide.gif").n_frames > 2


def test_out_is_refused_where_one_file_cannot_or_may_not_hold_the_results(cli, refused, demo):
    words = [*demo, picture("in/a.png"), "--out"]
    picture("in/b.png")
    assert "2 results" in refused(*demo, "in", "--out", "r.jpg")
    assert "2 results" in refused(*words, "r.jpg", "--samples", 2)
    assert ".png, .jpg" in refused(*words, "r.mp4")
    assert "contradicts" in refused(*words, "r.jpg", "--format", "png")
    assert not list(Path().glob("r.*"))
    before = [pixels(f"in/{name}.png") for name in "ab"]
    assert "--overwrite" in refused(*words, "in/b.png")
    assert "could replace it" in refused(*words, "in/a.png", "--overwrite")
    assert "could replace it" in refused(*words, "in/b.png", "--ref_demo", "in/b.png", "--overwrite")
    assert np.array_equal([pixels(f"in/{name}.png") for name in "ab"], before)
    cli(*words, "r.png")
    assert "--overwrite" in refused(*words, "r.png", "--seed", 1)
    cli(*words, "r.png", "--seed", 1, "--overwrite")
