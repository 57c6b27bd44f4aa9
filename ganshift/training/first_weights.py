"""The first weights of a new run: those of the model that it starts from, and what `photo` measures."""

from dataclasses import replace

import torch
from torch import Tensor

from ganshift.config import DataSettings
from ganshift.data_loader import Loader
from ganshift.datasets.dataset import Dataset
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.learning.calibration import STANDARDISED_BY, Probes, describe_domains, drop_looks, standardise
from ganshift.learning.class_calibration import CLASS_EXAMPLES, describe_classes
from ganshift.learning.group_calibration import contrasts_of, describe_group
from ganshift.learning.value_probes import examples_per_probe, fit_probes
from ganshift.media.images import to_tensor
from ganshift.misc.console import log
from ganshift.models.architecture import Architecture
from ganshift.models.networks import Networks
from ganshift.models.photo.backbone import Backbone
from ganshift.models.photo.discriminator import examples_per_domain
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.backbone_file import IN_A_MODEL
from ganshift.storage.model_file import Model
from ganshift.training.origin import Origin, WarmStart
from ganshift.training.state import TrainState
from ganshift.training.warm_start import warm_start


def set_first_weights(
    state: TrainState, origin: Origin, loader: Loader, hardware: Hardware, group: ProcessGroup
) -> None:
    learner, networks, arch = state.learner, state.learner.networks, loader.arch
    model = origin.model if isinstance(origin, WarmStart) else None
    start = model and _named_alike(model, state.settings.data, arch.groups)
    measures = bool(origin.backbone) and group.is_leader
    of_domains = measures and "editor" in arch.model.parts and not arch.model.regions
    examples = _examples(loader.dataset, arch, hardware) if of_domains else []
    if origin.backbone:
        networks.generator.backbone.load_state_dict(origin.backbone.tensors, strict=False)
    if measures:
        _prepare_backbone(networks.generator.backbone, loader, examples, start)
        _describe_groups(networks, loader)  # a warm start then replaces what its weights rely on
    if measures and "painter" in state.settings.train.parts:
        describe_classes(networks, loader.examples(CLASS_EXAMPLES))
    if start:
        warm_start(state, start)
    if measures and start and start.arch.groups.members and _measures_otherwise(start.arch, arch):
        _describe_groups(networks, loader)
    if measures and "editor" in state.settings.train.parts and arch.model.regions:
        _probe_groups(networks, loader)
    if examples:  # after a warm start, since the data may be new
        probes = _probes(model, arch.groups) if model else {}
        describe_domains(networks, examples, _mean_styles(start) if start else {}, probes)
        if loader.dataset.paired:
            drop_looks(networks)
    if origin.backbone:
        # One worker measures for all, because devices round differently.
        measured = group.from_leader(lambda: {name: each.cpu() for name, each in networks.named_buffers()})
        for each in (networks, learner.ema):
            each.load_state_dict(measured, strict=False)


def _measures_otherwise(old: Architecture, new: Architecture) -> bool:
    """What was measured on photos says nothing of masks, and the other two give regions of their own."""
    return any(
        getattr(old.model, key) != getattr(new.model, key) for key in ("edits_masks", "locates", "confines")
    )


def _prepare_backbone(
    backbone: Backbone, loader: Loader, examples: list[Tensor], start: Model | None
) -> None:
    """Every part of a starting model reads features at that model's scale."""
    if start and (loader.arch.model.regions or loader.arch.takes_masks):
        backbone.load_state_dict(
            {name: start.stored.tensors[IN_A_MODEL + name] for name in backbone.state_dict()}
        )
    elif examples:
        standardise(backbone, examples)
    else:
        batches = loader.examples(STANDARDISED_BY)
        standardise(
            backbone, [torch.cat([each.source if each.photo is None else each.photo for each in batches])]
        )


def _describe_groups(networks: Networks, loader: Loader) -> None:
    arch, train = networks.arch, loader.dataset.train
    matched = train.all_labels.size > train.labels.size
    if "editor" in arch.model.parts and arch.model.regions:
        for group in range(len(arch.groups.members)):
            asked = contrasts_of(arch, group), group
            describe_group(
                networks, group, loader.examples(*asked), loader.distinct_examples(*asked), matched=matched
            )


def _probe_groups(networks: Networks, loader: Loader) -> None:
    """Once the regions are final, since the probes read only what lies within them."""
    arch, confined = networks.arch, networks.generator.regions.confined
    for at, group in enumerate(arch.groups.members):
        if confined[sum(arch.groups.sizes[:at])]:
            log.info(
                f"Edits of {group.name} stay where images align, as in the face. "
                "In a new run, --set model.confines=false lets them change the whole frame."
            )
        if arch.model.probes:
            fit_probes(networks, at, loader.examples(examples_per_probe(arch), at))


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
    means = start.stored.tensors.get("mapping.means")
    return {} if means is None else dict(zip(start.arch.groups.names, means, strict=True))


def _probes(start: Model, groups: Groups) -> Probes:
    """Where domains are only added. Fitted against the new ones, the old ones' styles would move.

    Letters do not count as names, since `trainA` may now hold anything.
    """
    names, tensors = start.arch.groups.names, start.stored.tensors
    if groups.is_lettered or not (start.arch.model.subjects and names and set(names) < set(groups.names)):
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
