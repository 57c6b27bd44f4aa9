"""SMILE's variants beside the default, in short runs that edit eyeglasses and hats on photos.

`--FAN` needs masks, so all learn from FACE_MASKS. `--mode eval` scores them on the test faces of FACES.
"""

from statistics import fmean
from typing import Any

import torch

from benchmarks import face_data, faces
from benchmarks.faces import FEW, SCORES, cells
from benchmarks.setup import announced, scores, table, train

NEEDS = ("FACES", "FACE_MASKS")
PICTURES = faces.PICTURES
STEPS = 1000
VARIANTS = {
    "none": (),
    "`--MOD=0`": ("--MOD=0",),
    "`--SPLIT_STYLE`": ("--SPLIT_STYLE",),
    "`--FAN`": ("--FAN",),
}


def _measured(flags: tuple[str, ...]) -> dict[str, float]:
    words = "--dataset", face_data.with_masks(), "--steps", STEPS, "--eval_every", 0
    run = train("".join(["face-variant", *flags]), *words, *flags)
    test = "--dataset", face_data.with_attributes(), "--attributes", "eyeglasses,hat"
    edits = scores("--pretrained_model", run.folder, *test, "--set", *FEW)["pairs"].values()
    return {"minutes": run.minutes} | {key: fmean(each[key] for each in edits) for key in SCORES}


def measure(device: torch.device) -> dict[str, Any]:
    return {name: announced(name, _measured(flags)) for name, flags in VARIANTS.items()}


def report(results: dict[str, Any]) -> str:
    rows = [(name, *cells(each), f"{each['minutes']:.1f}") for name, each in results.items()]
    return table(("variant", "succeeds", "others kept", "gap closed", "FID", "minutes"), rows)
