"""The weights that a run starts with: the backbone's, stored ones, and the statistics of its methods."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ganshift.config import DataSettings
from ganshift.data_loader import Loader
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.misc.console import log
from ganshift.models.method import Start
from ganshift.runtime.distributed import ProcessGroup
from ganshift.storage.migrate import was_migrated
from ganshift.storage.model_file import Model
from ganshift.training.origin import Origin, Resume, WarmStart
from ganshift.training.state import TrainState
from ganshift.training.warm_start import warm_start


def set_first_weights(state: TrainState, origin: Origin, loader: Loader, group: ProcessGroup) -> None:
    if isinstance(origin, Resume):
        _resume(state, origin, loader, group)
    elif isinstance(origin, WarmStart):
        model = _named_alike(origin.model, state.settings.data, loader.arch.groups)
        _fit(
            state,
            origin,
            loader,
            group,
            Start(model.arch, model.stored.tensors),
            partial(warm_start, state, model),
        )
    else:
        _fit(state, origin, loader, group, None, lambda: None)
    if weights := state.learner.methods[0].sampling_weights():
        loader.sampler.share_out(weights)


def _resume(state: TrainState, origin: Resume, loader: Loader, group: ProcessGroup) -> None:
    checkpoint, restore = origin.checkpoint, partial(state.restore, origin.checkpoint)
    if was_migrated(checkpoint):
        log.info("An earlier release began this run. It keeps its weights, and goes on by today's method.")
    if all(name in checkpoint.tensors for name in state.learner.tensors() if name.startswith("raw.")):
        restore()
    else:
        _fit(state, origin, loader, group, Start(loader.arch, checkpoint.tensors), restore)


def _fit(
    state: TrainState,
    origin: Origin,
    loader: Loader,
    group: ProcessGroup,
    start: Start | None,
    restore: Callable[[], None],
) -> None:
    """One worker measures for all, because devices round differently."""
    learner, methods = state.learner, state.learner.methods if group.is_leader else []
    if origin.backbone:
        learner.networks.generator.backbone.load_state_dict(origin.backbone.tensors, strict=False)
    for method in methods:
        method.fit_statistics(loader, start)
    restore()
    for method in methods:
        method.refit_statistics(loader, start)
    measured = group.from_leader(
        lambda: {name: each.cpu() for name, each in learner.networks.named_buffers()}
    )
    for each in (learner.networks, learner.ema):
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
