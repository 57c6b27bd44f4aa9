"""Reading a settings file, in YAML or in Python, after those that it extends; and writing YAML."""

import re
import runpy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ganshift.config import FORMAT_VERSION, SECTIONS, Settings, nest
from ganshift.misc.console import log
from ganshift.misc.custom_code import search_in, user_code_errors
from ganshift.misc.errors import UserError, did_you_mean
from ganshift.misc.files import read_text, typed_path
from ganshift.misc.run_paths import LOCK_NAME

PACKAGED = {each.stem.lower(): each for each in sorted(Path(__file__).parents[1].glob("datasets/*.yaml"))}
MOST_FILES = 50
# Every lock has named these. People write `version` for their own ends, but never with all of them.
OF_EVERY_LOCK = {"data.sampled", "data.held_out", "train.recipe", "train.seed", "train.scaling"}

KEPT_RESOLVERS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
# Neither doubled, nor at a line's end, nor the start of a character's number.
LONE_BACKSLASH = r"(?<!\\)\\(?!\\|$|x[\dA-Fa-f]{2}|u[\dA-Fa-f]{4}|U[\dA-Fa-f]{8})"
# Hard spaces that stand where YAML needs plain ones. Within a name they stay.
LAYOUT_SPACES = r"(?m)(?:^|(?<=[\s:,\[{-]))\xa0+|\xa0+(?=[\s#\]}]|$)"
MOST_MEGABYTES, MOST_DEPTH, MOST_VALUES = 1, 20, 20_000
# YAML 1.2's forms, for values that have no type to read them.
WHOLE, DECIMAL = r"[-+]?\d+(_\d+)*", r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
TRUTHS = {"true": True, "false": False}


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
    is_lock = version.isdecimal() and (path.name == LOCK_NAME or values.keys() >= OF_EVERY_LOCK)
    if is_lock and int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has version {version}, and this ganshift reads {FORMAT_VERSION}. Upgrade it."
        )
    return SettingsFile(path, values, is_lock)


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


class Bare(str):
    """Text that stood without quotes, and so may be a number or a truth value."""


def typed(value: Any) -> Any:
    """With the bare numbers and truth values in it read."""
    if isinstance(value, dict):
        return {str(name): typed(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(typed, value))
    if not isinstance(value, Bare):
        return value
    if re.fullmatch(DECIMAL, value) or re.fullmatch(WHOLE, value):
        return int(value) if re.fullmatch(WHOLE, value) else float(value)
    return TRUTHS.get(value.lower(), str(value))


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings' types to read: YAML 1.1 guesses wrongly at
    `no`, `1e-4`, `010` and `2024-01-02`."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML's own class attribute
        first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_RESOLVERS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth, self._values = 0, 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Counts values as they will be when aliases are expanded."""
        mark, before = self.peek_event().start_mark, self._values
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise _yaml_error(f"it is nested more than {MOST_DEPTH} deep", mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias inside its own anchor has no size yet, and no end.
        self._values += self._sizes.get(id(node), MOST_VALUES) if is_alias else 1
        self._sizes.setdefault(id(node), self._values - before)
        if self._values > MOST_VALUES:
            raise _yaml_error(f"with its aliases expanded, it has more than {MOST_VALUES:,} values", mark)
        return node

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if getattr(node, "style", None) else Bare(text)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _yaml_error(f"the key '{key.value}' stands twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        """In `"data\\new"` nobody means a line break."""
        path = re.match(r'"([^"\n]*)"', self.prefix(4096)) if style == '"' else None
        if not path or not re.search(LONE_BACKSLASH, path[1]):
            return super().scan_flow_scalar(style)
        start = self.get_mark()
        self.forward(path.end())
        return yaml.ScalarToken(path[1], False, start, self.get_mark(), style)


class _Dumper(yaml.SafeDumper):
    """Quotes all text that `typed` would take for something else."""

    # `_Loader` takes short escapes, such as that of a tab, for Windows paths.
    ESCAPE_REPLACEMENTS = {"\\": "\\"}  # type: ignore[misc]  # noqa: RUF012

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\xa0" in value else style)


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"^({DECIMAL}|{WHOLE})$"), list("-+.0123456789")
)
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile("^(true|false)$", re.IGNORECASE), list("tTfF")
)


def _yaml_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def parse_yaml(text: str, source: str) -> Any:
    """A tab, which YAML forbids as indentation, counts as one level. Web pages add hard spaces."""
    text = re.sub(LAYOUT_SPACES, lambda spaces: " " * len(spaces[0]), text)
    level = min(map(len, re.findall(r"^ +(?=\w)", text, re.MULTILINE)), default=2)
    try:
        return yaml.load(text.expandtabs(level), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with tabs or with spaces, not both." if "\t" in text else ""
        raise UserError(f"{source}{line}: not valid YAML: {problem}.{hint}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:  # such as `!!int x`
        raise UserError(
            f"{source} cannot be read as YAML ({error}). Save it as plain text in UTF-8."
        ) from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, "settings file", MOST_MEGABYTES), str(path))


def to_yaml(tree: Any) -> str:
    text = yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    return text.replace("\xa0", "\\xA0")


def as_yaml(settings: Settings) -> str:
    return to_yaml(nest(settings.flat()))
