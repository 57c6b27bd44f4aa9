"""Videos. They are made by ffmpeg's own program, and not by the library that ganshift uses."""

import os
import re
import shutil
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import ganshift
from ganshift.inference.clips import Steadier
from ganshift.inference.translator import Translation
from ganshift.media.images import UnreadableImage, to_pixels, to_tensor
from ganshift.media.video import video_frames
from tests.inference.test_deep import domains
from tests.support import need_module, pixels, run_process, tiny


@pytest.fixture
def ffmpeg():
    need_module("imageio_ffmpeg"), need_module("av")
    import imageio_ffmpeg

    return lambda words, status=0: run_process([imageio_ffmpeg.get_ffmpeg_exe(), *words.split()], status).err


@pytest.fixture
def demo(trained):
    return ["--mode", "demo", "--pretrained_model", trained, "--out", "out", "--target", "red", "--rgb_demo"]


def probe(path):
    import av

    with av.open(path) as file:
        stream = file.streams.video[0]
        packets = [each for each in file.demux(stream) if each.size]
        return SimpleNamespace(
            times=sorted(each.pts * each.time_base for each in packets),
            end=max((each.pts + each.duration) * each.time_base for each in packets),
            rate=stream.average_rate,
            sound=[each.codec_context.name for each in file.streams.audio],
        )


def pictures(path):
    return [np.asarray(each.picture).astype(int) for each in video_frames(Path(path))]


def test_a_turned_video_keeps_its_frames_rate_and_sound(cli, demo, trained, ffmpeg, photos):
    Path("in").mkdir()
    ffmpeg(
        "-f lavfi -i testsrc=64x48:30000/1001 -f lavfi -i sine -frames:v 40 -t 1.33 -pix_fmt yuv420p flat.mp4"
    )
    dated = "-metadata creation_time=2020-01-02T03:04:05Z"
    ffmpeg(f"-display_rotation 90 -i flat.mp4 -c copy {dated} in/phone.MOV")
    Image.open(photos / "red/00.png").save("in/still.jpg")
    Path("in/broken.mp4").write_text("no")
    assert "broken.mp4" in cli(*demo, "in").err
    assert sorted(path.name for path in Path("out/red").iterdir()) == ["phone.mp4", "still.png"]
    video = probe("out/red/phone.mp4")
    assert (len(video.times), video.rate, video.sound) == (40, Fraction(30000, 1001), ["aac"])
    assert re.search(
        r"2020-01-02T03:04:05.*Duration: 00:00:01\.3\d.*48x64.*Audio",
        ffmpeg("-i out/red/phone.mp4", status=1),
        re.DOTALL,
    )
    source, result = (pictures(each)[-1] for each in ("in/phone.MOV", "out/red/phone.mp4"))
    expected = ganshift.load(trained).translate(source.astype(np.uint8), "red").astype(int)
    assert np.abs(expected - result).mean() < np.abs(expected - source).mean() / 4
    assert "Wrote 0 file(s)" in cli(*demo, "in").out


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
@pytest.mark.parametrize("flip", ["", "-display_hflip"])
def test_frames_are_as_upright_as_ffmpeg_shows_them(ffmpeg, turn, flip):
    ffmpeg("-f lavfi -i testsrc=32x24 -frames:v 1 -c:v png flat.mov")
    ffmpeg(f"-display_rotation {turn} {flip} -i flat.mov -c copy turned.mov")
    ffmpeg("-i turned.mov shown.png")
    assert np.array_equal(pictures("turned.mov"), [pixels("shown.png")])


def test_each_frame_keeps_its_time_and_odd_sides_play_anywhere(cli, demo, ffmpeg):
    frames = r"-f lavfi -i testsrc=33x21:10:2 -f lavfi -i sine=d=2 -vf select=lt(n\,5)+gt(n\,12)"
    ffmpeg(f"{frames} -fps_mode passthrough -c:v ffv1 -c:a pcm_s16le a.mkv")
    cli(*demo, "a.mkv")
    video = probe("out/red/a.mp4")
    assert (video.times, video.end, video.sound) == (probe("a.mkv").times, 2, ["aac"])
    assert re.search(
        r"h264 \(High\).*yuv420p\(tv, bt709, progressive\), 34x22", ffmpeg("-i out/red/a.mp4", status=1)
    )


