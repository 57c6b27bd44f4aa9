"""Mean intersection over union, for each part of a model that makes or reads masks."""

import numpy as np
import torch
from torch import Tensor

from ganshift.datasets.dataset import Dataset, Images
from ganshift.inference.mask_translator import MaskTranslator
from ganshift.inference.translator import Translator
from ganshift.misc.sizes import in_parts
from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware

IMAGES_AT_ONCE = 8


def mask_scores(
    networks: Networks, dataset: Dataset, most: int, hardware: Hardware, group: ProcessGroup
) -> dict[str, float]:
    """On up to `most` held-out images. Every worker must call it."""
    images, parts = dataset.held_out, networks.arch.model.parts
    if not images.mask_cache:
        return {}
    translator, pipeline = Translator(networks, hardware), MaskTranslator(networks, hardware)

    def measure(chunk: np.ndarray) -> dict[str, np.ndarray]:
        photos, masks = images.pixels(chunk), images.masks(chunk).long()
        found, sums = {}, {}
        if "segmenter" in parts:
            found["segmenter_miou"] = pipeline.segment(pipeline.encode(photos)).cpu()
        if "painter" in parts:
            painted = pipeline.decode(pipeline.repaint(pipeline.encode(photos), masks))
            sums["painter_l1"] = (
                (painted.double() - pipeline.as_seen(photos)).abs().mean((1, 2, 3)).sum().numpy()
            )
            if "segmenter" in parts:
                found["painter_miou"] = pipeline.segment(pipeline.encode(painted)).cpu()
        if "editor" in parts and networks.arch.model.edits_masks:
            found["editor_miou"] = torch.cat(
                [_cycle(translator, dataset.of_masks().held_out, at) for at in chunk]
            )
        return sums | {name: _confusion(masks, each, len(dataset.classes)) for name, each in found.items()}

    indices = np.linspace(0, len(images) - 1, min(most, len(images))).astype(int)
    measured = group.map(measure, in_parts(indices, IMAGES_AT_ONCE))
    totals = {name: np.sum([each[name] for each in measured], axis=0) for name in measured[0]}
    return {
        name: mean_iou(total) if total.ndim else float(total) / 255 / len(indices)
        for name, total in totals.items()
    }


def mean_iou(confusion: np.ndarray) -> float:
    """Over the classes that are there or are found."""
    both = confusion.diagonal()
    either = confusion.sum(0) + confusion.sum(1) - both
    return float((both[either > 0] / either[either > 0]).mean())


def _confusion(true: Tensor, found: Tensor, classes: int) -> np.ndarray:
    return torch.bincount((true * classes + found).flatten(), minlength=classes**2).view(classes, -1).numpy()


def _cycle(translator: Translator, masks: Images, index: int) -> Tensor:
    """One group goes to its next value, and comes back with the mask itself as the reference."""
    group = index % len(translator.groups.members)
    own, pixels = int(masks.labels[index, group]), masks.pixels(np.array([index]))
    away = translator.random_style({group: (own + 1) % translator.groups.sizes[group]}, 0, index)
    (there,) = translator.translate_pixels(pixels, [away.vector[None]])
    (back,) = translator.translate(
        translator.encode(there), [translator.reference_vectors(translator.encode(pixels), {group: own})]
    )
    return back.image.argmax(1).cpu()
