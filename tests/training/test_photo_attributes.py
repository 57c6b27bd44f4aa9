"""`photo` on attributes and masks, as a user meets it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import ganshift
from ganshift.config import Settings
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.styles import StyleFactory
from ganshift.inference.web.service import Options, Service, Uploads
from ganshift.main import main
from tests.support import (
    MAIN,
    SHEETS,
    draw_photos,
    largest_difference,
    last_state,
    lock,
    need_module,
    pixels,
    records,
    rendered,
    run_process,
)
from tests.tiny_backbone import tiny_faces

STORED = Path(__file__).parents[1] / "stored"


def first_portrait(drawn):
    return min((drawn.parent / "images").iterdir())


@pytest.fixture(scope="module")
def edits_photos(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("attributes") / "run"
    assert main(tiny_faces(folder, backbone, *SHEETS, "--lr", 0.02)) == 0
    return folder


@pytest.fixture(scope="module")
def edits_masks(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks") / "run"
    assert main(tiny_faces(folder, backbone, *SHEETS, "--TRAIN_MASK")) == 0
    return folder


def test_it_is_the_default_and_one_command_makes_all_parts(edits_photos, edits_masks):
    for run, parts in ((edits_photos, ["editor"]), (edits_masks, ["editor", "painter", "segmenter"])):
        model = lock(run)["model"]
        assert (lock(run)["train"]["recipe"], model["regions"], model["aligned"]) == ("photo", True, True)
        assert model["parts"] == parts
        assert (model["symmetric"], lock(run)["data"]["matched"]) == (True, ["gender", "Young"])
    names = {name for record in records(edits_masks) for name in record}
    assert {"g/contrast", "g/inpainting", "painter/matching", "segmenter/segmentation"} <= names


@pytest.mark.parametrize(("words", "steps"), [((), 3), (("--TRAIN_MASK", "--FAN", "--MOD=0"), 3)])
def test_a_split_batch_and_a_resume_give_the_same_run(cli, backbone, words, steps):
    """The third step is an inpainting."""
    words = (
        *words,
        "--precision",
        "fp64",
        "--batch_size",
        3,
        "--steps",
        steps,
        "--attributes",
        "hat,eyeglasses",
    )
    cli(*tiny_faces("whole", backbone, *words))
    cli(*tiny_faces("split", backbone, *words, "--accumulate", 2, "--stop_at", 1))
    cli(*tiny_faces("split", backbone, *words, "--accumulate", 2))
    assert largest_difference(last_state("whole"), last_state("split")) < 1e-7


def test_two_workers_give_the_same_run_as_one(cli, backbone):
    words = "--TRAIN_MASK", "--precision", "fp64", "--steps", 2, "--attributes", "hat"
    cli(*tiny_faces("one", backbone, *words))
    run_process([*MAIN, *tiny_faces("two", backbone, *words, "--nproc", 2)])
    assert largest_difference(last_state("one"), last_state("two")) < 1e-7


def test_an_edit_leaves_all_outside_its_region_as_it_was(edits_photos):
    model = ganshift.load(edits_photos)
    generator = model._translator.networks.generator
    reach, generator.need, generator.flow_head = generator.edit_masks.reach, None, None
    reach[:], reach[:, 2:5, 2:5] = 0, 1  # pixels 16 to 40, and half a cell around them
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 170, 3), dtype=np.uint8))
    edited = model.translate(picture, target="hat=yes", crop_face=False)
    rows, columns = (np.asarray(edited) != np.asarray(picture)).any(2).nonzero()
    left = (170 - 64) // 2
    assert 12 <= rows.min() < rows.max() < 44
    assert left + 12 <= columns.min() < columns.max() < left + 44


def test_without_flips_left_and_right_may_differ(cli, backbone):
    cli(*tiny_faces("run", backbone, "--steps", 1, "--set", "data.flip=0"))
    assert (lock()["model"]["aligned"], lock()["model"]["symmetric"]) == (True, False)


def test_an_aligned_model_works_only_at_its_own_scale(refused, edits_photos, drawn):
    words = "--mode", "demo", "--pretrained_model", edits_photos, "--rgb_demo", first_portrait(drawn)
    assert "Drop --native" in refused(*words, "--native")


def test_the_page_shows_styles_of_an_aligned_model(edits_photos, drawn):
    translator = ganshift.load(edits_photos)._translator
    service = Service(Pipeline(translator), StyleFactory(translator), Settings())
    _, styles = service.preview(Uploads(first_portrait(drawn)), Options(target="hat=yes"))
    assert len({each.tobytes() for each in styles}) == 6


def test_images_that_are_not_aligned_get_no_fixed_regions(cli, backbone):
    files = sorted(draw_photos(Path("d"), {"all": (120, 120, 120)}, 60).rglob("*.png"))
    Path("labels.csv").write_text(
        "file,wet\n" + "".join(f"{each.name},{at % 2}\n" for at, each in enumerate(files))
    )
    assert (
        "not aligned"
        in cli(*tiny_faces("run", backbone, "--dataset", "d", "--set", "data.labels=labels.csv")).out
    )
    cli(
        "--mode",
        "demo",
        "--run_dir",
        "run",
        "--rgb_demo",
        files[0],
        "--target",
        "wet",
        "--work_size",
        100,
        "--out",
        "a.png",
    )
    assert pixels("a.png").shape == pixels(files[0]).shape


def test_a_mask_edit_changes_only_its_classes_and_a_lone_mask_is_painted(cli, edits_masks, drawn):
    photo = first_portrait(drawn)
    mask, words = (
        drawn.parent / "masks" / photo.name,
        ("--mode", "demo", "--pretrained_model", edits_masks, "--target", "hat=no"),
    )
    cli(*words, "--sem_demo", mask, "--out", "painted.png")
    assert pixels("painted.png").std() > 5
    translator = ganshift.load(edits_masks)._translator
    given = Image.fromarray(pixels(mask).astype(np.uint8))
    result = rendered(translator, Image.open(photo), translator.random_style({0: 1}, 0, 1), given)
    before, after = map(np.asarray, result.masks)
    hat = translator.arch.classes.names.index("hat")
    assert ((before == after) | (before == hat) | (after == hat)).all()


def test_parts_that_learnt_earlier_stay_as_they_were(cli, backbone):
    cli(*tiny_faces("first", backbone, "--parts", "segmenter,painter", "--steps", 1))
    cli(
        *tiny_faces(
            "run", None, "--TRAIN_MASK", "--parts", "editor", "--pretrained_model", "first", "--seed", 1
        )
    )
    old, new = last_state("first"), last_state("run")
    held = [name for name in old if name.startswith(("segmenter.", "painter.", "generator.backbone."))]
    assert len(held) > 100
    assert all(torch.equal(old[name], new[name]) for name in held)
    assert lock()["model"]["aligned"]


def test_a_warm_start_keeps_each_groups_region_and_template_by_name(cli, edits_photos):
    words = (
        "--pretrained_model",
        edits_photos,
        "--attributes",
        "hair,hat",
        "--lr",
        1e-30,
        "--steps",
        1,
        "--seed",
        1,
    )
    cli(*tiny_faces("run", None, *words))
    for name in ("generator.edit_masks.effects", "generator.embeddings.1.weight", "style_encoder.centres"):
        assert torch.allclose(last_state("run")[name], last_state(edits_photos)[name][[4, 5, 0, 1]])


def test_a_model_of_masks_starts_another_with_its_critics(cli, edits_masks):
    cli(
        *tiny_faces(
            "run", None, "--TRAIN_MASK", "--pretrained_model", edits_masks, "--lr", 1e-30, "--steps", 1
        )
    )
    name = "raw.paint_critic.levels.0.heads.weight"
    assert torch.allclose(last_state("run")[name], last_state(edits_masks)[name])


@pytest.mark.parametrize(
    ("words", "leads_in"),
    [
        (("--attributes", "hat"), False),
        (("--attributes", "hat,hair"), True),
        (("--restore_only", "discriminator"), True),
        (("--reset", "optimisers", "--steps", 5), True),
        (("--set", "loss.lead_in=true"), True),
        (("--set", "model.base_width=2"), True),
        (("--image_size", 64), True),
    ],
)
def test_a_warm_start_skips_the_lead_in_if_its_model_knows_every_edit(cli, words, leads_in):
    start = "--pretrained_model", STORED / "version-13", "--attributes", "hat,eyeglasses", "--steps", 1
    cli(*tiny_faces("run", None, *start, "--image_size", 32, "--set", "model.base_width=1", *words))
    assert lock()["loss"]["lead_in"] == leads_in


def test_a_run_that_goes_back_to_its_first_step_decides_on_the_lead_in_anew(cli, edits_photos):
    shutil.copytree(edits_photos, "run")
    words = tiny_faces("run", None, "--reset", "optimisers,step", "--steps", 1)
    cli(*words, "--restore", 4)
    assert not lock()["loss"]["lead_in"]
    cli(*words, "--restore", 1, "--restore_only", "discriminator", "--set", "train.pretrained_model=null")
    assert lock()["loss"]["lead_in"]


def test_a_warm_start_without_flips_is_not_symmetric(cli, edits_photos):
    cli(*tiny_faces("run", None, "--pretrained_model", edits_photos, "--steps", 1, "--set", "data.flip=0"))
    assert not lock()["model"]["symmetric"]


def test_a_warm_start_from_a_model_without_prices_measures_them(cli):
    cli(*tiny_faces("run", None, "--pretrained_model", STORED / "version-12", "--steps", 2))
    assert last_state("run")["raw.discriminator.prices.maps"].flatten(1).any(1).all()


def test_many_attributes_get_more_steps(cli, backbone, monkeypatch):
    monkeypatch.setattr("ganshift.models.photo.attributes.method.STEPS_PER_VALUE", 1000)
    words = list(tiny_faces("run", backbone, "--stop_at", 1))
    del words[words.index("--steps") : words.index("--steps") + 2]
    cli(*words)
    assert lock()["train"]["steps"] == 3 * 2 * 1000


def test_a_model_of_domains_cannot_start_a_run_on_several_groups(cli, refused, photos, backbone):
    cli(*tiny_faces("first", backbone, "--dataset", photos, "--steps", 1))
    assert "model of domains" in refused(*tiny_faces("run", None, "--pretrained_model", "first"))


@pytest.mark.parametrize("flag", ["--MOD=0", "--SPLIT_STYLE", "--FAN"])
def test_each_variant_trains_translates_and_exports(cli, backbone, edits_photos, drawn, flag, monkeypatch):
    need_module("onnxruntime")
    # The whole pipeline takes long to trace, and test_module.py has it.
    monkeypatch.setattr("ganshift.export.NAMES", ("generator", "mapping", "style_encoder"))
    cli(*tiny_faces("run", backbone, flag, "--lr", 0.02))
    assert lock()["train"]["recipe"] == "photo"
    own, plain = (
        ganshift.load(each).translate(first_portrait(drawn), target="hat=yes,eyeglasses=no,hair=short")
        for each in ("run", edits_photos)
    )
    if flag == "--SPLIT_STYLE":  # these portraits need no more numbers than it leaves, so the pixels agree
        assert len(ganshift.load("run").styles("hat=yes")[0].vector) == (2 + 8) + 2 * (2 + 2)
    else:
        assert own.tobytes() != plain.tobytes()
    assert "in the middle" in cli("--mode", "export", "--run_dir", "run").out  # it checks its files itself


def test_the_other_modes_take_all_parts_and_score_two_edits(cli, backbone, edits_masks):
    need_module("onnxruntime")
    assert "each group's region" in cli(*tiny_faces("dry", backbone, "--TRAIN_MASK"), "--mode", "pass").out
    words = "--pretrained_model", edits_masks, "--out", "out"
    cli("--mode", "export", *words)
    assert "Two edits at once" in cli("--mode", "eval", *words, "--set", "eval.styles=2").out
    scores = json.loads(Path("out/scores.json").read_text())
    assert 0 <= scores["classifier"]["photos"]["double_accuracy"] <= 1
    assert scores["masks"].keys() == {"segmenter_miou", "painter_l1", "painter_miou", "editor_miou"}


def test_mod_takes_effect_beside_parts_that_learnt_earlier(cli, backbone):
    cli(*tiny_faces("first", backbone, "--parts", "painter", "--steps", 1))
    cli(
        *tiny_faces(
            "run",
            None,
            "--TRAIN_MASK",
            "--MOD",
            "--parts",
            "editor",
            "--pretrained_model",
            "first",
            "--steps",
            1,
        )
    )
    assert lock()["model"]["modulated"]
    assert torch.equal(*(last_state(each)["painter.at_full.affine.weight"] for each in ("first", "run")))


def test_an_editor_of_masks_measures_anew_after_one_of_photos(cli, edits_photos):
    cli(
        *tiny_faces(
            "run", None, "--TRAIN_MASK", "--parts", "editor", "--pretrained_model", edits_photos, "--steps", 1
        )
    )
    assert not torch.allclose(*(last_state(each)["style_encoder.centres"] for each in ("run", edits_photos)))


def test_crops_of_images_with_a_table_train_unaligned(cli, backbone):
    cli(*tiny_faces("run", backbone, "--load_size", 128, "--steps", 2))
    assert (lock()["model"]["regions"], lock()["model"]["aligned"]) == (True, False)


def test_a_setting_that_only_fast_has_on_attributes_is_refused(cli, refused, backbone, edits_photos):
    assert "no use for loss.cycle" in refused(*tiny_faces("run", backbone, "--set", "loss.cycle=5"))
    words = (
        "--config",
        edits_photos / "config-lock.yaml",
        "--run_dir",
        "again",
        "--stop_at",
        1,
        "--eval_every",
        0,
    )
    assert not cli("--mode", "train", *words).err


@pytest.mark.parametrize("name", ["content", "contrast"])
def test_a_users_loss_with_the_name_of_a_methods_term_is_refused(refused, backbone, name):
    Path("own.yaml").write_text(
        yaml.safe_dump({"custom": {"losses": {name: {"_target_": "tests.own_parts.brightness"}}}})
    )
    assert f"already records a loss as '{name}'" in refused(
        *tiny_faces("run", backbone, "--config", "own.yaml")
    )