@pytest.mark.parametrize(
    "words",
    [
        "-bf 2 a.mpg",
        "-c:a libmp3lame a.avi",
        "-c:v libx264 a.avi",
        "-c:a libmp3lame -ar 11025 a.flv",
        "-c:a aac a.mts",
        "a.webm",
    ],
)
def test_other_containers_keep_their_rate(cli, demo, ffmpeg, words):
    ffmpeg(f"-f lavfi -i testsrc=32x32:25:1 -f lavfi -i sine=d=1 {words}")
    assert not cli(*demo, words.split()[-1]).err
    video = probe("out/red/a.mp4")
    steps = np.diff(video.times[1:]).tolist()  # an AVI's first frame lasts longer, while its sound starts
    assert (steps, video.sound) == ([Fraction(1, 25)] * 23, ["aac"])
    assert video.times[1] < 0.15


@pytest.mark.parametrize("words", ["-c:a aac a.mp4", "-c:a pcm_s16le -ar 96000 a.mkv", "-c:a ac3 a.mts"])
def test_a_flash_and_a_beep_stay_together(cli, demo, ffmpeg, words):
    flash = "-f lavfi -i color=black:32x32:25:2,drawbox=c=white:t=fill:enable=gte(t\\,1)"
    ffmpeg(f"{flash} -f lavfi -i sine=d=1,adelay=1000 {words}")
    cli(*demo, words.split()[-1], "--strength", 0)
    said = ffmpeg("-i out/red/a.mp4 -vf blackdetect=0.1 -af silencedetect=-40dB:0.1 -f null -")
    seen, heard = (float(re.search(rf"{each}_end: ?([\d.]+)", said)[1]) for each in ("black", "silence"))
    assert (seen, heard) == pytest.approx((1, seen), abs=0.015)


def test_sound_whose_last_part_has_no_time_is_kept(cli, demo, ffmpeg):
    ffmpeg("-f lavfi -i testsrc=32x32:25:1.5 -f lavfi -i sine=d=1.5 a.wmv")
    cli(*demo, "a.wmv")
    assert re.search(r"Duration: 00:00:01\.[56].*aac", ffmpeg("-i out/red/a.mp4", status=1), re.DOTALL)


def test_interlaced_frames_lose_their_combs_and_keep_their_times(ffmpeg):
    moving = "color=black:64x64:50:0.4,geq=lum=255*gt(X\\,3*N):cb=128:cr=128"
    ffmpeg(f"-f lavfi -i {moving},tinterlace=interleave_top -flags +ildct -q:v 1 -c:v mpeg2video a.mts")
    frames = list(video_frames(Path("a.mts")))
    assert [(each.start, each.duration) for each in frames] == [
        (Fraction(at, 25), Fraction(1, 25)) for at in range(10)
    ]
    assert abs(np.diff(pictures("a.mts")[5], axis=0)).mean() < 3  # 12 with combs


def test_untagged_hd_has_the_colours_that_players_give_it(ffmpeg):
    Image.new("RGB", (1280, 16), (0, 190, 0)).save("a.png")
    ffmpeg("-i a.png -vf scale=out_color_matrix=bt709,format=yuv420p,setparams=colorspace=unknown a.mp4")
    assert abs(pictures("a.mp4")[0] - (0, 190, 0)).max() <= 3


