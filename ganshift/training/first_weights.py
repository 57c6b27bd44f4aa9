"""The first weights of a new run: those of the model that it starts from, and what `photo` measures."""

from dataclasses import replace

import torch
from torch import Tensor

from ganshift.config import DataSettings
from ganshift.datasets.dataset import Dataset
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.learning.calibration import Probes, describe_domains, standardise
from ganshift.media.images import to_tensor
from ganshift.models.architecture import Architecture
from ganshift.models.photo.discriminator import examples_per_domain
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import Model
from ganshift.training.origin import Origin, WarmStart
from ganshift.training.state import TrainState
from ganshift.training.warm_start import warm_start


def set_first_weights(
    state: TrainState, origin: Origin, dataset: Dataset, hardware: Hardware, group: ProcessGroup
) -> None:
    learner, networks = state.learner, state.learner.networks
    examples = _examples(dataset, networks.arch, hardware) if origin.backbone and group.is_leader else []
    if origin.backbone:
        networks.generator.backbone.load_state_dict(origin.backbone.tensors, strict=False)
    if examples:
        standardise(networks.generator.backbone, examples)
    model = origin.model if isinstance(origin, WarmStart) else None
    start = model and _named_alike(model, state.settings.data, networks.arch.groups)
    if start:
        warm_start(state, start)
    if examples:  # also after a warm start, since the data may be new
        probes = _probes(model, networks.arch.groups) if model else {}
        describe_domains(networks, examples, _mean_styles(start) if start else {}, probes)
    if origin.backbone:
        # One worker measures for all, because devices round differently.
        measured = group.from_leader(lambda: {name: each.cpu() for name, each in networks.named_buffers()})
        for each in (networks, learner.ema):
            each.load_state_dict(measured, strict=False)


def _named_alike(start: Model, data: DataSettings, groups: Groups) -> Model:
    """Giving or dropping --names makes no other domains of `trainA` and `trainB`."""
    old = start.arch.groups
    renamed = (old.is_lettered and data.names) or (start.data.names and groups.is_lettered)
    if not renamed or len(old.members) > 1 or len(old.names) > len(groups.names):
        return start
    return replace(
        start, arch=replace(start.arch, groups=Groups.of({DOMAIN: groups.names[: len(old.names)]}))
    )


def _mean_styles(start: Model) -> dict[str, Tensor]:
    return dict(zip(start.arch.groups.names, start.stored.tensors["mapping.means"], strict=True))


def _probes(start: Model, groups: Groups) -> Probes:
    """Where domains are only added. Fitted against the new ones, the old ones' styles would move.

    Letters do not count as names, since `trainA` may now hold anything.
    """
    names, tensors = start.arch.groups.names, start.stored.tensors
    if groups.is_lettered or not (start.arch.model.subjects and set(names) < set(groups.names)):
        return {}
    weights, biases = (tensors[f"style_encoder.finder.{each}"] for each in ("weight", "bias"))
    return {name: (weights[domain], biases[domain]) for domain, name in enumerate(names)}


def _examples(dataset: Dataset, arch: Architecture, hardware: Hardware) -> list[Tensor]:
    """Each domain's first training images, whose order is random but stable."""
    train, found = dataset.train, []
    for domain in arch.groups.each_target():
        pixels = hardware.upload(train.pixels(train.having(domain)[: examples_per_domain(arch)]))
        images = to_tensor(pixels, arch.channels, hardware.dtype)
        resized = images.shape[2:] != arch.image_size  # `--mode pass` reads only small copies
        found.append(torch.nn.functional.interpolate(images, arch.image_size) if resized else images)
    return found
