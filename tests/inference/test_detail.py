"""Results at the input's size: its detail, the working size, and strength."""

import shutil
from dataclasses import replace
from functools import partial

import matplotlib.cbook
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import ganshift
from ganshift.inference import pipeline
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.scales import working_size
from ganshift.inference.sources import Source
from ganshift.inference.translator import Translation, Translator
from ganshift.media.images import opaque, pictures_of, pixels_of, resize, to_pixels, to_tensor
from ganshift.media.pixels import Colour, Picture
from ganshift.media.rasters import by_band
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


@pytest.fixture(scope="module")
def through(trained):
    """The pipeline, with a `change` of the small picture and a `flow` in place of the networks."""
    translator = Translator(load_model(trained).networks, Hardware())

    def result(change, picture, flow=None, size=SMALL, strength=1):
        way, source = Pipeline(translator, strength), Source(Picture(np.asarray(picture), Colour(3)))
        small = way.shrunk(source.picture, size)
        image = to_tensor(pixels_of(change(pictures_of(to_pixels(small))[0])), 3) if change else small
        return way.finish(Translation(small, image, flow=flow), source, {}).show()

    return result


def first_target(model):
    return {name: choices[-1] for name, choices in model.groups.items()}


def repainted(small):
    strokes = 12 * np.sin(np.arange(small.width) * 1.3)[:, None]
    return Image.fromarray(
        (values(small) * (0.8, 0.7, 0.6) + (20, 40, 70) + strokes).clip(0, 255).astype(np.uint8)
    )


def test_a_change_of_colour_and_texture_keeps_the_detail(through, photo):
    result = through(repainted, photo)
    found, own = detail_of(result), detail_of(photo)
    assert 0.7 < found.std() / own.std() < 1.3
    assert np.corrcoef(found.ravel(), own.ravel())[0, 1] > 0.9
    assert abs(values(resize(result, SMALL)) - values(repainted(resize(photo, SMALL)))).mean() < 4


def test_no_change_gives_the_input_and_inverted_contrast_its_negative(through, photo):
    assert np.array_equal(through(None, photo), photo)
    error = abs(values(through(ImageOps.invert, photo)) - values(ImageOps.invert(photo)))
    assert error[abs(detail_of(photo)) > 20].mean() < 2


def test_an_erased_object_leaves_no_outline(through):
    picture = Image.new("RGB", (512, 600), (90, 140, 70))
    for box in ((60, 100, 200, 300), (320, 100, 460, 300)):
        ImageDraw.Draw(picture).ellipse(box, (200, 180, 150), "black", 3)

    def erased(small):
        return Image.fromarray(np.where(np.arange(64)[:, None] < 32, np.uint8([90, 140, 70]), small))

    result = values(through(erased, picture))
    assert abs(result[:, :240] - (90, 140, 70)).max() <= 2
    assert abs(result - values(picture))[:, 280:].max() <= 2


def test_another_picture_shows_no_ghost_of_the_source(through, photo):
    result = through(lambda small: small.transpose(Image.Transpose.ROTATE_180), photo)
    assert abs(np.corrcoef(detail_of(result).ravel(), detail_of(photo).ravel())[0, 1]) < 0.15


@pytest.mark.parametrize("warps", [False, True])
def test_strips_leave_no_trace(through, photo, monkeypatch, warps):
    flow = torch.randn(1, 2, *SMALL, generator=torch.Generator().manual_seed(0)) if warps else None
    monkeypatch.setattr(pipeline, "STRIP_PIXELS", photo.width * photo.height)
    whole = values(through(repainted, photo, flow))
    monkeypatch.setattr(pipeline, "STRIP_PIXELS", 37 * photo.width)
    assert abs(values(through(repainted, photo, flow)) - whole).max() <= 1


def even_flow(across, size):
    return torch.tensor([across, 0.0])[None, :, None, None].expand(1, 2, *size)


