"""The networks of the extra `inception`, through their real libraries and with random weights."""

from pathlib import Path

import torch

from ganshift.metrics.features import lpips_distance, named_extractor
from tests.metrics.test_eval import evaluate, scores
from tests.support import need_module

CPU = torch.device("cpu")


def random_weights(network):
    torch.manual_seed(0)
    state = network.state_dict()
    return {
        name: torch.nn.init.kaiming_normal_(each) if each.ndim == 4 else each for name, each in state.items()
    }


def test_a_file_of_inception_weights_gives_torch_fidelitys_features(monkeypatch):
    need_module("torch_fidelity")
    from torch_fidelity import feature_extractor_inceptionv3 as library

    with monkeypatch.context() as unloaded:
        unloaded.setattr(library, "load_state_dict_from_url", lambda *_, **__: {})
        unloaded.setattr(torch.nn.Module, "load_state_dict", lambda *_, **__: None)
        theirs = library.FeatureExtractorInceptionV3("random", ["2048"]).eval()
    torch.save(random_weights(theirs), "weights.pth")
    pixels = torch.randint(256, (2, 40, 40, 3), dtype=torch.uint8)
    (expected,) = theirs(pixels.permute(0, 3, 1, 2).contiguous())
    extractor = named_extractor("weights.pth", CPU)
    assert torch.allclose(extractor(pixels), expected, rtol=1e-3, atol=1e-3)
    assert torch.allclose(extractor(pixels[:1]), expected[:1], rtol=1e-3, atol=1e-3)


def test_lpips_measures_diversity(cli, trained, monkeypatch):
    need_module("lpips")
    from torchvision import models

    monkeypatch.setenv("TORCH_HOME", str(Path.cwd()))
    (downloads := Path("hub/checkpoints")).mkdir(parents=True)
    torch.save(
        random_weights(models.alexnet()), downloads / Path(models.AlexNet_Weights.IMAGENET1K_V1.url).name
    )
    cli(*evaluate(trained), "--lpips")
    assert scores()["classifier"]["latent"]["mean"]["lpips"] > 0
    pixels = torch.randint(256, (2, 40, 40, 3), dtype=torch.uint8)
    assert lpips_distance(CPU)(pixels, pixels).tolist() == [0, 0]
