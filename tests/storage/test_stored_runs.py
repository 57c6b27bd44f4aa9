"""What earlier releases stored opens whole. The files in `tests/stored` are never made again.

Each run was stopped at step 2 of 4 on the data below, and translated `input` to the other picture.
"""

import math
import re
import shutil
from pathlib import Path

import pytest
import tifffile
import torch
from safetensors.torch import load_file

from ganshift.config import FORMAT_VERSION
from ganshift.datasets.portraits import write_portraits
from tests.support import CHECKOUT, checkpoints, draw_photos, draw_scans, pixels, records

STORED = CHECKOUT / "tests" / "stored"
WINDOWS, AIMS = "raw.discriminator.windows.maps", re.compile(r"raw\.discriminator\.(means|banks)\.")
each_stored_run = pytest.mark.parametrize("name", sorted(each.name for each in STORED.iterdir()))


def with_its_data(name):
    run = shutil.copytree(STORED / name, Path("run"))
    draw_photos(run / "photos")
    write_portraits(run / "portraits", 24)
    draw_scans(run / "scans")
    return run


def test_the_newest_format_has_a_stored_run():
    assert (STORED / f"version-{FORMAT_VERSION}").is_dir()


@each_stored_run
def test_a_stored_model_gives_its_picture(cli, name):
    run = STORED / name
    (given,) = run.glob("input.*")
    (result,) = set(run.glob(f"*{given.suffix}")) - {given}
    lock = run / "config-lock.yaml"
    code = ["--config", lock] if "_target_" in lock.read_text() else []
    plain = ["--rgb_demo", given, "--detail", "off", "--seed", 0, "--out", "out"]
    cli("--mode", "demo", "--pretrained_model", run, *plain, *code)
    made = Path("out", result.stem, given.name)
    if given.suffix == ".tif":
        assert abs(tifffile.imread(made) - tifffile.imread(result)).max() < 1e-4
    else:
        assert abs(pixels(made) - pixels(result)).max() <= 2


@each_stored_run
def test_a_stored_run_resumes_with_all_its_weights(cli, name):
    """Step 3 has a rate of zero, so its checkpoint must hold every stored weight, under whatever name."""
    run = with_its_data(name)
    before = {key: each.clone() for key, each in load_file(checkpoints(run)[-1]).items()}
    words = ["--mode", "train", "--config", run / "config-lock.yaml", "--run_dir", run, "--log_every", 1]
    words += ["--milestones", "3:0,4:1", "--save_every", 1, "--eval_every", 0, "--set", "log.plots=false"]
    result = cli(*words, "--allow_changes")  # PNG bytes vary with Pillow's version too
    assert "resumed at step 2" in result.out
    assert ("today's method" in result.out) == (name != f"version-{FORMAT_VERSION}")
    assert result.err.count("→") == 1  # no setting but the milestones changed
    assert all(map(math.isfinite, records(run)[-1].values()))

    after = load_file(checkpoints(run)[-2])
    kept = {fingerprint(each) for each in after.values()}
    # A spectral norm's two vectors move in every pass.
    weights = [key for key in before if key.startswith("raw.") and not key.endswith(("._u", "._v"))]
    # Attributes no longer use a localiser or probes in training. Those were measured, and never learnt.
    weights = [
        key for key in weights if not re.match(r"raw\.discriminator\.(finder|localiser|probes)\.", key)
    ]
    if after.get(WINDOWS, torch.ones(1)).min() < 1:  # what the losses aim at is measured again, through those
        weights = [key for key in weights if WINDOWS in before or not AIMS.match(key)]
    assert not [key for key in weights if fingerprint(before[key]) not in kept]
    for kind in (".momentum", ".step"):
        then, now = ([each for key, each in state.items() if key.endswith(kind)] for state in (before, after))
        assert len(now) >= len(then)
    counts = [
        max((each for key, each in state.items() if key.endswith(".step")), default=0)
        for state in (before, after)
    ]
    assert counts[1] > counts[0] or not counts[0]


def fingerprint(tensor):
    return tuple(tensor.shape), tensor.to(torch.float32).contiguous().numpy().tobytes()


def test_a_lock_with_settings_that_are_gone_names_them(cli):
    run = with_its_data("version-15")
    result = cli("--mode", "train", "--config", run / "config-lock.yaml", "--run_dir", run, "--allow_changes")
    (line,) = (each for each in result.err.splitlines() if "no longer has" in each)
    assert "model.locates" in line
    assert "data.keep_depth" in line


def test_layers_that_a_stored_generator_lacked_begin_to_learn(cli):
    run = with_its_data("version-6")
    cli("--mode", "train", "--run_dir", run, "--allow_changes", "--eval_every", 0)
    assert load_file(checkpoints(run)[-1])["raw.generator.residual.affine.weight"].any()


def test_a_stored_generator_without_a_flow_learns_one(cli):
    run = with_its_data("version-17")
    cli("--mode", "train", "--run_dir", run, "--allow_changes", "--eval_every", 0)
    assert load_file(checkpoints(run)[-1])["raw.generator.flow_head.embedding.weight"].any()


def test_a_stored_run_without_windows_measures_its_aims_through_them(cli):
    run = with_its_data("version-19")
    before = load_file(checkpoints(run)[-1])["raw.discriminator.means.0.maps"].clone()
    cli("--mode", "train", "--run_dir", run, "--allow_changes", "--eval_every", 0)
    after = load_file(checkpoints(run)[-1])
    is_windowed = after[WINDOWS].amin((1, 2, 3)) < 1
    assert is_windowed.any()
    assert (after["raw.discriminator.means.0.maps"] != before).flatten(1).any(1).equal(is_windowed)
