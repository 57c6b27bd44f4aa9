"""`model.module(target)` and `translator.onnx`."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch.utils.data import DataLoader

import ganshift
from ganshift.inference.onnx_export import WHOLE, Exporter
from ganshift.storage.model_file import load_model
from tests.inference.test_ways_in import assert_same, demo
from tests.support import CHECKOUT, need_module, pixels, run_process

STORED = CHECKOUT / "tests/stored"
DOMAINS, ATTRIBUTES, MASKS = (STORED / f"version-{each}" for each in (8, 16, 2))
ALONE = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("onnx/translator.onnx")
for name in sys.argv[1:]:
    numpy.save(name, session.run(None, dict(numpy.load(f"{name}.npz")))[0])
assert not {"torch", "ganshift"} & sys.modules.keys()"""


def photo(size=(333, 217)):
    """Saves `a.png`, and gives it as a batch of one."""
    Image.fromarray(data.astronaut()).resize(size).save("a.png")
    return torch.from_numpy(pixels("a.png")).permute(2, 0, 1)[None] / 127.5 - 1


def as_bytes(image):
    return (127.5 * np.asarray(image).transpose(1, 2, 0) + 127.5).round()


def assert_all_ways_agree(cli, run, labels, sizes):
    """`labels` are by target. The ONNX file gets them in one batch, in a process without torch."""
    need_module("onnxruntime")
    cli("--mode", "export", "--pretrained_model", run, "--out", "onnx")
    for at, size in enumerate(sizes):
        np.savez(str(at), image=photo(size).repeat(len(labels), 1, 1, 1).numpy(), label=list(labels.values()))
    run_process([sys.executable, "-I", "-c", ALONE, *range(len(sizes))])
    model = ganshift.load(run)
    for at, size in enumerate(sizes):
        images, results = photo(size), np.load(f"{at}.npy")
        for target, found in zip(labels, results, strict=True):
            cli(*demo(run, "a.png", "--target", target, "--out", "b.png", "--overwrite"))
            expected = np.asarray(Image.open("b.png").convert("RGB"))
            assert abs(expected - pixels("a.png")).max() > 2
            assert_same(as_bytes(found), expected)
            assert_same(as_bytes(model.module(target)(images)[0]), expected)


@pytest.mark.parametrize(
    ("run", "labels"),
    [
        (DOMAINS, {"red": [2], "blue": [0]}),
        (ATTRIBUTES, {"hat=yes": [1, -1], "hat=no,eyeglasses=yes": [0, 1]}),
    ],
    ids=["domains", "attributes"],
)
def test_both_give_the_pixels_of_demo_at_any_size(cli, run, labels):
    assert_all_ways_agree(cli, run, labels, [(333, 217), (480, 640), (32, 32), (9, 20), (900, 40)])


def test_the_file_refuses_a_label_past_the_last():
    need_module("onnxruntime")
    from onnxruntime import InferenceSession

    Exporter(load_model(DOMAINS).networks).export(WHOLE, Path("a.onnx"))
    with pytest.raises(Exception, match="out of data bounds"):
        InferenceSession("a.onnx").run(None, {"image": photo((20, 10)).numpy(), "label": [[3]]})


def test_both_refuse_a_mask_model(cli):
    need_module("onnxruntime")
    with pytest.raises(ganshift.UserError, match="works through masks"):
        ganshift.load(MASKS).module("hat=yes")
    assert "works through masks" in cli("--mode", "export", "--pretrained_model", MASKS, "--out", "onnx").err
    assert {each.stem for each in Path("onnx").glob("*.onnx")} == {"generator", "mapping", "style_encoder"}


@pytest.mark.parametrize(
    ("run", "target"), [(STORED / "version-1", "red"), (DOMAINS, "red"), (ATTRIBUTES, "hat")]
)
def test_each_sample_has_its_style_and_region_and_gets_a_gradient(run, target):
    model, images = ganshift.load(run), photo((70, 50)).repeat(2, 1, 1, 1).requires_grad_()
    module, styles = model.module(target), model.styles(target, 2)
    region = torch.ones(2, 1, 50, 70)
    region[1, :, :, 35:] = 0
    results = module(images, torch.stack([each.vector for each in styles]), region)
    for result, style, part in zip(results.detach(), styles, region, strict=True):
        assert_same(as_bytes(result), model.translate("a.png", style=style, region=part))
    assert results[1, :, :, 35:].equal(images[1, :, :, 35:])
    results[0].sum().backward()
    assert images.grad[0].isfinite().all()
    assert images.grad[0].std() > 0
    assert not images.grad[1].any()
    assert not any(each.requires_grad for each in module.parameters())


def test_it_gives_the_same_pixels_wherever_it_is_put():
    model, images = ganshift.load(ATTRIBUTES), photo((70, 50))
    module = model.module("hat")
    expected = module(images)
    with torch.autocast("cpu", torch.bfloat16):
        assert module(images).equal(expected)
        assert module(images.bfloat16()).dtype == torch.bfloat16
    assert torch.nn.Sequential(module).train().half()(images).equal(expected)
    assert pickle.loads(pickle.dumps(module))(images).equal(expected)
    (loaded,) = DataLoader(images, None, num_workers=1, collate_fn=lambda image: module(image[None]))
    assert loaded.equal(expected)
    assert_same(as_bytes(module.to(torch.float64)(images.double())[0]), as_bytes(expected[0]))
    assert {each.dtype for each in module.parameters()} == {torch.float64}
    assert all(each.is_meta for each in module.to("meta").state_dict().values())
    assert model.module("hat")(images).equal(expected)


def test_a_region_of_bytes_stays_in_range():
    module, images = ganshift.load(DOMAINS).module("red"), photo((20, 10))
    assert module(images, region=torch.full((1, 10, 20), 255).byte()).equal(module(images))


def test_an_empty_batch_passes():
    assert ganshift.load(DOMAINS).module("red")(torch.zeros(0, 3, 10, 20)).shape == (0, 3, 10, 20)


def test_the_module_explains_mistakes():
    module, images = ganshift.load(DOMAINS).module("red"), photo((20, 10))
    for arguments, message in (
        ([images[0]], r"\(n, 3, height, width\)"),
        ([images.byte()], "floats"),
        ([images, torch.zeros(1, 3)], "styles must be"),
        ([images, None, torch.ones(1, 1, 20, 10)], r"region must be .* \(1, 1, 10, 20\)"),
    ):
        with pytest.raises(ganshift.UserError, match=message):
            module(*arguments)
