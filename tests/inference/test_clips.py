"""GIFs and videos."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import ganshift
from ganshift.inference.clips import GLIDE_FRAMES
from ganshift.media.video import probe, video_frames
from tests.support import need_module, pixels, run_process


@pytest.fixture
def ffmpeg():
    need_module("imageio_ffmpeg")
    import imageio_ffmpeg

    return lambda words, status=0: run_process([imageio_ffmpeg.get_ffmpeg_exe(), *words.split()], status).err


@pytest.fixture
def demo(trained):
    return ["--mode", "demo", "--pretrained_model", trained, "--out", "out", "--target", "red", "--rgb_demo"]


def frames_of(path):
    with Image.open(path) as gif:
        return [
            (np.asarray(each.convert("RGBA")).astype(int), each.info["duration"])
            for each in ImageSequence.Iterator(gif)
        ]


def test_a_turned_video_keeps_its_frames_rate_and_sound(cli, demo, trained, ffmpeg, photos):
    Path("in").mkdir()
    ffmpeg(
        "-f lavfi -i testsrc=64x48:30000/1001 -f lavfi -i sine -frames:v 40 -t 1.33 -pix_fmt yuv420p flat.mp4"
    )
    ffmpeg("-display_rotation 90 -i flat.mp4 -c copy in/phone.MOV")
    Image.open(photos / "red/00.png").save("in/still.jpg")
    Path("in/broken.mp4").write_text("no")
    assert "broken.mp4" in cli(*demo, "in").err
    assert sorted(path.name for path in Path("out/red").iterdir()) == ["phone.mp4", "still.png"]
    video = probe(Path("out/red/phone.mp4"))
    assert (video.frames, video.rate, video.sound) == (40, Fraction(30000, 1001), {"aac"})
    assert re.search(
        r"Duration: 00:00:01\.3\d.*48x64.*Audio", ffmpeg("-i out/red/phone.mp4", status=1), re.DOTALL
    )
    source, result = (list(video_frames(each))[-1] for each in (probe(Path("in/phone.MOV")), video))
    expected = np.asarray(ganshift.load(trained).translate(source, "red")).astype(int)
    assert np.abs(expected - result).mean() < np.abs(expected - source).mean() / 4
    assert "Wrote 0 file(s)" in cli(*demo, "in").out


def test_a_variable_rate_and_odd_sides_keep_count_length_and_size(cli, demo, ffmpeg):
    frames = r"-f lavfi -i testsrc=33x21:10:2 -f lavfi -i sine=d=2 -vf select=lt(n\,5)+gt(n\,12)"
    ffmpeg(f"{frames} -fps_mode passthrough -c:v ffv1 -c:a pcm_s16le a.mkv")
    cli(*demo, "a.mkv")
    video = probe(Path("out/red/a.mp4"))
    assert (video.frames, video.frames / video.rate, video.sound) == (12, 2, {"aac"})
    assert [each.size for each in video_frames(video)] == [(33, 21)] * 12


@pytest.mark.parametrize("words", ["-bf 2 a.mpg", "-c:a libmp3lame a.avi", "-c:a libmp3lame -ar 11025 a.flv"])
def test_old_containers_keep_their_rate(cli, demo, ffmpeg, words):
    ffmpeg(f"-f lavfi -i testsrc=32x32:25:1 -f lavfi -i sine=d=1 {words}")
    cli(*demo, words.split()[-1])
    video = probe(Path("out/red/a.mp4"))
    assert (video.frames, video.rate, video.sound) == (25, 25, {"aac"})


def test_a_late_picture_stays_late_and_a_cut_file_is_named(cli, demo, ffmpeg):
    ffmpeg("-itsoffset 1 -f lavfi -i testsrc=32x32:25:1 -f lavfi -i sine=d=2 -fps_mode passthrough a.mkv")
    cli(*demo, "a.mkv")
    assert probe(Path("out/red/a.mp4")).start == pytest.approx(1, abs=0.05)
    Path("cut.mkv").write_bytes(Path("a.mkv").read_bytes()[:-1500])
    assert "cut.mkv is damaged" in cli(*demo, "cut.mkv").err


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