def test_a_late_picture_stays_late_and_a_cut_file_is_named(cli, demo, ffmpeg):
    ffmpeg("-itsoffset 1 -f lavfi -i testsrc=32x32:25:1 -f lavfi -i sine=d=2 -fps_mode passthrough a.mkv")
    cli(*demo, "a.mkv")
    assert probe("out/red/a.mp4").times[0] == pytest.approx(1, abs=0.05)
    Path("cut.mkv").write_bytes(Path("a.mkv").read_bytes()[:-1500])
    assert "cut.mkv is damaged" in cli(*demo, "cut.mkv").err


def test_half_an_avi_is_named(cli, demo, ffmpeg):
    ffmpeg("-f lavfi -i testsrc=64x64:25:2 -g 1 -q:v 1 a.avi")
    os.truncate("a.avi", Path("a.avi").stat().st_size // 2)
    assert "a.avi is damaged" in cli(*demo, "a.avi").err


@pytest.mark.parametrize(("codec", "channels"), [("aac", 2), ("aac", 6), ("ac3", 6)])
def test_joined_clips_keep_their_sound_in_step(cli, demo, ffmpeg, codec, channels):
    for name, colour, sound, count in (
        ("1", "black", "anullsrc=d=1", 2),
        ("2", "white", "sine=d=1", channels),
    ):
        ffmpeg(
            f"-f lavfi -i color={colour}:32x32:25:1 -f lavfi -i {sound} -ac {count} -c:a {codec} {name}.mts"
        )
    Path("a.mts").write_bytes(Path("1.mts").read_bytes() + Path("2.mts").read_bytes())
    cli(*demo, "a.mts", "--strength", 0)
    assert np.diff(probe("out/red/a.mp4").times).tolist() == [Fraction(1, 25)] * 49
    said = ffmpeg("-i out/red/a.mp4 -vf blackdetect=0.1 -af silencedetect=-50dB:0.1 -f null -")
    seen, heard = (float(re.search(rf"{each}_end: ?([\d.]+)", said)[1]) for each in ("black", "silence"))
    assert (seen, heard) == pytest.approx((1, seen), abs=0.04)


@pytest.mark.parametrize("words", ["-c:s srt a.mkv", "-c:s ass a.mkv", "-c:s mov_text a.mp4"])
def test_subtitles_keep_their_words_times_and_language(cli, demo, ffmpeg, words):
    text = "1\n00:00:00,100 --> 00:00:00,300\nGrüße\n\n2\n00:00:00,500 --> 00:00:00,700\nTwo\nlines\n\n"
    Path("a.srt").write_text(text, encoding="utf-8")
    ffmpeg(f"-f lavfi -i testsrc=32x32:10:1 -i a.srt -metadata:s:s language=ger {words}")
    cli(*demo, words.split()[-1])
    assert re.search(r"\((ger|deu)\): Subtitle", ffmpeg("-i out/red/a.mp4 back.srt"))
    assert Path("back.srt").read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    "words",
    [
        "-vf scale=out_color_matrix=bt601 -colorspace smpte170m -pix_fmt yuv420p",
        "-vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -pix_fmt yuv444p10le",
        "-vf setsar=2 -pix_fmt gbrp",
    ],
)
def test_colours_survive_any_pixel_format(cli, demo, ffmpeg, words):
    Image.new("RGB", (16, 16), (200, 60, 30)).save("a.png")
    ffmpeg(f"-i a.png {words} -c:v ffv1 a.mkv")
    cli(*demo, "a.mkv", "--strength", 0, "--out", "r.mp4")
    ffmpeg("-i r.mp4 shown.png")
    assert pixels("shown.png").shape == (16, 32 if "setsar" in words else 16, 3)
    assert abs(pixels("shown.png") - (200, 60, 30)).max() <= 4


