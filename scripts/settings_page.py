"""Writes docs/settings.md from the settings' types. A test fails when the page is stale."""

from pathlib import Path

from ganshift.config import SECTIONS, Settings
from ganshift.settings.flags import EVERY_FLAG
from ganshift.settings.presets import DATA_PRESETS, PRESETS, Preset, Rule

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Every setting can stand in a YAML file under its section, or follow `--set section.key=value`.
[The command line](command-line.md) says which wins, and which may be given in epochs.
`python -m scripts.settings_page` writes this page.
"""
PRESETS_INTRODUCTION = """## Presets

A setting that you leave open comes from the run that you resume, or the model that you start from.
Failing that, it comes from the first row below that applies and names it. `--mode pass` shows where each
value of a new run comes from.

| preset | applies when | values |
|---|---|---|"""


def page() -> str:
    defaults, lines = Settings().flat(), [INTRODUCTION]
    in_presets = {key for preset in (*PRESETS, *DATA_PRESETS) for key in preset.values}
    for section in SECTIONS:
        lines += [f"## {section}\n", "| key | flag | default | meaning |", "|---|---|---|---|"]
        for name, field in type(getattr(Settings(), section)).model_fields.items():
            key = f"{section}.{name}"
            meaning, _, rule = " ".join(field.description.split()).partition(" Default: ")
            value = "" if defaults[key] in (None, "", [], {}) else f"`{str(defaults[key]).lower()}`"
            value += f"{' or ' if value else ''}a [preset](#presets)" if key in in_presets else ""
            flags = ", ".join(f"`{flag.name}`" for flag in EVERY_FLAG if flag.key == key)
            lines.append(f"| `{name}` | {flags} | {rule.rstrip('.') or value} | {meaning} |")
        lines.append("")
    return "\n".join([*lines, PRESETS_INTRODUCTION, *map(_preset_row, (*PRESETS, *DATA_PRESETS)), ""])


def _spelt(value: object) -> str:
    return ",".join(value) if isinstance(value, tuple) and isinstance(value[0], str) else str(value).lower()


def _preset_row(preset: Preset) -> str:
    values = (
        f"`{key}`: {value.text}" if isinstance(value, Rule) else f"`{key}={_spelt(value)}`"
        for key, value in preset.values.items()
    )
    when = ", ".join(each.text for each in preset.conditions) or "always"
    return f"| {preset.name} | {when} | {'; '.join(values)} |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
