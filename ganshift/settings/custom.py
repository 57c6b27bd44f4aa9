"""How the section `custom` merges: argument by argument, until a layer names another class."""

from pathlib import Path
from typing import Any

from ganshift.misc.custom_code import FOLDER, TARGET, top_module
from ganshift.misc.errors import UserError
from ganshift.settings.yaml_file import typed

BY_NAME = ("losses", "transforms", "metrics", "loggers")
SPELLINGS = {"optimizer": "optimiser"}


class CustomParts:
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
