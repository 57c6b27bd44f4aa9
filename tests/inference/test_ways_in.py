"""The command line, the API, ONNX and the page give the same pixels."""

import os
import re
import shutil
import signal
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import ganshift
from ganshift.inference import applier
from ganshift.main import main
from ganshift.runtime.spawn import free_port
from tests.support import COLOURS, MAIN, draw_photos, need_module, need_program, pixels, run_process, tiny
from tests.workers import background, launch, listening, wait_until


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
    model, array, expected = (
        ganshift.load(trained),
        pixels(paths[3]).astype(np.uint8),
        pixels("out/red/3__1.png"),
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
    ):
        with pytest.raises(ganshift.UserError, match=message):
            call()


def test_strength_runs_from_the_own_style_to_the_targets(cli, trained):
    model, path = ganshift.load(trained), noise("a.png")
    (own,), (red,) = model.styles("blue", reference=path), model.styles("red")
    for strength in (0, 0.25):
        cli(*demo(trained, path, "--target", "red", "--rgb_label", "blue", "--strength", strength))
        between = type(own)(red.target, (1 - strength) * own.vector + strength * red.vector, "")
        assert_same(model.translate(path, style=between), pixels("out/red/a.png"))


def test_native_runs_at_full_resolution_up_to_a_limit(cli, refused, trained, monkeypatch):
    words = demo(trained, noise("a.png", (61, 80)), "--target", "red")
    cli(*words)
    soft = pixels("out/red/a.png")
    cli(*words, "--native")
    assert np.diff(pixels("out/red/a.png"), axis=0).std() > 2 * np.diff(soft, axis=0).std()
    monkeypatch.setattr(applier, "NATIVE_NUMBERS", 4000)
    assert "up to 1,000 pixels" in refused(*words, "--native")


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


def test_the_page_goes_from_upload_to_download(cli, tmp_path):
    need_module("gradio"), need_module("playwright")
    from playwright.sync_api import expect, sync_playwright

    markup = "<img src=x onerror=alert(1)>"
    domains = {"blue": COLOURS["blue"], markup: COLOURS["red"]}
    assert main(tiny(draw_photos(Path("d"), domains), "run", "--steps", 1)) == 0
    cli(*demo("run", noise("a.png", (30, 40)), "--target", "blue", "--samples", 2))
    port, asked = free_port(), []
    address = f"http://127.0.0.1:{port}"
    with (
        background([*MAIN, "--mode", "demo", "--run_dir", "run", "--web", "--port", port]) as server,
        sync_playwright() as driver,
    ):
        wait_until(lambda: listening(port) or server.poll() is not None)
        browser = driver.chromium.launch(
            executable_path=need_program("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.route(
            "**/*",
            lambda route: (
                route.continue_()
                if route.request.url.startswith(address)
                else (asked.append(route.request.url), route.abort())
            ),
        )
        page.goto(address)
        page.locator("#picture input[type=file]").set_input_files("a.png")
        page.locator("#picture img").wait_for()
        page.get_by_label("domain").click()
        assert page.get_by_role("option").all_inner_texts()[0].strip().endswith(markup)
        page.get_by_role("option", name="blue").click()
        shown = "none"
        for button, number in (("Translate", 1), ("New style", 2)):
            page.get_by_role("button", name=button).click()
            expect(page.locator("#result img")).not_to_have_attribute("src", shown, timeout=120_000)
            shown = page.locator("#result img").get_attribute("src")
            with page.expect_download() as download:
                page.locator("#result").get_by_label("Download").click()
            assert_same(
                pixels(shutil.copy(download.value.path(), "got.png")), pixels(f"out/blue/a__{number}.png")
            )
        assert not page.locator("img[src=x]").count()
        browser.close()

        assert not asked
        assert {each.laddr.ip for each in server.net_connections() if each.status == psutil.CONN_LISTEN} == {
            "127.0.0.1"
        }
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="403"):
            direct.open(f"{address}/gradio_api/file={tmp_path / 'a.png'}")
        assert re.search(r'"max_file_size": ?52428800', direct.open(f"{address}/config").read().decode())
        os.kill(server.pid, signal.SIGINT)
        assert server.wait(60) == 130
