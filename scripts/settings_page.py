"""Writes docs/settings.md from the settings and the methods' defaults. A test fails when it is stale."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from ganshift.config import SECTIONS, Settings
from ganshift.models.method import Method
from ganshift.models.recipes import RECIPES
from ganshift.settings.flags import EVERY_FLAG
from ganshift.settings.resolve import OF_METHODS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Every setting can stand in a YAML file under its section, or follow `--set section.key=value`.
[The command line](command-line.md) says which wins, and which may be given in epochs.
`python -m scripts.settings_page` writes this page.
"""
ON_METHODS = """## Defaults by method

A setting that you leave open comes from the run that you resume, or the model that you start from.
Failing that, the run's method decides. A method has only the `model` and `loss` settings that stand in its
column, and refuses the others. A GPU's value is in brackets. `--mode pass` shows each value of a new run,
and where it comes from.
"""


def page() -> str:
    methods = list(dict.fromkeys(each for methods in RECIPES.values() for each in methods))
    by_method = {key for method in methods for key in method.defaults}
    sections = (line for section in SECTIONS for line in _section(section, by_method))
    return "\n".join([INTRODUCTION, *sections, ON_METHODS, *_methods(methods, by_method), ""])


def _section(section: str, by_method: set[str]) -> Iterator[str]:
    defaults = Settings().flat()
    yield from (f"## {section}\n", "| key | flag | default | meaning |", "|---|---|---|---|")
    for name, field in type(getattr(Settings(), section)).model_fields.items():
        key = f"{section}.{name}"
        meaning, _, rule = " ".join(field.description.split()).partition(" Default: ")
        values = [] if key.startswith(OF_METHODS) else [_spelt(defaults[key])]
        values += ["[by method](#defaults-by-method)"] if key in by_method else []
        flags = ", ".join(f"`{flag.name}`" for flag in EVERY_FLAG if flag.key == key)
        yield f"| `{name}` | {flags} | {rule.rstrip('.') or ' or '.join(filter(None, values))} | {meaning} |"
    yield ""


def _methods(methods: list[type[Method]], keys: set[str]) -> Iterator[str]:
    yield f"| key | {' | '.join(each.title for each in methods)} |"
    yield "|---" * (1 + len(methods)) + "|"
    for key in filter(keys.__contains__, Settings().flat()):
        yield f"| `{key}` | {' | '.join(_cell(method, key) for method in methods)} |"
    yield "\nSome of these values follow the data:\n"
    for method in methods:
        rules = (
            inspect.getdoc(vars(each)["adapt"]) for each in method.__mro__[-3::-1] if "adapt" in vars(each)
        )
        if text := " ".join(" ".join(filter(None, rules)).split()):
            yield f"- **{method.title}.** {text}"


def _cell(method: type[Method], key: str) -> str:
    on_gpu = f" ({_spelt(method.gpu_defaults[key])})" if key in method.gpu_defaults else ""
    return (_spelt(method.defaults[key]) or "open") + on_gpu if key in method.defaults else ""


def _spelt(value: object) -> str:
    if value in (None, "", [], {}, ()):
        return ""
    return f"`{','.join(value) if isinstance(value, list | tuple) else str(value).lower()}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
