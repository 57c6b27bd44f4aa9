"""Reading a settings file, in YAML or in Python, after those that it extends."""

import runpy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ganshift.config import FORMAT_VERSION, SECTIONS
from ganshift.misc.console import log
from ganshift.misc.custom_code import search_in, user_code_errors
from ganshift.misc.errors import UserError, did_you_mean
from ganshift.misc.files import typed_path
from ganshift.misc.run_paths import LOCK_NAME
from ganshift.settings.yaml_file import read_yaml

PACKAGED = {each.stem.lower(): each for each in sorted(Path(__file__).parents[1].glob("datasets/*.yaml"))}
MOST_FILES = 50
# Every lock has named these. People write `version` for their own ends, but never with all of them.
OF_EVERY_LOCK = {"data.sampled", "data.held_out", "train.recipe", "train.seed", "train.scaling"}


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    values: dict[str, Any]
    """Unchecked, by `section.key`."""
    is_lock: bool

    @property
    def folder(self) -> Path:
        """Where its relative paths start. Nobody keeps data inside the package."""
        return Path.cwd() if self.path in PACKAGED.values() else self.path.resolve().parent

    @property
    def names_code(self) -> bool:
        """A file of features may be TorchScript, which is a program."""
        has_parts = any(key.startswith("custom.") and value for key, value in self.values.items())
        return has_parts or self.values.get("eval.features") not in (None, "classifier", "dino", "inception")


def read_settings(path: Path, *, passed: bool = True) -> list[SettingsFile]:
    """Later ones win. Only a file that the user `passed` by its path may run or name code."""
    begun: list[Path] = []

    def read(path: Path, above: tuple[Path, ...]) -> Iterator[SettingsFile]:
        begun.append(path)
        if path.resolve() in above:
            raise UserError(f"{path} extends itself, by way of {above[-1]}. Remove one 'extends'.")
        if len(begun) > MOST_FILES:
            raise UserError(f"{begun[0]} extends more than the limit of {MOST_FILES} files.")
        consent = f"If you trust it, name it by its path: --dataset {begun[0]}"
        if path.suffix.lower() == ".py" and not passed:
            raise UserError(f"{begun[0]} extends a Python file. {consent}")
        tree = _sections(path, _run_python(path) if path.suffix.lower() == ".py" else read_yaml(path))
        file = _settings_file(path, tree)
        if file.names_code and not passed:
            raise UserError(f"{path} names code. {consent}")
        for parent in _parents(path, tree.get("extends") or []):
            yield from read(parent, (*above, path.resolve()))
        yield file

    return list(read(path, ()))


def read_lock(path: Path) -> dict[str, Any]:
    """The plain values of a lock that nobody named. It extends nothing, and its custom parts are left out."""
    values = _settings_file(path, _sections(path, read_yaml(path))).values
    return {key: value for key, value in values.items() if not key.startswith("custom.")}


def _sections(path: Path, tree: Any) -> dict[str, Any]:
    if not isinstance(tree or {}, dict):
        raise UserError(f"{path} must hold sections such as 'data:', with 'key: value' lines under them.")
    return tree or {}


def _parents(path: Path, names: Any) -> Iterator[Path]:
    for name in names if isinstance(names, list | tuple) else [names]:
        if not isinstance(name, str | Path):
            raise UserError(f"{path}: 'extends' takes a file's name, or a list of them, not {name!r}.")
        place = path.resolve().parent / typed_path(str(name).replace("\\", "/"))
        packaged = PACKAGED.get(str(name).lower())
        places = (place, Path(f"{place}.yaml"))
        found = (each for each in places if each.is_file() and not (packaged and each.samefile(path)))
        if not (parent := next(found, packaged)):
            raise UserError(f"{path} extends '{name}', but there is no {place}. Paths start from that file.")
        yield parent


def _run_python(path: Path) -> Any:
    """Its variable `config`; or else those that are named like a section."""
    if not path.is_file():
        raise UserError(f"There is no settings file {path}. Check the path.")
    search_in(str(path.resolve().parent))
    with user_code_errors(f"{path} failed", "Mend it."):
        variables = runpy.run_path(str(path), run_name=path.stem)
    sections = {name: variables[name] for name in SECTIONS if isinstance(variables.get(name), dict)}
    for name in variables.keys() - {*SECTIONS, "config"}:
        if isinstance(variables[name], dict) and (hint := did_you_mean(name, SECTIONS)):
            log.warning(f"{path}: '{name}' is no section, and sets nothing by itself.{hint}")
    extends = {"extends": variables["extends"]} if "extends" in variables else {}
    if not (tree := variables.get("config", sections | extends)):
        raise UserError(f"{path} gives no settings. Write a dict per section, such as train = dict(lr=1e-4).")
    return tree


def _settings_file(path: Path, tree: dict[str, Any]) -> SettingsFile:
    version, values = str(tree.get("version")), _values(path, tree)
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has version {version}, and this ganshift reads {FORMAT_VERSION}. Upgrade it."
        )
    if version.isdecimal() and (path.name == LOCK_NAME or values.keys() >= OF_EVERY_LOCK):
        return SettingsFile(path, values, is_lock=True)
    return SettingsFile(path, values, is_lock=False)


def _values(path: Path, tree: dict[str, Any]) -> dict[str, Any]:
    if "defaults" in tree:
        raise UserError(f"{path}: to build on other files, list them under 'extends', not 'defaults'.")
    values: dict[str, Any] = {}
    for name, section in tree.items():
        if name in SECTIONS and isinstance(section, str):
            raise UserError(f"{path}: under '{name}:', write 'key: value' with a space after the colon.")
        if isinstance(section, dict):
            found = {f"{name}.{key}": value for key, value in section.items()}
        else:
            found = {} if section is None or name in ("version", "extends") else {str(name): section}
        if twice := found.keys() & values.keys():
            raise UserError(f"{path}: the key '{twice.pop()}' stands twice.")
        values |= found
    return values
