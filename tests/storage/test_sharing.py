"""A model leaves its machine: `--mode export`, and a Hub on loopback."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from ganshift import export
from ganshift.storage.model_file import load_model
from ganshift.storage.tensor_file import read_tensor_file, write_tensor_file
from tests.support import CHECKOUT, MAIN, checkpoints, draw_photos, pixels, run_process, tiny, web_server

OWN_NETWORK = """
from tests.own_parts import Tint
def generator(channels, style_dim, notes):
    return Tint(channels, style_dim)
"""


@pytest.fixture(autouse=True)
def without_onnx(monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda _: None)


def test_no_model_file_or_card_names_a_path(cli, refused):
    data = draw_photos(Path("home/alice/pets"), {"<b>cat": (9, 9, 9), "dog": (200, 9, 9)})
    own = Path("home/alice/own.yaml")
    own.with_name("private_part.py").write_text(OWN_NETWORK)
    own.write_text(f"custom: {{generator: {{_target_: private_part.generator, notes: ['{own.resolve()}']}}}}")
    cli(*tiny(data, "run", "--steps", 2, "--save_every", 1, "--config", own))
    run = "--run_dir", "run", "--config", own
    assert "[export]" in cli("--mode", "export", *run, "--restore_average", 2).err
    shared = sorted(Path("run/export/share").iterdir())
    assert [each.name for each in shared] == ["README.md", "model.safetensors"]
    for path in (*shared, "run/model.safetensors", "run/best.safetensors", "run/export/average.safetensors"):
        assert not any(word in Path(path).read_bytes() for word in (b"alice", os.fsencode(Path.cwd()))), path
    card = shared[0].read_text()
    assert all(part in card for part in ("training images", "&lt;b&gt;cat", "batch_size: 6", "hf upload"))
    assert "<b>" not in card
    assert "sheet.png" not in card

    cli("--mode", "test", *run, "--restore", "best")
    lone = "--mode", "test", "--config", own, "--pretrained_model", shutil.copy("run/model.safetensors", ".")
    assert "--dataset" in refused(*lone)
    cli(*lone, "--dataset", data)


def test_real_photos_are_shared_only_while_that_is_asked_for(cli, trained):
    words = "--mode", "export", "--pretrained_model", trained, "--out", "out"
    cli(*words, "--share_sheet")
    assert pixels("out/share/sheet.png").std() > 0
    assert "(sheet.png)" in Path("out/share/README.md").read_text()
    cli(*words)
    assert not Path("out/share/sheet.png").exists()


def test_the_card_has_none_of_the_small_classifiers_scores(cli, trained):
    shutil.copytree(trained, "run")
    for scored in (False, True):
        if scored:
            cli("--mode", "eval", "--run_dir", "run", "--set", "eval.styles=2", "eval.judge=none")
        cli("--mode", "export", "--run_dir", "run")
        card = Path("run/export/share/README.md").read_text()
        assert not any(name in card for name in ("accuracy", "kid", "fid"))


@pytest.mark.parametrize("source", ["eval", "training"])
def test_the_card_has_the_judges_scores(cli, trained, source):
    run = shutil.copytree(trained, Path("run"))
    if source == "eval":
        (run / "eval").mkdir(exist_ok=True)
        report = {"model": load_model(run).identity, "pairs": {"a": {"gap_closed": 0.625}}}
        (run / "eval/scores.json").write_text(json.dumps(report))
    else:
        (run / "metrics.jsonl").write_text(json.dumps({"step": 4, "eval/gap_closed": 0.625}))
    cli("--mode", "export", "--run_dir", run)
    assert "gap_closed: 0.625" in (run / "export/share/README.md").read_text()


def test_a_model_whose_data_is_gone_is_shared_but_has_no_sheet(cli, refused, own_photos):
    cli(*tiny(own_photos, "run", "--steps", 1, "--eval_every", 0))
    shutil.rmtree(own_photos)
    assert "no data folder" in refused("--mode", "export", "--run_dir", "run", "--share_sheet")
    cli("--mode", "export", "--run_dir", "run")
    assert "batch_size: 6" in Path("run/export/share/README.md").read_text()


@pytest.mark.parametrize("run", sorted((CHECKOUT / "tests/stored").iterdir()), ids=lambda run: run.name)
def test_every_stored_run_can_be_shared(cli, run):
    lock = run / "config-lock.yaml"
    code = ["--config", lock] if "_target_" in lock.read_text() else []
    cli("--mode", "export", "--pretrained_model", run, "--out", "out", *code)
    assert "steps: 4" in Path("out/share/README.md").read_text()
    assert load_model(Path("out/share")).arch.model == load_model(run).arch.model


def test_an_old_model_finds_its_data_by_its_runs_lock():
    run = shutil.copytree(CHECKOUT / "tests/stored/version-1", Path("run"))
    assert load_model(run).data.root == (run / "photos").resolve()
    (run / "config-lock.yaml").write_text("data: [")
    assert load_model(run).arch.heads == 3


def test_a_lock_that_nobody_named_runs_no_code(cli, trained):
    run = shutil.copytree(trained, Path("run"))
    (run / "extra.py").write_text("open('ran', 'w')\ntrain = dict(seed=0)")
    lock = run / "config-lock.yaml"
    lock.write_text("extends: extra.py\n" + lock.read_text())
    for mode in ("export", "test", "train"):
        cli("--mode", mode, "--run_dir", run)
        assert not Path("ran").exists(), mode


def test_a_checkpoint_names_no_features_to_load(cli, trained):
    run = shutil.copytree(trained, Path("run"))
    stored = read_tensor_file(path := checkpoints(run)[-1])
    stored.header["training"]["settings"]["eval.features"] = "program.pt"
    del stored.header["checksum"]
    write_tensor_file(path, "checkpoint", stored)
    cli("--mode", "train", "--run_dir", run)
    assert "program.pt" not in (run / "log.txt").read_text()


def test_a_model_comes_from_the_hub_and_then_works_offline(cli, trained, photos):
    body = (trained / "model.safetensors").read_bytes()

    def hub(path):
        if path != "/me/pets/resolve/main/model.safetensors":
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        return 200, {"X-Repo-Commit": "c" * 40, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}, body

    words = "--mode", "demo", "--rgb_demo", photos / "red/00.png", "--target", "blue", "--pretrained_model"
    with web_server(hub) as address:
        environment = os.environ | {"HF_ENDPOINT": address, "HF_HOME": "hf", "HF_HUB_OFFLINE": "0"}
        run_process([*MAIN, *words, "hf://me/pets", "--out", "hub.png"], env=environment)
        assert (
            "Cannot download me/none" in run_process([*MAIN, *words, "hf://me/none"], 2, env=environment).err
        )
    cli(*words, trained, "--out", "own.png")
    assert (pixels("hub.png") == pixels("own.png")).all()
    code = "import ganshift; print(ganshift.load('hf://me/pets').groups)"
    assert "green" in run_process([sys.executable, "-c", code], env=environment | {"HF_HUB_OFFLINE": "1"}).out


def test_a_misspelt_place_on_the_hub_is_refused(refused):
    assert "hf://owner/name" in refused("--mode", "test", "--pretrained_model", "hf://pets")


def test_a_one_way_model_takes_no_other_direction(cli, refused, photos):
    cli(*tiny(photos, "run", "--direction", "red:blue", "--steps", 1, "--eval_every", 0))
    assert "learnt only red:blue" in refused("--mode", "test", "--run_dir", "run", "--direction", "blue:red")
