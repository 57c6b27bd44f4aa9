"""Results at the input's size: its detail, the working size, and strength."""

import shutil

import matplotlib.cbook
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import ganshift
from ganshift.inference import detail
from ganshift.inference.detail import full_size
from ganshift.inference.draft import Draft
from ganshift.inference.rescaling import working_size
from ganshift.inference.translator import Translator
from ganshift.media.images import opaque, resize
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from tests.support import CHECKOUT, pixels

SMALL = (75, 64)
MODELS = [CHECKOUT / f"tests/stored/version-{number}/model.safetensors" for number in (1, 2, 8)]


@pytest.fixture(scope="module")
def photo():
    return Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg")).convert("RGB")


def values(picture):
    return np.asarray(picture).astype(float)


def detail_of(picture):
    return values(picture) - values(resize(resize(picture, SMALL), picture.size[::-1]))


def through(change, picture, **how):
    small = resize(picture, SMALL)
    return full_size(Draft(small, change(small)), picture, "RGB", **{"detail": True} | how)


def first_target(model):
    return {name: choices[-1] for name, choices in model.groups.items()}


def repainted(small):
    strokes = 12 * np.sin(np.arange(small.width) * 1.3)[:, None]
    return Image.fromarray(
        (values(small) * (0.8, 0.7, 0.6) + (20, 40, 70) + strokes).clip(0, 255).astype(np.uint8)
    )


def test_a_change_of_colour_and_texture_keeps_the_detail(photo):
    result = through(repainted, photo)
    found, own = detail_of(result), detail_of(photo)
    assert 0.7 < found.std() / own.std() < 1.3
    assert np.corrcoef(found.ravel(), own.ravel())[0, 1] > 0.9
    assert abs(values(resize(result, SMALL)) - values(repainted(resize(photo, SMALL)))).mean() < 4


def test_no_change_gives_the_input_and_inverted_contrast_its_negative(photo):
    assert np.array_equal(through(lambda small: small, photo), photo)
    error = abs(values(through(ImageOps.invert, photo)) - values(ImageOps.invert(photo)))
    assert error[abs(detail_of(photo)) > 20].mean() < 2


def test_an_erased_object_leaves_no_outline():
    picture = Image.new("RGB", (512, 600), (90, 140, 70))
    for box in ((60, 100, 200, 300), (320, 100, 460, 300)):
        ImageDraw.Draw(picture).ellipse(box, (200, 180, 150), "black", 3)

    def erased(small):
        return Image.fromarray(np.where(np.arange(64)[:, None] < 32, np.uint8([90, 140, 70]), small))

    result = values(through(erased, picture))
    assert abs(result[:, :240] - (90, 140, 70)).max() <= 2
    assert abs(result - values(picture))[:, 280:].max() <= 2


def test_another_picture_shows_no_ghost_of_the_source(photo):
    result = through(lambda small: small.transpose(Image.Transpose.ROTATE_180), photo)
    assert abs(np.corrcoef(detail_of(result).ravel(), detail_of(photo).ravel())[0, 1]) < 0.15


def test_bands_leave_no_trace(photo, monkeypatch):
    whole = values(through(repainted, photo))
    monkeypatch.setattr(detail, "PIXELS_AT_ONCE", 37 * photo.width)
    assert abs(values(through(repainted, photo)) - whole).max() <= 1


def test_detail_off_only_enlarges(cli, trained, photo):
    photo.save("a.png")
    model = ganshift.load(trained)
    plain = resize(model.translate(resize(photo, (19, 16)), "red"), photo.size[::-1])
    words = ["--mode", "demo", "--pretrained_model", trained, "--rgb_demo", "a.png", "--target", "red"]
    cli(*words, "--out", "out", "--detail", "off")
    assert np.array_equal(pixels("out/red/a.png"), plain)
    assert np.array_equal(model.translate(photo, "red", detail=False), plain)
    assert "Wrote 1 file(s)" in cli(*words, "--out", "out").out
    assert np.array_equal(pixels("out/red/a.png"), model.translate(photo, "red"))
    assert not np.array_equal(pixels("out/red/a.png"), plain)


@pytest.mark.parametrize(
    ("size", "scale", "expected"),
    [
        ((3000, 4000), None, (128, 171)),
        ((3000, 4000), 300, (300, 400)),
        ((40, 30), 300, (400, 300)),
        ((3000, 4000), "native", (3000, 4000)),
        ((100, 6400), None, (64, 4096)),
    ],
)
def test_the_working_size(size, scale, expected):
    assert working_size(size, (128, 128), scale) == expected


def test_work_size_is_what_the_networks_see(cli, refused, trained, photo):
    photo.save("a.png")
    words = ["--mode", "demo", "--pretrained_model", trained, "--rgb_demo", "a.png", "--target", "red"]
    cli(*words, "--out", "out", "--work_size", 64, "--detail", "off")
    expected = ganshift.load(trained).translate(resize(photo, SMALL), "red", native=True)
    assert np.array_equal(pixels("out/red/a.png"), resize(expected, photo.size[::-1]))
    assert "Drop one" in refused(*words, "--work_size", 64, "--native")
    assert "shorter side" in refused(*words, "--work_size", 0)
    assert "lower --work_size" in refused(*words, "--out", "out", "--work_size", 20_000)


@pytest.mark.parametrize("path", MODELS, ids=["domains", "masks", "photo"])
@pytest.mark.parametrize("sharp", [True, False])
def test_strength_leads_evenly_from_the_input_to_the_result(path, sharp, photo):
    model, picture = ganshift.load(shutil.copy(path, ".")), photo.resize((90, 100))
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    none, half, full = (
        values(model.translate(picture, first_target(model), strength=each, detail=sharp))
        for each in (0, 0.5, 1)
    )
    assert np.array_equal(none, picture)
    assert abs(full - none).mean() > 1
    assert abs(half - (none + full) / 2).max() <= 1


def test_soft_transparency_keeps_its_colours(trained, photo):
    translator, picture = Translator(load_model(trained).networks, Hardware()), photo.copy()
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    small = resize(opaque(picture), SMALL)
    assert np.array_equal(translator.finish(Draft(small, small), picture).picture, picture)


def test_strength_fades_floats_too(trained):
    model, image = ganshift.load(trained), torch.linspace(-1, 1, 3 * 16 * 16).view(3, 16, 16)
    none, half, full = (model.translate(image, "red", strength=each) for each in (0, 0.5, 1))
    assert torch.allclose(none, image, atol=1e-6)
    assert torch.allclose(half, (image + full) / 2, atol=1e-6)
