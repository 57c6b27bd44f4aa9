"""SMILE's variants beside the default, each for as long as the default takes on one thread.

The default has --MOD already. --FAN needs masks, so all learn on the faces of FACE_MASKS. Each gets the
attributes of the same photo in FACES, and those that are among the test faces or the probe's are left out.
"""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks import face_data
from benchmarks.face_data import COLUMNS, GROUPS, HOME, PROBE, TEST, folder, labels
from benchmarks.faces import Trial
from benchmarks.setup import table, train
from ganshift.inference.translator import Translator
from ganshift.runtime.hardware import Hardware

VARIANTS = "MOD=0", "SPLIT_STYLE", "FAN"
STEPS, SOURCES = 650, 20
SAME_PHOTO = 8  # the root mean square difference of two thumbnails, of 255


def _thumbnails(paths: list[Path]) -> torch.Tensor:
    small = (Image.open(each).resize((8, 8), Image.Resampling.BOX) for each in paths)
    return torch.tensor(np.stack(list(map(np.asarray, small)))).flatten(1).float()


def labelled_masks() -> str:
    root, labels_file = folder("FACE_MASKS"), HOME / "labels.csv"
    path = face_data.settings_file(
        "variants", root=root / "images", masks=root / "masks", labels=labels_file, attributes=list(GROUPS)
    )
    if not labels_file.exists():
        files = sorted((root / "images").iterdir())
        known = _thumbnails([folder("FACES") / "out_64" / f"{each}.jpg" for each in range(1, TEST.stop)])
        distances, nearest = (torch.cdist(_thumbnails(files), known) / known.shape[1] ** 0.5).min(1)
        rows = [
            ",".join([file.name, *map(str, labels()[number])])
            for file, number, distance in zip(files, (nearest + 1).tolist(), distances, strict=True)
            if distance < SAME_PHOTO and number < PROBE.start
        ]
        labels_file.write_text("\n".join([",".join(["file", *COLUMNS.values()]), *rows]))
    return path


def measure_variant(name: str, *flags: str) -> dict[str, Any]:
    words = ["--dataset", labelled_masks(), "--eval_every", "0", "--set", f"train.schedule_steps={STEPS}"]
    model, seconds = train(f"faces variant {name}", [*words, *flags])
    trial = Trial(Translator(model.networks, Hardware()))
    edits = trial.each_edit(SOURCES, f"variant-{name}")
    means = {key: fmean(each[key] for each in edits) for key in ("success", "gap_closed")}
    return {
        "step": model.stored.header["step"],
        "seconds": seconds,
        "kept": fmean(v for each in edits for v in each["kept"].values()),
        **means,
    }


def measure(device: torch.device) -> dict[str, Any]:
    if not face_data.has_both_sets():
        return {}
    default = measure_variant("default", "--steps", str(STEPS))
    limit = "--limit_sec", f"{default['seconds']:.0f}"
    return {"default": default} | {name: measure_variant(name, f"--{name}", *limit) for name in VARIANTS}


def report(results: dict[str, Any]) -> str:
    rows = [
        (
            f"`--{name}`" if name in VARIANTS else name,
            each["step"],
            *(f"{each[key]:.0%}" for key in ("success", "kept", "gap_closed")),
        )
        for name, each in results.items()
    ]
    return table(("variant", "steps", "succeeds", "others kept", "gap closed"), rows)
