"""Reading DINOv2's weights."""

import hashlib
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from ganshift.metrics.dino import Dino, download_dino
from ganshift.misc.errors import UserError
from ganshift.runtime.hardware import Hardware


def test_the_checksum_is_that_of_the_file():
    """transformers renames tensors as it loads them, and not alike in every version."""
    folder = download_dino()
    expected = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    assert Dino(folder, Hardware()).weights == expected[:8]


def test_a_copy_that_lacks_weights_is_refused():
    """transformers would fill the gap with random numbers."""
    folder = download_dino()
    shutil.copy(folder / "config.json", ".")
    tensors = load_file(folder / "model.safetensors")
    del tensors["layernorm.weight"]
    save_file(tensors, "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks layernorm\.weight"):
        Dino(Path(), Hardware())
