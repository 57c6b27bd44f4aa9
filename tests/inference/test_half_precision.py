"""A CPU stands in for the GPU: it has float16 too, only slowly."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from ganshift.inference.pipeline import Pipeline
from ganshift.inference.tiles import Tiling
from ganshift.inference.translator import HalfPrecision, Translator
from ganshift.models.networks import Output
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from tests.support import pixels
from tests.tiny_backbone import tiny_photo


def precisions(errors):
    """Those that each batch ran in, where half precision is off by these numbers of 255."""
    half, used = HalfPrecision(Hardware()), []

    def draw(hardware):
        used[-1].append(hardware.precision)
        return Output(torch.tensor([error / 127.5 if hardware.precision == "fp16" else 0]))

    for error in errors:  # noqa: B007
        used.append([])
        assert abs(half.run(draw)[0]) <= 1 / 127.5
    return used


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ((0.9, 0.9), [["fp16", "fp32"], ["fp16"]]),
        ((1.2, 0), [["fp16", "fp32"], ["fp32"]]),
        ((0, float("nan"), 0), [["fp16", "fp32"], ["fp16", "fp32"], ["fp32"]]),
    ],
)
def test_half_precision_is_kept_only_while_it_agrees(errors, expected):
    assert precisions(errors) == expected


def test_demo_stays_within_one_of_255(cli, backbone, photos, monkeypatch):
    cli(*tiny_photo(photos, "run", backbone, "--steps", 1))
    words = (
        "--mode",
        "demo",
        "--run_dir",
        "run",
        "--rgb_demo",
        photos / "red",
        "--native",
        "--direction",
        "red:blue",
    )
    words += "--samples", 2
    cli(*words, "--out", "exact")
    monkeypatch.setattr(Hardware, "has_tensor_cores", True)
    assert "Half precision" not in cli(*words, "--out", "half").out
    results = (each.relative_to("half") for each in Path("half/blue").iterdir())
    assert max(abs(pixels("half" / each) - pixels("exact" / each)).max() for each in results) == 1


def test_tiles_stay_in_single_precision(trained, monkeypatch):
    monkeypatch.setattr(Hardware, "has_tensor_cores", True)
    monkeypatch.setattr(Tiling, "of", lambda _: Tiling(100, 32, 8))
    translator = Translator(load_model(trained).networks, Hardware())
    pipeline, image = Pipeline(translator, work_size="native"), torch.linspace(-1, 1, 6912).view(1, 3, 48, 48)
    vectors = translator.random_style({0: 0}, 0, 1).vector[None]
    exact = pipeline(image, vectors)
    translator.try_half_precision()
    assert pipeline(image, vectors).equal(exact)


def test_a_video_keeps_half_precision_where_only_a_few_pixels_differ(trained, monkeypatch):
    monkeypatch.setattr(Hardware, "has_tensor_cores", True)
    translator, used = Translator(load_model(trained).networks, Hardware()), []
    translator.try_half_precision()

    def decode(content, vector):
        used.append("fp16" if torch.is_autocast_enabled("cpu") else "fp32")
        image = torch.zeros(1, 1, 32, 32)
        image[..., 0, 0] = 0.1 * (used[-1] == "fp16")
        return Output(image)

    monkeypatch.setattr(translator.networks.generator, "decode", decode)
    for each in (translator.for_video(), translator):
        list(each.translate(torch.zeros(1, translator.arch.channels, 32, 32), [torch.zeros(1, 1)] * 2))
    assert used == ["fp16", "fp32", "fp16", "fp16", "fp32", "fp32"]


def test_a_gpu_translates_without_tf32_and_leaves_it_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(Hardware, "autocast", lambda _: nullcontext())
    with Hardware(torch.device("cuda")).inference():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
