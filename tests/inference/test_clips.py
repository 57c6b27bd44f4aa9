"""Animations and glides."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

import ganshift
from ganshift.inference import clips
from ganshift.inference.clips import GLIDE_FRAMES, GLIDE_MILLISECONDS
from tests.support import CHECKOUT, lock, pixels, tiny


@pytest.fixture
def demo(trained):
    return ["--mode", "demo", "--pretrained_model", trained, "--out", "out", "--target", "red", "--rgb_demo"]


def frames_of(path):
    with Image.open(path) as gif:
        return [
            (np.asarray(each.convert("RGBA")).astype(int), each.info["duration"])
            for each in ImageSequence.Iterator(gif)
        ]


def test_a_gif_keeps_its_timing_and_its_holes(cli, demo, trained):
    frames = [Image.new("RGBA", (20, 16), (80 * number, 90, 200)) for number in range(3)]
    for number, frame in enumerate(frames):
        frame.paste((0, 0, 0, 0), (5 * number, 0, 5 * number + 5, 8))
    frames[0].save(
        "a.gif", save_all=True, append_images=frames[1:], duration=[40, 200, 70], loop=2, disposal=2
    )
    cli(*demo, "a.gif")
    results = frames_of("out/red/a.gif")
    assert [duration for _, duration in results] == [40, 200, 70]
    assert Image.open("out/red/a.gif").info["loop"] == 2
    for frame, (result, _) in zip(frames, results, strict=True):
        expected = np.asarray(ganshift.load(trained).translate(frame, "red"))
        assert np.array_equal(result[..., 3], expected[..., 3])
        assert np.abs(result - expected)[8:].mean() < 3
    assert "Wrote 0 file(s)" in cli(*demo, "a.gif").out


@pytest.mark.parametrize(("suffix", "written"), [("png", "png"), ("webp", "webp"), ("avif", "png")])
def test_every_frame_of_any_animation_is_translated(cli, demo, trained, suffix, written):
    first, *rest = (Image.new("RGB", (20, 16), (80 * number, 90, 200)) for number in range(3))
    first.save(f"a.{suffix}", save_all=True, append_images=rest, duration=[40, 200, 70])
    cli(*demo, f"a.{suffix}")
    results, model = frames_of(f"out/red/a.{written}"), ganshift.load(trained)
    assert [duration for _, duration in results] == [40, 200, 70]
    for (frame, _), (result, _) in zip(frames_of(f"a.{suffix}"), results, strict=True):
        assert abs(result - model.translate(frame.astype("uint8"), "red")).max() <= 1
    assert "Wrote 0 file(s)" in cli(*demo, f"a.{suffix}").out


def test_an_animation_past_the_limit_is_refused(refused, demo, monkeypatch):
    monkeypatch.setattr(clips, "MOST_ANIMATED_PIXELS", 500)
    Image.new("L", (20, 16)).save("a.gif", save_all=True, append_images=[Image.new("L", (20, 16), 99)])
    assert "make it a video" in refused(*demo, "a.gif")


def test_a_glide_passes_through_each_style(cli, refused, demo, photos):
    words = [*demo, photos / "blue/00.png"]
    assert "two or more styles" in refused(*words, "--glide")
    cli(*words, "--samples", 2)
    cli(*words, "--samples", 2, "--glide")
    frames = [frame[..., :3] for frame, _ in frames_of("out/glide/00.gif")]
    first, second = (pixels(f"out/red/00__{number}.png") for number in (1, 2))
    assert len(frames) == 2 * GLIDE_FRAMES
    distances = [[np.abs(frames[at] - each).mean() for each in (first, second)] for at in (0, GLIDE_FRAMES)]
    assert distances[0][0] < distances[0][1] / 2
    assert distances[1][1] < distances[1][0] / 2


def test_a_grey_model_keeps_holes_where_the_format_can(cli, photos):
    cli(*tiny(photos, "run", "--steps", 1, "--eval_every", 0, "--set", "data.channels=1"))
    cut_out = Image.new("RGBA", (20, 16), "black")
    cut_out.paste((0, 0, 0, 0), (0, 0, 10, 16))
    cut_out.save("a.gif"), cut_out.save("a.png")
    words = ["--mode", "demo", "--run_dir", "run", "--target", "red", "--rgb_demo"]
    cli(*words, "a.gif", "--out", "result.gif")
    assert np.array_equal(Image.open("result.gif").convert("RGBA").getchannel("A"), cut_out.getchannel("A"))
    assert "laid on white" in cli(*words, "a.png", "--out", "result.jpg").err
    assert pixels("result.jpg")[:, :8].min() > 250


def test_a_scan_glides_in_colour(cli, refused):
    run = CHECKOUT / "tests/stored/version-11"
    tifffile.imwrite("page.tif", tifffile.imread(run / "input.tif", key=0))
    words = ["--mode", "demo", "--pretrained_model", run, "--rgb_demo", "page.tif", "--out", "a.gif"]
    cli(*words, "--glide", "--samples", 2)
    assert sum(duration for _, duration in frames_of("a.gif")) == 2 * GLIDE_FRAMES * GLIDE_MILLISECONDS
    values, (_, _, low, high) = (
        ganshift.load(run).translate("page.tif", seed=0),
        lock(run)["data"]["formats"][1],
    )
    assert abs(frames_of("a.gif")[0][0][..., :2] - 255 * (values - low) / (high - low)).max() <= 2
    assert "8-bit photos" in refused(*words, "--crop_face")
