"""Kills a small `photo` run at random moments, and checks that it ends with the bits of an unbroken one.

Every launcher but `alone` starts the same number of workers. Any words after the options go to ganshift.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ganshift.misc.run_paths import RunPaths, step_of

MAIN = str(Path(__file__).parents[1] / "main.py")
RUN = "--dataset shoes --DATASET_SAMPLED 1 --recipe photo --image_size 32 --batch_size 2 --eval_every 0"
BUSY = "--save_every 1 --log_every 1 --sample_every 20 --set model.base_width=2 log.plots=false"
LAUNCHERS = ("alone", "nproc", "torchrun", "horovodrun")
ENDLESS, LAST_STEPS = 10**6, 3
LONGEST_LIFE = 0.3  # seconds from the awaited write to the kill
EARLY = 0.2  # the share of kills that wait only for the lock, and not for a new save


def command(launcher: str, workers: int, run: RunPaths, more: list[str]) -> list[str]:
    starts = {
        "alone": [sys.executable, MAIN],
        "nproc": [sys.executable, MAIN, f"--nproc={workers}"],
        "torchrun": [
            "torchrun",
            "--standalone",
            "--local_addr=127.0.0.1",
            f"--nproc_per_node={workers}",
            MAIN,
        ],
        "horovodrun": ["horovodrun", f"--num-proc={workers}", "--gloo", sys.executable, MAIN],
    }
    words = f"--mode train --steps {ENDLESS} {RUN} {BUSY}".split()
    return [*starts[launcher], *words, f"--run_dir={run.path}", *more]


def kill_once(words: list[str], run: RunPaths, chance: random.Random) -> None:
    """Once it has begun to write, so that no kill is spent on imports and the run moves on."""
    began, awaited = time.time(), run.lock if chance.random() < EARLY else run.model
    with run.path.with_suffix(".txt").open("w+") as output:
        process = psutil.Popen(words, stdout=output, stderr=subprocess.STDOUT)
        while not (awaited.exists() and awaited.stat().st_mtime > began) and process.poll() is None:
            time.sleep(0.01)
        time.sleep(chance.uniform(0, LONGEST_LIFE))
        if process.poll() is not None:
            output.seek(0)
            sys.exit(f"A run ended by itself:\n{output.read()}")
    family = [process, *process.children(recursive=True)]
    chance.shuffle(family)
    for each in family:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def soak(launcher: str, given: argparse.Namespace, more: list[str], folder: Path) -> bool:
    broken, whole = RunPaths(folder / f"{launcher}-broken"), RunPaths(folder / f"{launcher}-whole")
    chance, in_a_write = random.Random(given.seed), 0
    for _ in range(given.kills):
        kill_once(command(launcher, given.workers, broken, more), broken, chance)
        in_a_write += any(broken.path.rglob(".*.partial*"))
    saved = broken.saved_checkpoints()
    end = (step_of(saved[0]) if saved else 0) + LAST_STEPS
    for run, words in ((broken, []), (whole, [f"--save_every={ENDLESS}"])):
        ending = [*more, *words, f"--stop_at={end}"]
        subprocess.run(command(launcher, given.workers, run, ending), check=True, capture_output=True)
    same = all(
        first.read_bytes() == second.read_bytes()
        for first, second in ((broken.checkpoint(end), whole.checkpoint(end)), (broken.model, whole.model))
    )
    clean = not any(broken.path.rglob(".*.partial*"))
    print(
        f"{launcher}: {given.kills} kills in {end} steps, {in_a_write} of them in a write; "
        f"{'the same bits' if same else 'OTHER BITS'}; {'nothing' if clean else 'PARTIAL FILES'} left behind",
        flush=True,
    )
    return same and clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("kills", type=int, help="under each launcher")
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS, default=LAUNCHERS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    given, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [soak(launcher, given, more, Path(folder)) for launcher in given.launchers]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
