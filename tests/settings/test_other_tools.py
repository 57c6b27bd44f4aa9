"""The flags of CycleGAN, CUT, pix2pix and StarGAN v2."""

import re
from pathlib import Path

import pytest

from ganshift.settings.flags import EQUIVALENTS
from ganshift.settings.merge import KEYS, gather_settings
from ganshift.settings.parser import base_parser, parse


def test_cyclegans_training_flags_are_taken(photos):
    words = f"--mode train --dataroot {photos} --name maps --load_size 286 --crop_size 256"
    words += " --n_epochs 100 --gpu_ids -1"
    settings = gather_settings(parse(words.split()))
    assert (settings.data.root, settings.run_dir) == (photos, Path("runs/maps").resolve())
    assert (settings.data.image_size, settings.hardware.gpu) == ((256, 256), "-1")
    assert settings.in_epochs == {"train.steps": "100 epochs"}


@pytest.mark.parametrize(
    ("flag", "answer"),
    [
        ("--model", "--paired"),
        ("--lambda_L1", "loss.partner"),
        ("--CUT_mode", "--direction"),
        ("--domains", "--names"),
        ("--batchsize", "Did you mean '--batch_size'"),
        ("--rings_of_fire", "--help_all"),
    ],
)
def test_other_flags_get_an_equivalent_or_a_close_suggestion(refused, flag, answer):
    assert answer in refused("--mode", "train", flag, "1")


def test_the_answers_name_only_what_exists():
    flags, text = set(base_parser()._option_string_actions) | {"--n_epochs"}, " ".join(EQUIVALENTS.values())
    assert set(re.findall(r"--\w+", text)) <= flags
    assert set(re.findall(r"--set (\w+\.\w+)", text)) <= set(KEYS)
    assert not {each.lower() for each in flags} & EQUIVALENTS.keys()
