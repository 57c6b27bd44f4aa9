"""Turns the model files and checkpoints of earlier releases into today's. No other file knows their layouts.

A model keeps its pictures. A checkpoint keeps its weights, its optimisers' state and its step, and may lack
statistics that today's method needs, which a resume then measures.
"""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ganshift.config import FORMAT_VERSION, REMOVED_SETTINGS
from ganshift.storage.tensor_file import DamagedFile, Stored, read_tensor_file

RENAMED_IN_16 = {
    r"\.critics\.": ".levels.",
    r"\.finder\.": ".localiser.",
    r"\.to_paint\.": ".to_output.",
    r"\.template(s?)\.": r".embedding\1.",
    r"\.regions\.things$": ".regions.objects",
    r"\.regions\.": ".edit_masks.",
    r"\.spreads$": ".stds",
    r"(\.means\.\d)\.features$": r"\1.maps",
}

Tensors = dict[str, Tensor]


def read_stored(path: Path) -> Stored:
    """A model file or a checkpoint of any version. Its `checksum` stays that of the file."""
    stored = read_tensor_file(path)
    if stored.header["version"] == FORMAT_VERSION:
        return stored
    try:
        version, old = stored.header["version"], stored.header["architecture"]
        stored = _to_16(stored) if version < 16 else stored
        return _to_19(_to_18(_to_17(stored, old) if version < 17 else stored))
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise DamagedFile(path, "its header does not describe its weights") from error


def was_migrated(stored: Stored) -> bool:
    return stored.header["version"] < FORMAT_VERSION


def _to_19(stored: Stored) -> Stored:
    """Versions 17 and 18 had no flow. One of zeros moves nothing, and can learn."""
    header, tensors = dict(stored.header), dict(stored.tensors)
    if "generator.need.bias" in tensors and "generator.flow_head.conv.bias" not in tensors:
        embedding = tensors["generator.embeddings.1.weight"]
        (heads, _, cells), width = embedding.shape, len(tensors["generator.at_eighth.second.conv.bias"])
        shapes = {"conv.weight": (2, width, 1, 1), "conv.bias": (2,), "embedding.weight": (heads, 2, cells)}
        for prefix in ("", "raw.") if "training" in header else ("",):
            tensors |= {
                f"{prefix}generator.flow_head.{key}": embedding.new_zeros(shapes[key]) for key in shapes
            }
        # A custom optimiser's state goes by the order of the weights, which has changed.
        tensors = {
            name: each for name, each in tensors.items() if not name.startswith("optimiser.generator.")
        }
    if training := header.get("training"):
        header["training"] = training | {"settings": _without_removed(training["settings"])}
    return Stored(
        header, {name: each for name, each in tensors.items() if ".discriminator.probes." not in name}
    )


def _to_18(stored: Stored) -> Stored:
    """Until then, the coarse kernels of a generator of domains were 1x1."""
    is_narrow = "generator.at_eighth.conv.weight" in stored.tensors
    return Stored(stored.header | ({"variant": {"shapes": False}} if is_narrow else {}), stored.tensors)


def _to_17(stored: Stored, old: dict[str, Any]) -> Stored:
    """Until then, a generator of attributes had further parts. `old` is the architecture as it was stored."""
    header = stored.header | {"architecture": _without_removed(stored.header["architecture"], "model.")}
    if old.get("regions") and "editor" in old["parts"]:
        of_photos = dict.fromkeys(("erases", "locates"), not old["edits_masks"])
        latest = _shape_of_attribute_generator(
            old | of_photos | {"clears": old["aligned"] and not old["edits_masks"]}
        )
        warps = all(map(old.get, ("warps", "confines", "aligned"))) and not old["edits_masks"]
        header["variant"] = latest | header["variant"] | {"warps": warps}
    if training := header.get("training"):
        settings = {"model.framing": None} | training["settings"]
        header["training"] = training | {"settings": settings}
    return Stored(header, stored.tensors)


def _without_removed(settings: dict[str, Any], section: str = "") -> dict[str, Any]:
    return {key: value for key, value in settings.items() if section + key not in REMOVED_SETTINGS}


