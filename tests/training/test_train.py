import json
import os
import pty
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors import safe_open

from ganshift.config import FORMAT_VERSION
from tests.support import (
    MAIN,
    checkpoints,
    draw_photos,
    largest_difference,
    last_state,
    pixels,
    records,
    tiny,
)


def test_a_run_without_sheets_still_plots_its_losses(cli, photos):
    cli(*tiny(photos, "run", "--sample_every", 0, "--set", "log.plots=true"))
    assert [each.name for each in Path("run/samples").iterdir()] == ["losses.png"]


def test_a_run_leaves_its_files_and_a_next_command_that_works(cli, photos):
    out = cli(*tiny(photos, "my run", "--sample_every", 3)).out
    run = Path("my run")
    assert [each["step"] for each in records(run) if "seconds_per_step" in each] == [1, 2, 3, 4, 5, 6]
    assert len(list(run.glob("samples/step-*.png"))) == 3
    assert (run / "model.safetensors").stat().st_mode == (run / "finished").stat().st_mode
    assert len((run / "held-out.txt").read_text().split()) >= 6
    log = (run / "log.txt").read_text()
    assert all(part in log for part in ("--sample_every 3", "batch_size: 6", "torch 2."))
    assert "Step 3/6" in out
    assert "left | D " in out
    out, trend = out.strip().rsplit("\n", 1)
    assert "improving" in trend
    for _ in ("test", "demo"):
        words = shlex.split(out.splitlines()[-1])
        out = cli(*words[words.index("--mode") :]).out
    assert (run / "test/latent.png").exists()
    assert (run / "demo/sheet.png").exists()


def test_it_learns_to_recolour(cli, photos):
    cli(
        *tiny(
            photos, "run", "--steps", 300, "--eval_every", 0, "--log_every", 50, "--set", "model.base_width=8"
        )
    )
    cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", photos / "green/00.png")
    means = np.array([pixels(f"run/demo/{name}/00.png").mean((0, 1)) for name in ("red", "green", "blue")])
    # The last instance norm makes flat colours slow to learn, so each only has to lead in its own channel.
    assert means.diagonal().mean() > means[~np.eye(3, dtype=bool)].mean() + 6
    assert "content_slack: 1.0" in Path("run/config-lock.yaml").read_text()


