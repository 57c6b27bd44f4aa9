"""The model file: the averaged networks, with all that is needed to use them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ganshift.config import DATA_PLACES, DataSettings, ModelSettings, Settings
from ganshift.misc.classes import Classes
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.misc.labels import Groups
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.sizes import spell
from ganshift.misc.tensor_file import DamagedFile, Stored, read_tensor_file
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

    @property
    def identity(self) -> str:
        return self.stored.header["checksum"]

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


def find_model(settings: Settings) -> Model:
    """The one that --pretrained_model names, or else the run's own."""
    return load_model(settings.train.pretrained_model or settings.run_dir)


def described_by(header: dict[str, Any]) -> tuple[DataSettings, Architecture]:
    """What an earlier version's header lacks has a default under which its model works as it did."""
    image = {key: header["preprocessing"][key] for key in ("image_size", "channels")}
    data, model = DataSettings(**header["data"], **image), ModelSettings(**header["architecture"])
    return data, Architecture(
        Groups.of(header["groups"]), data.image_size, data.channels, model, Classes.of(data)
    )


def load_model(path: Path) -> Model:
    """From a run folder, a model file or a checkpoint."""
    path = RunPaths(path).model if path.is_dir() else path
    if not path.is_file():
        raise UserError(
            f"There is no model at {path}. Train one with --mode train, or give --pretrained_model "
            "a run folder or a .safetensors file."
        )
    stored = read_tensor_file(path)
    try:
        data, shape = described_by(stored.header)
        networks = TranslatorNetworks(shape)
        networks.load_state_dict({name: stored.tensors[name] for name in networks.state_dict()}, assign=True)
        classifier = stored_classifier(stored.tensors, networks.shape.groups.sizes)
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise DamagedFile(path, "its header does not describe its weights") from error
    return Model(path, stored, data, networks.requires_grad_(False), classifier)
