"""The model file: the averaged networks, with all that is needed to use them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ganshift.config import DATA_PLACES, CustomSettings, DataSettings, ModelSettings, Settings, nest
from ganshift.config_types import Form, is_on_hub
from ganshift.labels.classes import Classes
from ganshift.labels.groups import DOMAIN, Groups, parse_direction
from ganshift.misc.console import log
from ganshift.misc.custom_code import TARGET, Part, arguments
from ganshift.misc.errors import UserError, listing
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.sizes import format_size
from ganshift.models.architecture import Architecture
from ganshift.models.classifier import Classifier, stored_classifier
from ganshift.models.networks import Networks
from ganshift.models.recipes import RECIPES, build_networks
from ganshift.settings.merge import locked_data
from ganshift.storage import hub, stargan2_file
from ganshift.storage.lock import without_paths
from ganshift.storage.migrate import read_stored
from ganshift.storage.tensor_file import DamagedFile, Stored, checksum

UNSTORED = {"source", "url", "checksum", "sampled", "crop", "flip", "image_size", "channels"}
PATHS = set(DATA_PLACES) - {"builtin"}  # they can hold the user's name, so only the run's lock has them
LAYOUT = (*DATA_PLACES, "image_ending", "mask_ending")


def model_header(arch: Architecture, data: DataSettings, step: int) -> dict[str, Any]:
    return {
        "recipe": arch.recipe,
        "variant": dict(arch.variant),
        "groups": arch.groups.as_dict(),
        "architecture": arch.model.model_dump(mode="json"),
        "preprocessing": {"image_size": arch.image_size, "channels": arch.channels, "range": [-1, 1]},
        "forms": [each._asdict() for each in arch.forms],
        "data": data.model_dump(mode="json", exclude=UNSTORED | PATHS),
        "custom": without_paths(arch.custom_to_translate),
        "step": step,
    }


def model_file(networks: Networks, classifier: Classifier | None, data: DataSettings, step: int) -> Stored:
    tensors = networks.state_dict() | (classifier.tensors() if classifier else {})
    return Stored(model_header(networks.arch, data, step), tensors)


@dataclass(frozen=True)
class Model:
    path: Path
    stored: Stored
    data: DataSettings
    arch: Architecture
    classifier: Classifier | None
    nameless: bool = False
    """Its domains are only numbered."""

    @property
    def identity(self) -> str:
        return self.stored.header["checksum"]

    @property
    def custom_networks(self) -> dict[str, Part]:
        """The user's own networks that it was trained with. Their names are for people to read."""
        return self.stored.header.get("custom", {})

    @cached_property
    def networks(self) -> Networks:
        return self.build()

    def build(self) -> Networks:
        self.require_code(self.custom_networks.keys() - self.arch.custom.keys())
        networks, tensors = build_networks(self.arch), self.stored.tensors
        wanted = networks.state_dict()
        unfit = [name for name, each in wanted.items() if not _fits(each, tensors.get(name))]
        unfit += [
            name for name in tensors if name.partition(".")[0] in self.custom_networks and name not in wanted
        ]
        if unfit:
            raise UserError(f"The code that --config names no longer fits {listing(unfit)} in {self.path}.")
        networks.load_state_dict({name: tensors[name] for name in wanted}, assign=True)
        return networks.requires_grad_(False).eval()

    def as_model_file(self) -> Stored:
        return model_file(self.networks, self.classifier, self.data, self.stored.header["step"])

    def with_code(self, custom: CustomSettings) -> "Model":
        """With the user's word for each network that needs it."""
        given = {name: part for name, part in custom.networks.items() if name in self.custom_networks}
        stored = without_paths(self.custom_networks)
        self.require_code(name for name, part in stored.items() if without_paths(given.get(name)) != part)
        return replace(self, arch=replace(self.arch, custom=given))

    def require_code(self, lacking: Iterable[str]) -> None:
        for name in lacking:
            if part := self.custom_networks.get(name):
                values = ", ".join(f"{key}={value!r}" for key, value in arguments(part).items())
                raise UserError(
                    f"{self.path} has a {name} of its own, {part[TARGET]}({values}). A model file imports "
                    f"nothing, so pass the --config that names it as custom.{name}, with those arguments."
                )

    def with_domains(self, domains: Sequence[str]) -> "Model":
        arch = self.arch
        if not self.nameless or len(set(domains)) != arch.heads or len(domains) != arch.heads:
            raise UserError(
                f"{self.path} has the domains {listing(arch.groups.names)}, which cannot be named "
                f"{listing(domains)}. Only a StarGAN v2 checkpoint takes names, one for each of its domains."
            )
        return replace(self, arch=replace(arch, groups=Groups.of({DOMAIN: domains})), nameless=False)

    def as_asked(self, asked: DataSettings) -> "Model":
        """With the names and the direction that a command gives."""
        groups = self.arch.groups.renamed(asked.names)
        direction = parse_direction(asked.direction, groups) or self.arch.direction
        if self.arch.direction not in (None, direction):
            raise UserError(
                f"This model learnt only {self.data.direction}. Drop --direction {asked.direction}."
            )
        return replace(self, arch=replace(self.arch, groups=groups, direction=direction))

    def data_settings(self, settings: Settings) -> Settings:
        """`settings` for reading images as this model does: its own, unless others are named."""
        own = self.data.model_dump(mode="json", exclude_unset=True)
        if settings.data.root or settings.data.builtin:
            own = {key: value for key, value in own.items() if key not in LAYOUT}
        arch = self.arch
        if settings.has("data.image_size") and settings.data.image_size != arch.image_size:
            log.warning(f"Images are read at the model's own size, {format_size(arch.image_size)}.")
        settings = settings.fill({f"data.{key}": value for key, value in own.items()})
        reads_masks = arch.through_masks or settings.data.masks or settings.data.builtin
        return settings.replace(
            {
                "data.image_size": arch.image_size,
                "data.load_size": arch.load_size,
                "data.channels": arch.channels,
                "data.attributes": list(arch.groups.as_dict()),
                "data.all_attributes": False,
                "model.parts": arch.model.parts,
                "model.edits_masks": arch.model.edits_masks,
                "train.parts": arch.model.parts if reads_masks else ["editor"],
            }
        )


