"""SMILE's path on 1,000 faces with masks: the segmenter alone at 256 px, and all parts from one command.

FACE_MASKS names the folder of `images` and `masks`. Scores are on the faces that a run holds out.
"""

import os
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import face_data
from benchmarks.setup import announced, table, train
from ganshift.config import Settings
from ganshift.datasets.dataset import Dataset, Images
from ganshift.datasets.opening import open_dataset
from ganshift.inference.mask_translator import MaskTranslator
from ganshift.media import images
from ganshift.media.sheets import draw_sheet
from ganshift.metrics.mask_scores import mask_scores
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import Model

FACES, ON_SHEET = 48, 10
PRESENT = 80  # pixels of a class, at 128 px


@cache
def segmenter() -> tuple[Model, float]:
    return train(
        "faces segmenter",
        ["--dataset", face_data.with_masks(), "--parts", "segmenter", "--image_size", "256"],
    )


def segmented(faces: Tensor) -> Tensor:
    """Of faces at 128 px."""
    translator = MaskTranslator(segmenter()[0].networks, Hardware())
    enlarged = torch.cat(
        [images.pixels_of(images.resize(each, (256, 256))) for each in images.pictures_of(faces)]
    )
    return torch.cat([translator.segment(part) for part in enlarged.split(8)])[:, ::2, ::2]


def hair_and_background(faces: Tensor) -> Tensor:
    classes = segmenter()[0].arch.classes.indices(("hair", "background"), "classes")
    return torch.isin(segmented(faces), torch.tensor(classes))


def _scores(model: Model, seconds: float) -> tuple[dict[str, Any], Dataset]:
    dataset = open_dataset(model.data_settings(Settings()))
    scores = mask_scores(model.networks, dataset, len(dataset.held_out), Hardware(), ProcessGroup())
    return {"minutes": seconds / 60, "step": model.stored.header["step"], **scores}, dataset


def _painter(model: Model, held_out: Images, sheet: list[Any]) -> dict[str, float]:
    """Each face gets the hair of the next, and then two random styles for all."""
    painter, hair = model.networks.painter, model.arch.classes.names.index("hair")
    faces, masks = held_out.pixels(np.arange(FACES)), held_out.masks(np.arange(FACES)).long()
    layouts = torch.nn.functional.one_hot(masks, len(model.arch.classes)).movedim(3, 1).float()
    own = painter.read_styles(images.to_tensor(faces, 3), layouts)
    swapped = own.clone()
    swapped[:, hair] = own.roll(1, 0)[:, hair]
    drawn = painter.mapping(torch.randn(2 * FACES, 16, generator=torch.Generator().manual_seed(0))).chunk(2)
    painted = [
        images.to_pixels(torch.cat(list(map(painter, layouts.split(8), each.split(8)))))
        for each in (own, swapped, *drawn)
    ]
    names = "photo", "own styles", "hair from the left", "random", "another"
    sheet += [
        (name, images.pictures_of(each[:ON_SHEET]))
        for name, each in zip(names, [faces, *painted], strict=True)
    ]
    where = (masks == hair)[..., None]
    real, found = ((each * where).sum((1, 2)) / where.sum((1, 2)) for each in (faces, painted[1]))
    return {
        "hair_before": float((real - real.roll(1, 0)).abs().nanmean()),
        "hair_after": float((found - real.roll(1, 0)).abs().nanmean()),
        "diversity": float((painted[2].float() - painted[3]).abs().mean()),
    }


def _edits(model: Model, held_out: Images, sheet: list[Any]) -> dict[str, Any]:
    """From photo to photo. The segmenter of the other run says whether the class is there afterwards."""
    translator, groups, found = MaskTranslator(model.networks, Hardware()), model.arch.groups, {}
    for target in groups.each_target():
        ((group, value),) = target.items()
        faces = held_out.pixels(held_out.having({group: 1 - value})[:FACES])
        codes = torch.randn(len(faces), 16, generator=torch.Generator().manual_seed(0))
        (outputs,) = translator.translate_pixels(faces, [translator.latent_vectors(codes, target)])
        classes = torch.tensor(model.arch.classes.edited_by(groups.members[group]))
        before, after = (
            torch.isin(segmented(each), classes).sum((1, 2)) > PRESENT for each in (faces, outputs)
        )
        found[groups.name(target)] = (
            int(((after == value) & (before != value)).sum()),
            int((before != value).sum()),
        )
        pairs = torch.stack([faces, outputs], 1).flatten(0, 1)
        sheet.append((groups.name(target), images.pictures_of(pairs[:ON_SHEET])))
    return found


def measure(device: torch.device) -> dict[str, Any]:
    if "FACE_MASKS" not in os.environ:
        return {}
    model, seconds = train("faces path", ["--dataset", face_data.with_masks(), "--TRAIN_MASK"])
    (whole, dataset), sheet = _scores(model, seconds), list[Any]()
    whole |= _painter(model, dataset.held_out, sheet) | {"edits": _edits(model, dataset.held_out, sheet)}
    draw_sheet([""] * ON_SHEET, sheet, (128, 128)).save(face_data.HOME / "masks.png")
    return announced("masks", {"whole": whole, "segmenter": _scores(*segmenter())[0]})


def report(results: dict[str, Any]) -> str:
    if not results:
        return "Not measured.\n"
    whole, runs = (
        results["whole"],
        {"segmenter": "`--parts segmenter`, 256 px", "whole": "`--TRAIN_MASK`, 128 px"},
    )
    rows = [
        (
            name,
            f"{results[key]['step']:,}",
            f"{results[key]['minutes']:.0f}",
            *(
                f"{results[key][score]:.2f}" if score in results[key] else "-"
                for score in ("segmenter_miou", "painter_miou")
            ),
        )
        for key, name in runs.items()
    ]
    edits = ", ".join(f"`{name}` on {done} of {count}" for name, (done, count) in whole["edits"].items())
    return (
        f"{table(('run', 'steps', 'minutes', 'mIoU on real faces', 'on painted faces'), rows)}\n"
        f"Painted hair is {whole['hair_after']:.0f} of 255 from its reference's mean colour, where the "
        f"face's own was {whole['hair_before']:.0f}. Two random styles differ by {whole['diversity']:.0f}. "
        f"From photo to photo, edits succeed as follows: {edits}.\n"
    )
