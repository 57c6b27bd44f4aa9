"""Gap closed and structure lost, and all that follows from them."""

import json
from pathlib import Path

import pytest
import torch

from ganshift.metrics.diagnosis import diagnose_gap
from ganshift.metrics.dino import Features
from ganshift.metrics.gap import gap_scores, merit
from ganshift.storage.tensor_file import read_tensor_file
from ganshift.training.announcing import trend
from ganshift.training.state import Best
from tests.support import draw_photos, records, tiny
from tests.tiny_backbone import tiny_photo

FEW = ("--set", "eval.styles=1")


@pytest.fixture
def judged_photos():
    """Just enough images for the judge."""
    for side in ("train", "val"):
        draw_photos(Path("d", side), {"blue": (30, 60, 200), "red": (210, 40, 30)}, count=8)
    return "d"


def reading(seed, centre):
    random = torch.Generator().manual_seed(seed)
    return Features(torch.randn(200, 8, generator=random) + centre, torch.rand(200, 9, 9, generator=random))


def test_a_copy_scores_zero_and_a_real_target_one():
    reals, sources = reading(0, 1).class_tokens, reading(1, -1)
    assert gap_scores(reals, sources, sources) == (0, 0)
    assert gap_scores(reals, sources, reading(2, 1)) == pytest.approx((1, 1), abs=0.03)


def test_the_best_model_changes_the_domain_and_keeps_the_source():
    ranked = [(0.7, 0.3), (0.7, 0.6), (0.5, 0.3), (0.95, 0.97), (0, 0), (-0.1, 0.2), (-0.1, 1.2)]
    merits = [merit({"gap_closed": closed, "structure_lost": lost}) for closed, lost in ranked]
    assert merits == sorted(set(merits), reverse=True)


@pytest.mark.parametrize(
    ("scores", "word"),
    [((0, 0.68, 0.1), "only tints"), ((0, 0.02, 0.004), "copies"), ((0.9, 1, 0.3), "little of the input")],
)
def test_each_failure_is_named_with_its_direction(scores, word):
    names = ("gap_closed", "structure_lost", "change")
    pairs = {
        "a → b": dict(zip(names, scores, strict=True)),
        "b → a": dict(zip(names, (0.5, 0.4, 0.1), strict=True)),
    }
    (warning,) = diagnose_gap({"pairs": pairs})
    assert warning.startswith("a → b")
    assert word in warning


@pytest.mark.parametrize(
    ("best", "words"),
    [
        (Best(5, 0, "", 0, True), "was still improving at"),
        (Best(5, 0, "", 0, False), "too few"),
        (Best(5, 0, "", 1, True), "may have stopped"),
        (Best(5, 0, "", 3, True), "had stopped"),
    ],
)
def test_the_trend_in_words(best, words):
    assert words in trend(best)


def test_the_real_judge_chooses_the_best_model_and_scores_it_in_eval(cli, judged_photos, backbone):
    words = tiny_photo(
        judged_photos, "run", backbone, "--steps", 2, "--eval_every", 1, "--direction", "red:blue"
    )
    out = cli(*words).out
    assert "gap closed" in out
    assert "flatter" not in out
    assert "improving" in out.splitlines()[-1]
    best = max(records("run")[1:], key=lambda each: each["eval/merit"])
    assert read_tensor_file(Path("run/best.safetensors")).header["step"] == best["step"]
    said = cli("--mode", "eval", "--run_dir", "run", "--restore", "best", *FEW)
    report = json.loads(Path("run/eval/scores.json").read_text())
    assert report["judge"]["mean"]["gap_closed"] == pytest.approx(best["eval/gap_closed"], abs=1e-4)
    lost = report["judge"]["pairs"]["red → blue"]["structure_lost"]
    assert lost == pytest.approx(best["eval/structure_lost"], abs=1e-4)
    assert "red → blue: " in said.err
    assert {"latent", "reference", "classifier_accuracy"} < report.keys()
    assert "stays that of step" in cli(*words, "--steps", 3, "--set", "eval.judge=none").err
    assert read_tensor_file(Path("run/best.safetensors")).header["step"] == best["step"]


def test_without_the_judge_the_scores_say_that_they_can_flatter(
    cli, refused, judged_photos, backbone, offline
):
    assert "can flatter" in cli(*tiny_photo(judged_photos, "run", backbone, "--eval_every", 4)).out
    assert "can flatter" in cli("--mode", "eval", "--run_dir", "run", *FEW).out
    report = json.loads(Path("run/eval/scores.json").read_text())
    assert "judge" not in report
    assert "Cannot download facebook/dinov2-small" in report["caveat"]
    assert "eval.judge" in refused("--mode", "eval", "--run_dir", "run", "--set", "eval.judge=nowhere")


def test_several_runs_stand_side_by_side(cli, refused, trained, photos):
    cli(*tiny(photos, "second", "--steps", 1))
    out = cli("--mode", "eval", "--pretrained_model", trained, "second", "--out", "out", *FEW).out
    reports = [json.loads(Path(f"out/{number}/scores.json").read_text()) for number in (1, 2)]
    assert [each["step"] for each in reports] == [4, 1]
    row = out.strip().splitlines()[-1].split()
    assert (row[0], row[-1]) == ("second", f"{reports[1]['latent']['mean']['accuracy']:.3f}")
    assert "no model" in refused("--mode", "eval", "--pretrained_model", trained, "typo", "--out", "more")
    assert not Path("more").exists()
    assert "Only --mode eval" in refused("--mode", "test", "--pretrained_model", trained, "second")
