"""ganshift moves only what it wrote, learns from none of it, and strands no run."""

import errno
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from ganshift.misc import files
from ganshift.misc.files import HOST
from ganshift.training import run_folder
from tests.support import (
    SHEETS,
    checkpoints,
    dataset_of,
    draw_photos,
    largest_difference,
    last_state,
    lock,
    tiny,
)

QUICK = "--steps", 2, "--eval_every", 0
RED, BLUE = (200, 0, 0), (0, 0, 200)


def test_the_data_folder_can_be_the_run_folder(cli):
    data = draw_photos(Path("data"), {"samples": RED, "checkpoints": BLUE, "comet": RED})
    own = set(data.glob("*/*"))
    for words in ((), ("--steps", 3), ("--restart",)):
        out = cli(*tiny(data, data, *QUICK, *SHEETS, "--TENSORBOARD", *words)).out
        assert "(checkpoints 10, comet 10, samples 10)" in out
        cli("--mode", "test", "--run_dir", data, "--overwrite")
    assert own <= set(data.glob("*/*"))
    assert {each.name for each in Path("data.old-1").iterdir()} >= {
        "samples",
        "checkpoints",
        "test",
        "tensorboard",
    }
    assert not list(Path("data.old-1").glob("*/[0-9][0-9].png"))


def test_a_restart_moves_no_folder_that_demo_only_wrote_into(cli, own_photos):
    own, words = set(own_photos.glob("*/*")), tiny(own_photos, ".", *QUICK, *SHEETS)
    cli(*words)
    shutil.copy(own_photos / "red/00.png", "new.png")
    cli("--mode", "demo", "--run_dir", ".", "--rgb_demo", "new.png", "--out", own_photos, "--overwrite")
    assert (
        "(blue 10, green 10, red 10)" in cli("--mode", "train", "--run_dir", ".", "--restart", *words[6:]).out
    )
    assert own <= set(own_photos.glob("*/*"))


def test_a_run_inside_the_data_is_left_out(cli, refused, own_photos, monkeypatch):
    monkeypatch.chdir(own_photos)
    for run in ("runs/a", "b", "b"):
        assert not cli(*tiny(".", run, *QUICK, *SHEETS, "--restart")).err
    assert dataset_of("--dataset", ".").groups.names == ["blue", "green", "red"]
    assert "holds images of the data" in refused(*tiny(".", "red", *QUICK))


@pytest.mark.parametrize("out", ["out", "red/out", "red", "red/one.png", "."])
def test_results_inside_the_data_are_no_data(cli, own_photos, trained, photos, out):
    shutil.copytree(photos / "red", own_photos / "red/more")
    before = dataset_of("--dataset", own_photos)
    words = "--rgb_demo", shutil.copy(photos / "red/00.png", "new.png"), "--target", "blue", "--overwrite"
    cli("--mode", "demo", "--pretrained_model", trained, *words, "--out", own_photos / out)
    after = dataset_of("--dataset", own_photos)
    assert (after.train.paths, after.held_out.paths) == (before.train.paths, before.held_out.paths)


def test_a_best_model_of_the_same_step_and_another_seed_is_not_served(cli, refused, photos):
    for seed in (0, 1):
        cli(*tiny(photos, f"run{seed}", "--steps", 1, "--seed", seed))
    shutil.copy("run1/best.safetensors", "run0")
    assert "another run" in refused("--mode", "test", "--run_dir", "run0", "--restore", "best")


def test_the_best_of_another_run_is_not_served(cli, refused, photos, trained):
    Path("run").mkdir()
    shutil.copy(trained / "best.safetensors", "run")
    cli(*tiny(photos, "run", *QUICK))
    assert Path("run.old-1/best.safetensors").exists()
    assert "no best model" in refused("--mode", "test", "--run_dir", "run", "--restore", "best")
    shutil.copy(trained / "best.safetensors", "run")
    assert "another run" in refused("--mode", "test", "--run_dir", "run", "--restore", "best")


@pytest.mark.parametrize(
    ("order", "second"), [(("last", "best"), "eval-best"), (("best", "last"), "eval-last")]
)
def test_the_best_and_the_last_are_both_scored(cli, photos, order, second):
    cli(*tiny(photos, "run", "--steps", 3, "--eval_every", 1, "--stop_at", 1))
    cli(*tiny(photos, "run", "--steps", 3, "--eval_every", 0))
    for state in order:
        cli("--mode", "eval", "--run_dir", "run", "--restore", state, "--set", "eval.styles=2")
    assert {each.parent.name for each in Path("run").glob("*/scores.json")} == {"eval", second}


