"""The command line, the API and ONNX give the same pixels."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ganshift
from tests.support import COLOURS, need_module, pixels, run_process, tiny
from tests.workers import launch


def noise(path, size=(16, 16), seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)).save(path)
    return path


def assert_same(first, second):
    assert np.abs(np.asarray(first).astype(float) - np.asarray(second)).max() <= 1


def demo(model, *words):
    return ["--mode", "demo", "--pretrained_model", model, "--out", "out", "--rgb_demo", *words]


@pytest.mark.parametrize("size", [(16, 16), (37, 50)])
def test_the_api_takes_every_form_and_equals_a_batch_of_the_command_line(cli, trained, size):
    paths = [noise(f"in/{seed}.png", size, seed) for seed in range(5)]
    cli(*demo(trained, "in", "--target", "red", "--samples", 2))
    cli(*demo(trained, "in", "--target", "red"))
    model, array, expected = (
        ganshift.load(trained),
        pixels(paths[3]).astype(np.uint8),
        pixels("out/red/3.png"),
    )
    planes = torch.from_numpy(array).permute(2, 0, 1)
    assert model.groups == {"domain": list(COLOURS)}
    assert_same(model.translate(paths[3], target="red"), expected)
    assert_same(model.translate(Image.open(paths[3]), {"domain": "red"}), expected)
    assert_same(model.translate(array, "red"), expected)
    assert_same(255 * model.translate(array / 255, "red"), expected)
    assert_same(model.translate(planes[None], "red")[0].permute(1, 2, 0), expected)
    assert_same(
        (127.5 * model.translate(planes / 127.5 - 1, "red").clamp(-1, 1) + 127.5).permute(1, 2, 0), expected
    )
    assert_same(model.translate(array, style=model.styles("red", 2)[1]), pixels("out/red/3__2.png"))


def test_the_api_explains_mistakes(trained):
    model, image = ganshift.load(trained), np.zeros((8, 8, 3), np.uint8)
    for call, message in (
        (lambda: model.translate(image), "blue, green, red"),
        (lambda: model.translate(image + 200.0, "red"), r"floats in \[0, 1\]"),
        (lambda: model.translate(image.T, "red"), "shape"),
        (lambda: model.translate(image, style=model.styles("red")), "one of the list"),
        (lambda: model.styles(reference=image, codes=np.zeros((1, 16))), "no reference"),
        (lambda: ganshift.load(trained, device="gpu"), "cannot use the device"),
        (lambda: model.translate(image, "red", strength=2), "between 0 and 1"),
        (lambda: model.translate(image, "red", detail="off"), "True or False"),
    ):
        with pytest.raises(ganshift.UserError, match=message):
            call()


def test_native_runs_at_full_resolution(cli, trained):
    words = demo(trained, noise("a.png", (61, 80)), "--target", "red", "--detail", "off")
    cli(*words)
    soft = pixels("out/red/a.png")
    cli(*words, "--native")
    assert np.diff(pixels("out/red/a.png"), axis=0).std() > 2 * np.diff(soft, axis=0).std()


def test_a_repeated_command_does_only_what_is_missing(cli, trained):
    paths = [noise(f"in/{seed:02}.png", seed=seed) for seed in range(16)]
    words = demo(trained, "in", "--target", "red")
    run_process([*launch("nproc", 2), *words])
    Path("out/red/14.png").unlink()
    noise(paths[15], seed=99)
    assert "Wrote 2 file(s) to out; 14 were there" in cli(*words).out
    assert "Wrote 0 file(s)" in cli(*words).out
    assert "Wrote 16 file(s)" in cli(*words, "--ref_demo", paths[0]).out
    assert "Wrote 16 file(s)" in cli(*words, "--ref_demo", noise(paths[0], seed=5)).out
    cli(
        *demo(trained, paths[3], "--target", "red", "--seed", 1, "--overwrite")
    )  # as if it had been cut short
    assert "Wrote 15 file(s)" in cli(*words, "--seed", 1).out


def test_neither_inputs_nor_other_files_are_replaced(cli, refused, trained):
    words = demo(trained, Path(noise("in/a.png")).parent, "--target", "red")
    cli(*words)
    noise("in/b.png")
    own = pixels(noise("out/red/b.png", seed=1))
    assert "needs --overwrite" in cli(*words).err
    assert np.array_equal(pixels("out/red/b.png"), own)
    Path("in/link.png").symlink_to("../out/red/b.png")
    assert "links to where outputs go" in refused(*words, "--overwrite")


def test_earlier_results_are_no_inputs(cli, trained):
    words = demo(trained, Path(noise("in/a.png")).parent, "--target", "red")
    cli(*words, "--out", "in/first")
    assert "Wrote 1 file(s)" in cli(*words, "--out", "in/second").out


def run_onnx(name, **inputs):
    import onnxruntime

    return onnxruntime.InferenceSession(f"onnx/{name}.onnx").run(None, inputs)[0]


def test_onnx_gives_the_same_pixels_at_any_batch_and_size(cli, trained):
    need_module("onnxruntime")
    assert (
        "0 blue, 1 green, 2 red"
        in cli("--mode", "export", "--pretrained_model", trained, "--out", "onnx").out
    )
    paths, reference = [noise(f"in/{seed}.png", (24, 44), seed) for seed in range(3)], noise("reference.png")
    cli(*demo(trained, "in", "--target", "red", "--ref_demo", reference, "--native"))
    images, references = (
        (np.stack(list(map(pixels, each))).transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)
        for each in (paths, [reference] * 3)
    )
    style = run_onnx("style_encoder", image=references, label=np.full((3, 1), 2))
    for path, found in zip(paths, run_onnx("generator", image=images, style=style), strict=True):
        assert_same(
            127.5 * found.clip(-1, 1).transpose(1, 2, 0) + 127.5, pixels(f"out/red/{Path(path).name}")
        )


@pytest.mark.parametrize("flags", ["--FAN --SPLIT_STYLE", "--TRAIN_MASK --MOD"])
def test_every_variant_exports_and_can_keep_a_group(cli, drawn, flags):
    need_module("onnxruntime")
    cli(*tiny(drawn, "run", *flags.split(), "--steps", 1, "--eval_every", 0))
    cli("--mode", "export", "--run_dir", "run", "--out", "onnx")
    codes = torch.ones(1, 16)
    (expected,) = ganshift.load("run").styles("eyeglasses=yes", codes=codes)
    (found,) = run_onnx("mapping", code=codes.numpy(), label=np.array([[-1, 1, -1]]))
    assert np.allclose(found, expected.vector[: len(found)], atol=1e-4)
