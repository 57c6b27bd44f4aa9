"""The defaults on four attributes that they are not tuned on, judged as in `faces`."""

from typing import Any

import torch

from benchmarks import faces
from benchmarks.face_data import OTHERS
from benchmarks.setup import span

NEEDS, PICTURES = faces.NEEDS, faces.PICTURES


def measure(device: torch.device) -> dict[str, Any]:
    trial = faces.Trial("other-faces", OTHERS, device)
    return {"minutes": trial.run.minutes, "edits": trial.each_edit()}


def report(results: dict[str, Any]) -> str:
    success, gap = (
        span((each[key] for each in results["edits"]), ".0%") for key in ("success", "gap_closed")
    )
    return (
        "The defaults are not tuned on blond hair, bangs, goatees and age. Those edits succeed on "
        f"{success} of faces, and close {gap} of the gap.\n"
    )