@pytest.mark.parametrize("curve", ["arib-std-b67", "smpte2084"])
def test_hdr_is_mapped_to_standard_range(ffmpeg, curve):
    tags = "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709"
    ffmpeg(f"-f lavfi -i smptehdbars=96x96 -frames:v 1 -vf {tags} -c:v ffv1 sdr.mkv")
    to_hdr = f"zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt2020:t={curve}:m=bt2020nc:npl=203"
    ffmpeg(f"-i sdr.mkv -vf {to_hdr},format=yuv420p10le -c:v ffv1 hdr.mkv")
    (sdr,), (hdr,) = pictures("sdr.mkv"), pictures("hdr.mkv")
    assert np.ptp(hdr, axis=2).mean() > 0.85 * np.ptp(sdr, axis=2).mean()
    assert hdr.mean() == pytest.approx(sdr.mean(), rel=0.15)


@pytest.mark.parametrize("format", [("uint16", 0, 4000), ("float32", 0, 1, 5)], ids=["grey", "five bands"])
def test_a_model_of_scientific_images_shows_its_result_in_a_clip(cli, ffmpeg, photos, format):
    data = Path(domains(format))
    shutil.rmtree(data / "a"), shutil.copytree(photos / "red", data / "a")
    cli(*tiny(data, "run", "--steps", 1, "--eval_every", 0))
    Path("in").mkdir()
    for name in ("video.mp4", "animation.gif"):
        ffmpeg(f"-f lavfi -i testsrc=32x32 -frames:v 3 in/{name}")
    words = "--mode", "demo", "--run_dir", "run", "--rgb_demo", "in", "--out", "out", "--target", "b"
    assert cli(*words).err.count("not in its own values") == 2
    assert Image.open("out/b/animation.gif").n_frames == len(pictures("out/b/video.mp4")) == 3
    values = np.atleast_3d(ganshift.load("run").translate(pictures("in/video.mp4")[0].astype("uint8"), "b"))
    assert pictures("out/b/video.mp4")[0].mean() == pytest.approx(255 * values.mean() / format[2], abs=12)


def texture(seed):
    noise = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 32, 3), np.uint8))
    return np.asarray(noise.resize((160, 80)).filter(ImageFilter.GaussianBlur(1))) // 2 + 64


def steadied(steadier, source, result):
    translation = Translation(*(to_tensor(torch.tensor(each)[None], 3) for each in (source, result)))
    return to_pixels(steadier(translation).image)[0].numpy().astype(int)


def test_flicker_is_steadied_along_the_motion():
    need_module("cv2")
    scene, paint, steady = texture(0), texture(1).astype(int) - 128, Steadier()
    random, changes = np.random.default_rng(0), []
    for left in range(20):
        source = scene[:, left : left + 80]
        painted = (source + paint[:, left : left + 80] + random.normal(0, 6, source.shape)).round()
        changes.append((steadied(steady, source, painted) - source)[:, 20 - left : 70 - left])
    assert abs(changes[-1] - changes[-2]).mean() < 1.5  # 6.8 as painted
    assert 4 < (changes[-1] - paint[:, 20:70]).std() < 6.5  # its texture is neither washed out nor displaced


def test_a_pan_leaves_no_streaks_where_new_content_enters():
    """The networks' fixed noise stays with the frame, as `paint` does here."""
    need_module("cv2")
    scene, paint, steady = texture(0), texture(1)[:, :80].astype(int) - 128, Steadier()
    for left in range(0, 22, 2):
        source = scene[:, left : left + 80]
        entered = (steadied(steady, source, source + paint) - source)[:, -20:]
    assert abs(entered - paint[:, -20:]).mean() < 1


def test_nothing_is_carried_across_a_cut():
    need_module("cv2")
    steady, first, second = Steadier(), texture(0) // 2, texture(1)
    steadied(steady, first, first + 60)
    assert abs(steadied(steady, second, second) - second).mean() < 1


def test_frames_past_the_limit_get_a_message_that_names_it():
    need_module("av")
    (path := Path("big.y4m")).write_bytes(b"YUV4MPEG2 W11000 H11000 F25:1 Cmono\nFRAME\n")
    os.truncate(path, path.stat().st_size + 11_000**2)
    with pytest.raises(UnreadableImage, match="limit of 120,000,000 pixels"):
        next(video_frames(path))
