"""The weights that a run starts with: the backbone's, stored ones, and the statistics of its methods."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import nn

from ganshift.config import DataSettings
from ganshift.data_loader import Loader
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError, listing
from ganshift.models.architecture import Architecture
from ganshift.models.layers import PerHead
from ganshift.models.method import Start
from ganshift.models.networks import PART_OF, Networks
from ganshift.models.recipes import methods_of
from ganshift.runtime.distributed import ProcessGroup
from ganshift.storage.migrate import was_migrated
from ganshift.storage.model_file import Model
from ganshift.training.origin import SIZES, Origin, Resume, WarmStart
from ganshift.training.state import TrainState


def set_first_weights(state: TrainState, origin: Origin, loader: Loader, group: ProcessGroup) -> None:
    if isinstance(origin, Resume):
        _resume(state, origin, loader, group)
    elif isinstance(origin, WarmStart):
        model = _named_alike(origin.model, state.settings.data, loader.arch.groups)
        start = Start(model.arch, model.stored.tensors, renamed=model is not origin.model)
        _fit(state, origin, loader, group, start, partial(warm_start, state, model))
    else:
        _fit(state, origin, loader, group, None, lambda: None)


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
    learner, methods = state.learner, state.learner.methods if group.is_rank_zero else []
    if origin.backbone:
        learner.networks.generator.backbone.load_state_dict(origin.backbone.tensors, strict=False)
    for method in methods:
        method.fit_statistics(loader, start)
    restore()
    for method in methods:
        method.refit_statistics(loader, start)
    measured = group.from_rank_zero(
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


@dataclass
class Differences:
    """Between the stored tensors and the run's, by name."""

    missing: list[str] = field(default_factory=list)
    reshaped: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    heads: list[str] = field(default_factory=list)
    rewired: list[str] = field(default_factory=list)

    def lines(self) -> str:
        kinds = {
            "not in it, so started anew": self.missing + [f"the heads of {name}" for name in self.heads],
            "of another shape, so started anew": [
                f"{name} {shapes}" for name, shapes in self.reshaped.items()
            ],
            "in it, but not used": self.unused,
            "set otherwise, so its weights give other images": self.rewired,
        }
        return "".join(f"\n  {kind}: {', '.join(names)}" for kind, names in kinds.items() if names)


def warm_start(state: TrainState, model: Model) -> None:
    """From all or some of the stored networks, with or without the optimisers and the step."""
    learner, restore = state.learner, state.settings.restore
    reset, present = restore.reset or (), dict(learner.networks.named_children())
    chosen: Collection[str] = restore.networks or present
    if strangers := [name for name in chosen if name not in present]:
        raise UserError(f"This run has no {strangers[0]} to restore. It has: {listing(list(present))}.")
    model.require_code([name for name in chosen if name not in learner.networks.arch.custom])
    _require_fitting_parts(learner.networks.arch, state.settings.train.parts, chosen, model)

    continues = len(reset) < 2  # else the averaged weights are the better start
    differences = _copy_weights(model, learner.networks, chosen, "raw." if continues else "")
    if restore.strict and differences.lines():
        raise UserError(
            f"{short_path(model.path)} does not fit this run:{differences.lines()}\n"
            "Pass --no_strict to take what fits, or choose networks with --restore_only."
        )
    learner.restart_ema()
    if continues:
        _copy_weights(model, learner.ema, chosen, "")
    if "optimisers" not in reset:
        _copy_optimisers(model, state, chosen, differences)
    if "step" not in reset:
        state.take_progress(model.stored)
    if state.finished:
        raise UserError(
            f"{short_path(model.path)} is from step {state.step}, which leaves nothing to train. "
            "Pass a larger --steps, or add step to --reset."
        )
    state.started_from = model.identity
    log.info(f"Starting from {short_path(model.path)}.{differences.lines()}")
    if new := [*(name for name in present if name not in chosen), *(f"the {each}" for each in reset)]:
        log.info(f"  reset: {listing(new)}")


