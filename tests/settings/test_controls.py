"""Settings files, dated runs, the evaluation's limits, and looking inside."""

import json
import os
import pty
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import torch

from ganshift.datasets import cache
from ganshift.inference.translator import Translator
from ganshift.runtime.hardware import phase
from ganshift.settings.files import parse_yaml, to_yaml, typed
from ganshift.settings.flags import EVERY_FLAG, FREQUENT
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from tests.support import (
    MAIN,
    draw_photos,
    few_portraits,
    largest_difference,
    last_state,
    loader_of,
    records,
    run_process,
    tiny,
)

QUIET = ("--eval_every", 0)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def settings_of(*words):
    return gather_settings(parse(["--mode", "train", *words]))


def test_a_file_extends_others_and_each_keeps_its_own_folder(cli, own_photos):
    write(
        {
            "base/data.yaml": "data: {root: ../photos}\ntrain: {lr: 0.5, seed: 1, steps: 9}",
            "base/short.py": "extends = 'data'\ntrain = dict(steps=len('ab'), seed=2)",
            "mine.yaml": "extends: [AFHQ, base/short.py]\ntrain: {lr: 0.002}",
        }
    )
    settings = settings_of("--config", "mine.yaml")
    assert (settings.data.root, settings.train.seed, settings.loss.diversity) == (own_photos, 2, 2)
    small = ["--image_size", 16, "--set", "model.base_width=4", "model.max_width=4", "model.downsamples=1"]
    cli("--mode", "train", "--config", "mine.yaml", *small, *QUIET)
    assert [(each["step"], each["lr"]) for each in records("runs/photos")] == [(2, 0.002)]


def test_slips_that_would_pass_unseen_are_named(cli, refused, trained, photos):
    write({"slip.py": "trian = dict(lr=0.5)\nloss = dict(r1=1)"})
    assert (
        "Did you mean 'train'" in cli(*tiny(photos, "run", *QUIET, "--config", "slip.py", "--steps", 1)).err
    )
    assert "Put --set before" in refused("--mode", "train", "train.lr=1e-4")
    assert "with commas" in refused("--mode", "demo", "--target", "hat=yes", "bangs=no")
    both = ["--pretrained_model", trained, "--run_dir", "run", "--out", "out"]
    assert "For the run's own model" in cli("--mode", "test", *both).err


def test_a_parts_arguments_merge_until_its_class_changes():
    write(
        {
            "a.yaml": "custom:\n  optimiser: {_target_: a.B, x: 1e-3, y: '2'}\n"
            "  losses: {one: {_target_: a.C, z: 1}}",
            "b.yaml": "extends: a\ncustom:\n  optimiser: {z: [true, no]}\n  losses: {two: {_target_: a.D}}",
            "c.yaml": "extends: b\ncustom:\n  losses: {one: {_target_: a.E}, two: null}",
        }
    )
    custom = settings_of("--config", "c.yaml", "--set", "custom.optimiser.x=5").custom
    assert custom.optimiser == {"_target_": "a.B", "x": 5, "y": "2", "z": [True, "no"]}
    assert custom.losses == {"one": {"_target_": "a.E"}}


def test_arguments_keep_their_types_through_a_lock():
    values = [
        "1e-4",
        1e-4,
        1e20,
        "010",
        10,
        "TRUE",
        "tRue",
        True,
        "no",
        None,
        "null",
        "1_000",
        -0.0,
        "",
        ".5",
    ]
    assert list(map(repr, typed(parse_yaml(to_yaml(values), "lock")))) == list(map(repr, values))


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.yaml": "extends: b.yaml", "b.yaml": "extends: a.yaml"}, "a.yaml extends itself"),
        ({"a.yaml": "extends: gone.yaml"}, "there is no"),
        ({"a.yaml": "extends: {b: c}"}, "takes a file's name"),
        ({"a.yaml": "extends: b.yaml", "b.yaml": "train: {lr: x}"}, "b.yaml: train.lr"),
        ({"a.yaml": f"extends: {['b'] * 9}", "b.yaml": f"extends: {['c'] * 9}", "c.yaml": ""}, "limit of 50"),
        ({"a.yaml": "defaults: [b]"}, "under 'extends'"),
        ({"a.py": "train = {}\n1 / 0"}, "a.py, line 2"),
        ({"a.py": "train = ("}, "SyntaxError"),
        ({"a.py": "lr = 3"}, "gives no settings"),
        ({"a.py": "config = {'train': {'rate': 1}}"}, "unknown key 'train.rate'"),
    ],
)
def test_a_faulty_file_is_named(refused, files, said):
    write(files)
    assert said in refused("--mode", "train", "--config", next(iter(files)))


