"""A model leaves its machine: `--mode export`, and a Hub on loopback."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from ganshift import export
from tests.support import MAIN, draw_photos, pixels, run_process, tiny, web_server


def test_the_shared_folder_names_no_path_and_needs_no_onnx(cli, refused, monkeypatch):
    data = draw_photos(Path("home/alice/pets"), {"<b>cat": (9, 9, 9), "dog": (200, 9, 9)})
    cli(*tiny(data, "run", "--steps", 2))
    cli("--mode", "eval", "--run_dir", "run", "--set", "eval.styles=2")
    monkeypatch.setattr(export, "find_spec", lambda _: None)
    assert "[export]" in cli("--mode", "export", "--run_dir", "run").err
    files = {each.name: each.read_bytes() for each in Path("run/export/share").iterdir()}
    assert files.keys() == {"model.safetensors", "README.md", "sheet.png"}
    assert not any(word in each for each in files.values() for word in (b"alice", os.fsencode(Path.cwd())))
    card = files["README.md"].decode()
    for part in (
        "training images",
        "&lt;b&gt;cat",
        "batch_size: 6",
        "content_ratio",
        "hf upload",
        "(sheet.png)",
    ):
        assert part in card
    assert "<b>" not in card
    words = "--mode", "test", "--pretrained_model", shutil.copytree("run/export/share", "copy")
    assert "--dataset" in refused(*words)
    cli(*words, "--dataset", data)


def test_a_model_whose_data_is_gone_is_shared_without_a_sheet(cli, own_photos, monkeypatch):
    cli(*tiny(own_photos, "run", "--steps", 1))
    shutil.rmtree(own_photos)
    monkeypatch.setattr(export, "find_spec", lambda _: None)
    assert "no sheet" in cli("--mode", "export", "--run_dir", "run").err
    assert "quick evaluation" in Path("run/export/share/README.md").read_text()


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