def described_by(header: dict[str, Any]) -> tuple[DataSettings, Architecture]:
    image = {key: header["preprocessing"][key] for key in ("image_size", "channels")}
    if not isinstance(header["step"], int):
        raise ValueError
    data, model = DataSettings(**header["data"], **image), ModelSettings(**header["architecture"])
    groups = Groups.of(header["groups"])
    direction = parse_direction(data.direction, groups)
    forms = TypeAdapter(tuple[Form, ...]).validate_python(header.get("forms", ()))
    if forms and [len(forms)] != groups.sizes:
        raise ValueError
    return data, Architecture(
        header["recipe"],
        groups,
        data.image_size,
        data.channels,
        model,
        Classes.of(data),
        direction=direction,
        load_size=data.load_size,
        formats=data.formats,
        variant=header["variant"],
        forms=forms,
    )


def load_model(path: Path) -> Model:
    """From a run folder, a model file, a checkpoint, a StarGAN v2 checkpoint, or the Hub."""
    path = hub.shared_model(path) if is_on_hub(path) else path
    path = RunPaths(path).or_latest_dated().model if path.is_dir() else path
    if not path.is_file():
        raise UserError(
            f"There is no model at {path}. Train one with --mode train, or give --pretrained_model "
            "a run folder or a .safetensors file."
        )
    nameless = path.suffix.lower() == stargan2_file.SUFFIX
    stored = _from_stargan2(path) if nameless else read_stored(path)
    if isinstance(recipe := stored.header.get("recipe"), str) and recipe not in RECIPES:
        raise UserError(f"{path} is of the recipe '{recipe}', which this copy of ganshift does not have.")
    try:
        data, arch = described_by(stored.header)
        _check_tensors(arch, stored)
        classifier = stored_classifier(stored.tensors, arch.groups.sizes)
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, UserError) as error:
        raise DamagedFile(path, "its header does not describe its weights") from error
    return Model(path, stored, data if nameless else _with_paths(data, path), arch, classifier, nameless)


def _with_paths(data: DataSettings, model: Path) -> DataSettings:
    """From the lock of the run that holds the model, if there is one that can be read."""
    for folder in model.parents[:2]:
        with suppress(UserError):
            locked = nest(locked_data(RunPaths(folder).lock)).get("data", {})
            paths = {key: Path(locked[key]) if locked.get(key) else None for key in PATHS}
            return data.model_copy(update=paths)
    return data


def _check_tensors(arch: Architecture, stored: Stored) -> None:
    custom = CustomSettings(**stored.header.get("custom", {})).networks
    with torch.device("meta"), _ShapesOnly():  # takes no memory, whatever sizes the header claims
        wanted = build_networks(arch).state_dict()
    for name, each in wanted.items():
        if name.partition(".")[0] not in custom and not _fits(each, stored.tensors.get(name)):
            raise ValueError


class _ShapesOnly(TorchFunctionMode):
    """Leaves out what gives first weights their values. On `meta`, that would import torch's compiler."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name == "normal_" or (name in ("mul", "mul_", "div", "sub") and not isinstance(args[1], Tensor)):
            return args[0] if args else kwargs["tensor"]
        return (torch.empty if name == "randn" else function)(*args, **kwargs)


def _fits(wanted: Tensor, stored: Tensor | None) -> bool:
    return stored is not None and stored.shape == wanted.shape


def _from_stargan2(path: Path) -> Stored:
    arch, tensors = stargan2_file.read_stargan2(path)
    header = model_header(arch, DataSettings(name=path.stem), step=0)
    return Stored(header | {"checksum": checksum({}, tensors)}, tensors)
