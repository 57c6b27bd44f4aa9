"""What a user gets with no flags: the typical style, no result lost, and no input misread."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ganshift
from ganshift.inference.job import Job
from ganshift.storage import results
from tests.inference.test_ways_in import assert_same, demo, noise
from tests.support import CHECKOUT, MAIN, lock, pixels, run_process

STORED = CHECKOUT / "tests/stored"


def first_target(model):
    group, values = next(iter(model.groups.items()))
    return f"{group}={values[-1]}"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", [8, 15], ids=["domains", "attributes"])
def test_the_typical_style_of_photo_is_at_code_zero(version):
    model = ganshift.load(STORED / f"version-{version}")
    target = first_target(model)
    (typical,), (at_zero,) = model.styles(target), model.styles(target, codes=torch.zeros(1, 16))
    assert typical.vector.allclose(at_zero.vector, atol=1e-6)
    assert not typical.vector.allclose(model.styles(target, seed=0)[0].vector, atol=1e-3)


@pytest.mark.parametrize("version", [1, 2, 5], ids=["deep mapping", "masks", "linear mapping"])
def test_the_typical_style_of_other_models_is_the_mean(version):
    model = ganshift.load(STORED / f"version-{version}")
    target, codes = first_target(model), torch.randn(8000, 16, generator=torch.Generator().manual_seed(1))
    vectors = torch.stack([each.vector for each in model.styles(target, codes=codes)])
    (typical,) = model.styles(target)
    assert (typical.vector - vectors.mean(0)).norm() < 0.05 * vectors.std(0).norm()


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.tif"], ids=["still", "animation", "stack"])
def test_demo_is_random_only_when_asked(cli, trained, name):
    first, second = (Image.open(noise(f"{seed}.png", seed=seed)).quantize().convert("RGB") for seed in (0, 1))
    first.save(name, **({} if name == "a.png" else {"save_all": True, "append_images": [second]}))
    Path("seeded.yaml").write_text("train:\n  seed: 0\n")
    assert lock(trained)["train"]["seed"] == 0

    def made(*words):
        cli(*demo(trained, name, "--target", "red", *words))
        return Image.open(f"out/red/{name}").convert("RGB").tobytes()

    typical, random = made(), made("--seed", 0)
    assert typical != random
    assert made("--config", shutil.copy(trained / "config-lock.yaml", "renamed.yaml")) == typical
    assert made("--samples", 1) == made("--config", "seeded.yaml") == random
    if name == "a.png":
        model = ganshift.load(trained)
        assert model.translate(name, "red", seed=None).tobytes() == typical
        assert model.translate(name, style=model.styles("red")[0]).tobytes() == typical
        assert model.translate(name, "red", seed=0).tobytes() == random
        assert model.translate(name, style=model.styles("red", 1)[0]).tobytes() == random


@pytest.mark.parametrize(
    ("suffix", "more"),
    [(".jpg", []), (".gif", []), (".jpg", ["--glide", "--samples", 2]), (".jpg", ["--out", "out/one.png"])],
    ids=["still", "animation", "glide", "one file"],
)
def test_the_result_of_another_input_is_not_replaced(cli, refused, trained, suffix, more):
    def words(day):
        return demo(trained, f"{day}/IMG_1{suffix}", "--target", "red", *more)

    noise(f"day1/IMG_1{suffix}", seed=1), noise(f"day2/IMG_1{suffix}", seed=2)
    cli(*words("day1"))
    first = contents("out")
    assert "--overwrite" in refused(*words("day2"))
    assert contents("out") == first
    noise(f"day1/IMG_1{suffix}", seed=3)
    cli(*words("day1"))
    assert contents("out") != first
    Path("day1").rename("moved")
    cli(*words("moved"))
    cli(*words("day2"), "--overwrite")
    assert "--overwrite" in refused(*words("moved"))


def test_a_folder_with_one_name_in_the_way_writes_nothing(cli, refused, trained):
    for seed, name in enumerate(["day1/b.tif", "day2/a.tif", "day2/b.tif"]):
        page = Image.open(noise(name, seed=seed)).copy()
        page.save(name, save_all=True, append_images=[page])
    cli(*demo(trained, "day1"))
    first = contents("out")
    assert "b.tif" in refused(*demo(trained, "day2"))
    assert contents("out") == first


@pytest.mark.parametrize("out", ["out", "one.png"])
def test_of_two_models_that_start_together_one_is_refused(cli, trained, monkeypatch, out):
    run, rivals = Job.run, []
    words = ["--rgb_demo", noise("a.png"), "--target", "red", "--out", out, "--overwrite"]

    def with_a_rival(*arguments, **named):
        command = [*MAIN, "--mode", "demo", "--pretrained_model", STORED / "version-5", *words]
        rivals.append(run_process(command, status=2))
        return run(*arguments, **named)

    monkeypatch.setattr(Job, "run", with_a_rival)
    cli("--mode", "demo", "--pretrained_model", trained, *words)
    assert "is writing" in rivals[0].err
    assert not list(Path().rglob("*.lock"))


def test_commands_of_one_model_take_turns(tmp_path, monkeypatch):
    rival = results.FileLock(tmp_path / ".ganshift-demo.lock", thread_local=False)
    rival.acquire()
    (tmp_path / ".ganshift-demo.json").write_text('{"model": "a"}')
    monkeypatch.setattr(results.log, "info", lambda _: rival.release())
    with results.holding_claims():
        results.claim_results(tmp_path, "demo", {"model": "a"}, [], overwrite=False)
        assert not rival.is_locked


def test_demo_refuses_a_size_that_it_would_not_use(cli, refused, trained):
    words = demo(trained, noise("a.png"), "--target", "red")
    for size in (["--image_size", 256], ["--load_size", 256], ["--set", "data.image_size=256"]):
        assert "--work_size" in refused(*words, *size)
    assert not Path("out").exists()
    Path("data.yaml").write_text("data:\n  image_size: 256\n")
    for harmless in (["--config", "data.yaml"], ["--config", trained / "config-lock.yaml"]):
        assert not cli(*words, *harmless).err
    assert not cli(*words, "--image_size", 16).err


@pytest.mark.parametrize(
    "words", ["--steps 5", "--batch_size 2", "--TRAIN_MASK", "--lpips", "--port 8000", "--set loss.r1=5"]
)
def test_no_flag_is_ignored_in_silence(cli, trained, words):
    said = cli(*demo(trained, noise("a.png"), "--target", "red", *words.split())).err
    assert "has no effect" in said


@pytest.mark.parametrize("size", [(16, 16), (21, 30)])
def test_a_float_tensor_has_the_range_that_is_said(trained, size):
    model, path = ganshift.load(trained), noise("a.png", size)
    unit = torch.from_numpy(pixels(path)).permute(2, 0, 1) / 255
    for call in (
        lambda: model.translate(unit, "red"),
        lambda: model.translate(unit[None], "red"),
        lambda: model.translate(path, "red", unit),
        lambda: model.styles("red", reference={"domain": unit}),
        lambda: model.translate(2 * unit - 1, "red", value_range=(0, 1)),
        lambda: model.translate((unit - 0.45) / 0.225, "red"),
        lambda: model.translate(unit, "red", value_range=(1, 0)),
        lambda: model.translate(unit, "red", value_range=1),
    ):
        with pytest.raises(ganshift.UserError, match="value_range"):
            call()
    expected = model.translate(path, "red", path)
    for low, high in ((0, 1), (-1, 1), (0, 255)):
        given = low + (high - low) * unit
        result = model.translate(given, "red", given, value_range=(low, high))
        assert_same(255 * (result.permute(1, 2, 0) - low) / (high - low), expected)
    bright, _ = model.translate(torch.stack([unit, -unit]), "red")  # a batch has one range
    assert bright.clamp(-1, 1).allclose(model.translate(unit, "red", value_range=(-1, 1)), atol=1e-5)


def test_gradients_are_not_cut_in_silence(trained):
    model, plain = ganshift.load(trained), torch.linspace(-1, 1, 768).view(3, 16, 16)
    tracked = plain.clone().requires_grad_()
    for call in (
        lambda: model.translate(tracked, "red"),
        lambda: model.translate(plain, "red", tracked),
        lambda: model.styles("red", codes=torch.zeros(1, 16, requires_grad=True)),
    ):
        with pytest.raises(ganshift.UserError, match="detach"):
            call()
    with torch.no_grad():
        assert model.translate(tracked, "red").equal(model.translate(plain, "red"))


def test_arguments_of_the_wrong_type_are_explained(trained):
    model, image = ganshift.load(trained), np.zeros((8, 8, 3), np.uint8)
    (style,) = model.styles("red")
    for call, message in (
        (lambda: model.translate(image, style=style.vector), "one of the list"),
        (lambda: model.translate(image, style=style, seed=1), "either"),
        (lambda: model.translate(image, "red", seed=0.5), "seed"),
        (lambda: model.translate(image, "red", strength=None), "strength"),
        (lambda: model.styles("red", 0), "count"),
        (lambda: model.styles("red", codes="zero"), "codes"),
    ):
        with pytest.raises(ganshift.UserError, match=message):
            call()
