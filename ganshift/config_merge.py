"""How settings merge. Later wins: the data set's YAML, each --config, flags, each --set."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ganshift.config import LOCK_VERSION, Settings, nest
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, did_you_mean
from ganshift.misc.files import typed_path
from ganshift.misc.options import TRAINING_MODES, USED_BY, Command, Flag
from ganshift.misc.yaml_file import read_yaml

PACKAGED = Path(__file__).parent / "datasets"
KEYS = list(Settings().flat())
IMPLIED_BY_VERSION_1 = {"loss.content_slack": 0}  # a lock without it must still repeat its run

Layer = dict[str, Any]
"""Checked values by `section.key`."""


def gather_settings(command: Command) -> Settings:
    for flag in command.flags:
        if command.mode not in (modes := USED_BY.get(flag.name, (command.mode,))):
            log.warning(f"{flag.name} has no effect here: it is for --mode {' or '.join(modes)}.")
    from_yaml, from_folder = _dataset_layers(command.dataset) if command.dataset else ({}, {})
    layers = [
        from_yaml,
        *(_file_layer(typed_path(each)) for each in command.configs),
        from_folder,
        *(_flag_layer(flag, value) for flag, value in command.flags.items()),
        *map(_assignment, command.assignments),
    ]
    settings = Settings().replace({key: value for layer in layers for key, value in layer.items()})
    if settings.data.root:
        settings = settings.fill({"data.name": settings.data.root.name})
    elif command.mode in TRAINING_MODES and not command.dataset and not settings.data.builtin:
        settings = settings.fill(_dataset_layers("shoes")[0])
    if command.added_attributes:
        settings = settings.replace(
            {"data.attributes": [*settings.data.attributes, *command.added_attributes]}
        )
    if command.world_size:
        settings = settings.fill({"hardware.nproc": max(1, command.world_size // settings.hardware.nnodes)})
    return settings


def checked(values: Mapping[str, Any], origin: str, folder: Path | None = None) -> Layer:
    """`folder` is what relative paths start from."""
    for key in values:
        if key not in KEYS:
            elsewhere = [each for each in KEYS if each.partition(".")[2] == key.rpartition(".")[2]]
            hint = f" Did you mean '{elsewhere[0]}'?" if elsewhere else did_you_mean(key, KEYS)
            raise UserError(f"{origin}: unknown key '{key}'.{hint or ' docs/settings.md lists the keys.'}")
    try:
        return Settings.model_validate(nest(values), context=folder).flat(only_set=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        rule = first["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
        raise UserError(f"{origin}: {key} cannot be {values[key]!r}: {rule}.") from error


def _flag_layer(flag: Flag, value: Any) -> Layer:
    return checked(_references(value) if flag.name == "--ref_demo" else {flag.key: value}, flag.name)


def _references(words: list[str]) -> dict[str, Any]:
    """`hat=a.jpg,hair=b.jpg` gives two groups their own, unless a file has that very name."""
    own, values = dict[str, str](), dict[str, Any]()
    for word in words:
        if re.match(r"[^/\\=]+=", word) and not typed_path(word).exists():
            own |= dict(pair.split("=", 1) for pair in re.split(r",(?=[^/\\=,]+=)", word))
        elif values:
            raise UserError("--ref_demo takes one image or folder. Put several references in a folder.")
        else:
            values["demo.reference"] = word
    return values | ({"demo.group_references": own} if own else {})


def _dataset_layers(name: str) -> tuple[Layer, Layer]:
    """What the data set's YAML says, or else the folder, which counts as a flag."""
    path = typed_path(name)
    packaged = {each.stem.lower(): each for each in sorted(PACKAGED.glob("*.yaml"))}
    if path.name == name and (local := Path("datasets", f"{name}.yaml")).is_file():
        path = local
    elif name.lower() in packaged:  # nobody keeps data inside the package, so paths start from here
        if path.is_dir():
            log.warning(f"Using the built-in {name}. For your folder of that name, write --dataset {name}/.")
        path = packaged[name.lower()]
        return {"data.name": path.stem, **_file_layer(path, Path.cwd())}, {}
    if path.is_dir():
        return {}, checked({"data.root": name}, "--dataset")
    if path.suffix.lower() in (".yaml", ".yml"):
        return {"data.name": path.stem, **_file_layer(path)}, {}
    built_in = [each.stem for each in packaged.values()]
    raise UserError(
        f"There is no data folder '{name}'. --dataset takes a folder with a subfolder per domain, "
        f"a YAML file, or one of: {', '.join(built_in)}.{did_you_mean(name, built_in)}"
    )


def _file_layer(path: Path, folder: Path | None = None) -> Layer:
    tree = read_yaml(path) or {}
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold sections such as 'data:', with 'key: value' lines under them.")
    version = str(tree.pop("version", LOCK_VERSION))
    if version not in map(str, range(1, LOCK_VERSION + 1)):
        raise UserError(f"{path} has version {version}, and this ganshift reads {LOCK_VERSION}. Upgrade it.")
    values: dict[str, Any] = {}
    for name, section in tree.items():
        if name in Settings.model_fields and isinstance(section, str):
            raise UserError(f"{path}: under '{name}:', write 'key: value' with a space after the colon.")
        if isinstance(section, dict):
            found = {f"{name}.{key}": value for key, value in section.items()}
        else:
            found = {} if section is None else {str(name): section}
        if twice := found.keys() & values.keys():
            raise UserError(f"{path}: the key '{twice.pop()}' stands twice.")
        values |= found
    implied = IMPLIED_BY_VERSION_1 if version == "1" else {}
    return checked(implied | values, str(path), folder or path.resolve().parent)


def _assignment(text: str) -> Layer:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"--set takes section.key=value, such as loss.r1=5, not '{text}'.")
    return checked({key: None if value == "null" else value}, "--set")
