"""All that needs a GPU, in under 9 minutes and with no network: the checks, a whole run, and two rates.

Each part is a process with a time limit, and `results.json` is written anew as each ends.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks import step_time
from benchmarks.setup import machine, read, records, run_mode, seconds_a_step, timed
from ganshift.inference.translator import Translator
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from ganshift.training.replay import EAGER

SECONDS = {"checks": 125, "run": 315, "published step": 70, "frames": 20}
TRAINING_SECONDS, GOOD_GAP = 280, 0.75
TOY_RUN = ["--recipe", "photo", "--image_size", "32", "--steps", "4", "--eval_every", "0", "--log_every", "2"]
TOY_NETWORKS = "--image_size 32 --set model.base_width=4 model.max_width=8 model.downsamples=2"
FRAMES = 32


def whole_run(given: argparse.Namespace) -> dict[str, Any]:
    run, began = RunPaths(given.out / "run"), time.time()
    words = ["--dataset", given.photos or "shoes", "--run_dir", run.path, "--restart"]
    words += ["--limit_sec", TRAINING_SECONDS, "--set", f"eval.judge={given.judge}", *_backbone(given)]
    words += [*TOY_RUN, "--GPU", "NO_CUDA"] if given.cpu else ["--GPU", "0"]
    run_mode("train", *words)
    steps = records(run.path, "seconds_per_step")
    gaps = {int(each["step"]): each["eval/gap_closed"] for each in records(run.path, "eval/gap_closed")}
    return {
        "seconds": time.time() - began,
        "steps": steps[-1]["step"],
        "seconds_per_step": seconds_a_step(run.path),
        "peak_gb": max(each["memory_mb"] for each in steps) / 1000,
        "graphs": not given.cpu and EAGER.partition("{")[0] not in run.log.read_text(),
        "gap_closed": gaps,
        "seconds_to_good_gap": next(
            (run.sheet(step).stat().st_mtime - began for step, gap in gaps.items() if gap >= GOOD_GAP), None
        ),
    }


def published_step(given: argparse.Namespace) -> dict[str, Any]:
    """Seconds a step on the published networks."""
    words = TOY_NETWORKS.split() if given.cpu else []
    seconds = {name: step_time.seconds_a_step(name, _device(given), words) for name in ("plain", "fast")}
    return seconds | {"speed": seconds["plain"] / seconds["fast"]}


def frames(given: argparse.Namespace) -> dict[str, Any]:
    """A second, from bytes on the host to bytes on the host, in the batches and the precision of a video."""
    run, device = RunPaths(given.out / "run"), _device(given)
    translator = Translator(load_model(run.path).networks, Hardware(device))
    translator.try_half_precision()
    translator = translator.for_video()
    size = translator.arch.image_size
    pixels = torch.tensor(read([run.sheet(0)] * FRAMES, min(size)))
    styles = [translator.typical_style({0: 1}).vector.expand(FRAMES, -1)]
    seconds = timed(
        lambda: list(translator.translate_pixels(pixels, styles)), device, 2, 2 if given.cpu else 64
    )
    return {"frames_per_second": FRAMES / seconds, "size": size}


PARTS = {"run": whole_run, "published step": published_step, "frames": frames}


def _device(given: argparse.Namespace) -> torch.device:
    return torch.device("cpu" if given.cpu else "cuda")


def _backbone(given: argparse.Namespace) -> list[str]:
    return ["--backbone", given.backbone] if given.backbone else []


def _apart(name: str, given: argparse.Namespace) -> dict[str, Any]:
    words = ["benchmarks.gpu_run", *sys.argv[1:], "--part", name]
    if name == "checks":
        words = ["benchmarks.gpu_check", *_backbone(given), *(["--cpu"] if given.cpu else [])]
    log, began = given.out / f"{name}.txt", time.time()
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *words], stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        outcome = "failed" if process.wait(None if given.cpu else SECONDS[name]) else "ok"
    except subprocess.TimeoutExpired:
        outcome = "out of time"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    lines = log.read_text().splitlines()
    found = (
        json.loads(log.with_suffix(".json").read_text())
        if outcome == "ok" and name in PARTS
        else {"output": lines[-40:]}
    )
    return {"outcome": outcome, "took": round(time.time() - began), **found}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", help="horse2zebra, or any folder of two domains")
    parser.add_argument("--backbone", help="a copy of photo's backbone; default: the download")
    parser.add_argument(
        "--judge", default="none", help="a folder with the judge; without it, score the run later"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    parser.add_argument("--cpu", action="store_true", help="the same parts at toy sizes, without a GPU")
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (given.cpu or (given.photos and torch.cuda.is_available())):
        parser.error("it needs a CUDA GPU and --photos, or else --cpu")
    if given.part:
        (given.out / f"{given.part}.json").write_text(json.dumps(PARTS[given.part](given)))
        return 0
    given.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"machine": machine(_device(given))}
    for name in SECONDS:
        results[name] = _apart(name, given)
        (given.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
        print(name, json.dumps(results[name], indent=1), flush=True)
    return int(any(results[name]["outcome"] != "ok" for name in SECONDS))


if __name__ == "__main__":
    sys.exit(main())