@torch.no_grad()
def _copy_weights(model: Model, networks: Networks, chosen: Collection[str], prefix: str) -> Differences:
    """Those under `prefix` where there are two kinds. Heads are matched by name, not by position."""
    tensors = model.stored.tensors
    old_heads, new_heads = model.arch.groups.heads, networks.arch.groups.heads
    if model.nameless and len(old_heads) == len(new_heads):  # both sort their folders by name
        old_heads = new_heads
    pairs = [(new, old_heads.index(name)) for new, name in enumerate(new_heads) if name in old_heads]
    own = {name: each for name, each in networks.state_dict().items() if _network(name) in chosen}
    stored = {name.removeprefix("raw."): None for name in tensors}
    found = Differences(heads=[name for name in new_heads if name not in old_heads])
    for name, new in own.items():
        old = next((tensors[key] for key in (prefix + name, name, f"raw.{name}") if key in tensors), None)
        per_head = _is_per_head(networks, name)
        shared_axes = slice(1 if per_head else 0, None)
        if old is None:
            found.missing.append(name)
        elif old.shape[shared_axes] != new.shape[shared_axes]:
            found.reshaped[name] = f"{list(old.shape)} → {list(new.shape)}"
        elif per_head:
            for new_head, old_head in pairs:
                new[new_head].copy_(old[old_head])
        else:
            new.copy_(old)
    found.missing = _in_short(found.missing, own)
    found.unused = [name for name in stored if _network(name) in chosen and name not in own]
    if model.nameless:  # StarGAN v2's generator has biases that its norms cancel
        found.unused = [name for name in found.unused if not name.endswith(".bias")]
    found.unused += [f"the heads of {name}" for name in old_heads if name not in new_heads]
    if "generator" in chosen and "editor" in model.arch.model.parts:
        then, now, weightless = model.arch.model, networks.arch.model, methods_of(model.arch)[0].weightless
        found.rewired = [f"model.{key}" for key in weightless if getattr(then, key) != getattr(now, key)]
    return found


def _copy_optimisers(
    model: Model, state: TrainState, chosen: Collection[str], differences: Differences
) -> None:
    """Of the networks that came whole."""
    usable = state.optimiser_tensors(model.stored)
    if not usable:
        raise UserError(
            f"{short_path(model.path)} holds no state of this run's optimiser. Add optimisers to --reset, "
            "or restore from a checkpoint."
        )
    broken = set(map(_network, (*differences.missing, *differences.reshaped, *differences.unused)))
    if model.arch.groups != state.learner.networks.arch.groups:
        broken |= {"mapping", "style_encoder", "discriminator"}
    whole = set(chosen) - broken
    state.learner.updater.optimisers.load(
        {name: each for name, each in usable.items() if name.split(".")[1] in whole}
    )
    if partial := [name for name in chosen if name in broken]:
        log.info(f"These networks differ, so their optimisers start anew: {listing(partial)}.")


def _require_fitting_parts(
    arch: Architecture, learning: Collection[str], chosen: Collection[str], model: Model
) -> None:
    """A part that will not learn must come whole, and mean what it meant."""

    def meaning(of: Architecture, part: str) -> tuple[object, ...]:
        editor = (of.groups, of.model.model_dump(exclude={"parts"})) if part == "editor" else ()
        sizes = of.channels, of.model.model_dump(include=SIZES - {"parts"})
        return part in of.model.parts, of.classes.names, sizes, editor

    for part in sorted(set(arch.model.parts) - set(learning)):
        if any(of == part and name not in chosen for name, of in PART_OF.items()):
            raise UserError(f"The {part} would be neither restored nor trained. Add it to --parts.")
        if meaning(arch, part) != meaning(model.arch, part):
            raise UserError(
                f"The {part} of {short_path(model.path)} was made for other classes, groups or sizes than "
                f"this run's. Add {part} to --parts, so that it learns too."
            )


def _network(tensor: str) -> str:
    return tensor.partition(".")[0]


def _is_per_head(networks: nn.Module, tensor: str) -> bool:
    """The painter's discriminator has one head, which is no value's."""
    owner = networks.get_submodule(tensor.rpartition(".")[0])
    return isinstance(owner, PerHead) and _network(tensor) != "paint_critic"


def _in_short(names: list[str], every: Iterable[str]) -> list[str]:
    """A network that stands there whole is named once."""
    partly = {_network(name) for name in set(every) - set(names)}
    return list(dict.fromkeys(name if _network(name) in partly else _network(name) for name in names))
