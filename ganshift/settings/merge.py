"""How settings merge. Later wins: the data set's YAML, each --config, flags, each --set."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from ganshift.config import DATA_PLACES, FROM_A_LOCK, REMOVED_SETTINGS, Settings, nest
from ganshift.misc.console import log
from ganshift.misc.custom_code import FOLDER, TARGET, top_module
from ganshift.misc.errors import UserError, did_you_mean, listing
from ganshift.misc.files import is_run, safe_name, typed_path
from ganshift.misc.run_paths import RunPaths
from ganshift.settings.files import PACKAGED, parse_yaml, read_lock, read_settings, typed
from ganshift.settings.flags import TRAINING_MODES, Flag, modes_reading
from ganshift.settings.parser import Command
from ganshift.settings.resolve import in_steps, is_in_epochs

KEYS = list(Settings().flat())
ANY_EPOCH = 1000  # steps, to check a length by before the data's size is known
START_OF_A_RUN = ("train.pretrained_model", "restore.")
OF_ONE_LENGTH = ("train.schedule_steps", "train.extensions")
BY_NAME = ("losses", "transforms", "metrics", "loggers")
SPELLINGS = {"optimizer": "optimiser"}


class Merge:
    """Takes layers of values by `section.key`, and checks each while its source is known."""

    def __init__(self, *, training: bool = False) -> None:
        self._training = training
        self._values: dict[str, Any] = {}
        self._sources: dict[str, str] = {}
        self._custom = CustomParts()

    def add(self, values: Mapping[str, Any], source: str, folder: Path | None = None) -> None:
        """`folder` is that of a settings file: paths start there, and only such a layer may name code."""
        if values.get("data.root") or values.get("data.builtin"):
            self._custom.add("custom.dataset", None, source, folder)
            self._values.pop("data.builtin", None)  # and with it go the defaults that suit only that set
        if removed := [key for key in values if key in REMOVED_SETTINGS]:
            log.warning(f"{source}: passing over {listing(removed, 20)}, which ganshift no longer has.")
            values = {key: value for key, value in values.items() if key not in removed}
        for key, value in values.items():
            if key.startswith("custom."):
                self._custom.add(key, value, source, folder)
        plain = {key: value for key, value in values.items() if not key.startswith("custom.")}
        in_epochs = {key: value for key, value in plain.items() if is_in_epochs(key, value)}
        steps = self._values.get("train.steps")
        self._values |= checked(plain, source, folder) | in_epochs
        if self._values.get("train.steps") != steps:  # a lock's schedule suits only its own length
            for key in OF_ONE_LENGTH:
                if key not in plain and self._sources.get(key, "").startswith(FROM_A_LOCK):
                    del self._values[key], self._sources[key]
        self._sources |= dict.fromkeys(plain, source)

    def add_file(self, path: Path, *, passed: bool = True) -> None:
        for file in read_settings(path, passed=passed):
            values = file.values
            if file.is_lock and not self._training:  # where that run began is not the model to use
                values = {key: value for key, value in values.items() if not key.startswith(START_OF_A_RUN)}
                values |= {"run.dir": file.folder} if RunPaths(file.folder).model.exists() else {}
            self.add(values, f"{FROM_A_LOCK if file.is_lock else ''}{file.path}", file.folder)

    def settings(self) -> Settings:
        in_epochs = {key: value for key, value in self._values.items() if is_in_epochs(key, value)}
        values = {key: value for key, value in self._values.items() if key not in in_epochs}
        for key, (value, source) in self._custom.merged().items():
            values |= checked({key: value}, source)
            self._sources[key] = source
        return Settings.model_validate({**nest(values), "in_epochs": in_epochs, "sources": self._sources})


def gather_settings(command: Command) -> Settings:
    for flag in command.flags:
        if command.mode not in (modes := modes_reading(flag.key) or (command.mode,)):
            log.warning(f"{flag.name} has no effect here: it is for --mode {' or '.join(modes)}.")
    settings, unnamed = _merged(command), command.mode in TRAINING_MODES and not command.dataset
    settings = _with_data(_with_locked_data(settings) if unnamed else settings, by_default=unnamed)
    if settings.eval.rivals and command.mode not in ("eval", "test"):
        raise UserError(
            "Only eval and test take several models. Name one, in quotes if its path has a space."
        )
    if command.added_attributes:
        added = [*settings.data.attributes, *command.added_attributes]
        settings = settings.replace({"data.attributes": added}, "flags that add a group")
    if command.world_size:
        per_machine = max(1, command.world_size // settings.hardware.nnodes)
        settings = settings.fill({"hardware.nproc": per_machine}, "--world_size")
    if command.mode in ("eval", "test") and settings.eval.num_workers is not None:
        settings = settings.replace({"hardware.num_workers": settings.eval.num_workers})
    return settings


def checked(values: Mapping[str, Any], source: str, folder: Path | None = None) -> dict[str, Any]:
    """`folder` is what relative paths start from."""
    for key in values:
        if key not in KEYS:
            elsewhere = [each for each in KEYS if each.partition(".")[2] == key.rpartition(".")[2]]
            hint = f" Did you mean '{elsewhere[0]}'?" if elsewhere else did_you_mean(key, KEYS)
            raise UserError(f"{source}: unknown key '{key}'.{hint or ' docs/settings.md lists the keys.'}")
    tried = {key: in_steps(v, ANY_EPOCH) if is_in_epochs(key, v) else v for key, v in values.items()}
    try:
        return Settings.model_validate(nest(tried), context=folder).flat(only_set=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        rule = first["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
        raise UserError(f"{source}: {key} cannot be {values[key]!r}: {rule}.") from error


def _merged(command: Command) -> Settings:
    merge, dataset = Merge(training=command.mode in TRAINING_MODES), command.dataset
    if file := _dataset_file(dataset) if dataset else None:
        merge.add({"data.name": file.stem}, "--dataset")
        merge.add_file(file, passed=file == typed_path(str(dataset)))
    for config in command.configs:
        merge.add_file(typed_path(config))
    if dataset and not file:  # a folder counts as a flag
        merge.add({"data.root": dataset}, "--dataset")
    for flag, value in command.flags.items():
        merge.add(_flag_values(flag, value), flag.name)
    for text in command.assignments:
        merge.add(_assignment(text), "--set")
    return merge.settings()


def _with_locked_data(settings: Settings) -> Settings:
    """A run folder alone is enough to go on. Only the data's place is needed; the checkpoint has the rest."""
    data, run = settings.data, settings.run
    if data.root or data.builtin or data.url or settings.custom.dataset or not run.dir:
        return settings
    if not (lock := RunPaths(run.dir).lock).exists():
        return settings
    return settings.fill(locked_data(lock), str(lock))


