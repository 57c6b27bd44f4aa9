"""The settings that the user leaves open, chosen from the recipe, the device and the images."""

import math
from typing import Any

import torch
from pydantic import ValidationError

from ganshift.config import ModelSettings, Settings
from ganshift.config_types import PARTS
from ganshift.datasets.dataset import Dataset
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import Size, nominal_size
from ganshift.settings.lengths import in_steps

# In `config`, these have the published values, which `stargan2` keeps.
FAST = {
    "train.layer_rates": True,
    "train.beta1": 0.5,
    "train.ema_ramp": 0.1,
    "train.recolour": False,
    "loss.style": 0.1,
}
PHOTO = {
    "model.base_width": 16,
    "model.full_size_width": 1,
    "model.sub_pixel": True,
    "train.lr": 3e-3,
    "train.muon": 6,
    "train.beta1": 0.5,
    "train.weight_decay": 0,
    "train.ema_ramp": 0.05,
    "loss.structure": 2,
    "loss.neighbours": 14,
    "loss.small_subject": 0.3,
    "loss.smoothing": 0.05,
    "loss.cycle_crop": 0.5,
}
PHOTO_FOR_NEAR_DOMAINS = {"model.subjects": True, "loss.clip_inward": True}
# The whole frame must change, and with either of these on, the generator settles on its source's brightness.
PHOTO_FOR_FAR_DOMAINS = {"model.subjects": False, "loss.clip_inward": False}
PHOTO_WITH_SUBJECTS = {"loss.content": 5, "loss.style": 4, "loss.cycle": 12}
PHOTO_WITHOUT_SUBJECTS = {"loss.content": 4, "loss.style": 1.5, "loss.cycle": 20}  # or backgrounds are tinted
BY_PHOTO = (*PHOTO, *PHOTO_FOR_NEAR_DOMAINS, *PHOTO_WITH_SUBJECTS)
FAR_BELOW = 0.4  # of `_likeness`
PHOTO_ON_CPU = {"data.image_size": 128, "train.batch_size": 4}
PHOTO_ON_GPU = {"data.image_size": 256, "train.batch_size": 8, "train.steps": 20_000, "model.base_width": 32}
PHOTO_CPU_STEPS = 5000  # at 128 px or less; under half an hour on two cores with bfloat16
DOMAIN_NETWORKS = {
    "model.styled_end": True,
    "model.skips": True,
    "model.even_styles": True,
    "model.patch_heads": True,
    "model.linear_mapping": True,
}
DOMAIN_TRAINING = {
    "train.muon": 15,
    "loss.r1": 2,
    "loss.relativistic": True,
    "loss.style_every": 2,
    "loss.imitation": 0.2,
    "loss.through_references": 0.2,
    "loss.cycle": 2,
    "loss.cycle_every": 2,
    "loss.cycle_cell": 4,
    "loss.content": 4,
    "loss.diversity": 3,
    "loss.coarse_diversity": True,
    "loss.classify": 0.5,
}
# An attribute's edit is small and local, unlike a change of domain.
ATTRIBUTES = {
    "model.blend": True,
    "loss.cycle": 3,
    "loss.content": 2,
    "loss.content_slack": 0,
    "loss.diversity": 1,
    "loss.classify": 1.5,
}
MASKS = ATTRIBUTES | {"loss.cycle": 5, "loss.content": 0, "loss.diversity": 5, "loss.classify": 1}
PUBLISHED_MASKS = {"loss.diversity": 20}
# Not in their YAML files, whose values would contradict a run that an earlier release began.
BUILT_IN_STEPS, BUILT_IN_LR = {"shoes": 1400, "portraits": 1800}, 2e-3
USUAL_SLACK, COMPARED = 0.6, 16
BY_RECIPE = (*FAST, *DOMAIN_TRAINING, "loss.content_slack", "train.augment", "train.lr", "train.f_lr")
CPU_PIXEL_STEPS = 6000 * 64 * 64  # about half an hour on two cores
RECOMPUTE_FROM = 512


def device_defaults(settings: Settings, on_gpu: bool) -> Settings:
    """Hours on a GPU, and under an hour on a CPU."""
    if settings.train.recipe == "photo":
        return _for_photo(settings, on_gpu)
    settings = settings.fill({"data.image_size": 256 if on_gpu else 64})
    size, fast = settings.data.image_size, settings.train.recipe == "fast"
    data, model = settings.data, settings.model
    if data.builtin:
        settings = settings.fill({"train.steps": BUILT_IN_STEPS[data.builtin]})
        settings = settings.fill({"train.lr": BUILT_IN_LR} if fast else {})
    settings = settings.fill({"train.parts": _needed_parts(model)})
    settings = settings.replace({"model.parts": _held_parts(settings)})
    if model.edits_masks:
        settings = settings.fill(MASKS if fast else PUBLISHED_MASKS)
    elif fast and (data.labels or data.mask_groups or data.builtin == "portraits"):
        settings = settings.fill(ATTRIBUTES)
    elif fast:
        settings = _for_domains(settings)
    if fast:
        settings = settings.fill({**FAST, "train.lr": 3e-4 if on_gpu else 1e-3})
    settings = settings.fill(_for_gpu(size) if on_gpu else _for_cpu(size))
    return settings.fill(
        {
            "model.downsamples": max(2, nominal_size(size).bit_length() - 5),
            "train.f_lr": settings.train.lr / 100,
            "hardware.recompute": math.prod(size) >= RECOMPUTE_FROM**2,
        }
    )


