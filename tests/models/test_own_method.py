"""A method is one file and a line in the table of recipes. Nothing else needs to know of it."""

import json
from pathlib import Path

import pytest

import ganshift
from examples.tint import Tint
from ganshift.models.recipes import RECIPES
from tests.support import COLOURS, lock, pixels


@pytest.fixture
def train(photos, monkeypatch):
    monkeypatch.setitem(RECIPES, "tint", (Tint,))
    words = ["--mode", "train", "--dataset", photos, "--run_dir", "run", "--recipe", "tint"]
    return [*words, "--image_size", 16, "--set", "log.plots=false", "eval.judge=none"]


def test_it_trains_resumes_and_translates(cli, train, photos):
    cli(*train, "--stop_at", 50)
    assert "resumed at step 50" in cli(*train).out
    assert lock()["loss"] == {"style": 1}

    source = photos / "blue" / "00.png"
    cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", source, "--target", "red", "--out", "red.png")
    assert pixels("red.png").mean((0, 1)) == pytest.approx(COLOURS["red"], abs=15)
    ganshift.load("run").translate(source, "red").save("again.png")
    assert (pixels("again.png") == pixels("red.png")).all()

    cli("--mode", "test", "--run_dir", "run")
    cli("--mode", "eval", "--run_dir", "run", "--set", "eval.judge=none")
    assert json.loads(Path("run/eval/scores.json").read_text())["step"] == 100


def test_it_has_only_the_settings_and_parts_that_it_states(refused, train):
    assert "no use for loss.cycle" in refused(*train, "--set", "loss.cycle=1")
    assert "has no segmenter" in refused(*train, "--parts", "editor,segmenter")


def test_its_models_name_the_recipe_where_that_is_missing(cli, refused, train, monkeypatch):
    cli(*train, "--steps", 1, "--eval_every", 0)
    monkeypatch.delitem(RECIPES, "tint")
    assert "of the recipe 'tint'" in refused("--mode", "test", "--run_dir", "run")
