"""The names of what a run and the other modes leave in their folders, which may hold the user's files too."""

import os
import re
import secrets
import time
from pathlib import Path

LOCK_NAME = "config-lock.yaml"
NINE_DIGITS = "[0-9]" * 9
DATED_NAME = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_[0-9a-f]{4}")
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


def dated_folder(parent: Path) -> Path:
    """A new one, unless `parent` is one already. Its end tells apart runs that start in one second."""
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    return parent if DATED_NAME.fullmatch(parent.name) else parent / name


def step_of(path: Path) -> int:
    """Of a checkpoint or a sheet."""
    return int(path.stem[-9:])


class RunPaths:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / LOCK_NAME
        self.log = path / "log.txt"
        self.metrics = path / "metrics.jsonl"
        self.held_out = path / "held-out.txt"
        self.identity = path / ".run-id"
        self.model = path / "model.safetensors"
        self.backbone = path / "backbone.safetensors"
        self.best = path / "best.safetensors"
        self.finished = path / "finished"
        self.checkpoints = path / "checkpoints"
        self.samples = path / "samples"
        self.profile = path / "profile"

    @property
    def best_checkpoint(self) -> Path:
        return self.checkpoints / self.best.name

    def or_latest_dated(self) -> "RunPaths":
        """A folder that holds dated runs, and no run itself, stands for the latest that has a model."""
        dated = [
            each.parent
            for each in self.path.glob(f"*/{self.model.name}")
            if DATED_NAME.fullmatch(each.parent.name)
        ]
        return RunPaths(max(dated)) if dated and not self.model.exists() else self

    def sheet(self, step: int) -> Path:
        return self.samples / f"step-{step:09}.png"

    def sheets(self) -> dict[int, Path]:
        return {step_of(path): path for path in self.samples.glob(f"step-{NINE_DIGITS}.png")}

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:09}.safetensors"

    def saved_checkpoints(self) -> list[Path]:
        """The newest first."""
        return sorted(self.checkpoints.glob(f"step-{NINE_DIGITS}.safetensors"), reverse=True)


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
