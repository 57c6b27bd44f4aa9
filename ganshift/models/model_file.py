"""The model file: the averaged networks, with all that is needed to use them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ganshift.config import DATA_PLACES, DataSettings, ModelSettings, Settings
from ganshift.misc.classes import Classes
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.misc.labels import DOMAIN, Groups
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.sizes import spell
from ganshift.misc.tensor_file import DamagedFile, Stored, checksum, read_tensor_file
from ganshift.models import stargan2_file
from ganshift.models.architecture import Architecture
from ganshift.models.classifier import Classifier, stored_classifier
from ganshift.models.networks import TranslatorNetworks

UNSTORED = {"source", "sampled", "crop", "flip", "image_size", "channels"}
LAYOUT = (*DATA_PLACES, "image_ending", "mask_ending")


def model_header(shape: Architecture, data: DataSettings, step: int) -> dict[str, Any]:
    return {
        "groups": shape.groups.as_dict(),
        "architecture": shape.model.model_dump(mode="json"),
        "preprocessing": {"image_size": shape.image_size, "channels": shape.channels, "range": [-1, 1]},
        "data": data.model_dump(mode="json", exclude=UNSTORED),
        "step": step,
    }


@dataclass(frozen=True)
class Model:
    path: Path
    stored: Stored
    data: DataSettings
    networks: TranslatorNetworks
    classifier: Classifier | None
    nameless: bool = False
    """Its domains are only numbered."""

    @property
    def identity(self) -> str:
        return self.stored.header["checksum"]

    def with_domains(self, domains: Sequence[str]) -> "Model":
        shape = self.networks.shape
        if not self.nameless or len(set(domains)) != shape.heads or len(domains) != shape.heads:
            raise UserError(
                f"{self.path} has the domains {listing(shape.groups.names)}, which cannot be named "
                f"{listing(domains)}. Only a StarGAN v2 checkpoint takes names, one for each of its domains."
            )
        networks = _filled(replace(shape, groups=Groups.of({DOMAIN: domains})), self.stored)
        return replace(self, networks=networks, nameless=False)

    def own_data(self, settings: Settings) -> Settings:
        """`settings` for reading images as this model does: its own, unless others are named."""
        own = self.data.model_dump(mode="json", exclude_unset=True)
        if settings.data.root or settings.data.builtin:
            own = {key: value for key, value in own.items() if key not in LAYOUT}
        shape = self.networks.shape
        if "data.image_size" in settings.flat(only_set=True) and settings.data.image_size != shape.image_size:
            log.warning(f"Images are read at the model's own size, {spell(shape.image_size)}.")
        settings = settings.fill({f"data.{key}": value for key, value in own.items()})
        reads_masks = shape.through_masks or settings.data.masks or settings.data.builtin
        return settings.replace(
            {
                "data.image_size": shape.image_size,
                "data.channels": shape.channels,
                "data.attributes": list(shape.groups.as_dict()),
                "data.all_attributes": False,
                "model.parts": shape.model.parts,
                "model.edits_masks": shape.model.edits_masks,
                "train.parts": shape.model.parts if reads_masks else ["editor"],
            }
        )


def described_by(header: dict[str, Any]) -> tuple[DataSettings, Architecture]:
    """What an earlier version's header lacks has a default under which its model works as it did."""
    image = {key: header["preprocessing"][key] for key in ("image_size", "channels")}
    if not isinstance(header["step"], int):
        raise ValueError
    data, model = DataSettings(**header["data"], **image), ModelSettings(**header["architecture"])
    return data, Architecture(
        Groups.of(header["groups"]), data.image_size, data.channels, model, Classes.of(data)
    )


def load_model(path: Path) -> Model:
    """From a run folder, a model file, a checkpoint, or a StarGAN v2 checkpoint."""
    path = RunPaths(path).model if path.is_dir() else path
    if not path.is_file():
        raise UserError(
            f"There is no model at {path}. Train one with --mode train, or give --pretrained_model "
            "a run folder or a .safetensors file."
        )
    nameless = path.suffix.lower() == stargan2_file.SUFFIX
    stored = _from_stargan2(path) if nameless else read_tensor_file(path)
    try:
        data, shape = described_by(stored.header)
        networks, classifier = _filled(shape, stored), stored_classifier(stored.tensors, shape.groups.sizes)
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, UserError) as error:
        raise DamagedFile(path, "its header does not describe its weights") from error
    return Model(path, stored, data, networks, classifier, nameless)


def _filled(shape: Architecture, stored: Stored) -> TranslatorNetworks:
    with torch.device("meta"):  # takes no memory, whatever sizes the header claims
        wanted = TranslatorNetworks(shape).state_dict()
    if any(stored.tensors[name].shape != each.shape for name, each in wanted.items()):
        raise ValueError
    networks = TranslatorNetworks(shape)
    networks.load_state_dict({name: stored.tensors[name] for name in networks.state_dict()}, assign=True)
    return networks.requires_grad_(False)


def _from_stargan2(path: Path) -> Stored:
    shape, tensors = stargan2_file.read_stargan2(path)
    header = model_header(shape, DataSettings(name=path.stem), step=0)
    return Stored(header | {"checksum": checksum({}, tensors)}, tensors)
