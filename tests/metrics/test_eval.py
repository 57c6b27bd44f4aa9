"""`eval` and training's quick evaluation by the small classifier, which needs no download."""

import csv
import json
import shutil
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from safetensors.torch import load_file

from ganshift.config import Settings
from ganshift.datasets.opening import open_dataset
from ganshift.inference.translator import Translation, Translator
from ganshift.main import main
from ganshift.media.images import pictures_of
from ganshift.metrics import diagnosis
from ganshift.metrics.classifier import ClassifierScores, dataset_classifier
from ganshift.metrics.distances import compare
from ganshift.storage.tensor_file import read_tensor_file
from ganshift.training import validation
from ganshift.training.announcing import trend
from ganshift.training.state import Best
from tests.support import (
    COLOURS,
    draw_photos,
    largest_difference,
    last_state,
    pixels,
    records,
    run_process,
    tiny,
)
from tests.workers import launch

COLLAPSED = "the model has collapsed"
SHOES = Settings().replace({"data.builtin": "shoes", "data.image_size": 32})


@pytest.fixture(scope="module")
def shoes_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shoes")
    assert main(tiny("shoes", folder, "--image_size", 32, "--steps", 2)) == 0
    return folder


def evaluate(run, out="out", *more):
    few = ["--set", "eval.sources=40", "eval.styles=4"]
    return ["--mode", "eval", "--pretrained_model", run, "--out", out, *few, *more]


def scores(out="out"):
    return json.loads(Path(out, "scores.json").read_text())


def table(out="out"):
    with Path(out, "scores.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def best_step(run):
    return read_tensor_file(Path(run, "best.safetensors")).header["step"]


def pretend(monkeypatch, output):
    """The model translates by this function of its images and their styles."""

    def translate(_, images, vectors, masks=None):
        return (Translation(images, output(images, styles)) for styles in vectors)

    monkeypatch.setattr(Translator, "translate", translate)


def test_scores_are_complete_and_repeat_exactly_on_two_workers(cli, shoes_run):
    out = cli(*evaluate(shoes_run)).out
    run_process([*launch("nproc", 2), *evaluate(shoes_run, "again"), "--cache_dir", "cold"])
    assert Path("out/scores.json").read_bytes() == Path("again/scores.json").read_bytes()
    report = scores()["classifier"]
    assert report["features"]["name"] == "classifier"
    assert report["classifier_accuracy"] > 0.9
    for kind in ("latent", "reference"):
        pairs = report[kind]["pairs"]
        assert len(pairs) == 6
        assert pairs["boot → sandal"]["samples"] == {"sources": 40, "generated": 160, "real": 1000}
        for name, mean in report[kind]["mean"].items():
            assert mean == pytest.approx(np.mean([pair[name] for pair in pairs.values()]), rel=1e-4)
    assert report["latent"]["mean"] != report["reference"]["mean"]
    assert "sneaker → boot" in out
    assert "FID" not in out
    assert "KID" not in out
    assert [row["direction"] for row in table()] == [*report["latent"]["pairs"], "mean"]
    assert all(name.startswith("classifier_") for name in list(table()[0])[3:])


@pytest.mark.parametrize(
    ("output", "warning"),
    [
        (lambda x, _: x, diagnosis.COPYING),
        (lambda x, _: x.flip(0)[:1].expand_as(x), COLLAPSED),
        (lambda x, _: x.roll(5, 0), diagnosis.IGNORING),
    ],
    ids=["copies", "collapses", "ignores"],
)
def test_a_model_that_does_not_translate_is_exposed(cli, shoes_run, monkeypatch, output, warning):
    pretend(monkeypatch, output)
    err = cli(*evaluate(shoes_run)).err
    assert warning in err
    assert (COLLAPSED in err) == (warning == COLLAPSED)
    mean = scores()["classifier"]["latent"]["mean"]
    assert mean["accuracy"] < 0.1
    assert mean["f1"] < 0.1
    assert mean["diversity"] == 0
    assert mean["content_ratio"] == (0 if warning == diagnosis.COPYING else pytest.approx(1, abs=0.1))


def noisy(picture, level):
    noise = np.random.default_rng(np.asarray(picture).sum()).normal(0, 12 * level, (32, 32, 1))
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    "spoil", [noisy, lambda picture, level: picture.filter(ImageFilter.GaussianBlur(level / 2))]
)
def test_scores_worsen_steadily_with_noise_and_blur(spoil):
    images, classifier = open_dataset(SHOES).train, dataset_classifier(SHOES)
    real, others = images.pixels(images.having({0: 0})).split(500)
    found = []
    for level in range(5):
        spoilt = torch.from_numpy(np.stack([spoil(each, level) for each in pictures_of(others)]))
        found.append(compare(classifier.read(real)[0], classifier.read(spoilt)[0], 1, pytest.fail))
    print([(round(each["frechet"], 1), round(each["coverage"], 2)) for each in found])
    for better, worse in pairwise(found):
        assert better["frechet"] < worse["frechet"]
        assert better["kid"] < worse["kid"]
        assert better["coverage"] >= worse["coverage"]


