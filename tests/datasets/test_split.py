"""What the user set apart is never trained on, and nothing trained on is scored as held out."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from ganshift.config import Settings
from ganshift.datasets.dataset import Dataset
from ganshift.datasets.opening import open_dataset
from ganshift.training.run_folder import RunFolder
from ganshift.training.state import saved_files
from tests.support import tiny

QUICK = "--steps", 9, "--eval_every", 0


def draw(*folders, count=4, stem="", size=(16, 16)):
    """No two are alike."""
    for folder in folders:
        Path("d", folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            path = f"d/{folder}/{stem}{number}.png"
            noise = np.random.default_rng(list(path.encode())).integers(256, size=(*size, 3), dtype=np.uint8)
            Image.fromarray(noise).save(path)


def draw_stacks(count):
    random = np.random.default_rng(0)
    for path in (Path(f"d/{domain}/{number}.tif") for domain in "ab" for number in range(count)):
        path.parent.mkdir(parents=True, exist_ok=True)
        pages = random.integers(4000, size=(12, 16, 16), dtype=np.uint16)
        pages[0] = 0
        tifffile.imwrite(path, pages, photometric="minisblack")


def write_table(name, heading, cell):
    paths = sorted(path.relative_to("d").as_posix() for path in Path("d").rglob("*.png"))
    rows = (f"{path},{cell(path)}\n" for path in paths if cell(path))
    Path(name).write_text(heading + "".join(rows))
    return name


def sides(**data):
    values = {f"data.{key}": value for key, value in {"root": "d", "image_size": 16, **data}.items()}
    dataset = open_dataset(Settings().replace(values))
    return set(dataset.train.paths), set(dataset.held_out.paths)


def folders(paths):
    return {path.rpartition("/")[0] for path in paths}


def sides_of(run):
    trained = saved_files(RunFolder(Path(run)).read_checkpoint())
    return set(filter(None, trained)), set(Path(run, "held-out.txt").read_text().splitlines())


@pytest.fixture
def shown(cli, monkeypatch):
    """The images that a mode takes as held out."""

    class Seen(BaseException):
        pass

    def stop(dataset, *_):
        raise Seen(set(dataset.held_out.paths))

    def run(mode, *words):
        with monkeypatch.context() as patch, pytest.raises(Seen) as seen:
            patch.setattr(Dataset, "require", stop)
            cli("--mode", mode, "--run_dir", "run", *words)
        return seen.value.args[0]

    return run


def test_folders_inside_a_domain_set_images_apart():
    draw("cat/train", "cat/test", "dog", "dog/2020/Test")
    assert list(map(folders, sides())) == [{"cat/train", "dog"}, {"cat/test", "dog/2020/Test"}]
    draw("cat/val", "dog/val")
    assert list(map(folders, sides())) == [{"cat/train", "dog"}, {"cat/val", "dog/val"}]


@pytest.mark.parametrize("apart", ["test", "images/test", "testA"])
def test_a_test_folder_under_a_table_is_held_out(apart):
    draw("images", apart)
    table = write_table("t.csv", "file,hat\n", lambda path: "yes" if path[-5] in "01" else "no")
    assert list(map(folders, sides(labels=table))) == [{"images"}, {apart}]


def test_a_folder_of_test_images_is_no_domain(refused):
    draw("cat", "dog", "test")
    assert "test/DOMAIN" in refused(*tiny("d", "run"))


def test_files_that_a_partition_omits_are_left_out_and_named(cli):
    draw("a", "b", count=6)
    table = write_table("p.csv", "", lambda path: {"0": "val", "1": "val", "2": None}.get(path[2], "train"))
    train, held_out = sides(partition=table)
    assert (len(train), len(held_out), {"a/2.png", "b/2.png"} & (train | held_out)) == (6, 4, set())
    said = cli(*tiny("d", "run", *QUICK, "--stop_at", 1, "--set", f"data.partition={table}")).err
    assert "no row in the partition: a/2.png, b/2.png" in said


@pytest.mark.parametrize("apart", ["val", "test"])
def test_a_copy_of_what_is_set_apart_is_not_trained_on(apart):
    draw("train/a", "train/b", "val/a", "val/b", "test/a")
    shutil.copy("d/train/a/0.png", f"d/{apart}/a/copy.png")
    Image.open("d/train/b/1.png").save(f"d/{apart}/a/saved again.bmp")
    train, held_out = sides()
    assert (len(train), {"train/a/0.png", "train/b/1.png"} & train) == (6, set())
    assert folders(held_out) == {"val/a", "val/b"}


def test_copies_stay_on_one_side():
    draw("a", "b", count=20)
    shutil.copytree("d/a", "d/a/again")
    train, held_out = ({path.replace("again/", "") for path in side} for side in sides())
    assert (len(train | held_out), train & held_out) == (40, set())


@pytest.mark.parametrize("data", [{}, {"paired": True}, {"load_size": "native"}], ids=str)
@pytest.mark.parametrize("count", [2, 5])
def test_a_stack_stays_on_one_side(count, data):
    draw_stacks(count)
    train, held_out = sides(**data)
    assert (len(train | held_out), train & held_out) == (2 * count, set())


def test_a_lone_stack_is_explained(refused):
    draw_stacks(1)
    assert "A stack is held out whole" in refused(*tiny("d", "run"))


@pytest.mark.parametrize("with_list", [True, False])
def test_a_run_keeps_its_split_as_files_come_and_go(cli, shown, with_list):
    draw("a", "b")
    cli(*tiny("d", "run", *QUICK, "--stop_at", 1))
    trained, held_out = sides_of("run")
    if not with_list:
        Path("run/held-out.txt").unlink()
        cli(*tiny("d", "run", *QUICK, "--stop_at", 2))
    draw("a", "b", count=30, stem="new")
    assert not held_out <= sides()[1]
    assert held_out <= shown("eval") == shown("test")
    cli(*tiny("d", "run", *QUICK, "--stop_at", 3, "--allow_changes"))
    now_trained, now_held_out = sides_of("run")
    assert trained < now_trained and held_out < now_held_out and not now_trained & now_held_out
    cli(*tiny("d", "tuned", *QUICK, "--stop_at", 1, "--pretrained_model", "run"))
    assert sides_of("tuned") == sides_of("run")
    assert shown("eval", "--set", "data.held_out=0.5") == now_held_out
    shutil.rmtree("run/checkpoints")
    assert shown("eval") == now_held_out


def test_what_was_trained_on_is_never_scored_wherever_it_moves(cli, refused, shown):
    draw("train/a", "train/b", "val/a", "val/b")
    cli(*tiny("d", "run", *QUICK, "--stop_at", 1))
    _, held_out = sides_of("run")
    Path("d/train/a/0.png").rename("d/val/a/moved.png")
    for step in (2, 3):
        assert "val/a/moved.png" in cli(*tiny("d", "run", *QUICK, "--stop_at", step, "--allow_changes")).err
        assert shown("eval") == sides_of("run")[1] == held_out
    assert "val/a/moved.png" not in sides_of("run")[0]
    assert "none to hold out" in refused("--mode", "eval", "--run_dir", "run", "--dataset", "d/train")


def test_other_data_with_the_same_names_has_its_own_split(cli, shown):
    draw("a", "b", count=8)
    cli(*tiny("d", "run", *QUICK, "--stop_at", 1))
    Path("d").rename("first")
    draw("a", "b", count=8, size=(20, 20))
    for name in sides_of("run")[1]:
        Path("d", name).unlink()
    expected = sides()[1]
    assert shown("eval", "--dataset", Path("d").rename("other")) == expected


def test_strips_stay_held_out_when_a_domain_grows(cli, shown):
    draw("a", "b", count=1, size=(16, 48))
    words = tiny("d", "run", *QUICK, "--load_size", "native")
    cli(*words, "--stop_at", 1)
    draw("a", count=25, stem="new", size=(16, 48))
    cli(*words, "--stop_at", 2, "--allow_changes")
    trained, held_out = sides_of("run")
    assert trained & held_out == {"a/0.png", "b/0.png"}
    assert shown("eval") == held_out


def test_a_strip_never_grows_into_what_was_trained_on(cli, refused):
    draw("a", "b", count=1, size=(64, 320))
    words = *QUICK, "--load_size", "native", "--stop_at", 1
    cli(*tiny("d", "run", *words))
    resumed, tuned = (
        tiny("d", "run", *words, "--allow_changes"),
        tiny("d", "tuned", *words, "--pretrained_model", "run"),
    )
    for command in (resumed, tuned):
        assert "placed its strips" in refused(*command, "--set", "data.held_out=0.3")
        assert "placed its strips" in refused(*command, "--load_size", 16)
    assert "placed its strips" in refused(*tuned, "--image_size", 48)
    cli(*tuned, "--image_size", 32)  # a tenth of the image is that deep already
    assert sides_of("tuned")[1] == {"a/0.png", "b/0.png"}


@pytest.mark.parametrize("words", [(), ("--load_size", "native")], ids=str)
def test_stacks_stay_whole_without_the_list(cli, shown, words):
    draw_stacks(3)
    cli(*tiny("d", "run", *QUICK, *words, "--stop_at", 1))
    _, held_out = sides_of("run")
    Path("run/held-out.txt").unlink()
    assert shown("eval") == held_out
