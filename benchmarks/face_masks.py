"""SMILE's path on 1,000 faces with masks: the segmenter alone at 256 px, and all parts from one command.

FACE_MASKS names the folder of `images` and `masks`. Scores are on the faces that a run holds out.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

import ganshift
from benchmarks import face_data
from benchmarks.face_data import SIZE
from benchmarks.setup import Run, announced, loader_for, save_sheet, scores, train
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model

NEEDS = ("FACE_MASKS",)
PICTURES = f"{SIZE} px, random styles"
FACES = 48
PRESENT = 80  # pixels of a class


@cache
def segmenter() -> Run:
    words = "--dataset", face_data.with_masks(), "--parts", "segmenter"
    return train("face-segmenter", *words, "--image_size", 2 * SIZE)


@torch.no_grad()
def showing(faces: np.ndarray, group: str) -> np.ndarray:
    """Where the segmenter finds one of that group's classes."""
    model = load_model(segmenter().folder)
    enlarged = np.array([Image.fromarray(each).resize((2 * SIZE, 2 * SIZE)) for each in faces])
    images = torch.tensor(enlarged).movedim(3, 1) / 127.5 - 1
    found = torch.cat([model.networks.segmenter(part).argmax(1) for part in images.split(8)])
    return np.isin(
        found[:, ::2, ::2], model.arch.classes.indices(model.data.mask_groups[group], "mask_groups")
    )


def edits(run: Run) -> dict[str, tuple[int, int]]:
    """From photo to photo: how many succeed, of how many. The other run's segmenter is the judge."""
    model, found, sheet = ganshift.load(run.folder), {}, dict[str, np.ndarray]()
    held_out = loader_for(["--config", str(RunPaths(run.folder).lock)], Hardware()).dataset.held_out
    for group, (name, values) in enumerate(model.groups.items()):
        for value, target in enumerate(f"{name}={each}" for each in values):
            faces = held_out.pixels(held_out.having({group: 1 - value})[:FACES]).numpy()
            outputs = np.array([model.translate(face, target, seed=at) for at, face in enumerate(faces)])
            before, after = (showing(each, name).sum((1, 2)) > PRESENT for each in (faces, outputs))
            found[target] = int(((after == value) & (before != value)).sum()), int((before != value).sum())
            sheet |= {f"before {target}": faces, target: outputs}
    save_sheet(run.folder / "edits.png", sheet)
    return found


def measure(device: torch.device) -> dict[str, Any]:
    def mask_scores(run: Run) -> dict[str, float]:
        return {"minutes": run.minutes, "step": run.step, **scores("--pretrained_model", run.folder)["masks"]}

    run = train("face-masks", "--dataset", face_data.with_masks(), "--TRAIN_MASK")
    whole = mask_scores(run) | {"edits": edits(run)}
    return announced("masks", {"whole": whole, "segmenter": mask_scores(segmenter())})


def report(results: dict[str, Any]) -> str:
    whole, alone = results["whole"], results["segmenter"]
    done, count = np.sum(list(whole["edits"].values()), 0)
    return (
        f"After {whole['minutes']:.0f} minutes of `--TRAIN_MASK` on 902 faces, {done} of {count} edits of "
        f"eyeglasses and hats succeed. The segmenter's mIoU is {whole['segmenter_miou']:.2f}, or "
        f"{alone['segmenter_miou']:.2f} if it learns alone at {2 * SIZE} px, and on painted faces "
        f"{whole['painter_miou']:.2f}.\n"
    )
