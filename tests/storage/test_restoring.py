"""Choosing a stored state, to use it or to train on from it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ganshift
from ganshift.main import main
from tests.support import checkpoints, largest_difference, last_state, need_module, pixels, records, tiny

KEEP = ("--save_every", 2, "--eval_every", 2, "--lr", 0.01)
NO_STEP = ("--lr", 1e-30, "--f_lr", 1e-30, "--steps", 1, "--eval_every", 0)


@pytest.fixture(scope="module")
def source(photos, tmp_path_factory):
    """With checkpoints of steps 2, 4 and 6: do not change it."""
    folder = tmp_path_factory.mktemp("source") / "run"
    assert main(tiny(photos, folder, *KEEP)) == 0
    return folder


def same(first, second, prefix, second_prefix=None):
    names = [name.removeprefix(prefix) for name in first if name.startswith(prefix)]
    assert names
    other = prefix if second_prefix is None else second_prefix
    return all(torch.allclose(first[prefix + name], second[other + name], atol=1e-7) for name in names)


def test_other_modes_use_the_chosen_state(cli, source, photos):
    def translated(model, *words):
        demo = ["--mode", "demo", "--rgb_demo", photos / "red/00.png", "--target", "blue", "--out", "out"]
        cli(*demo, "--overwrite", "--pretrained_model", model, *words)
        return pixels("out/blue/00.png").tolist()

    run = shutil.copytree(source, Path("run"))
    shutil.copy(checkpoints(run)[1], run / "best.safetensors")
    second, fourth, last = map(translated, checkpoints(run))
    assert second != fourth != last
    assert [translated(run, "--restore", when) for when in (2, "best", "last")] == [second, fourth, last]


def test_the_mean_of_the_last_checkpoints(cli, source, photos):
    _, fourth, sixth = map(load_file, checkpoints(source))
    mean = {name: (fourth[name] + sixth[name]) / 2 for name in sixth if name.startswith("generator.")}
    cli(*tiny(photos, "run", *NO_STEP, "--pretrained_model", source, "--restore_average", 2))
    assert same(mean, last_state("run"), "generator.")

    words = ["--pretrained_model", source, "--restore_average", 2]
    cli("--mode", "demo", *words, "--rgb_demo", photos / "red/00.png", "--out", "out")
    need_module("onnxruntime")
    cli("--mode", "export", *words, "--out", "exported")
    assert same(mean, load_file("exported/average.safetensors"), "generator.")
    result = ganshift.load("exported/average.safetensors").translate(photos / "red/00.png", "blue")
    assert (np.asarray(result) == pixels("out/blue/00.png")).all()


@pytest.mark.parametrize("when", [2, "best"])
def test_going_back_repeats_the_run_exactly_and_keeps_the_old_one(cli, source, photos, when):
    run = shutil.copytree(source, Path("run"))
    unbroken = shutil.copytree(source, Path("unbroken"))
    cli(*tiny(photos, unbroken, *KEEP, "--steps", 8))
    words = tiny(photos, run, *KEEP, "--restore", when, "--steps", 8)
    assert "Moved the old run to run.old-1" in cli(*words, "--stop_at", 7).out
    assert "restored that way already" in cli(*words).out
    cli(*words, "--restart", "--lr", 0.3)
    cli(*words, "--restart")
    assert largest_difference(last_state(run), last_state(unbroken)) == 0
    assert largest_difference(*(load_file(each / "best.safetensors") for each in (run, unbroken))) == 0
    assert [each["step"] for each in records(run)] == list(range(9))
    assert [each.name for each in checkpoints("run.old-1")] == [each.name for each in checkpoints(source)]
    cli("--mode", "train", "--config", run / "config-lock.yaml", "--run_dir", "again")
    assert same(last_state("again"), last_state(unbroken), "raw.")


def test_a_fine_tuned_run_goes_back_within_itself(cli, refused, source, photos):
    words = tiny(photos, "run", "--pretrained_model", source, "--save_every", 3, "--eval_every", 0)
    cli(*words)
    assert "train.pretrained_model=null" in refused(*words, "--restore", 3, "--allow_changes")
    cli(*words, "--restore", 3, "--set", "train.pretrained_model=null")
    assert largest_difference(last_state("run"), last_state("run.old-1")) == 0


def test_going_back_may_change_the_rate(cli, source, photos):
    shutil.copytree(source, "run")
    cli(*tiny(photos, "run", "--restore", 4, "--lr", 0.002, "--eval_every", 0))
    assert [each["lr"] for each in records("run")[3:]] == [0.01, 0.01, 0.002, 0.002]
    assert "Already finished" in cli("--mode", "train", "--dataset", photos, "--run_dir", "run").out


@pytest.mark.parametrize(
    ("reset", "step", "adam_steps"), [("nothing", 5, 5), ("optimizers", 5, 1), ("step", 1, 5), (None, 1, 1)]
)
def test_the_optimisers_and_the_step_are_kept_or_reset(cli, source, photos, reset, step, adam_steps):
    words = ["--pretrained_model", source, "--restore", 4, *(["--reset", reset] if reset else [])]
    cli(*tiny(photos, "run", *NO_STEP, *words, "--steps", step))
    assert [each["step"] for each in records("run")] == [step]
    assert last_state("run")["adam.generator.stem.weight.step"] == adam_steps
    assert same(
        last_state("run"),
        load_file(checkpoints(source)[1]),
        "raw.generator.",
        None if reset else "generator.",
    )


def test_only_the_chosen_networks_are_restored(cli, source, photos):
    cli(*tiny(photos, "fresh", *NO_STEP))
    words = ["--pretrained_model", source, "--restore_only", "generator,discriminator"]
    assert "mapping, style_encoder" in cli(*tiny(photos, "run", *NO_STEP, *words)).out
    state, fresh, stored = last_state("run"), last_state("fresh"), last_state(source)
    assert same(state, stored, "generator.")
    assert same(state, stored, "raw.discriminator.")
    assert same(state, fresh, "mapping.")
    assert same(state, fresh, "style_encoder.")


def test_what_differs_is_refused_or_listed(cli, refused, source, photos):
    shutil.copytree(source, "run")
    words = tiny(
        photos,
        "run",
        "--set",
        "model.latent_dim=4",
        "model.downsamples=1",
        "--steps",
        7,
        "--eval_every",
        0,
    )
    assert "--no_strict" in refused(*words)
    for said in (refused(*words, "--restore", 6), cli(*words, "--no_strict").out):
        assert "mapping.heads.weight [3, 8, 16] → [3, 8, 4]" in said
        assert "in it, but not used: generator." in said
    assert last_state("run")["adam.discriminator.stem.weight.step"] == 7
    assert last_state("run")["adam.mapping.heads.weight.step"] == 1
    lone = tiny(photos, "other", "--pretrained_model", source / "model.safetensors")
    assert "not in it, so started anew: discriminator" in refused(*lone, "--strict")
    assert "no state of this run's optimiser" in refused(*lone, "--reset", "step")
    assert "does not fit" in refused(*lone, "--strict", "--mode", "pass")


def test_a_lock_knows_the_weights_that_its_run_began_from(cli, refused, source, photos):
    shutil.copytree(source, "source")
    cli(*tiny(photos, "run", "--pretrained_model", "source", "--restore", 2, "--steps", 1, "--eval_every", 0))
    cli("--mode", "test", "--config", "run/config-lock.yaml")
    assert Path("run/test/latent.png").exists()  # of this run, not of its start
    shutil.copy(*checkpoints("source")[1::-1])
    assert "no longer holds" in refused(
        "--mode", "train", "--config", "run/config-lock.yaml", "--run_dir", "again"
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--restore", 3), "steps: 2, 4, 6"),
        (("--restore", 4, "--restore_average", 3), "only 2 checkpoints"),
        (("--restore", "first"), "last, best or"),
        (("--restore_only", "generator"), "nothing to train"),
        (("--restore_only", "painter"), "no painter"),
    ],
)
def test_a_state_that_is_not_there_costs_nothing(refused, source, photos, words, said):
    shutil.copytree(source, "run")
    assert said in refused(*tiny(photos, "run", *words))
    assert len(checkpoints("run")) == 3