def test_a_terminal_gets_a_live_bar(photos):
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen([*MAIN, *tiny(photos, "run")], stdout=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            shown += chunk
    assert process.wait() == 0
    assert "━" in shown.decode()
    assert "content" in shown.decode()


def test_grey_rectangular_images_train_with_one_channel(cli):
    for path in draw_photos(Path("d")).glob("*/*.png"):
        Image.open(path).convert("L").save(path)
    cli(*tiny("d", "run", "--image_size", "16x24", "--steps", 1))
    with safe_open("run/model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["ganshift"])
    assert header["preprocessing"] == {"image_size": [16, 24], "channels": 1, "range": [-1, 1]}
    assert (header["version"], header["groups"]) == (FORMAT_VERSION, {"domain": ["blue", "green", "red"]})


@pytest.mark.parametrize("recipe", ["fast", "stargan2"])
def test_a_resume_gives_the_same_bits_and_records(cli, photos, recipe):
    flags = ["--recipe", recipe, "--log_every", 2]
    cli(*tiny(photos, "whole", *flags))
    assert "Stopped at step 3" in cli(*tiny(photos, "broken", *flags, "--stop_at", 3)).out
    assert not Path("broken/finished").exists()
    cli(*tiny(photos, "broken", *flags))
    assert checkpoints("whole")[-1].read_bytes() == checkpoints("broken")[-1].read_bytes()
    assert [each.get("g/adversarial") for each in records("whole")] == [
        each.get("g/adversarial") for each in records("broken")
    ]


def test_the_lock_repeats_the_run_and_another_seed_does_not(cli, trained):
    again = ["--mode", "train", "--config", trained / "config-lock.yaml", "--run_dir"]
    cli(*again, "again")
    cli(*again, "other", "--seed", 1)
    assert largest_difference(last_state(trained), last_state("again")) == 0
    assert largest_difference(last_state(trained), last_state("other")) > 0.1


def test_a_finished_run_says_so_and_can_be_extended(cli, photos):
    cli(*tiny(photos, "run"))
    assert "Already finished" in cli(*tiny(photos, "run")).out
    cli(*tiny(photos, "run", "--steps", 9, "--stop_at", 7))
    assert not Path("run/finished").exists()
    lock = yaml.safe_load(Path("run/config-lock.yaml").read_text())
    assert lock["train"]["steps"] == 9


def test_a_time_limit_saves_and_stops(cli, photos):
    assert "Stopped at step 1" in cli(*tiny(photos, "run", "--limit_sec", 1e-6)).out
    assert len(checkpoints("run")) == 1


def test_a_run_saves_by_the_clock_and_prunes(cli, photos):
    cli(*tiny(photos, "run", "--set", "run.save_minutes=1e-9"))
    assert [path.stem[-1] for path in checkpoints("run")] == ["4", "5", "6"]


def test_changed_settings_need_consent(cli, refused, photos):
    cli(*tiny(photos, "run", "--stop_at", 2, "--lr", 0.001))
    message = refused(*tiny(photos, "run", "--lr", 0.002, "--seed", 3))
    assert all(
        part in message for part in ("lr: 0.001 → 0.002", "seed: 0 → 3", "--allow_changes", "--restart")
    )
    assert "cannot reshape" in refused(*tiny(photos, "run", "--allow_changes", "--set", "model.max_width=16"))
    cli(*tiny(photos, "run", "--stop_at", 3, "--precision", "fp64", "--accumulate", 2, "--save_every", 1))
    cli(*tiny(photos, "run", "--lr", 0.002, "--allow_changes"))
    assert "lr: 0.001 → 0.002" in Path("run/log.txt").read_text()


def test_changed_files_need_consent_and_moved_ones_do_not(cli, refused, own_photos):
    cli(*tiny(own_photos, "run", "--stop_at", 2))
    moved = own_photos.rename("moved")
    cli(*tiny(moved, "run", "--stop_at", 3))
    held_out = Path("run/held-out.txt").read_text()
    changed, removed = [path for path in sorted(moved.glob("red/*")) if f"red/{path.name}" not in held_out][
        :2
    ]
    Image.new("RGB", (9, 9), "red").save(changed)
    removed.unlink()
    message = refused(*tiny(moved, "run"))
    assert f"changed: red/{changed.name}" in message
    assert f"removed: red/{removed.name}" in message
    cli(*tiny(moved, "run", "--allow_changes"))


def test_a_run_among_the_photos_is_not_a_domain(cli, refused, own_photos):
    words = tiny(own_photos, own_photos / "runs/mine")
    cli(*words, "--stop_at", 2)
    cli(*words, "--stop_at", 3)
    draw_photos(own_photos, {"pink": (250, 150, 150)})
    assert "domains: blue, green, red → blue, green, pink, red" in refused(*words)


def test_another_recipe_brings_its_own_defaults(cli, photos):
    cli(*tiny(photos, "run", "--stop_at", 2))
    assert "loss.content: 4.0 → 0" in cli(*tiny(photos, "run", "--recipe", "stargan2", "--allow_changes")).err


def test_someone_elses_records_are_not_erased(refused, photos):
    Path("metrics.jsonl").write_text('{"epoch": 1}')
    assert "--restart" in refused(*tiny(photos, "."))


def test_restart_moves_the_run_aside_but_only_for_a_good_command(cli, refused, photos):
    cli(*tiny(photos, "run"))
    old = Path("run/model.safetensors").read_bytes()
    Path("run/notes.txt").write_text("mine")
    refused(*tiny(photos / "red", "run", "--restart"))
    assert not Path("run.old-1").exists()
    cli(*tiny(photos, "run", "--restart", "--steps", 2))
    assert Path("run.old-1/model.safetensors").read_bytes() == old
    assert records("run")[-1]["step"] == 2
    assert Path("run/notes.txt").exists()


def test_a_run_starts_from_a_model_of_other_domains(cli, refused, trained, photos):
    draw_photos(Path("d"), {"red": (200, 0, 0), "yellow": (200, 200, 0)})
    words = ["--mode", "train", "--dataset", "d", "--steps", 2, "--lr", 1e-12, "--pretrained_model"]
    out = cli(*words, trained / "model.safetensors", "--stop_at", 1).out
    assert "started anew: discriminator, the heads of domain=yellow" in out
    old, new = last_state(trained), last_state("runs/d")
    assert (new["generator.stem.weight"] - old["generator.stem.weight"]).abs().max() < 1e-6
    assert (new["mapping.heads.weight"][0] - old["mapping.heads.weight"][2]).abs().max() < 1e-6
    assert "pretrained_model" in refused(*words, checkpoints(trained)[0])
    assert "resumed at step 1" in cli(*words, trained / "model.safetensors").out

    cli(*words, trained, "--run_dir", "from-folder")
    name = "raw.discriminator.stem.weight"
    assert (last_state("from-folder")[name] - old[name]).abs().max() < 1e-6