@pytest.mark.parametrize(("strength", "moved"), [(1, 8), (0.5, 4), (0, 0)])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_fine_detail_moves_with_the_flow_and_strength_shortens_the_way(through, strength, moved, mode):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    result = through(None, Image.fromarray(noise).convert(mode), even_flow(2, (64, 64)), (64, 64), strength)
    assert result.mode == mode
    assert np.array_equal(np.asarray(result)[:, :200, :3], noise[:, moved : 200 + moved])


def test_the_hidden_colour_of_a_cut_out_stays_hidden(through):
    cut_out = Image.new("RGBA", (16, 12), (0, 255, 0, 0))
    cut_out.paste((255, 0, 0, 255), (0, 0, 8, 12))
    assert through(None, cut_out, even_flow(0.5, (12, 16)), (12, 16)).getpixel((7, 5)) == (255, 0, 0, 128)


@pytest.mark.parametrize("version", [1, 2, 8, 15], ids=["domains", "masks", "photo", "attributes"])
def test_a_batch_of_floats_gets_the_pixels_of_files_and_passes_gradients(version, photo):
    path = CHECKOUT / f"tests/stored/version-{version}"
    model, pictures = ganshift.load(path), [photo.resize((111, 73)), photo.rotate(90).resize((111, 73))]
    styles, translator = (
        model.styles(first_target(model), 2),
        photo_translator(load_model(path).networks, Hardware()),
    )
    images = translator.encode(torch.cat(list(map(pixels_of, pictures)))).requires_grad_()
    results = Pipeline(translator)(images, torch.stack([style.vector for style in styles]))
    for picture, style, result in zip(pictures, styles, to_pixels(results), strict=True):
        assert abs(values(model.translate(picture, style=style)) - result.numpy()).max() <= 1
    results[0].square().sum().backward()
    assert images.grad.isfinite().all()
    assert (images.grad[0].any(), images.grad[1].any()) == (True, False)


def enlarged_translation(model, picture, size):
    """By Pillow's resizing. Bytes go in, but floats come out."""
    floats = model.translate(values(resize(picture, size)) / 255, "red", native=True)
    for step in ((size[0], picture.width), picture.size[::-1]):
        floats = by_band(partial(resize, size=step), floats).clip(0, 1)
    return 255 * floats


def test_detail_off_only_enlarges(cli, trained, photo):
    photo.save("a.png")
    model = ganshift.load(trained)
    plain = enlarged_translation(model, photo, (19, 16))
    words = ["--mode", "demo", "--pretrained_model", trained, "--rgb_demo", "a.png", "--target", "red"]
    cli(*words, "--out", "out", "--detail", "off")
    assert abs(pixels("out/red/a.png") - plain).max() <= 1
    assert np.array_equal(model.translate(photo, "red", detail=False), pixels("out/red/a.png"))
    assert "Wrote 1 file(s)" in cli(*words, "--out", "out").out
    assert np.array_equal(pixels("out/red/a.png"), model.translate(photo, "red"))
    assert abs(pixels("out/red/a.png") - plain).mean() > 1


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
    assert (
        abs(pixels("out/red/a.png") - enlarged_translation(ganshift.load(trained), photo, SMALL)).max() <= 1
    )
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


def test_soft_transparency_keeps_its_colours(through, photo):
    picture = photo.copy()
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    assert np.array_equal(through(None, picture), picture)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_networks_see_a_picture_as_training_would_have_shown_it(trained, photo, channels):
    translator, picture = Translator(load_model(trained).networks, Hardware()), photo.copy()
    translator.arch = replace(translator.arch, channels=channels)
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    seen = Pipeline(translator).shrunk(Picture(np.asarray(picture), Colour(channels)), SMALL)
    errors = 127.5 * (seen - translator.encode(pixels_of(resize(opaque(picture), SMALL)))).abs()
    assert (errors > 0.01).float().mean() < 0.001


def test_strength_fades_floats_too(trained):
    model, image = ganshift.load(trained), torch.linspace(-1, 1, 3 * 16 * 16).view(3, 16, 16)
    none, half, full = (model.translate(image, "red", strength=each) for each in (0, 0.5, 1))
    assert torch.allclose(none, image, atol=1e-6)
    assert torch.allclose(half, (image + full.clamp(-1, 1)) / 2, atol=1e-6)
