"""Inception and LPIPS through their real libraries, with random weights."""

import json
from pathlib import Path

import pytest
import torch

from ganshift.metrics import features
from tests.support import draw_photos, need_module


@pytest.fixture
def inception():
    need_module("lpips")
    need_module("torch_fidelity")
    from torch_fidelity import feature_extractor_inceptionv3

    return feature_extractor_inceptionv3


def random_weights(network):
    torch.manual_seed(0)
    state = network.state_dict()
    return {
        name: torch.nn.init.kaiming_normal_(each) if each.ndim == 4 else each for name, each in state.items()
    }


@pytest.fixture
def downloads(inception, monkeypatch, tmp_path):
    """Puts random weights where the libraries keep their downloads."""
    import torchvision

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    folder = tmp_path / "hub/checkpoints"
    folder.mkdir(parents=True)
    with monkeypatch.context() as unloaded:
        unloaded.setattr(inception, "load_state_dict_from_url", lambda *_, **__: {})
        unloaded.setattr(torch.nn.Module, "load_state_dict", lambda *_, **__: None)
        network = inception.FeatureExtractorInceptionV3("random", ["2048"])
    torch.save(random_weights(network), folder / Path(inception.URL_INCEPTION_V3).name)
    alexnet = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.url
    torch.save(random_weights(torchvision.models.alexnet()), folder / Path(alexnet).name)
    return folder / Path(inception.URL_INCEPTION_V3).name


def test_inception_features_are_the_librarys_own(downloads, inception):
    assert features.STANDARD_INCEPTION in inception.URL_INCEPTION_V3
    pixels = torch.randint(256, (2, 40, 40, 3), dtype=torch.uint8)
    extractor = features.pretrained_extractor("inception", torch.device("cpu"))
    (expected,) = inception.FeatureExtractorInceptionV3("theirs", ["2048"]).eval()(
        pixels.permute(0, 3, 1, 2).contiguous()
    )
    assert torch.allclose(extractor(pixels), expected, rtol=1e-3, atol=1e-3)
    assert torch.allclose(extractor(pixels[:1]), expected[:1], rtol=1e-3, atol=1e-3)


def test_only_the_standard_weights_earn_the_name_fid(cli, downloads, monkeypatch):
    draw_photos(Path("f"), count=8)

    def names(choice):
        cli("--EVAL", "--real", "f/red", "--fake", "f/blue", "--features", choice, "--overwrite")
        return json.loads(Path("results/scores.json").read_text())["scores"].keys()

    assert "fid" not in names(downloads)
    monkeypatch.setattr(features, "STANDARD_INCEPTION", features._sha256(downloads))
    assert "fid" in names(downloads)
    assert "does not compare with published" in Path("results/scores.json").read_text()


def test_lpips_measures_diversity(cli, downloads, trained):
    cli("--EVAL", "--pretrained_model", trained, "--lpips", "--out", "o", "--set", "eval.styles=2")
    assert json.loads(Path("o/scores.json").read_text())["latent"]["mean"]["lpips"] > 0
    pixels = torch.randint(256, (2, 40, 40, 3), dtype=torch.uint8)
    assert features.lpips_distance(torch.device("cpu"))(pixels, pixels).tolist() == [0, 0]
