"""Attribute and mask models, from the command line."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import ganshift
from ganshift.datasets.portraits import CLASSES
from ganshift.inference.mask_translator import photo_translator
from ganshift.main import main
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from tests.support import SHEETS, checkpoints, largest_difference, last_state, pixels, rendered, tiny

HAT = 8


@pytest.fixture(scope="module")
def models(drawn, tmp_path_factory):
    runs = {kind: tmp_path_factory.mktemp(kind) for kind in ("photos", "masks")}
    assert main(tiny(drawn, runs["photos"], "--steps", 2)) == 0
    unblended = "--TRAIN_MASK", "--set", "model.blend=false"
    assert main(tiny(drawn, runs["masks"], "--steps", 2, *unblended, *SHEETS)) == 0
    return {kind: run / "model.safetensors" for kind, run in runs.items()}


@pytest.fixture
def photo(drawn):
    return lambda number, kind="images": drawn.parent / kind / f"{number:04}.png"


def demo(model, *words):
    return ["--mode", "demo", "--pretrained_model", model, "--out", "out", *words]


def written():
    return sorted(str(path.relative_to("out")) for path in Path("out").glob("*/*.png"))


@pytest.mark.parametrize(
    "flags",
    [
        "--TRAIN_MASK --recipe stargan2",
        "--MOD",
        "--SPLIT_STYLE --recipe stargan2",
        "--FAN",
        "--FAN --MOD --SPLIT_STYLE --recipe stargan2",
        "--TRAIN_MASK --MOD --SPLIT_STYLE --FAN",
    ],
)
def test_each_mode_resumes_exactly_and_translates(cli, drawn, photo, flags):
    more = [*flags.split(), "--steps", 2, "--batch_size", 2, "--eval_every", 0]
    cli(*tiny(drawn, "whole", *more))
    cli(*tiny(drawn, "halves", *more, "--stop_at", 1))
    cli(*tiny(drawn, "halves", *more))
    assert checkpoints("whole")[-1].read_bytes() == checkpoints("halves")[-1].read_bytes()
    Image.open(photo(0)).resize((45, 31)).save("odd.png")
    cli(*demo("whole", "--rgb_demo", "odd.png", "--target", "hat=yes"))
    assert pixels("out/hat=yes/odd.png").shape == (31, 45, 3)


@pytest.mark.parametrize("kind", ["photos", "masks"])
def test_each_group_takes_its_own_reference(cli, models, photo, kind):
    references = [f"hat={photo(1)}", f"Eyeglasses={photo(2)}"]
    target = "hat=yes,eyeglasses=no,hair=long"
    cli(*demo(models[kind], "--rgb_demo", photo(0), "--target", target, "--ref_demo", *references))
    model = ganshift.load(models[kind])
    styles = [
        model.styles("hat=yes", reference=photo(1))[0],
        model.styles("eyeglasses=no", reference=photo(2))[0],
        model.styles("hair=long")[0],
    ]
    assert [style.vector[:24].view(3, 8).any(1).tolist() for style in styles] == torch.eye(3).bool().tolist()
    whole = type(styles[0])({}, sum(style.vector for style in styles), "")
    expected = model.translate(photo(0), style=whole)
    assert np.array_equal(pixels(f"out/{target}/0000.png"), expected)


def test_a_references_label_comes_from_its_folder_or_by_sight(cli, models, photo):
    Path("refs/hair=long,hat=no").mkdir(parents=True)
    shutil.copy(photo(1), "refs/hair=long,hat=no")
    cli(*demo(models["masks"], "--rgb_demo", photo(0), "--ref_demo", "refs"))
    assert written() == ["hat=no,hair=long/0000.png"]
    assert (
        "looks like 'hat="
        in cli(*demo(models["masks"], "--rgb_demo", photo(0), "--ref_demo", f"hat={photo(1)}")).out
    )


def test_what_the_inputs_show_already_is_no_target(cli, models, photo):
    cli(*demo(models["photos"], "--rgb_demo", photo(0), "--rgb_label", "hat=no,eyeglasses=yes,hair=long"))
    assert written() == [f"{target}/0000.png" for target in ("eyeglasses=no", "hair=short", "hat=yes")]


def test_pixels_outside_the_edit_are_the_sources(cli, models, photo):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)).save("in.png")
    mask = np.zeros((160, 160), np.uint8)
    mask[:40] = HAT
    Image.fromarray(mask).save("mask.png")
    model = load_model(models["masks"])
    model.networks.generator.to_image.bias[HAT] = -100
    translator = photo_translator(model.networks, Hardware())
    result = rendered(
        translator, Image.open("in.png"), translator.random_style({0: 0}, 0, 1), Image.open("mask.png")
    )
    changed = (np.asarray(result.picture) != pixels("in.png")).any(2)
    assert HAT not in np.asarray(result.masks[1])
    assert changed[:40].mean() > 0.99
    assert not changed[70:].any()


def test_given_masks_pair_by_stem_and_serve_alone(cli, refused, models, photo):
    for folder, kind in (("in", "images"), ("masks", "masks")):
        Path(folder).mkdir()
        shutil.copy(photo(0, kind), folder)
    shutil.copy(photo(1), "in")
    result = cli(*demo(models["masks"], "--rgb_demo", "in", "--sem_demo", "masks", "--target", "hat"))
    assert "0001.png: --sem_demo has no mask" in result.err
    assert written() == ["hat=yes/0000.png"]
    assert Image.open("out/sheet.png").width // 100 == 4  # source, mask, edited mask, result
    cli(*demo(models["masks"], "--sem_demo", "masks", "--target", "hair=long"))
    assert pixels("out/hair=long/0000.png").std() > 1
    assert "no use for --sem_demo" in refused(
        *demo(models["photos"], "--rgb_demo", "in", "--sem_demo", "masks")
    )


def test_parts_train_apart_and_travel_together(cli, refused, drawn, photo):
    cli(*tiny(drawn, "first", *SHEETS, "--parts", "segmenter", "--steps", 2))
    cli(*demo("first", "--rgb_demo", photo(0)))
    assert Image.open("out/all/0000.png").mode == "P"
    cli(
        *tiny(
            drawn,
            "second",
            "--TRAIN_MASK",
            "--parts",
            "editor,painter",
            "--pretrained_model",
            "first",
            "--steps",
            2,
            "--eval_every",
            0,
        )
    )
    first, second = (load_file(f"{run}/model.safetensors") for run in ("first", "second"))
    assert largest_difference(first, {name: second[name] for name in first}) == 0
    assert {name.partition(".")[0] for name in second} == {
        "generator",
        "mapping",
        "style_encoder",
        "painter",
        "segmenter",
    }
    assert not any(name.startswith("adam.segmenter") for name in last_state("second"))
    reordered = "data.classes=" + ",".join(reversed(CLASSES))
    misfit = ["--parts", "painter", "--pretrained_model", "first", "--set", reordered]
    assert "Add segmenter to --parts" in refused(*tiny(drawn, "misfit", *misfit))
    cli(*tiny(drawn, "editor", *SHEETS, "--TRAIN_MASK", "--parts", "editor", "--steps", 1, "--eval_every", 0))
    assert "no segmenter" in refused(*demo("editor", "--rgb_demo", photo(0)))


def test_the_segmenter_and_the_painter_learn(cli, drawn):
    words = "--parts", "painter,segmenter", "--steps", 80, "--lr", 0.003, "--log_every", 80
    cli(*tiny(drawn, "run", *words, *SHEETS))
    first, last = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert last["eval/segmenter_miou"] > first["eval/segmenter_miou"] + 0.15
    assert last["eval/painter_l1"] < first["eval/painter_l1"] / 2


def test_eval_scores_each_group_and_each_part(cli, models):
    cli("--mode", "eval", "--pretrained_model", models["masks"], "--out", "out", "--set", "eval.styles=2")
    report = json.loads(Path("out/scores.json").read_text())
    assert report["masks"].keys() == {"editor_miou", "segmenter_miou", "painter_miou", "painter_l1"}
    for scores in (report["classifier"]["latent"], report["classifier"]["photos"]["reference"]):
        pairs = [scores["pairs"][name] for name in ("hat=no → hat=yes", "hat=yes → hat=no")]
        assert scores["groups"]["hat"]["success"] == pytest.approx(
            np.mean([each["accuracy"] for each in pairs]), 1e-4
        )
        assert scores["groups"]["hat"]["kept"].keys() == {"eyeglasses", "hair"}


def test_an_edit_that_changes_nothing_keeps_every_group(cli, models, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "lerp", lambda source, *_: source)
    cli("--mode", "eval", "--pretrained_model", models["photos"], "--out", "out", "--set", "eval.styles=2")
    for scores in json.loads(Path("out/scores.json").read_text())["classifier"]["latent"]["groups"].values():
        assert set(scores["kept"].values()) == {1}
        assert scores["success"] <= 0.5