def test_a_small_set_gives_warnings_in_place_of_numbers(cli, trained):
    assert "Too few images for the Fréchet distance" in cli(*evaluate(trained)).err
    assert scores()["classifier"]["latent"]["mean"]["frechet"] is None


def test_real_features_are_computed_once(cli, trained):
    def stored():
        cli(*evaluate(trained), "--cache_dir", "cache")
        return {path: path.stat().st_mtime_ns for path in Path("cache/features").iterdir()}

    assert stored() == stored() != {}


def test_damaged_features_are_computed_again(cli, trained):
    cli(*evaluate(trained), "--cache_dir", "cache")
    for path in Path("cache/features").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:256] + bytes(len(content) - 512) + content[-256:])
    cli(*evaluate(trained, "again"), "--cache_dir", "cache")
    assert scores("again") == scores()


def test_the_classifier_does_not_depend_on_the_run(cli, trained, photos):
    flags = ["--seed", 5, "--image_size", 32, "--DATASET_SAMPLED", 50, "--steps", 1, "--cache_dir", "cold"]
    cli(*tiny(photos, "run", *flags))
    ours, theirs = (
        {k: v for k, v in last_state(run).items() if k.startswith("classifier.")} for run in ("run", trained)
    )
    assert largest_difference(ours, theirs) == 0
    for run, out in (("run", "sampled"), (trained, "whole")):
        cli(*evaluate(run, out))
    samples = [
        scores(out)["classifier"]["latent"]["pairs"]["red → blue"]["samples"] for out in ("sampled", "whole")
    ]
    assert samples[0] == samples[1]


def test_demo_labels_a_reference_by_itself(cli, refused, trained, photos):
    words = [
        "--mode",
        "demo",
        "--rgb_demo",
        photos / "red/00.png",
        "--ref_demo",
        shutil.copy(photos / "green/03.png", "x.png"),
    ]
    assert (
        "looks like 'green'"
        in cli(*words, "--pretrained_model", shutil.copy(trained / "model.safetensors", ".")).out
    )
    assert Path("results/green/00.png").exists()
    cli(*tiny(photos, "blind", "--eval_every", 0))
    assert "--target" in refused(*words, "--pretrained_model", "blind")
    cli(*evaluate("blind"))
    assert scores()["classifier"]["classifier_accuracy"] == 1


@pytest.fixture
def folders():
    return draw_photos(
        Path("f"), {"real": (200, 40, 30), "alike": (200, 40, 30), "unlike": (30, 40, 200)}, count=24
    )