def locked_data(lock: Path) -> dict[str, Any]:
    """Where a run's data lies, and its name."""
    values, keys = read_lock(lock), [f"data.{key}" for key in (*DATA_PLACES, "name")]
    return checked({key: values[key] for key in keys if key in values}, str(lock), lock.resolve().parent)


def _with_data(settings: Settings, *, by_default: bool) -> Settings:
    """Names the data; or, where no layer gave any, takes the shoes."""
    if settings.data.url and not settings.data.root:
        archive = PurePosixPath(settings.data.url).name.partition(".")[0]
        folder = safe_name(settings.data.name if settings.has("data.name") else archive)
        settings = settings.replace({"data.root": Path("data", folder)}, "data.url")
    data, own = settings.data, settings.custom.dataset
    name = re.split("[.:]", own[TARGET])[-1] if own else data.root.name if data.root else data.builtin
    if name is not None:
        return settings.fill({"data.name": name}, "the data")
    if not by_default:
        return settings
    shoes = Merge(training=True)
    local = Path("datasets/shoes.yaml")
    shoes.add_file(local if local.is_file() else PACKAGED["shoes"], passed=False)
    return settings.fill({"data.name": "shoes", **shoes.settings().flat(only_set=True)}, "shoes.yaml")


def _dataset_file(name: str) -> Path | None:
    """None for a folder."""
    path = typed_path(name)
    if path.name == name and (local := Path("datasets", f"{name}.yaml")).is_file():
        return local
    if name.lower() in PACKAGED:
        own = _own_copy(name)
        return None if own and own.is_dir() else own or PACKAGED[name.lower()]
    if path.is_dir():
        return None
    if path.suffix.lower() in (".yaml", ".yml"):
        return path
    built_in = [each.stem for each in PACKAGED.values()]
    raise UserError(
        f"There is no data folder '{name}'. --dataset takes a folder with a subfolder per domain, "
        f"a YAML file, or one of: {', '.join(built_in)}.{did_you_mean(name, built_in)}"
    )


