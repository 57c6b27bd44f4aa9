"""Writes docs/settings.md from the settings' types. A test fails when the page is stale."""

from pathlib import Path

from ganshift.config import SECTIONS, Settings
from ganshift.settings.flags import EVERY_FLAG

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Every setting can stand in a YAML file under its section, or follow `--set section.key=value`.
[The command line](command-line.md) says which wins, and which may be given in epochs.
`python -m scripts.settings_page` writes this page.
"""


def page() -> str:
    defaults, lines = Settings().flat(), [INTRODUCTION]
    for section in SECTIONS:
        lines += [f"## {section}\n", "| key | flag | default | meaning |", "|---|---|---|---|"]
        for name, field in type(getattr(Settings(), section)).model_fields.items():
            key = f"{section}.{name}"
            meaning, _, rule = " ".join(field.description.split()).partition(" Default: ")
            value = "" if defaults[key] in (None, "", [], {}) else f"`{str(defaults[key]).lower()}`"
            flags = ", ".join(f"`{flag.name}`" for flag in EVERY_FLAG if flag.key == key)
            lines.append(f"| `{name}` | {flags} | {rule.rstrip('.') or value} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
