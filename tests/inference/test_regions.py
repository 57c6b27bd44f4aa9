"""`--region` and `--keep`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageSequence

import ganshift
from ganshift.media import video
from tests.inference.test_ways_in import demo, noise
from tests.support import CHECKOUT, need_module, pixels

SIZE = (30, 48)


def mask(path, size=SIZE, white=255):
    """White in the top left quarter."""
    values = np.zeros(size, np.uint8)
    values[: size[0] // 2, : size[1] // 2] = white
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(values).save(path)
    return path


def quartered(inside, outside):
    rows, columns = (side // 2 for side in np.shape(outside)[:2])
    expected = np.array(outside)
    expected[:rows, :columns] = np.asarray(inside)[:rows, :columns]
    return expected


@pytest.fixture(scope="module")
def model(trained):
    return ganshift.load(trained)


def test_white_is_translated_black_stays_and_grey_blends(cli, refused, trained, model):
    photo, words = pixels(noise("a.png", SIZE)), demo(trained, "a.png", "--target", "red")
    whole = np.asarray(model.translate("a.png", "red"))
    cli(*words, "--region", mask("m.png"))
    assert np.array_equal(pixels("out/red/a.png"), quartered(whole, photo))
    cli(*words, "--keep", "m.png")
    assert np.array_equal(pixels("out/red/a.png"), quartered(photo, whole))
    assert "Wrote 0" in cli(*words, "--keep", "m.png").out
    cli(*words, "--keep", mask("m.png", white=204))
    assert np.array_equal(pixels("out/red/a.png"), quartered((0.8 * photo + 0.2 * whole).round(), whole))
    assert "Give one of them" in refused(*words, "--keep", "m.png", "--region", "m.png")
    assert "where outputs go" in refused(*words, "--keep", "out/red/a.png")


def test_a_folder_pairs_by_stem_and_skips_what_has_no_fitting_mask(cli, trained, model):
    for name in ("small", "ones", "none", "sideways", "coloured"):
        noise(f"in/{name}.jpg", SIZE)
    mask("masks/small.png", (10, 16)), mask("masks/ones.png", white=1)
    mask("masks/sideways.png", SIZE[::-1]), noise("masks/coloured.png", SIZE)
    warnings = cli(*demo(trained, "in", "--target", "red", "--region", "masks")).err
    for cause in ("--region has no mask", "48×30, and its mask of 30×48 has another shape", "it has colours"):
        assert cause in warnings
    assert sorted(each.stem for each in Path("out/red").iterdir()) == ["ones", "small"]
    expected = quartered(model.translate("in/ones.jpg", "red"), pixels("in/ones.jpg"))
    assert all(np.array_equal(pixels(each), expected) for each in Path("out/red").iterdir())


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_mask_is_of_the_upright_photo_unless_it_has_the_stored_shape(model, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(noise("a.png", SIZE)).save("a.jpg", exif=exif)
    photo, whole = (np.asarray(model.translate("a.jpg", "red", strength=each)) for each in (0, 1))
    upright = mask("upright.png", photo.shape[:2])
    assert np.array_equal(model.translate("a.jpg", "red", region=upright), quartered(whole, photo))
    if orientation != 3:
        turn = Image.Transpose.ROTATE_90 if orientation == 6 else Image.Transpose.TRANSVERSE
        stored = Image.open(upright).transpose(turn)
        assert np.array_equal(model.translate("a.jpg", "red", region=stored), quartered(whole, photo))


def test_the_api_takes_masks_in_every_form(model):
    photo, white = pixels(noise("a.png", SIZE)) / 255, pixels(mask("m.png")) > 0
    expected, plane = quartered(model.translate(photo, "red"), photo), torch.from_numpy(white)
    for region in ("m.png", Image.fromarray(white), white, white.astype(int), plane, plane[None].float()):
        found = model.translate(photo, "red", region=region)
        assert np.array_equal(found[~white], photo[~white])
        assert np.allclose(found, expected, atol=1e-6)
    planes = torch.stack([~plane, plane])
    for keep in (planes[:, None], planes, planes.numpy()):
        first, second = model.translate(np.stack([photo] * 2), "red", keep=keep)
        assert np.allclose(first, expected, atol=1e-6)
        assert np.array_equal(second[white], photo[white])
    for given, message in (
        ({"region": white.T}, "another shape"),
        ({"keep": np.dstack([np.zeros((*SIZE, 3)), white])}, "black on transparency"),
        ({"region": 255.0 * white}, "from 0 to 1"),
        ({"region": white, "keep": white}, "one of them"),
        ({"keep": torch.ones(2, 1, *SIZE)}, "2 masks for 1"),
    ):
        with pytest.raises(ganshift.UserError, match=message):
            model.translate(photo, "red", **given)


def test_a_result_in_other_units_has_no_room_for_the_input():
    run = CHECKOUT / "tests/stored/version-11"
    with pytest.raises(ganshift.UserError, match="another pixel format"):
        ganshift.load(run).translate(np.zeros(SIZE, "int16"), region=mask("m.png"))


def test_every_frame_keeps_its_pixels_outside(cli, trained, monkeypatch):
    need_module("av")
    frames = [Image.open(noise(f"{seed}.png", SIZE, seed)) for seed in range(3)]
    frames[0].save("a.png", save_all=True, append_images=frames[1:])
    frames[0].save("a.gif", save_all=True, append_images=frames[1:])
    Path("a.gif").rename("a.mkv")  # a video is known by its suffix, and decoded by its content
    written, write = [], video.write_video

    def spy(path, results, *more):
        written.extend(results)
        write(path, iter(written), *more)

    monkeypatch.setattr(video, "write_video", spy)
    for name in ("a.png", "a.mkv"):
        cli(*demo(trained, name, "--target", "red", "--region", mask("m.png")))
    before = [*frames, *(each.picture for each in video.video_frames(Path("a.mkv")))]
    after = [each.convert("RGB") for each in ImageSequence.Iterator(Image.open("out/red/a.png"))]
    for source, result in zip(before, [*after, *(each.picture for each in written)], strict=True):
        assert np.array_equal(result, quartered(result, source))
        assert not np.array_equal(result, source)