def _for_photo(settings: Settings, on_gpu: bool) -> Settings:
    settings = settings.fill(PHOTO | (PHOTO_ON_GPU if on_gpu else PHOTO_ON_CPU))
    share = min(1, 128**2 / math.prod(settings.data.image_size))
    return settings.fill({"train.steps": max(1000, round(PHOTO_CPU_STEPS * share, -2))})


def _for_domains(settings: Settings) -> Settings:
    own_losses = settings.custom.losses  # one of which may have the name of ours
    unless_in_the_way = {
        "model.skips": not settings.model.guided,  # --FAN chooses what passes the bottleneck
        "model.patch_heads": "patches" not in own_losses,
    }
    settings = settings.fill(DOMAIN_NETWORKS | unless_in_the_way)
    if not settings.model.linear_mapping or settings.custom.mapping or "imitation" in own_losses:
        settings = settings.fill({"loss.imitation": 0})
    return settings.fill(DOMAIN_TRAINING)


def _needed_parts(model: ModelSettings) -> tuple[str, ...]:
    """To edit a plain photo."""
    return PARTS if model.edits_masks else ("editor", "segmenter") if model.guided else ("editor",)


def _held_parts(settings: Settings) -> tuple[str, ...]:
    """A part that came with the starting model stays in the model, whether or not it learns."""
    inherited = settings.model.parts if settings.has("model.parts") else ()
    return (*inherited, *settings.train.parts)


def _for_gpu(size: Size) -> dict[str, Any]:
    return {
        "model.base_width": min(64, max(16, 2**13 // nominal_size(size))),
        "model.max_width": 256,
        "model.bottlenecks": 2,
        "model.mapping_width": 512,
        "train.steps": 100_000,
    }


def _for_cpu(size: Size) -> dict[str, Any]:
    """Many cheap steps teach more than a few thorough ones."""
    small = nominal_size(size) <= 64
    steps = CPU_PIXEL_STEPS * (1 if small else 2) // math.prod(size)
    return {
        "model.base_width": 16 if small else 8,
        "model.max_width": 32 if small else 64,
        "train.batch_size": 4,
        "train.steps": max(100, min(10_000, round(steps, -2))),
    }


def data_defaults(settings: Settings, dataset: Dataset) -> Settings:
    """What had to wait for the images: their colours, their number, and with that the run's length."""
    if settings.in_epochs:
        epoch = settings.run.steps_per_epoch or math.ceil(len(dataset.train) / settings.train.batch_size)
        lengths = {key: in_steps(value, epoch) for key, value in settings.in_epochs.items()}
        try:
            settings = settings.replace({**lengths, "run.steps_per_epoch": epoch})
        except ValidationError as error:
            raise UserError(f"With {epoch} steps in an epoch, train.milestones are out of order.") from error
    train = settings.train
    if (train.schedule != "constant" or settings.custom.scheduler) and not train.schedule_steps:
        settings = settings.replace({"train.schedule_steps": train.steps})
    if train.recipe == "fast" and dataset.groups.members and not settings.has("loss.content_slack"):
        settings = settings.fill({"loss.content_slack": _slack(dataset)})
    if train.recipe == "photo":
        if not all(map(settings.has, PHOTO_FOR_FAR_DOMAINS)):
            far = _likeness(dataset) < FAR_BELOW
            settings = settings.fill(PHOTO_FOR_FAR_DOMAINS if far else PHOTO_FOR_NEAR_DOMAINS)
        settings = settings.fill(PHOTO_WITH_SUBJECTS if settings.model.subjects else PHOTO_WITHOUT_SUBJECTS)
    period = 2000 if train.steps > 20_000 else 1000 if train.recipe == "photo" else 500
    return settings.fill(
        {"data.channels": 1 if dataset.train.grey else 3, "eval.every": period, "log.sample_every": period}
    )


def _slack(dataset: Dataset) -> float:
    """More where domains lie far apart in pixels, as day and night do: a translation must go all that way."""
    return round(min(1, max(USUAL_SLACK, 1.2 - _likeness(dataset))), 1)


def _likeness(dataset: Dataset) -> float:
    """The distance in pixels between images of one domain, as a share of that between two domains."""
    samples = [
        dataset.train.pixels(dataset.train.having({0: value})[:COMPARED])[:, ::4, ::4].flatten(1).double()
        for value in range(min(dataset.groups.sizes[0], COMPARED))
    ]
    within = sum(float((each - each.roll(1, 0)).abs().mean()) for each in samples)
    neighbours = zip(samples, [*samples[1:], samples[0]], strict=True)
    between = sum(float(torch.cdist(a, b, p=1).mean()) / a.shape[1] for a, b in neighbours)
    return within / (between or 1)