def _own_copy(name: str) -> Path | None:
    """It wins over a built-in set of that name. A run's folder is no data."""
    if Path(name).is_dir() and not is_run(Path(name)):
        return Path(name)
    return next(filter(Path.is_file, (Path(f"{name}.yaml"), Path(f"{name}.yml"))), None)


def _flag_values(flag: Flag, value: Any) -> dict[str, Any]:
    if flag.name == "--ref_demo":
        return _references(value)
    if flag.name == "--name":
        return {flag.key: str(Path("runs", value))}
    if flag.name == "--pretrained_model":
        return {flag.key: value[0], **({"eval.rivals": value[1:]} if value[1:] else {})}
    return {flag.key: f"{value} epochs" if flag.name == "--epochs" else value}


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


def _assignment(text: str) -> dict[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"--set takes section.key=value, such as loss.style=2, not '{text}'.")
    if key.startswith("custom.") or value.startswith(("{", "[[")):  # no type will read it
        return {key: parse_yaml(value, "--set")}
    return {key: None if value == "null" else value}


class CustomParts:
    """The section `custom` merges argument by argument, until a layer names another class."""

    def __init__(self) -> None:
        self._parts: dict[str, Any] = {}
        self._sources: dict[str, str] = {}

    def add(self, key: str, value: Any, source: str, folder: Path | None) -> None:
        """`key` may reach into a part: `custom.losses.edges._weight_`. Only a file has a `folder`."""
        _, kind, *inner = key.split(".")
        kind, value = SPELLINGS.get(kind, kind), typed(value)
        for name in reversed(inner):
            value = {name: value}

        def over(old: Any, new: Any) -> Any:
            if not isinstance(new, dict):
                return new
            if not folder and (TARGET in new or FOLDER in new):
                raise UserError(f"{source} cannot name code. Put {key} in a file, and pass it with --config.")
            new = _located(new, folder) if folder and TARGET in new else new
            same = isinstance(old, dict) and new.get(TARGET, old.get(TARGET)) == old.get(TARGET)
            return old | new if same else new

        old = self._parts.get(kind)
        if kind in BY_NAME and isinstance(value, dict):
            if TARGET in value:
                raise UserError(f"{source}: each of custom.{kind} needs a name, with {TARGET} under that.")
            old = old if isinstance(old, dict) else {}
            named = old | {name: over(old.get(name), each) for name, each in value.items()}
            self._parts[kind] = {name: each for name, each in named.items() if each is not None}
        else:
            self._parts[kind] = {} if kind in BY_NAME and value is None else over(old, value)
        self._sources[kind] = source

    def merged(self) -> dict[str, tuple[Any, str]]:
        """Each key's value, and the last layer that spoke of it."""
        return {f"custom.{kind}": (value, self._sources[kind]) for kind, value in self._parts.items()}


def _located(part: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With the folder that its module lies in, unless that is installed. So a lock finds it again."""
    target = part[TARGET]
    if callable(target):  # a Python file may give the class itself
        target = f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', target)}"
    module = top_module(str(target))
    places = [folder / str(part[FOLDER])] if FOLDER in part else []
    for place in (*places, folder, Path.cwd()):
        if (place / f"{module}.py").is_file() or any((place / module).glob("*.py")):
            return part | {TARGET: target, FOLDER: str(place.resolve())}
    return part | {TARGET: target}