def folder_kids(cli, *flags):
    for name in ("alike", "unlike"):
        out = cli(
            "--EVAL",
            "--real",
            "f/real",
            "--fake",
            f"f/{name}",
            "--out",
            name,
            "--set",
            "eval.judge=none",
            *flags,
        ).out
    alike, unlike = (scores(name)["classifier"] for name in ("alike", "unlike"))
    assert alike["samples"] == {"generated": 24, "real": 24}
    assert abs(alike["scores"]["kid"]) < unlike["scores"]["kid"] / 3
    assert "KID" not in out
    return alike["features"]


def test_two_folders_must_both_be_there(refused, folders):
    assert "both" in refused("--mode", "eval", "--real", "f/real")
    assert "no folder" in refused("--mode", "eval", "--real", "f/real", "--fake", "none")


@pytest.mark.parametrize("flag", ["--pretrained_model", "--features"])
def test_two_folders_can_share_a_models_features(cli, folders, trained, flag):
    cli(*evaluate(trained))
    assert folder_kids(cli, flag, trained / "model.safetensors") == scores()["classifier"]["features"]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_users_network_gives_features(cli, refused, folders):
    torch.jit.script(torch.nn.AdaptiveAvgPool2d(2)).save("mine.pt")
    assert folder_kids(cli, "--features", "mine.pt")["name"] == "mine.pt"
    alike, unlike = (scores(name)["classifier"]["scores"]["frechet"] for name in ("alike", "unlike"))
    assert alike < unlike
    assert "--overwrite" in refused("--EVAL", "--real", "f/real", "--fake", "f/alike", "--out", "alike")
    torch.jit.script(torch.nn.Conv2d(1, 1, 1)).save("grey.pt")
    Path("mine.pt").write_text("broken")
    words = ["--EVAL", "--real", "f/real", "--fake", "f/alike", "--features"]
    for choice in ("mine.pt", "grey.pt", "f"):
        assert "TorchScript module" in refused(*words, choice)
    assert "Did you mean 'dino'" in refused(*words, "dinov")


def test_a_broken_set_up_fails_before_the_first_step(refused, photos):
    assert "no file 'none.pt'" in refused(*tiny(photos, "run", "--features", "none.pt"))
    assert not Path("run/checkpoints").exists()


def script_kids(monkeypatch, kids):
    """The quick evaluations find these, in turn."""
    kids, real = iter(kids), ClassifierScores.report

    def scripted(*words):
        report = real(*words)
        report["latent"]["mean"]["kid"] = report["reference"]["mean"]["kid"] = next(kids)
        return report

    monkeypatch.setattr(ClassifierScores, "report", scripted)


@pytest.mark.parametrize("count", [3, 12])
def test_a_collapsed_model_is_never_the_best(cli, monkeypatch, count):
    """However good its scores are, and though its styles differ. A dim picture is no collapse."""
    draw_photos(Path("d"), {"blue": COLOURS["blue"], "red": COLOURS["red"]}, count=count)
    script_kids(monkeypatch, [0, 1, 5, 0])
    words = tiny("d", "run", "--eval_every", 1)

    def one_picture(images, styles):
        return 0.05 * images + styles[:, :3, None, None].sin() / 2

    pretend(monkeypatch, one_picture)
    assert COLLAPSED in cli(*words, "--stop_at", 1).err
    assert not Path("run/best.safetensors").exists()
    pretend(monkeypatch, lambda images, _: images / 2)
    assert COLLAPSED not in cli(*words, "--stop_at", 2).err
    pretend(monkeypatch, one_picture)
    cli(*words, "--stop_at", 3)
    assert best_step("run") == 2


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


def test_the_best_model_is_kept_and_patience_stops_the_run(cli, photos, monkeypatch):
    script_kids(monkeypatch, [0.0, 5, 3, 4, 3.5, 1, 2])
    words = tiny(photos, "run", "--eval_every", 1, "--patience", 2)
    cli(*words, "--stop_at", 2)
    at_step_2 = Path("run/model.safetensors").read_bytes()
    cli(*words, "--stop_at", 3)
    assert "Finished at step 4" in cli(*words).out
    assert "Already finished at step 4" in cli(*words).out
    assert Path("run/best.safetensors").read_bytes() == at_step_2
    assert "from step 5" in cli(*words, "--patience", 3).out


