"""Starting a run from another model's weights."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ganshift.misc.console import log, shown
from ganshift.misc.errors import UserError
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.tensor_file import DamagedFile
from ganshift.models.architecture import Architecture
from ganshift.models.blocks import HeadLinear
from ganshift.models.learner import Learner
from ganshift.models.model_file import Model, load_model


def load_start(path: Path) -> Model:
    """Of a run folder, the newest checkpoint: it is the same model, and has a discriminator too."""
    saved = RunPaths(path).saved_checkpoints() if path.is_dir() else []
    with suppress(DamagedFile):
        if saved:
            return load_model(saved[0])
    return load_model(path)


def inherited_settings(model: Model) -> dict[str, Any]:
    """Defaults under which the most weights fit."""
    shape = model.networks.shape
    of_editor = set() if "editor" in shape.model.parts else {"edits_masks", "blend"}
    sizes = {f"model.{key}": value for key, value in shape.model.model_dump(exclude=of_editor).items()}
    return {"data.image_size": shape.image_size, **sizes}


def require_fitting_parts(shape: Architecture, learning: Collection[str], model: Model) -> None:
    """A part that will not learn must mean what it meant."""

    def meaning(of: Architecture, part: str) -> tuple[object, ...]:
        editor = (of.groups, of.model.model_dump(exclude={"parts"})) if part == "editor" else ()
        sizes = of.channels, of.widths(of.trunk_halvings), of.model.mapping_width, of.model.latent_dim
        return part in of.model.parts, of.classes.names, sizes, editor

    for part in sorted(set(shape.model.parts) - set(learning)):
        if meaning(shape, part) != meaning(model.networks.shape, part):
            raise UserError(
                f"The {part} of {shown(model.path)} was made for other classes, groups or sizes than this "
                f"run's. Add {part} to --parts, so that it learns too."
            )


def warm_start(learner: Learner, model: Model) -> None:
    """Loads what fits, and lists the rest. Heads are matched by name, not by position."""
    networks, stored = learner.networks, model.stored.tensors
    old_heads, new_heads = model.networks.shape.groups.heads, networks.shape.groups.heads
    if model.nameless and len(old_heads) == len(new_heads):  # both sort their folders by name
        old_heads = new_heads
    pairs = [(new, old_heads.index(name)) for new, name in enumerate(new_heads) if name in old_heads]
    left = []
    for name, parameter in networks.named_parameters():
        old, new = stored.get(name, stored.get(f"raw.{name}")), parameter.detach()
        per_head = isinstance(networks.get_submodule(name.rpartition(".")[0]), HeadLinear)
        if old is None or old.shape[per_head:] != new.shape[per_head:]:
            left.append(name)
        elif per_head:
            for new_head, old_head in pairs:
                new[new_head].copy_(old[old_head])
        else:
            new.copy_(old)
    learner.restart_average()

    for network, module in networks.named_children():  # a network that is all new is named once
        names = [f"{network}.{name}" for name, _ in module.named_parameters()]
        if set(names) <= set(left):
            left = [network, *(name for name in left if name not in names)]
    left += [f"the heads of {name}" for name in new_heads if name not in old_heads]
    log.info(f"Starting from {shown(model.path)}.")
    if left:
        log.info(f"Not in it, or of another shape, and so started anew: {', '.join(left)}")
