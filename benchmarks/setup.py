"""What the benchmarks share: ganshift's commands, the clock, and a name for the machine."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from ganshift.data_loader import Loader, get_loader
from ganshift.media.sheets import draw_sheet
from ganshift.misc.run_paths import RunPaths, step_of
from ganshift.runtime.hardware import Hardware
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse

MAIN = str(Path(__file__).parents[1] / "main.py")
WORK = Path(os.environ.get("BENCHMARK_WORK", "runs/benchmarks")).resolve()
# The shoes only fill the tensors: their content does not change the work.
PUBLISHED = ["--dataset", "AFHQ", "--set", "data.root=null", "data.builtin=shoes", "data.channels=3"]
ON_SHEET = 12


class Run(NamedTuple):
    folder: Path
    minutes: float
    step: int


def command(mode: str, *words: object) -> list[str]:
    return [sys.executable, MAIN, "--mode", mode, *map(str, words)]


def run_mode(mode: str, *words: object, threads: int | None = None) -> None:
    limit = {"OMP_NUM_THREADS": str(threads)} if threads else {}
    subprocess.run(command(mode, *words), check=True, env=os.environ | limit)


def child_seconds() -> float:
    """The CPU time of the commands that have ended."""
    return sum(os.times()[2:4])


def train(name: str, *words: object) -> Run:
    """On one thread, unless the work folder has the run already. Its minutes are CPU time."""
    folder = WORK / name
    if not (note := folder / "seconds.json").exists():
        began = child_seconds()
        run_mode("train", "--run_dir", folder, "--restart", *words, threads=1)
        note.write_text(json.dumps(child_seconds() - began))
    return Run(folder, json.loads(note.read_text()) / 60, step_of(RunPaths(folder).saved_checkpoints()[0]))


def demo(model: Path, source: Path, target: str, out: Path) -> Path:
    """The folder of the results, as a user gets them who names only the target."""
    words = "--pretrained_model", model, "--rgb_demo", source, "--target", target
    run_mode("demo", *words, "--out", out, "--overwrite")
    return out / target


def scores(*words: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        run_mode("eval", "--out", out, *words)
        return json.loads(Path(out, "scores.json").read_text())


def records(run: Path, key: str) -> list[dict[str, float]]:
    """Those of a run that have this key."""
    return [each for each in map(json.loads, RunPaths(run).metrics.read_text().splitlines()) if key in each]


def seconds_a_step(run: Path) -> float:
    return median(each["seconds_per_step"] for each in records(run, "seconds_per_step"))


def loader_for(words: Sequence[str], hardware: Hardware) -> Loader:
    """As `--mode train` with these flags would make it."""
    return get_loader(gather_settings(parse(["--mode", "train", *words])), hardware)


def read(files: Iterable[Path], size: int) -> np.ndarray:
    """Their middle squares, as (n, size, size, 3) bytes."""
    return np.array([ImageOps.fit(Image.open(each).convert("RGB"), (size, size)) for each in files])


def save_sheet(path: Path, rows: Mapping[str, np.ndarray]) -> None:
    """Scores can be gamed, so there must be pictures to look at."""
    pictures = [(name, list(map(Image.fromarray, each[:ON_SHEET]))) for name, each in rows.items()]
    draw_sheet([""] * ON_SHEET, pictures, (128, 128)).save(path)


def clock(device: torch.device) -> float:
    """CPU time where one thread computes, so that other work on the machine does not count."""
    if device.type == "cuda":
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


def timed(work: Callable[[], object], device: torch.device, warm_up: int, repeats: int) -> float:
    for _ in range(warm_up):
        work()
    began = clock(device)
    for _ in range(repeats):
        work()
    return (clock(device) - began) / repeats


def announced(label: str, result: dict[str, Any]) -> dict[str, Any]:
    """Printed at once, so that a later failure or a time limit does not lose it."""
    print(label, json.dumps(result), file=sys.stderr, flush=True)
    return result


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def span(values: Iterable[float], form: str) -> str:
    least, *_, most = sorted(values)
    return f"{least:{form}} to {most:{form}}"


def machine(device: torch.device) -> str:
    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    name = model[1] if model else platform.machine()
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name()} with {name}, torch {torch.__version__}"
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), torch {torch.__version__}"