def test_training_warns_once_when_the_discriminator_overfits(cli, monkeypatch):
    grey = {"a": (128, 128, 128), "b": (128, 128, 128)}
    draw_photos(Path("d/val"), grey, count=40)
    for name in grey:
        Path("d/train", name).mkdir(parents=True)
        for path in sorted(Path("d/val", name).iterdir())[:2]:
            path.rename(Path("d/train", name, path.name))
    monkeypatch.setattr(validation, "SETTLING_STEPS", 1)
    flags = ["--steps", 240, "--log_every", 60, "--eval_every", 120]
    flags += ["--set", "data.crop=0", "data.flip=0", "train.augment=0"]
    assert cli(*tiny("d", "run", *flags)).err.count(diagnosis.OVERFITTING) == 1
    assert records("run")[-1]["eval/overfit"] > 0.75


def test_watching_changes_no_bit_of_the_weights(cli, photos):
    watching = ["--eval_every", 1, "--sample_every", 1, "--TENSORBOARD", "--set", "log.plots=true"]
    cli(*tiny(photos, "watched", *watching))
    cli(*tiny(photos, "unwatched", "--eval_every", 0, "--log_every", 100))
    watched, unwatched = last_state("watched"), last_state("unwatched")
    assert largest_difference({name: watched[name] for name in unwatched}, unwatched) == 0
    assert load_file("watched/best.safetensors").keys() == load_file("watched/model.safetensors").keys()
    assert Image.open("watched/samples/progress.gif").n_frames == 7
    assert pixels("watched/samples/losses.png").std() > 10
    assert not Path("unwatched/samples/losses.png").exists()


def test_many_domains_are_scored_on_a_fixed_sample_of_pairs(cli):
    draw_photos(Path("d"), {f"{number:02}": (16 * number, 90, 90) for number in range(15)}, count=3)
    cli(*tiny("d", "run", "--steps", 1, "--eval_every", 0))
    assert (
        "a fixed sample of 106 of the 210 directions" in cli(*evaluate("run"), "--set", "eval.styles=1").err
    )
    pairs = scores()["classifier"]["latent"]["pairs"]
    assert len({domain for pair in pairs for domain in pair.split(" → ")}) == 15


def test_runs_stand_side_by_side_and_seeds_are_summed_up(cli, refused, photos):
    runs = {"one": (1, 1), "=two": (2, 1), "longer": (3, 2)}
    for name, (seed, steps) in runs.items():
        cli(*tiny(photos, name, "--seed", seed, "--steps", steps))
    out = cli("--mode", "eval", "--pretrained_model", *runs, "--out", "out", "--set", "eval.styles=1").out
    reports = [scores(f"out/{number}") for number in (1, 2, 3)]
    assert [each["step"] for each in reports] == [1, 1, 2]
    *alone, seeds = table()
    assert [row["model"] for row in (*alone, seeds)] == ["one", "'=two", "longer", "2 seeds of one"]
    changes = [each["classifier"]["latent"]["mean"]["content_l1"] for each in reports[:2]]
    found = [float(seeds[f"classifier_latent_content_l1{ending}"]) for ending in ("", "_std")]
    assert found == pytest.approx([fmean(changes), stdev(changes)], rel=1e-3)
    accuracies = [each["classifier"]["latent"]["mean"]["accuracy"] for each in reports]
    longer, summed = out.strip().splitlines()[-2:]
    assert longer.split()[-1] == f"{accuracies[2]:.3f}"
    assert summed.strip().endswith(f"{fmean(accuracies[:2]):.3f} ± {stdev(accuracies[:2]):.3f}")
    assert "no model" in refused("--mode", "eval", "--pretrained_model", "one", "typo", "--out", "more")
    assert not Path("more").exists()
    assert "Only eval and test" in refused("--mode", "export", "--pretrained_model", "one", "longer")
