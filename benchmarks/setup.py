"""What the benchmarks share: the contenders, the clock, and a name for the machine."""

import gc
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ganshift.data_loader import Loader, get_loader
from ganshift.models.method import Batch
from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware, choose_hardware
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from ganshift.storage.model_file import Model, load_model
from ganshift.training.learner import Learner
from tests.plain import PlainNetworks, PlainTrainer

RESULTS = Path(__file__).parent / "results"
MAIN = str(Path(__file__).parents[1] / "main.py")
WORK = Path(os.environ.get("BENCHMARK_WORK", "runs/benchmarks")).resolve()


def loader_for(words: Sequence[str], hardware: Hardware) -> Loader:
    """As `--mode train` with these flags would make it."""
    asked = gather_settings(parse(["--mode", "train", *words]))
    return get_loader(asked, hardware)


@dataclass
class Contender:
    loader: Loader
    hardware: Hardware
    step: Callable[[Batch, int], object]
    weights: dict[str, nn.Module]
    """What a user would get from it."""


def ours(words: Sequence[str], hardware: Hardware) -> Contender:
    loader = loader_for(words, hardware)
    learner = Learner(loader.arch, loader.settings, hardware, ProcessGroup())
    return Contender(loader, hardware, learner.step, {"averaged": learner.ema})


def plain(words: Sequence[str], hardware: Hardware) -> Contender:
    """The published step, always in float32."""
    hardware = Hardware(hardware.device)
    loader = loader_for(words, hardware)
    weights = Networks(loader.arch, loader.settings.train.seed).to(hardware.device).state_dict()
    trainer = PlainTrainer(PlainNetworks(loader.arch, weights), loader.settings)
    return Contender(loader, hardware, trainer.step, {"raw": trainer.networks, "averaged": trainer.ema})


def train(name: str, words: list[str]) -> tuple[Model, float]:
    """Through the command line, unless the work folder has the run. Gives its seconds too."""
    folder = WORK / name.replace(" ", "-")
    if not (note := folder / "seconds.json").exists():
        began = time.time()
        subprocess.run([sys.executable, MAIN, "--mode", "train", "--run_dir", folder, *words], check=True)
        note.write_text(json.dumps(time.time() - began))
    return load_model(folder), json.loads(note.read_text())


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


def forget_gpu_memory() -> None:
    """So that the next contender's peak is its own."""
    gc.collect()
    torch.cuda.empty_cache()


def best_hardware(device: torch.device, words: Sequence[str]) -> Hardware:
    """With the precision that `--mode train` would choose."""
    flags = [*words, "--GPU", "auto" if device.type == "cuda" else "NO_CUDA"]
    return choose_hardware(
        gather_settings(parse(["--mode", "train", *flags])), None, ProcessGroup(), training=True
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def machine(device: torch.device) -> str:
    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    name = model[1] if model else platform.machine()
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name()} with {name}, torch {torch.__version__}"
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({vectors}), {os.cpu_count()} cores, torch {torch.__version__}"