def _to_16(stored: Stored) -> Stored:
    """Until then, a header had a switch for each change to a method, and lacked those that came later."""
    header, tensors, old = dict(stored.header), stored.tensors, stored.header["architecture"]
    model = _without_removed(old, "model.")
    header |= {"recipe": "fast", "variant": {}}  # `stargan2` has the same networks
    if old.get("backbone_layout"):
        header["recipe"] = "photo"
        model = {"full_size_width": 2} | model | {"modulated": old.get("demodulate", False)}
        tensors = {_renamed(name): each for name, each in tensors.items()}
        tensors = tensors if old.get("sub_pixel") else _with_idle_sub_pixel_layers(tensors)
    if old.get("regions") and "editor" in old["parts"]:
        header["variant"] = _shape_of_attribute_generator(old)
        no_heads = torch.zeros_like(tensors["generator.edit_masks.effects"][:, 0, 0])
        tensors = {
            f"generator.edit_masks.{each}": no_heads.clone() for each in ("objects", "confined")
        } | tensors
    header["architecture"] = model
    header["data"] = {"formats": []} | {
        key: value for key, value in header["data"].items() if key != "keep_depth"
    }
    if training := header.get("training"):
        settings = _settings(training["settings"], model)
        header["recipe"] = settings["train.recipe"]
        header["training"] = {"steps_per_epoch": None} | training | {"settings": settings}
    return Stored(header, tensors)


def _renamed(name: str) -> str:
    for old, new in RENAMED_IN_16.items():
        name = re.sub(old, new, name)
    return name


def _with_idle_sub_pixel_layers(tensors: Tensors) -> Tensors:
    """Each gives zeros, since its style scales it by zero. So it can still learn, and starts gently."""
    added = {}
    for name in (each for each in tensors if each.endswith(".to_output.weight")):
        decoder = name.removesuffix("to_output.weight")
        square, narrowing = (tensors[f"{decoder}at_quarter.{layer}.conv.weight"] for layer in (0, 1))
        half, quarter, full = len(narrowing), len(square), tensors[name].shape[1]
        style_width = tensors[f"{decoder}at_full.affine.weight"].shape[1]
        for layer, kernel in (("residual", square), ("sub_pixel.blend", narrowing[:, :half])):
            zeros = kernel.new_zeros(len(kernel))
            added[f"{decoder}{layer}.conv.weight"] = kernel.clone()
            added[f"{decoder}{layer}.conv.bias"] = zeros
            added[f"{decoder}{layer}.affine.weight"] = kernel.new_zeros(2 * len(kernel), style_width)
            added[f"{decoder}{layer}.affine.bias"] = torch.cat([zeros - 1, zeros])
        for layer, sizes in (("sub_pixel.expand", (4 * half, quarter)), ("to_sub_pixels", (4 * full, half))):
            added[f"{decoder}{layer}.weight"] = square.new_zeros(*sizes, 1, 1)
            added[f"{decoder}{layer}.bias"] = square.new_zeros(sizes[0])
    # A custom optimiser's state goes by the order of the weights, which has changed.
    stale = ("optimiser.generator.", "optimiser.painter.")
    return {name: each for name, each in tensors.items() if not name.startswith(stale)} | added


def _shape_of_attribute_generator(old: dict[str, Any]) -> dict[str, Any]:
    return {
        "skip_scales": 0 if old["edits_masks"] else 3 if old.get("erases") else 1,
        "embedded_stages": [1, 2] if old.get("erases") else [0, 1, 2],
        "margin": 1 / 8 if old.get("locates") else 0,
        "clears": old.get("clears", False),
    }


def _settings(old: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    """What is missing takes today's default, unless the stored state depends on it."""
    before_they_existed: dict[str, Any] = {
        "train.muon": 0,
        "train.patch_size": None,
        "data.formats": [],
        "data.matched": [],
    }
    settings = before_they_existed | old | {f"model.{key}": value for key, value in model.items()}
    return settings | {"train.schedule_steps": old.get("train.schedule_steps") or old["train.steps"]}
