"""Editing one attribute among several, as `python main.py` learns it with its defaults.

The portraits are built in. A run that is in the work folder is kept.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.setup import WORK, table, train
from ganshift.config import Settings
from ganshift.datasets import portraits
from ganshift.datasets.dataset import Dataset, Images
from ganshift.datasets.opening import open_dataset
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.translator import Edit, Translator
from ganshift.metrics.classifiers import classifier_of
from ganshift.metrics.mask_scores import mask_scores
from ganshift.metrics.scoring import KINDS
from ganshift.models.classifier import Classifier
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import Model

SOURCES, BORDER = 200, 4
RUNS = {
    "portraits": ["--dataset", "portraits", "--DATASET_SAMPLED", "60"],
    "portraits through masks": ["--dataset", "portraits", "--TRAIN_MASK", "--DATASET_SAMPLED", "60"],
}


def unseen_images(model: Model, everything: Dataset) -> Images:
    """The training images that --DATASET_SAMPLED kept from the run."""
    seen = set(open_dataset(model.data_settings(Settings()).replace({"data.sampled": 60})).train.paths)
    images = everything.train
    others = [index for index, path in enumerate(images.paths) if path not in seen]
    paths = [images.paths[index] for index in others]
    return replace(images, rows=images.rows[others], paths=paths, labels=images.labels[others])


@dataclass
class Trial:
    translator: Translator
    held_out: Images
    judge: Classifier

    def edit(self, group: int, value: int, kind: str) -> tuple[np.ndarray, np.ndarray, Edit]:
        """The sources, their references, and the edit of the sources to `value`."""
        sources, target = self.held_out.having({group: 1 - value})[:SOURCES], {group: value}
        references = np.resize(self.held_out.having(target), len(sources))
        codes = torch.randn(len(sources), 16, generator=torch.Generator().manual_seed(0))
        vectors = (
            self.translator.latent_vectors(codes, target)
            if kind == "latent"
            else self.translator.reference_vectors(self.held_out.pixels(references), target)
        )
        (edit,) = self.translator.edit(self.held_out.pixels(sources), [vectors])
        return sources, references, edit

    def scores(self, group: int, in_masks: bool) -> dict[str, Any]:
        """Over both directions and both kinds of style. `kept` is of the other group that fares worst."""
        rows = []
        for value, kind in ((value, kind) for value in (0, 1) for kind in KINDS):
            sources, _, edit = self.edit(group, value, kind)
            photos = self.held_out.pixels(sources)
            if in_masks and edit.masks:
                before, after = map(portrait_labels, (self.held_out.masks(sources), edit.masks[1]))
            else:
                before, after = (
                    self.judge.labels(self.judge.read(each)[1]) for each in (photos, edit.pixels)
                )
            change = (edit.pixels.float() - photos).abs().mean((0, 3))
            change[BORDER:-BORDER, BORDER:-BORDER] = torch.nan
            kept = (after == before).double().mean(0).tolist()
            rows.append([float((after[:, group] == value).double().mean()), float(change.nanmean()), *kept])
        success, border, *kept = np.mean(rows, 0).tolist()
        return {"success": success, "kept": min(kept[:group] + kept[group + 1 :]), "border": border}

    def hat_shapes(self) -> float:
        """How often a new hat is nearest to the mean outline of its reference's shape. Chance is a third."""
        sources, references, edit = self.edit(0, 1, "reference")
        drawn = [portraits.draw_portrait(int(Path(self.held_out.paths[each]).stem)) for each in references]
        shapes = torch.tensor([portraits.HAT_SHAPES.index(str(each.hat)) for each in drawn])
        hat = portraits.CLASSES.index("hat")
        true = (self.held_out.masks(references) == hat).float()
        outlines = torch.stack([true[shapes == shape].mean(0) for shape in range(3)])
        changed = (edit.pixels.float() - self.held_out.pixels(sources)).abs().amax(3) > 40
        found = (edit.masks[1] == hat if edit.masks else changed).float()
        return float(((found[:, None] - outlines).square().sum((2, 3)).argmin(1) == shapes).double().mean())


def portrait_labels(masks: torch.Tensor) -> torch.Tensor:
    """By rules that are exact on true masks of 32 px."""
    hat, eyeglasses, hair = (masks == portraits.CLASSES.index(name) for name in ("hat", "eyeglasses", "hair"))
    found = hat.sum((1, 2)) > 15, eyeglasses.sum((1, 2)) > 15, hair[:, 23:].sum((1, 2)) < 8
    return torch.stack(found, 1).long()


def measure_run(name: str, words: list[str], hardware: Hardware) -> dict[str, Any]:
    model, seconds = train(name, words)
    dataset = open_dataset(model.data_settings(Settings()).replace({"train.parts": ["segmenter"]}))
    result: dict[str, Any] = {"seconds": seconds, "step": model.stored.header["step"], "edits": {}}
    if model.arch.through_masks:
        result["masks"] = mask_scores(model.networks, dataset, SOURCES, hardware, ProcessGroup())
    judge = classifier_of(unseen_images(model, dataset), dataset.groups.sizes, WORK)
    trial = Trial(photo_translator(model.networks, hardware), dataset.held_out, judge)
    for place in ("photos", "masks")[: 1 + model.arch.through_masks]:
        groups = enumerate(dataset.groups.as_dict())
        result["edits"][place] = {each: trial.scores(group, place == "masks") for group, each in groups}
    return result | {"hat_shapes": trial.hat_shapes()}


def measure(device: torch.device) -> dict[str, Any]:
    return {name: measure_run(name, words, Hardware(device)) for name, words in RUNS.items()}


def report(results: dict[str, Any]) -> str:
    edits = [
        (name, place, group, f"{each['success']:.1%}", f"{each['kept']:.1%}", f"{each['border']:.1f}")
        for name, run in results.items()
        for place, groups in run["edits"].items()
        for group, each in groups.items()
    ]
    runs = [
        (
            name,
            f"{run['seconds']:.0f}",
            run["step"],
            f"{run['hat_shapes']:.0%}",
            *(
                f"{run['masks'][f'{part}_miou']:.2f}" if "masks" in run else "-"
                for part in ("segmenter", "painter", "editor")
            ),
        )
        for name, run in results.items()
    ]
    return (
        table(("run", "judged in", "group", "succeeds", "others kept", "border change of 255"), edits)
        + "\n"
        + table(("run", "seconds", "steps", "hat shape kept", "mIoU: segmenter", "painter", "editor"), runs)
    )
