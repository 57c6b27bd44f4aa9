"""Writes docs/settings.md from the settings' types. A test fails when the page is stale."""

from pathlib import Path

from ganshift.config import Settings
from ganshift.misc.options import EVERY_FLAG

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Every setting can stand in a YAML file under its section, or follow `--set section.key=value`.
[The command line](command-line.md) says which wins. `python -m scripts.settings_page` writes this page.
"""


def page() -> str:
    flags = {flag.key: f"`{flag.name}`" for flag in EVERY_FLAG}
    defaults, lines = Settings().flat(), [INTRODUCTION]
    for section, values in Settings():
        lines += [f"## {section}\n", "| key | flag | default | meaning |", "|---|---|---|---|"]
        for name, field in type(values).model_fields.items():
            key = f"{section}.{name}"
            meaning, _, rule = " ".join(field.description.split()).partition(" Default: ")
            value = "" if defaults[key] in (None, "") else f"`{str(defaults[key]).lower()}`"
            lines.append(f"| `{name}` | {flags.get(key, '')} | {rule.rstrip('.') or value} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
