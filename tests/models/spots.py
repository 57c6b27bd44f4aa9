"""Two attributes that are squares on noise, and the methods of `photo` fitted to them."""

from dataclasses import replace
from unittest.mock import patch

import torch

from ganshift.labels.classes import Classes
from ganshift.models.layers import one_hot
from ganshift.models.method import Batch
from ganshift.models.networks import Output
from ganshift.models.recipes import build_for_training, methods_of
from ganshift.storage.backbone_file import read_backbone
from tests.support import small_setup
from tests.tiny_backbone import PHOTO

ALIGNED = PHOTO | {"model.aligned": True}
GROUPS = {"a": "ny", "b": "ny"}
SPOTS = (slice(8, 24), slice(8, 24)), (slice(40, 56), slice(40, 56))
CLASSES = Classes(("skin", "a", "b"), colours=((128, 128, 128), (255, 200, 0), (0, 0, 100)))


def spotted(labels, seed=0):
    """Noise, with a square for each group that is 1. The first group's comes in many shades."""
    random = torch.Generator().manual_seed(seed)
    images = 0.1 * torch.randn(len(labels), 3, 64, 64, generator=random)
    shades = 0.3 + 0.7 * torch.rand(len(labels), generator=random), torch.full((len(labels),), -0.8)
    for group, (rows, columns) in enumerate(SPOTS):
        images[:, :, rows, columns] += (labels[:, group] * shades[group])[:, None, None, None]
    return images.clamp(-1, 1)


def spotted_masks(labels):
    masks = torch.zeros(len(labels), 64, 64, dtype=torch.long)
    for group, spot in enumerate(SPOTS):
        masks[:, *spot] = (1 + group) * labels[:, group, None, None]
    return one_hot(masks, len(CLASSES), torch.float32)


def pairs(group, count, draw=spotted):
    """Partners that differ in `group`."""
    labels = (torch.arange(count)[:, None] // 2 % 2).repeat(1, 2)
    labels[:, group] = torch.arange(count) % 2
    images, partners = draw(labels), torch.arange(count) ^ 1
    references = images[partners, None].expand(-1, 2, -1, -1, -1)
    codes, augments = torch.zeros(count, 2, 16), torch.full((count, 2, 12), 0.5)
    edited = (torch.arange(2) == group).expand(count, 2)
    return Batch(0, images, labels, labels[partners], references, codes, augments, edited)


def seen_as_it_is(batch):
    """With draws for which a `View` changes nothing."""
    return replace(batch, augments=torch.tensor([0.5, 0.5, 2 / 3] + [0] * 9).expand_as(batch.augments))


class Examples:
    """What a method measures. `make` gives the batch for a group and a count."""

    def __init__(self, make=pairs):
        self._make = make

    def examples(self, count, group=None):
        yield self._make(group or 0, min(count, 128))


def untrained(values=None, groups=GROUPS, backbone=None, variant=None):
    """The method that such a run has, with its networks."""
    arch, settings = small_setup(ALIGNED | (values or {}), groups, (64, 64))
    arch = replace(arch, classes=CLASSES) if arch.takes_masks else arch
    arch = replace(arch, variant=variant or {})
    networks = build_for_training(arch, 0).requires_grad_(False)
    if backbone:
        networks.generator.backbone.load_state_dict(read_backbone(backbone).tensors, strict=False)
    return methods_of(arch)[0](networks, settings)


def fit(method, make=pairs):
    method.fit_statistics(Examples(make), None)
    method.refit_statistics(Examples(make), None)
    return method


def giving(method, batch, image, **more):
    """A step on `batch` in which the generator drew `image`."""
    with patch.object(method.nets.generator, "generate", return_value=Output(image)):
        return method.generate(batch, **more)


def even_flow(across, down, size=(12, 16)):
    return torch.tensor([across, down], dtype=torch.float32)[None, :, None, None].expand(1, 2, *size)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))
