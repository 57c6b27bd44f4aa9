"""The backbone's pretrained weights, as a safetensors file in timm's form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ganshift.misc.errors import UserError
from ganshift.misc.files import replacing
from ganshift.models.photo.backbone import STRIDES, Backbone
from ganshift.storage import hub
from ganshift.storage.tensor_file import checksum

REPOSITORY, FILE = "timm/convnext_atto.d2_in1k", "model.safetensors"
IN_A_MODEL = "generator.backbone."


@dataclass(frozen=True)
class BackboneWeights:
    layout: tuple[tuple[int, int], ...]
    tensors: dict[str, Tensor]

    @classmethod
    def among(cls, tensors: Mapping[str, Tensor], prefix: str = "") -> "BackboneWeights":
        """It leaves out the classifier's head. Larger ConvNeXts store their 1x1 kernels as matrices."""
        gammas = [
            [each for name, each in tensors.items() if name.startswith(start) and name.endswith(".gamma")]
            for start in (f"{prefix}stages.{stage}." for stage in range(len(STRIDES)))
        ]
        layout = tuple((len(own[0]), len(own)) for own in gammas)
        with torch.device("meta"):
            wanted = Backbone(layout).pretrained()
        found = {name: tensors[prefix + name].float().reshape(each.shape) for name, each in wanted.items()}
        return cls(layout, found)

    @cached_property
    def checksum(self) -> str:
        return checksum({}, self.tensors)

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_bytes(save({name: each.contiguous() for name, each in self.tensors.items()}))


def read_backbone(path: Path) -> BackboneWeights:
    """From the file, or from a folder that holds it under the Hub's name."""
    file = path / FILE if path.is_dir() else path
    remedy = f"It must be a ConvNeXt in timm's form, such as {FILE} from huggingface.co/{REPOSITORY}."
    if not file.is_file():
        raise UserError(f"There is no backbone at {file}. Check train.backbone. {remedy}")
    try:
        return BackboneWeights.among(load(file.read_bytes()))
    except (SafetensorError, LookupError, RuntimeError, TypeError) as error:
        raise UserError(f"{file} is damaged, or is no backbone. {remedy}") from error


def download_backbone() -> BackboneWeights:
    cached = hub.download(REPOSITORY, FILE)
    try:
        return read_backbone(cached)
    except UserError as error:
        raise UserError(
            f"The downloaded backbone is damaged. Delete {cached.resolve()}, and try again."
        ) from error
