"""Where a model of faces edits: a framed face whole, every face in a photo, and nothing else."""

from pathlib import Path

import matplotlib.cbook
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageSequence

import ganshift
from ganshift.inference.clips import _followed as followed
from ganshift.inference.sources import Reader, Source
from ganshift.main import main
from ganshift.media.faces import USUAL, find_faces, framing_of, is_framed, moved_within
from ganshift.media.pixels import Colour, Picture
from ganshift.storage.model_file import load_model
from tests.support import lock, pixels
from tests.tiny_backbone import tiny_faces

PORTRAIT = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
FRAMED = PORTRAIT.crop((95, 30, 435, 370)).resize((128, 128))
LEFT, RIGHT = np.s_[75:125, 50:100], np.s_[60:140, 280:360]


def scene(left=True, right=True):
    picture = Image.new("RGB", (440, 200), "grey")
    for shown, side, place in ((left, 100, (25, 45)), (right, 160, (240, 10))):
        if shown:
            picture.paste(FRAMED.resize((side, side)), place)
    return picture


@pytest.fixture(scope="module")
def of_faces(backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("faces")
    (root / "all").mkdir()
    for at in range(16):
        ImageEnhance.Brightness(FRAMED).enhance(0.7 + at / 30).save(root / "all" / f"{at}.png")
    (root / "labels.csv").write_text("file,lit\n" + "".join(f"{at}.png,{at // 8}\n" for at in range(16)))
    data = "--dataset", root / "all", "--set", f"data.labels={root / 'labels.csv'}"
    assert main(tiny_faces(root / "run", backbone, *data, "--steps", 1, "--lr", 0.05)) == 0
    return root / "run"


def changed(cli, run, picture, *words):
    picture.save("in.png")
    cli(*demo(run, "in.png"), "--out", "out.png", "--overwrite", *words)
    return (pixels("out.png") != pixels("in.png")).any(2)


def demo(run, source):
    return (
        "--mode",
        "demo",
        "--pretrained_model",
        run,
        "--rgb_demo",
        source,
        "--target",
        "lit=yes",
        "--seed",
        1,
    )


def test_a_run_records_how_its_faces_are_framed(of_faces):
    assert lock(of_faces)["model"]["framing"] == pytest.approx(USUAL, abs=0.08)
    assert framing_of([Image.new("RGB", (64, 64), "red"), FRAMED]) is None


def test_a_face_that_is_found_gets_the_framing_of_training():
    framing = framing_of([FRAMED])
    large, small = find_faces(scene(), framing, (128, 128))
    assert (large, small) == (
        pytest.approx((240, 10, 400, 170), abs=10),
        pytest.approx((25, 45, 125, 145), abs=8),
    )
    assert is_framed(FRAMED.rotate(10), framing, (128, 128))
    assert not is_framed(
        scene().crop((200, 0, 400, 200)).resize((64, 64)).crop((-32, -32, 96, 96)), framing, (128, 128)
    )


def test_a_face_at_the_edge_stays_in_the_middle_of_its_cut(of_faces):
    close_up = FRAMED.crop((20, 20, 128, 128))
    source = Source(Picture(np.asarray(close_up), Colour(3)))
    cut = Reader(load_model(of_faces).arch).on_faces(source, Path("close-up"))
    left, top, right, bottom = cut.cut_from[1]
    assert max(left, top) < 0
    assert (left + right, top + bottom) == pytest.approx((2 * 44, 2 * 44), abs=6)
    assert framing_of([cut.picture.show()])[:2] == pytest.approx(framing_of([FRAMED])[:2], abs=0.04)
    assert np.array_equal(cut.completed(cut.picture).raster, close_up)
    assert moved_within((-6, -14, 122, 114), (114, 116)) == (1, 0, 115, 114)


def test_a_framed_face_is_edited_whole(of_faces):
    model = ganshift.load(of_faces)
    found, whole = (model.translate(FRAMED, "lit=yes", crop_face=each, seed=1) for each in (None, False))
    assert found.tobytes() == whole.tobytes() != FRAMED.tobytes()


def test_every_face_is_edited_and_with_crop_face_only_the_largest(cli, of_faces):
    every, largest = (changed(cli, of_faces, scene(), *words) for words in ((), ("--crop_face",)))
    assert min(every[LEFT].mean(), every[RIGHT].mean(), largest[RIGHT].mean()) > 0.5
    assert not every[:, 140:225].any()
    assert not largest[:, :225].any()
    in_python = ganshift.load(of_faces).translate(scene(), "lit=yes", seed=1)
    assert np.array_equal((np.asarray(in_python) != np.asarray(scene())).any(2), every)


@pytest.mark.parametrize("name", ["empty.png", "empty.gif"])
def test_without_a_face_it_says_so_and_writes_nothing(cli, refused, of_faces, name):
    scene(False, False).save(
        name, save_all=True, append_images=[Image.new("RGB", (440, 200))] * name.endswith("gif")
    )
    assert "shows no face" in refused(*demo(of_faces, name), "--out", "out")
    assert not list(Path("out").rglob("empty*"))
    cli(*demo(of_faces, name), "--out", "out", "--set", "demo.crop_face=false")
    assert list(Path("out").rglob("empty*"))


def test_in_a_clip_every_face_is_edited_and_a_frame_without_one_stays(cli, of_faces):
    frames = [scene(False, False), scene(), Image.new("RGB", (440, 200), "navy")]
    frames[0].save("in.png", save_all=True, append_images=frames[1:], duration=50)
    cli(*demo(of_faces, "in.png"), "--out", "out")
    with Image.open(next(Path("out").rglob("in.png"))) as result:
        made = [np.asarray(each.convert("RGB")) for each in ImageSequence.Iterator(result)]
    empty, both, after_a_cut = (
        (own != np.asarray(frame)).any(2) for own, frame in zip(made, frames, strict=True)
    )
    assert not (empty | after_a_cut).any()
    assert min(both[LEFT].mean(), both[RIGHT].mean()) > 0.5


def test_a_box_keeps_up_with_a_moving_face_and_not_with_its_trembling():
    def lefts(found):
        tracks = []
        for left in found:
            tracks = followed(tracks, [(left, 0, left + 200, 200)], keeps_last=False)
            yield tracks[0].box[0]

    moving, trembling = range(0, 160, 8), [100, 104, 96] * 5
    assert abs(np.subtract(list(lefts(moving)), moving)).max() <= 5
    assert np.ptp(list(lefts(trembling))) <= 2


def test_any_other_model_crops_only_when_asked_and_then_takes_a_picture_without_a_face_whole(cli, trained):
    crop = "--crop_face", "--target", "red"
    found = changed(cli, trained, scene(left=False), *crop)
    assert found[RIGHT].mean() > 0.95
    assert not found[:, :215].any()
    assert changed(cli, trained, scene(left=False), "--target", "red").mean() > 0.95
    assert changed(cli, trained, scene(False, False), *crop).mean() > 0.95
