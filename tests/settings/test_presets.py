"""Presets, and where each value is said to come from."""

import re
from pathlib import Path

import pytest
from ganshift.settings.presets import DATA_PRESETS, PRESETS

from ganshift.config import Settings
from tests.support import resolved, tiny


def test_presets_name_real_settings_and_have_names_of_their_own():
    presets = (*PRESETS, *DATA_PRESETS)
    assert len({preset.name for preset in presets}) == len(presets)
    assert {key for preset in presets for key in preset.values} <= Settings().flat().keys()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("recipe", ["photo", "fast", "stargan2"])
def test_resolved_settings_are_final_and_each_has_its_source(recipe, device):
    settings = resolved(Settings().replace({"train.recipe": recipe}, "a test"), device=device)
    assert resolved(settings, device=device, workers=2).flat() == settings.flat()
    plain = Settings().flat()
    assert {key for key, value in settings.flat().items() if value != plain[key]} <= settings.sources.keys()


def test_a_dry_run_says_where_each_value_comes_from(cli, photos):
    Path("mine.yaml").write_text("loss: {cycle: 7}\ntrain: {warmup: 1 epoch}")
    out = cli(*tiny(photos, "run", "--config", "mine.yaml", "--seed", 3), "--mode", "pass").out
    rows = {row[0]: row[1:] for row in (re.split(" {2,}", line) for line in out.splitlines())}
    assert rows["loss.cycle"] == ["mine.yaml", "7.0"]
    assert rows["train.warmup"] == ["mine.yaml", "5"]
    assert rows["train.seed"] == ["--seed", "3"]
    assert rows["model.base_width"] == ["--set", "4"]
    assert rows["train.muon"] == ["the preset 'fast on domains'", "15.0"]
    assert "train.beta2" not in rows
