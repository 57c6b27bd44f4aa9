"""Learning-rate schedules, and lengths in epochs."""

import math
import re
import shutil
from pathlib import Path

import pytest
import yaml

from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from ganshift.settings.resolve import LENGTHS
from ganshift.training.optimisers import Schedule
from tests.support import (
    CHECKOUT,
    checkpoints,
    draw_photos,
    largest_difference,
    last_state,
    lock,
    records,
    resolved,
    tiny,
)

QUIET = ("--eval_every", 0, "--lr", 0.001)


def torch_scheduler(name, **arguments):
    return {"custom": {"scheduler": {"_target_": f"torch.optim.lr_scheduler.{name}", **arguments}}}


COSINE = [(1 + math.cos(math.pi * step / 6)) / 2 for step in range(1, 7)]
SCHEDULES = {
    "constant": ({}, [1] * 6),
    "warm-up": ({"train": {"warmup": 4}}, [0.25, 0.5, 0.75, 1, 1, 1]),
    "linear": (
        {"train": {"schedule": "linear", "warmup": 2, "last_share": 0.2}},
        [0.5, 1, 0.8, 0.6, 0.4, 0.2],
    ),
    "piecewise": ({"train": {"milestones": {2: 1, 4: 0.5, 5: 2}}}, [1, 1, 0.75, 0.5, 2, 2]),
    "cosine": ({"train": {"schedule": "cosine"}}, [0.01 + 0.99 * each for each in COSINE]),
    "trapezoid": ({"train": {"schedule": "trapezoid", "last_share": 0.1}}, [1, 1, 1, 0.7, 0.4, 0.1]),
    "StepLR": (torch_scheduler("StepLR", step_size=2, gamma=0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
    "OneCycleLR": (
        torch_scheduler(
            "OneCycleLR",
            max_lr=0.002,
            pct_start=0.5,
            div_factor=2,
            anneal_strategy="linear",
            final_div_factor=2,
        ),
        [1, 1.5, 2, 1.5, 1, 0.5],
    ),
}


def schedule_of(words):
    return Schedule(resolved(gather_settings(parse(words))))


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_has_its_course(photos, name):
    settings, shares = SCHEDULES[name]
    Path("schedule.yaml").write_text(yaml.safe_dump(settings))
    schedule = schedule_of(tiny(photos, "run", *QUIET, "--config", "schedule.yaml"))
    assert [schedule.fraction(step) for step in range(1, 7)] == pytest.approx(shares)


@pytest.mark.parametrize("name", ["linear", "piecewise", "StepLR", "OneCycleLR"])
def test_a_schedule_sets_the_rates_resumes_exactly_and_suits_an_extension(cli, photos, name):
    settings, shares = SCHEDULES[name]
    Path("schedule.yaml").write_text(yaml.safe_dump(settings))
    words = [*QUIET, "--config", "schedule.yaml"]
    cli(*tiny(photos, "whole", *words))
    cli(*tiny(photos, "broken", *words, "--stop_at", 3))
    cli(*tiny(photos, "broken", *words))
    assert largest_difference(last_state("whole"), last_state("broken")) == 0
    cli(*tiny(photos, "broken", *words, "--steps", 8))
    longer = schedule_of(tiny(photos, "longer", *words, "--steps", 8))
    expected = [*shares, longer.fraction(7), longer.fraction(8)]
    assert [each["lr"] / 0.001 for each in records("broken")] == pytest.approx(expected)


def rates(run):
    return [each["lr"] / 0.001 for each in records(run) if "lr" in each]


def test_each_extension_gets_a_schedule_and_the_lock_repeats_them_all(cli, photos):
    falling = ("--schedule", "linear", "--set", "train.last_share=0", "log.plots=false")
    cli(*tiny(photos, "run", *QUIET, *falling, "--steps", 2))
    locked = ["--mode", "train", "--config", "run/config-lock.yaml", *QUIET, *falling, "--log_every", 1]
    cli(*locked, "--run_dir", "run", "--steps", 5, "--stop_at", 3)
    cli(
        "--mode",
        "train",
        "--run_dir",
        "run",
        *QUIET,
        *falling,
        "--log_every",
        1,
        "--steps",
        8,
        "--stop_at",
        5,
    )
    cli(*locked, "--run_dir", "run")
    assert rates("run") == pytest.approx([1 / 2, 0, 2 / 5, 4 / 8, 3 / 8, 2 / 8, 1 / 8, 0])
    cli(*locked, "--run_dir", "again", "--stop_at", 1)
    cli(*locked, "--run_dir", "again")
    assert rates("again") == rates("run")
    assert largest_difference(last_state("run"), last_state("again")) == 0
    cli(*locked, "--run_dir", "other", "--steps", 4)
    assert rates("other") == pytest.approx([3 / 4, 2 / 4, 1 / 4, 0])


def test_a_run_that_goes_back_and_further_gets_a_schedule_for_that_length(cli, photos):
    words = tiny(photos, "run", *QUIET, "--schedule", "linear", "--set", "train.last_share=0")
    cli(*words, "--steps", 2, "--save_every", 1)
    cli(*words, "--steps", 4, "--restore", 1)
    assert rates("run") == pytest.approx([1 / 2, 2 / 4, 1 / 4, 0])


def test_a_stored_run_gets_a_schedule_for_its_new_length(cli):
    """It stopped at step 2 of 4, on a cosine."""
    run = shutil.copytree(CHECKOUT / "tests/stored/version-3", Path("run"))
    draw_photos(run / "photos")
    words = ["--mode", "train", "--config", run / "config-lock.yaml", "--eval_every", 0, "--log_every", 1]
    cli(*words, "--run_dir", run, "--steps", 6, "--allow_changes")  # PNG bytes vary with Pillow's version
    cli(*words, "--run_dir", "again")
    shares = [each["lr"] / lock()["train"]["lr"] for each in records(run)]
    assert shares[-1] == pytest.approx(0.01)
    assert shares[-2] > 0.05
    assert rates("again")[2:] == rates(run)


def test_a_new_run_from_an_old_one_gets_a_schedule_of_its_own_length(cli, photos):
    cli(*tiny(photos, "run", *QUIET, "--schedule", "linear", "--steps", 2))
    cli(*tiny(photos, "locked", *QUIET, "--config", "run/config-lock.yaml", "--steps", 4))
    cli(*tiny(photos, "run", *QUIET, "--reset", "step", "--steps", 4))
    for run in ("locked", "run"):
        assert [each["lr"] for each in records(run)] == pytest.approx([7.525e-4, 5.05e-4, 2.575e-4, 1e-5])


def test_lengths_and_periods_may_be_epochs(cli, photos):
    """The 30 training images make an epoch of 5 steps."""
    periods = ["--save_every", "1epoch", "--log_every", "0.4 epochs", "--sample_every", "1ep"]
    words = tiny(photos, "run", *QUIET, *periods, "--epochs", 2, "--milestones", "0:1,2epochs:0")
    assert "10 steps (2 epochs of 5)" in cli(*words, "--stop_at", "1.4epochs").out
    cli(*words)
    assert [path.stem[-2:] for path in checkpoints("run")] == ["05", "07", "10"]
    assert [(each["step"], each["epoch"]) for each in records("run")][:2] == [(2, 0.4), (4, 0.8)]
    assert records("run")[0]["lr"] == pytest.approx(0.0008)
    assert sorted(path.stem[-2:] for path in Path("run/samples").glob("step-*")) == ["00", "05", "10"]


def test_steps_per_epoch_sets_the_unit_and_a_later_layer_wins(cli, photos):
    words = [*QUIET, "--steps_per_epoch", 2, "--steps", "1.5epochs"]
    assert "Finished at step 3" in cli(*tiny(photos, "a", *words)).out
    assert "Finished at step 4" in cli(*tiny(photos, "a", *QUIET, "--epochs", 2)).out
    assert "Finished at step 2" in cli(*tiny(photos, "b", *words, "--set", "train.steps=2 steps")).out


@pytest.mark.parametrize(
    "words",
    [
        ("--epochs", "-1"),
        ("--epochs", 0),
        ("--steps", "2 ages"),
        ("--milestones", "5:1,2:0"),
        ("--milestones", "9:1,1ep:0"),
    ],
)
def test_a_senseless_length_is_refused(refused, photos, words):
    assert "train." in refused(*tiny(photos, "run", *words))


def test_every_setting_that_counts_steps_takes_epochs():
    source = (CHECKOUT / "ganshift/config.py").read_text()
    typed = re.findall(r"^    (\w+): (?:Steps|Milestones)", source, re.MULTILINE)
    assert sorted(typed) == sorted(key.partition(".")[2] for key in LENGTHS)
