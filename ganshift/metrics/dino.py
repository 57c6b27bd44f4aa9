"""DINOv2 small (Oquab et al. 2023), which judges translations. No training may see its features."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.media import images
from ganshift.misc.errors import UserError
from ganshift.runtime.hardware import Hardware
from ganshift.storage import hub

REPOSITORY, NAME = "facebook/dinov2-small", "dinov2-small"
SIDE, IMAGES_AT_ONCE = 224, 8


class Features(NamedTuple):
    class_tokens: Tensor
    """(images, features): the class tokens."""
    self_similarities: Tensor
    """(images, patches, patches): the cosine between each two patches."""


class Dino:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        import transformers  # takes seconds, which other work need not wait for

        transformers.logging.disable_progress_bar()
        load: Any = transformers.Dinov2Model.from_pretrained  # its annotation omits the loading info
        try:
            network, loading = load(folder, local_files_only=True, output_loading_info=True)
            if missing := loading["missing_keys"]:  # the library fills these with random numbers
                raise ValueError(f"it lacks {min(missing)}")
        except Exception as error:  # the library has no one class for a damaged folder
            raise UserError(
                f"Cannot read DINOv2 from {folder} ({error}). Check eval.judge, or set it to none."
            ) from error
        self.weights, self.precision = weights_checksum(folder), hardware.precision
        self._network, self._hardware = network.float().eval().to(hardware.device), hardware

    @torch.no_grad()
    def read(self, pixels: Tensor) -> Features:
        """Of (n, height, width, 3) bytes."""
        tokens = torch.cat([self._tokens(part) for part in pixels.split(IMAGES_AT_ONCE)])
        patches = F.normalize(tokens[:, 1:], dim=2)
        return Features(tokens[:, 0].cpu(), (patches @ patches.mT).cpu())

    def _tokens(self, pixels: Tensor) -> Tensor:
        squares = [images.fit(each, (SIDE, SIDE)) for each in images.pictures_of(pixels)]
        batch = torch.cat([images.pixels_of(each) for each in squares])
        with self._hardware.autocast():
            normal = images.for_imagenet(images.to_tensor(self._hardware.upload(batch), 3))
            return self._network(normal).last_hidden_state.float()


def weights_checksum(folder: Path) -> str:
    """How the SHA-256 of a Hugging Face model's weights begins. Once loaded, their names vary by version."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def download_dino() -> Path:
    hub.download(REPOSITORY, "config.json")
    return hub.download(REPOSITORY, "model.safetensors").parent
