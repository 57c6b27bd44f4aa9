import os
import shutil

import pytest
import torch
from hypothesis import settings

from ganshift.main import main
from ganshift.storage import hub
from tests.support import SHEETS, Result, draw_photos, few_portraits, tiny
from tests.tiny_backbone import write_backbone

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_machine(tmp_path_factory):
    """Tests touch neither the user's cache nor a GPU."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process."""

    def run(*words, status=0):
        capfd.readouterr()
        result = Result(main([str(word) for word in words]), *capfd.readouterr())
        assert result.status == status, result.out + result.err
        return result

    return run


@pytest.fixture
def refused(cli):
    """Runs a command line that must give status 2 and one message, and gives the message."""

    def run(*words):
        message = cli(*words, status=2).err
        assert message.count("ganshift: ") == 1
        assert "Traceback" not in message
        return message

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Shared by many tests: do not change it."""
    return draw_photos(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture
def offline(monkeypatch):
    def refuse(repository, name):
        raise hub.DownloadFailed(f"Cannot download {repository}.")

    monkeypatch.setattr(hub, "download", refuse)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone") / "tiny.safetensors")


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=1, patch_size=56, initializer_range=0.5
    )
    Dinov2Model(sizes).save_pretrained(folder := tmp_path_factory.mktemp("dino"))
    return folder


@pytest.fixture(scope="session")
def drawn():
    return few_portraits()


@pytest.fixture
def own_photos(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.fixture(scope="session")
def trained(photos, tmp_path_factory):
    """A finished run: do not change it."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    assert main(tiny(photos, folder, *SHEETS, "--steps", "4", "--set", "log.plots=true")) == 0
    return folder