def test_the_lock_of_an_extended_run_repeats_it_bit_for_bit(cli, photos):
    words = ["--schedule", "cosine", "--warmup", "0.4ep", "--clip_norm", 1, "--accumulate", 2, "--seed", 3]
    cli(*tiny(photos, "run", *words, "--steps", 4))
    cli(*tiny(photos, "run", *words))
    cli(
        "--mode",
        "train",
        "--config",
        "run/config-lock.yaml",
        "--run_dir",
        "again",
        "--set",
        "log.plots=false",
    )
    assert Path("run/model.safetensors").read_bytes() == Path("again/model.safetensors").read_bytes()
    assert largest_difference(last_state("run"), last_state("again")) == 0


def test_the_log_has_the_commit_and_the_versions(cli, photos):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    write({"notes.txt": "a"})
    for words in (["init"], ["add", "."], ["commit", "-m", "test"], ["tag", "-am", "test", "v1"]):
        run_process([*git, *words])
    write({"notes.txt": "b"})
    cli(*tiny(photos, "run", *QUIET, "--steps", 1))
    text = Path("run/log.txt").read_text()
    assert f"{run_process([*git, 'rev-parse', 'HEAD']).out.strip()}-dirty of the current folder" in text
    assert f"torch {torch.__version__}" in text


def test_dated_runs_get_a_folder_each_and_resume_by_its_name(cli, photos):
    words = [*QUIET, "--dated", "--stop_at", 1]
    cli(*tiny(photos, "runs", *words))
    said = cli(*tiny(photos, "runs", *words)).out
    folders = sorted(Path("runs").iterdir())
    assert len(folders) == 2
    assert all(re.match(r"20\d\d-\d\d-\d\d_\d\d-\d\d-\d\d", each.name) for each in folders)
    named = re.search(r"with --run_dir (runs\S+)\.", said)[1]
    assert "resumed at step 1" in cli(*tiny(photos, named, *QUIET, "--dated")).out
    cli("--mode", "test", "--pretrained_model", "runs")
    assert (folders[-1] / "test").exists()


def test_the_evaluations_batch_size_changes_no_score_and_its_steps_limit_the_sources(
    cli, trained, monkeypatch
):
    sizes, translate = [], Translator.translate_pixels
    monkeypatch.setattr(
        Translator,
        "translate_pixels",
        lambda self, pixels, *more: sizes.append(len(pixels)) or translate(self, pixels, *more),
    )
    draw_photos(Path("more/train"), count=3), draw_photos(Path("more/val"), count=40)

    def scores(*words):
        sizes.clear()
        data = ["--dataset", "more", "--set", "eval.styles=2", "--precision", "fp64"]
        cli("--mode", "eval", "--pretrained_model", trained, *data, "--out", "out", *words)
        report = json.loads(Path("out/scores.json").read_text())
        pair = report["classifier"]["reference"]["pairs"]["red → blue"]
        return pair.pop("samples")["sources"], max(sizes), {k: v for k, v in pair.items() if v is not None}

    usual = pytest.approx(scores()[2], rel=1e-4)
    assert scores("--batch_size_eval", 7) == (40, 7, usual)
    assert scores("--batch_size_eval", 64) == (40, 40, usual)
    assert scores("--batch_size_eval", 4, "--eval_steps", 3)[:2] == (12, 4)


