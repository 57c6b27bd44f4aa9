"""The default run on CycleGAN's public sets: trained on `trainA` and `trainB`, judged on the test folders."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.setup import MAIN, WORK, announced, table
from ganshift.config import Settings
from ganshift.inference.translator import Translator
from ganshift.media import images
from ganshift.media.sheets import draw_sheet
from ganshift.metrics.dino import Dino, Features, download_dino
from ganshift.metrics.gap import FULL, gap_scores
from ganshift.misc.run_paths import RunPaths, step_of
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model

SIZE = (128, 128)
SHORT = 600  # seconds on one thread
SEEDS = tuple(map(int, os.environ.get("PHOTO_SEEDS", "0").split(",")))
NAMES = {
    "horse2zebra": ("horse", "zebra"),
    "monet2photo": ("Monet", "photo"),
    "selfie2anime": ("selfie", "anime"),
}
ON_SHEET = 10
SNAPSHOTS = ["--save_every", "250", "--set", "run.keep_checkpoints=99"]  # for the part `speed`


@dataclass(frozen=True)
class Run:
    data: str
    seed: int = 0
    seconds: int | None = None
    """On one thread. Without them, the whole default run on all cores."""
    images: int | None = None
    recipe: str | None = None

    @property
    def folder(self) -> Path:
        return WORK / "photos" / "-".join(str(each or 0) for each in vars(self).values())


RUNS = (
    *(Run("horse2zebra", seed) for seed in SEEDS),
    *(Run(data, seconds=SHORT) for data in NAMES),
    Run("horse2zebra", seconds=SHORT, images=100),
)


def files_of(data: str, folder: str) -> list[Path]:
    root = Path(os.environ["PHOTO_SETS"], data, folder)
    return [root / name for name in sorted(images.find_images(root))]


def read(files: Sequence[Path]) -> Tensor:
    return torch.cat([images.pixels_of(images.fit(images.read_image(each), SIZE)) for each in files])


def train(run: Run) -> dict[str, Any]:
    """On a folder without the test images, unless the work folder has the run."""
    if (note := run.folder / "took.json").exists():
        return json.loads(note.read_text())
    data = WORK / "photos" / "data" / f"{run.data}-{run.images or 'all'}"
    for side in ("trainA", "trainB"):
        (data / side).mkdir(parents=True, exist_ok=True)
        for file in files_of(run.data, side)[: run.images]:
            if not (link := data / side / file.name).exists():
                link.symlink_to(file.resolve())
    words = ["--mode", "train", "--dataset", data, "--run_dir", run.folder, "--seed", run.seed]
    words += ["--limit_sec", run.seconds] if run.seconds else SNAPSHOTS
    words += ["--recipe", run.recipe, "--image_size", SIZE[0]] if run.recipe else []
    threads = 1 if run.seconds else int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))
    began, environment = time.time(), os.environ | {"OMP_NUM_THREADS": str(threads)}
    subprocess.run([sys.executable, MAIN, *map(str, words)], check=True, env=environment)
    took: dict[str, Any] = {"minutes": (time.time() - began) / 60, "threads": threads}
    took["saved"] = {
        step_of(each): each.stat().st_mtime - began for each in RunPaths(run.folder).saved_checkpoints()
    }
    note.write_text(json.dumps(took))
    return took


@cache
def judge() -> Dino:
    """In bfloat16 where the CPU has it, which is several times as fast."""
    return Dino(download_dino(), Hardware().suited_to(Settings().replace({"train.recipe": "photo"})))


@cache
def reals(data: str, letter: str) -> Tensor:
    if not (path := WORK / "photos" / f"{data}-{letter}.pt").exists():
        torch.save(
            judge().read(read(files_of(data, f"train{letter}")[: FULL.reals])).class_tokens.clone(), path
        )
    return torch.load(path)


def cyclegans_outputs() -> dict[str, Path]:
    """By their source's stem."""
    folder = os.environ.get("CYCLEGAN_OUTPUTS")
    return (
        {each.stem.removesuffix("_fake"): each for each in Path(folder).glob("*_fake.png")} if folder else {}
    )


def translated(translator: Translator, pixels: Tensor, target: int) -> Tensor:
    """Each image in a random style of its own."""
    codes = torch.randn(len(pixels), 16, generator=torch.Generator().manual_seed(0))
    parts = zip(pixels.split(8), translator.latent_vectors(codes, {0: target}).split(8), strict=True)
    return torch.cat([next(translator.translate_pixels(part, [styles])) for part, styles in parts])


def score(run: Run) -> list[dict[str, Any]]:
    """It also leaves a sheet in the run folder."""
    if (note := run.folder / "judged.json").exists():
        return json.loads(note.read_text())
    took, model = train(run), load_model(run.folder)
    translator, rows, sheet = Translator(model.networks, Hardware()), [], []
    for source, target in ((0, 1), (1, 0)):
        files = files_of(run.data, f"test{'AB'[source]}")[: FULL.sources]
        outputs = translated(translator, pixels := read(files), target)
        sheet += [("", images.pictures_of(each[:ON_SHEET])) for each in (pixels, outputs)]
        before, after = judge().read(pixels), judge().read(outputs)
        covered = [at for at, file in enumerate(files) if file.stem in cyclegans_outputs() and not source]
        for chosen in filter(None, (covered, list(range(len(files))))):
            pair = (
                Features(each.class_tokens[chosen], each.self_similarities[chosen])
                for each in (before, after)
            )
            way = " → ".join(NAMES[run.data][each] for each in (source, target))
            facts = {
                **vars(run),
                **{key: took[key] for key in ("minutes", "threads")},
                "step": model.stored.header["step"],
                "way": way,
                "sources": len(chosen),
            }
            rows.append(announced(way, facts | gap_scores(reals(run.data, "AB"[target]), *pair)._asdict()))
    draw_sheet([""] * ON_SHEET, sheet, SIZE).save(run.folder / "test-sheet.png")
    note.write_text(json.dumps(rows))
    return rows


def score_cyclegan() -> dict[str, Any] | None:
    outputs = cyclegans_outputs()
    if not (files := [each for each in files_of("horse2zebra", "testA") if each.stem in outputs]):
        return None
    pair = (judge().read(read(each)) for each in (files, [outputs[file.stem] for file in files]))
    return {"sources": len(files), **gap_scores(reals("horse2zebra", "B"), *pair)._asdict()}


def measure(device: torch.device) -> dict[str, Any]:
    if "PHOTO_SETS" not in os.environ:
        return {"runs": [], "cyclegan": None}
    return {"runs": [row for run in RUNS for row in score(run)], "cyclegan": score_cyclegan()}


def report(results: dict[str, Any]) -> str:
    def scores(row: dict[str, Any]) -> tuple[object, ...]:
        return row["sources"], f"{row['gap_closed']:.0%}", f"{row['structure_lost']:.2f}"

    def training(row: dict[str, Any]) -> str:
        few = f", {row['images']} photos a domain" if row["images"] else ""
        kind = "stopped" if row["seconds"] else f"whole, seed {row['seed']}"
        return f"{kind}{few}: {row['step']:,} steps, {row['minutes']:.0f} min on {row['threads']} thread(s)"

    rows = [(row["way"], training(row), *scores(row)) for row in results["runs"]]
    if theirs := results["cyclegan"]:
        rows.insert(0, ("horse → zebra", "CycleGAN's released model", *scores(theirs)))
    return table(("direction", "training", "test images", "gap closed", "structure lost"), rows)
