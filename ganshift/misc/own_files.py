"""Which files in a folder ganshift wrote. It may hold the user's too, under names such as `samples`."""

import os
from pathlib import Path

from ganshift.misc.run_paths import NINE_DIGITS, RunPaths

ORIGIN_NAME = ".ganshift-{mode}.json"
SHEET = "sheet.png"
SIGNED_MARK = ".ganshift-signed"  # it lists the subfolders that `demo` made, a line each
OF_A_RUN = (
    *("log-rank*.txt", "profile/trace.json", "profile/summary.txt"),
    *(f"checkpoints/step-{NINE_DIGITS}.safetensors", "checkpoints/best.safetensors"),
    *(f"samples/step-{NINE_DIGITS}.png", "samples/losses.png", "samples/progress.gif"),
    *("tensorboard/events.out.tfevents.*", "comet/*.zip"),
    *("wandb/run-2*", "wandb/offline-run-2*", "wandb/latest-run", "wandb/debug*.log"),
)
OF_RESULTS = {
    "test": ("latent.png", "reference.png"),
    "demo": (SHEET, SIGNED_MARK),
    "eval": ("scores.json", "scores.csv"),
    "export": ("*.onnx", "README.txt", "average.safetensors", "share"),
}


def results_in(folder: Path) -> set[Path]:
    """Of the modes that left their note there."""
    found: set[Path] = set()
    for mode, patterns in OF_RESULTS.items():
        if (note := folder / ORIGIN_NAME.format(mode=mode)).exists():
            found |= {note, *(each for pattern in patterns for each in folder.glob(pattern))}
    if folder / ORIGIN_NAME.format(mode="demo") in found:
        found |= set(filter(Path.is_dir, map(folder.joinpath, demo_folders(folder))))
    return found


def demo_folders(folder: Path) -> list[str]:
    return os.fsdecode(mark.read_bytes()).split("\n")[:-1] if (mark := folder / SIGNED_MARK).exists() else []


def files_of_run(folder: Path) -> set[Path]:
    """With the results of other modes in its subfolders."""
    run = RunPaths(folder)
    named = (
        run.lock,
        run.log,
        run.metrics,
        run.held_out,
        run.identity,
        run.model,
        run.backbone,
        run.best,
        run.finished,
    )
    found = {*filter(Path.is_file, named), *(each for pattern in OF_A_RUN for each in folder.glob(pattern))}
    return found.union(*map(results_in, folder.glob("*/")))
