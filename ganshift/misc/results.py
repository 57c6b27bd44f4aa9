"""The folder that a mode other than `train` writes to."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganshift.config import OutputSettings
from ganshift.misc.errors import UserError
from ganshift.misc.files import write_text
from ganshift.misc.run_paths import RunPaths

ORIGIN_NAME = ".ganshift-{mode}.json"


def results_folder(output: OutputSettings, model: Path, mode: str) -> Path:
    runs = [folder for folder in model.parents[:2] if RunPaths(folder).lock.exists()]
    return output.dir or (runs[0] / mode if runs else Path.cwd() / "results")


def claim_results(folder: Path, mode: str, origin: Mapping[str, Any], overwrite: bool) -> None:
    """Notes what makes the results in `folder`, and refuses to mix them with those of another."""
    note, text = folder / ORIGIN_NAME.format(mode=mode), json.dumps(origin)
    if note.exists() and note.read_text(errors="replace") != text and not overwrite:
        raise UserError(
            f"{folder} holds results of another model or seed. "
            "Choose another --out, or pass --overwrite to replace them."
        )
    write_text(note, text)
