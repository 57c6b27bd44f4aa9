"""`photo` as a user meets it: when it is chosen, its backbone, and what its models can do."""

import os
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import ganshift
from ganshift.main import main
from ganshift.runtime.spawn import free_port
from ganshift.settings.parser import base_parser
from tests.support import (
    draw_photos,
    largest_difference,
    last_state,
    lock,
    need_module,
    pixels,
    records,
    run_process,
    tiny,
)
from tests.tiny_backbone import tiny_photo, write_backbone
from tests.workers import launch, patched


@pytest.fixture(scope="module")
def finished(photos, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photo") / "run"
    assert main(tiny_photo(photos, folder, backbone, "--lr", 0.02)) == 0
    return folder


def test_a_plain_command_trains_on_the_real_backbone_at_128_px(cli, photos):
    words = ["--stop_at", 1, "--eval_every", 0, "--log_every", 1]
    cli("--mode", "train", "--dataset", photos, "--run_dir", "run", *words)
    assert (lock()["train"]["recipe"], lock()["data"]["image_size"]) == ("photo", "128x128")
    assert lock()["model"]["backbone_layout"] == [[40, 2], [80, 2], [160, 6], [320, 2]]
    assert 0 < records("run")[-1]["g/neighbours"] < 6


@pytest.mark.parametrize(
    ("words", "recipe"),
    [
        ((), "photo"),
        (("--set", "loss.content=1", "model.style_dim=8"), "photo"),
        (("--image_size", 32), "fast"),
        (("--image_size", 32, "--recipe", "photo"), "photo"),
        (("--MOD",), "photo"),
        (("--recipe", "fast"), "fast"),
        (("--dataset", "shoes"), "fast"),
        (("--dataset", "shoes", "--recipe", "photo"), "photo"),
    ],
)
def test_when_it_is_the_default(cli, photos, backbone, offline, words, recipe):
    plain = ["--mode", "train", "--dataset", photos, "--run_dir", "run", "--eval_every", 0, "--stop_at", 1]
    small = ["--image_size", 64, "--set", "model.base_width=2", "log.plots=false"]
    said = cli(*plain, *small, *(["--backbone", backbone] if recipe == "photo" else []), *words).out
    assert lock()["train"]["recipe"] == recipe
    assert ("Using the recipe fast" in said) == (recipe == "fast" and "--recipe" not in words)
    assert Path("run/backbone.safetensors").exists() == (recipe == "photo")


@pytest.mark.parametrize(("subjects", "style"), [(True, 4), (False, 1.5)])
def test_styles_weigh_less_where_they_could_tint_the_background(cli, photos, backbone, subjects, style):
    cli(*tiny_photo(photos, "run", backbone, "--steps", 1, "--set", f"model.subjects={subjects}"))
    assert (lock()["model"]["subjects"], lock()["loss"]["style"]) == (subjects, style)


@pytest.mark.parametrize(("shade", "near"), [(125, True), (235, False)])
def test_domains_far_apart_in_colour_have_no_subjects(cli, backbone, shade, near):
    draw_photos(Path("data"), {"dark": (120,) * 3, "pale": (shade,) * 3})
    words = ["--image_size", 64, "--steps", 1, "--eval_every", 0, "--backbone", backbone]
    said = cli("--mode", "train", "--dataset", "data", "--run_dir", "run", *words).out
    assert ("the whole frame" in said) != near
    assert lock()["model"]["subjects"] == near
    assert (lock()["model"]["palettes"], lock()["loss"]["style"]) == ((False, 4) if near else (True, 0))


def test_a_run_or_a_starting_model_keeps_its_recipe(cli, refused, photos, backbone, finished, offline):
    plain = ["--mode", "train", "--dataset", photos, "--eval_every", 0, "--stop_at", 2]
    cli(*tiny(photos, "old", "--image_size", 64, "--recipe", "stargan2", "--eval_every", 0, "--stop_at", 1))
    starts = {"old": "stargan2", "old/model.safetensors": "stargan2", finished / "model.safetensors": "photo"}
    for number, (start, recipe) in enumerate(starts.items()):
        cli(*plain, "--run_dir", number, "--pretrained_model", start)
        assert lock(str(number))["train"]["recipe"] == recipe
    assert "Training: stargan2" in cli(*plain, "--run_dir", "old").out
    assert "cannot change" in refused(*plain, "--run_dir", "old", "--recipe", "photo", "--allow_changes")
    assert "cannot change" in refused(*plain, "--pretrained_model", finished, "--recipe", "fast")


@pytest.mark.parametrize(
    ("words", "cause", "remedy"),
    [
        (("--recipe", "photo", "--image_size", 16), "32 px", "--recipe fast"),
        (("--set", "loss.r1=5"), "loss.r1", "--recipe fast"),
        (("--set", "train.augment=0"), "train.augment", "--recipe fast"),
        (("--set", "model.style_dim=4"), "model.style_dim", "--recipe fast"),
        (("--recipe", "photo", "--set", "model.max_width=8"), "model.max_width", "--recipe fast"),
        (("--recipe", "fast"), "model.subjects", "--recipe photo"),
        (("--set", "loss.contrast=1"), "loss.contrast", "attributes"),
    ],
)
def test_what_a_recipe_lacks_is_refused(refused, photos, backbone, words, cause, remedy):
    message = refused(*tiny_photo(photos, "run", backbone, *words))
    assert cause in message
    assert remedy in message
    assert not Path("run").exists()


def test_a_lock_may_name_any_key_but_a_flag_beside_it_may_not(refused, finished):
    words = ["--mode", "train", "--config", finished / "config-lock.yaml", "--run_dir", "run"]
    assert "no use for loss.r1." in refused(*words, "--set", "loss.r1=1")


def test_the_example_in_the_help_and_a_version_of_ones_own_keep_the_recipe(cli, photos, backbone):
    example = re.search(r"such as (\w+\.\w+=\S+)", base_parser().format_help())[1]
    Path("mine.yaml").write_text("version: 1\ntrain: {seed: 3}")
    cli(*tiny_photo(photos, "run", backbone, "--config", "mine.yaml", "--set", example, "--stop_at", 1))
    assert lock()["train"]["recipe"] == "photo"


def test_without_a_network_the_run_names_both_ways_out(photos):
    """The Hub's own client, aimed at a port on loopback where nothing listens."""
    nowhere = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_CACHE": str(Path("empty").resolve())}
    hasty = patched("import time\ntime.sleep = lambda _: None")  # the client rests between its tries
    command = [*launch("alone", 1, hasty), *tiny_photo(photos, "run", None)]
    message = run_process(command, status=2, env=os.environ | nowhere).err
    assert "--backbone" in message
    assert "--recipe fast" in message
    assert not Path("run").exists()


@pytest.mark.parametrize("content", [None, b"", b"<html>Sign in</html>", "a model"])
def test_a_file_that_is_no_backbone_is_named(refused, photos, trained, content):
    if content is not None:
        Path("b.safetensors").write_bytes(
            (trained / "model.safetensors").read_bytes() if content == "a model" else content
        )
    assert "b.safetensors" in refused(*tiny_photo(photos, "run", "b.safetensors"))
    assert not Path("run").exists()


def test_a_resume_needs_no_backbone_and_gives_the_same_bits(cli, photos, backbone, finished, offline):
    cli(*tiny_photo(photos, "run", shutil.copy(backbone, "mine"), "--lr", 0.02, "--stop_at", 2))
    os.remove("mine")
    cli(*tiny_photo(photos, "run", None))
    assert largest_difference(last_state("run"), last_state(finished)) == 0
    assert [name for name in last_state("run") if name.endswith("stem.0.weight")] == [
        "generator.backbone.stem.0.weight"
    ]
    assert torch.equal(
        last_state("run")["generator.backbone.stem.0.weight"], load_file(backbone)["stem.0.weight"]
    )


def test_the_lock_repeats_a_run_with_no_other_backbone(cli, refused, finished):
    words = [
        "--mode",
        "train",
        "--config",
        finished / "config-lock.yaml",
        "--run_dir",
        "run",
        "--eval_every",
        0,
    ]
    assert "not the one" in refused(*words, "--backbone", write_backbone("other", seed=1))
    cli(*words, "--backbone", "other", "--run_dir", "new", "--set", "train.backbone_checksum=null")
    assert lock("new")["train"]["backbone_checksum"] not in (
        None,
        lock(finished)["train"]["backbone_checksum"],
    )
    assert not cli(*words, "--backbone", finished / "backbone.safetensors", "--log_every", 1).err
    assert largest_difference(last_state("run"), last_state(finished)) == 0


def test_a_new_domain_leaves_the_styles_of_the_old_ones(cli, own_photos, finished):
    draw_photos(own_photos, {"amber": (250, 180, 0)})
    cli(*tiny_photo(own_photos, "run", None, "--pretrained_model", finished, "--steps", 1))
    old, new = (ganshift.load(each).styles("red")[0].vector for each in (finished, "run"))
    assert torch.allclose(old, new, atol=1e-4)


def test_names_given_kept_or_dropped_in_a_warm_start_keep_what_was_learnt(cli, backbone):
    data = draw_photos(Path("d"), {"trainA": (200, 0, 0), "trainB": (0, 0, 200)})
    cli(*tiny_photo(data, "first", backbone, "--steps", 1))
    for run, start, words, names in (
        ("named", "first", ("--names", "red,blue"), ["red", "blue"]),
        ("tuned", "named", (), ["red", "blue"]),
        ("lettered", "named", ("--set", "data.names=null"), ["A", "B"]),
    ):
        said = cli(*tiny_photo(data, run, None, "--pretrained_model", start, "--steps", 1, *words)).out
        assert "anew" not in said
        assert list(ganshift.load(run).groups["domain"]) == names
        assert torch.equal(last_state(run)["mapping.means"], last_state("first")["mapping.means"])


def test_a_third_letter_keeps_the_first_two_but_finds_their_subjects_anew(cli, backbone):
    data = draw_photos(Path("d"), {"trainA": (200, 0, 0), "trainB": (0, 0, 200)})
    cli(*tiny_photo(data, "first", backbone, "--steps", 1))
    draw_photos(data, {"trainC": (0, 200, 0)})
    old, probes = last_state("first"), "style_encoder.localiser.weight"
    for run, names in (("named", ("--names", "red,blue,green")), ("lettered", ())):
        cli(*tiny_photo(data, run, None, "--pretrained_model", "first", "--steps", 1, *names))
        assert torch.equal(last_state(run)["mapping.means"][:2], old["mapping.means"])
        assert not torch.equal(last_state(run)[probes][:2], old[probes])


def test_a_backbone_for_a_run_of_another_recipe_names_the_way_to_use_it(cli, refused, photos, backbone):
    cli(*tiny(photos, "run", "--stop_at", 1, "--eval_every", 0))
    assert "--restart" in refused(*tiny(photos, "run", "--eval_every", 0, "--backbone", backbone))


def test_a_lock_or_a_model_takes_no_other_recipe_or_backbone(refused, photos, finished, trained):
    for run, recipe in ((finished, "fast"), (trained, "photo")):
        words = ["--config", run / "config-lock.yaml", "--recipe", recipe, "--run_dir", "run"]
        assert "cannot change" in refused("--mode", "train", *words)
    other = write_backbone("other", seed=1)
    assert "is another" in refused(*tiny_photo(photos, "run", other, "--pretrained_model", finished))


def test_restore_only_takes_the_named_networks(cli, photos, finished):
    words = [
        "--pretrained_model",
        finished,
        "--restore_only",
        "generator,mapping",
        "--lr",
        1e-30,
        "--steps",
        1,
    ]
    cli(*tiny_photo(photos, "run", None, *words))
    old, new = last_state(finished), last_state("run")
    assert torch.allclose(old["generator.to_output.weight"], new["raw.generator.to_output.weight"])
    kernel = "raw.discriminator.levels.0.layers.0.weight"
    assert not torch.allclose(old[kernel], new[kernel])


@pytest.mark.parametrize("words", [(), ("--image_size", "80x96", "--set", "data.channels=1")])
def test_onnx_gives_the_same_pixels(cli, photos, backbone, words):
    need_module("onnxruntime")
    from onnxruntime import InferenceSession

    cli(*tiny_photo(photos, "run", backbone, "--lr", 0.02, *words))
    assert "multiples of 32" in cli("--mode", "export", "--run_dir", "run").out
    model, code = ganshift.load("run"), torch.randn(1, 16, generator=torch.Generator().manual_seed(0))
    shape = (1, 1 if words else 3, 160, 192)
    image = torch.randint(256, shape, generator=torch.Generator().manual_seed(1)) / 127.5 - 1
    (style,) = InferenceSession("run/export/mapping.onnx").run(None, {"code": code.numpy(), "label": [[2]]})
    (found,) = InferenceSession("run/export/generator.onnx").run(
        None, {"image": image.numpy(), "style": style}
    )
    expected = model.translate(image[0], style=model.styles("red", codes=code)[0], native=True)
    assert abs(found[0] - expected.numpy()).max() * 127.5 < 0.51  # the API gives whole grey levels


def test_the_other_modes_take_it(cli, photos, backbone, finished):
    assert "frozen ConvNeXt" in cli(*tiny_photo(photos, "dry", backbone), "--mode", "pass").out
    cli("--mode", "test", "--pretrained_model", finished, "--out", "out")
    assert pixels("out/reference.png").std() > 0
    cli("--mode", "eval", "--pretrained_model", finished, "--out", "out", "--set", "eval.styles=2")
    assert Path("out/scores.json").exists()