def test_the_last_state_is_scored_after_a_mean(cli, photos):
    cli(*tiny(photos, "run", "--steps", 2, "--save_every", 1, "--eval_every", 0))
    for flags in (("--restore_average", 2), ()):
        cli("--mode", "eval", "--run_dir", "run", *flags, "--set", "eval.styles=2")
    assert {each.parent.name for each in Path("run").glob("*/scores.json")} == {"eval", "eval-last"}


def test_two_flags_for_one_setting_say_which_counts(cli, photos):
    assert "--epochs counts" in cli(*tiny(photos, "run", "--epochs", 0.1, *QUICK)).err


def test_a_restore_on_a_full_disk_leaves_the_run_in_place(cli, refused, photos, monkeypatch):
    words = tiny(photos, "run", *QUICK, "--save_every", 1)
    cli(*words)
    before = sorted(Path().rglob("*"))

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert "No space" in refused(*words, "--restore", 1)
    assert sorted(Path().rglob("*")) == before
    assert "Already finished" in cli(*words).out


@pytest.mark.parametrize("renames", [0, 3, 10])
def test_a_restore_that_is_killed_between_renames_goes_on(cli, photos, monkeypatch, renames):
    words = tiny(photos, "run", *QUICK, "--save_every", 1)
    cli(*words)
    whole, rename, left = last_state("run"), os.rename, iter(range(renames + 1))

    def dying(path, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", dying)
        cli(*words, "--restore", 1, status=130)
    cli(*words, "--restore", 1)
    assert (
        largest_difference(whole, last_state("run"))
        == largest_difference(whole, last_state("run.old-1"))
        == 0
    )
    assert not Path("run.old-2").exists()
    assert not Path("run", run_folder.WHOLE).exists()


def test_a_writer_clears_what_killed_ones_left():
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    names = {
        f".{ended.pid}-{HOST}.partial.png": False,
        f".{os.getppid()}-{HOST}.partial.png": True,
        f".{ended.pid}-00000000.partial.png": True,  # on another machine, it may still be at work
        ".notes.partial": True,
    }
    for name in names:
        Path(name).touch()
    files.write_text(Path("result.txt"), "")
    assert {name: Path(name).exists() for name in names} == names


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "my\xa0 pets\xa0", 'a\tb "c"'])
def test_any_folder_name_serves(cli, photos, name):
    shutil.copytree(photos, f"{name}/{name}")
    cli(*tiny(f"{name}/{name}", f"{name}/run", *QUICK, "--stop_at", 1))
    assert (
        "resumed at step 1"
        in cli(
            "--mode", "train", "--config", f"{name}/run/config-lock.yaml", "--run_dir", f"{name}/run", *QUICK
        ).out
    )
    cli("--mode", "test", "--run_dir", f"{name}/run")


def test_a_domain_may_change_its_unicode_form(cli):
    """In one form `été` sorts before `hiver`, and in the other after it."""
    composed, apart = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))
    data = draw_photos(Path("data"), {composed: RED, "hiver": BLUE})
    cli(*tiny(data, "whole", *QUICK))
    cli(*tiny(data, "run", *QUICK, "--stop_at", 1))
    (data / composed).rename(data / apart)
    cli(*tiny(data, "run", *QUICK))
    weights = ({k: v for k, v in last_state(run).items() if k != "files"} for run in ("whole", "run"))
    assert largest_difference(*weights) == 0
    cli("--mode", "test", "--run_dir", "run")


def test_a_domain_may_be_called_as_the_sheet_is(cli):
    data = draw_photos(Path("data"), {"sheet.png": RED, "b": BLUE})
    cli(*tiny(data, "run", *QUICK))
    cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", data / "b/00.png", "--out", "out")
    assert Path("out/sheet.png").is_file()
    assert Path("out/sheet.png~2/00.png").is_file()


def test_a_cache_that_cannot_be_written_names_its_flag(refused, photos, monkeypatch):
    Path("home").touch()  # root may write anywhere, but not into a file
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("home/.cache").resolve()))
    assert "--cache_dir" in refused(*tiny(photos, "run"))


def test_a_copied_run_goes_on_from_its_lock(cli, trained, photos):
    shutil.copytree(trained, "copy")
    assert (
        "resumed at step 4"
        in cli("--mode", "train", "--run_dir", "copy", "--steps", 5, "--eval_every", 0).out
    )
    assert (lock("copy")["data"]["root"], checkpoints("copy")[-1].stem[-1]) == (str(photos), "5")
