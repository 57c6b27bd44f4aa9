"""The methods' defaults, and where each value is said to come from."""

import re
from pathlib import Path

import pytest

from ganshift.config import Settings
from ganshift.models.recipes import RECIPES
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from tests.support import resolved, tiny


def test_methods_state_real_settings_and_every_setting_has_a_method():
    methods = {each for methods in RECIPES.values() for each in methods}
    stated, keys = {key for each in methods for key in each.defaults}, Settings().flat().keys()
    assert stated <= keys
    assert all(each.gpu_defaults.keys() <= each.defaults.keys() for each in methods)
    assert {key for key in keys if key.startswith(("model.", "loss."))} - stated == {"model.parts"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("recipe", ["photo", "fast", "stargan2"])
def test_resolved_settings_are_final_and_each_has_its_source(recipe, device):
    settings = resolved(Settings().replace({"train.recipe": recipe}, "a test"), device=device)
    assert resolved(settings, device=device, workers=2).flat() == settings.flat()
    plain = Settings().flat()
    assert {key for key, value in settings.flat().items() if value != plain[key]} <= settings.sources.keys()


@pytest.mark.parametrize("task", [{}, {"model.edits_masks": True}, {"train.parts": ("segmenter",)}])
def test_a_gpu_learns_attributes_as_a_cpu_does(task):
    data = {"train.recipe": "photo", "data.labels": "labels.csv", "data.masks": "masks"}
    asked = Settings().replace(data | task, "a test")
    assert resolved(asked, device="cuda").flat() == resolved(asked).flat()


def test_only_a_cpu_takes_fewer_steps_on_larger_images():
    asked = Settings().replace({"train.recipe": "photo", "data.labels": "a.csv", "data.image_size": 256}, "")
    assert [resolved(asked, device=each).train.steps for each in ("cpu", "cuda")] == [1200, 5000]


def test_a_dry_run_says_where_each_value_comes_from(cli, photos):
    Path("mine.yaml").write_text("loss: {cycle: 7}\ntrain: {warmup: 1 epoch}")
    out = cli(*tiny(photos, "run", "--config", "mine.yaml", "--seed", 3), "--mode", "pass").out
    rows = {row[0]: row[1:] for row in (re.split(" {2,}", line) for line in out.splitlines())}
    assert rows["loss.cycle"] == ["mine.yaml", "7.0"]
    assert rows["train.warmup"] == ["mine.yaml", "5"]
    assert rows["train.seed"] == ["--seed", "3"]
    assert rows["model.base_width"] == ["--set", "4"]
    assert rows["train.muon"] == ["the default for the recipe fast", "15.0"]
    assert "train.beta2" not in rows


@pytest.mark.parametrize("recipe", ["fast", "stargan2"])
def test_afhq_takes_both_recipes_that_it_names(recipe):
    asked = gather_settings(parse(["--mode", "train", "--dataset", "AFHQ", "--recipe", recipe]))
    settings = resolved(asked)
    assert (settings.train.recipe, settings.model.base_width, settings.train.lr) == (recipe, 64, 1e-4)