def test_the_evaluation_decodes_with_its_own_threads(cli, trained, photos, monkeypatch):
    threads, read, meeting = set(), cache.read_file, threading.Barrier(3)

    def watched(path):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            meeting.wait(30)
        return read(path)

    monkeypatch.setattr(cache, "read_file", watched)
    words = ["--dataset", shutil.copytree(photos, "copy"), "--num_workers", 1, "--num_workers_eval", 3]
    cli("--mode", "eval", "--pretrained_model", trained, "--out", "out", *words)
    assert len(threads) == 3


@pytest.mark.parametrize("words", [(), ("--no_progress",)])
def test_the_bar_can_be_switched_off(photos, words):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*MAIN, *tiny(photos, "run", *QUIET, *words)], stdout=terminal, env=environment):
        os.close(terminal)
        shown = b""
        while b"Next" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert ("━" in shown.decode()) == (not words)
    assert b"Step 6/6" in shown


def test_modules_and_tensors_are_shown(cli, trained, photos):
    said = cli(*tiny(photos, "run", *QUIET, "--steps", 1, "--show_modules")).out
    assert re.search(r"discriminator\.stem +112  Conv\(3, 4, kernel_size=\(3, 3\)", said)
    said = cli("--mode", "test", "--pretrained_model", trained, "--out", "out", "--show_dict").out
    weight = last_state(trained)["generator.stem.weight"]
    assert re.search(rf"generator\.stem\.weight +4x3x3x3  float32 {re.escape(f'{weight.mean():+.3g}')}", said)


def test_an_anomaly_is_traced_to_its_line(cli, photos):
    write({"own.yaml": "custom: {losses: {root: {_target_: tests.own_parts.root_of_zero}}}"})
    with pytest.warns(UserWarning, match="in root_of_zero"):
        said = cli(*tiny(photos, "run", *QUIET, "--config", "own.yaml", "--detect_anomaly"), status=3).err
    assert re.search(r"At step 3: Function '\w+Backward0' returned nan", said)
    assert not torch.is_anomaly_enabled()


def test_a_profile_names_the_phases_and_changes_no_weight(cli):
    words = [*QUIET, "--TRAIN_MASK", "--steps", 5]
    cli(*tiny(few_portraits(), "plain", *words, "--stop_at", 4, "--detect_anomaly"))
    cli(*tiny(few_portraits(), "plain", *words))
    said = cli(*tiny(few_portraits(), "run", *words, "--profile", "--set", "inspect.profile_steps=2")).out
    assert largest_difference(last_state("run"), last_state("plain")) == 0
    names = [each["name"] for each in json.loads(Path("run/profile/trace.json").read_text())["traceEvents"]]
    assert {"forward", "backward", "all-reduce", "optimiser", "update painter", "[memory]"} <= set(names)
    assert [names.count(each) for each in ("data", "update discriminator", "ema", "report")] == [2] * 4
    assert Path("run/profile/summary.txt").read_text() in said
    assert "Steps 3 to 4" in said
    assert "aten::" in said
    assert float(re.search(r"rose by up to ([\d.]+) MB", said)[1]) > 0


def test_a_run_shorter_than_the_profile_is_profiled(cli, photos):
    assert "Steps 1 to 1" in cli(*tiny(photos, "run", *QUIET, "--steps", 1, "--profile")).out


def test_phases_are_nvtx_ranges_once_cuda_is_in_use(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda.nvtx, "range_push", calls.append)
    monkeypatch.setattr(torch.cuda.nvtx, "range_pop", lambda: calls.append("end"))
    with phase("outer"), phase("inner"):
        pass
    assert calls == ["outer", "inner", "end", "end"]


def test_help_fits_two_screens_and_its_long_form_has_every_flag(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, full = (run_process([*MAIN, flag]).out for flag in ("--help", "--help_all"))
    assert len(short.splitlines()) <= 2 * 24
    assert max(map(len, short.splitlines())) <= 80
    assert set(short.split()) >= FREQUENT
    assert {flag.name for flag in EVERY_FLAG} <= set(full.split())


def test_a_built_in_sets_defaults_do_not_reach_other_data(photos):
    write({"mine.yaml": "extends: shoes"})
    assert loader_of("--config", "mine.yaml").settings.train.lr == 2e-3
    assert loader_of("--config", "mine.yaml", "--dataset", photos).settings.train.lr == 1e-3
