"""Reading a checkpoint of the published StarGAN v2 code, such as `100000_nets_ema.ckpt`."""

import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from ganshift.config import DataSettings, ModelSettings
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.stargan2.blocks import most_downsamplings

SUFFIX = ".ckpt"
NETWORKS = ("generator", "mapping_network", "style_encoder", "discriminator")
BOTTLENECKS = 2
PER_HEAD = re.compile(r"(mapping\.hidden\.\d|(mapping|style_encoder)\.heads)\.")


def read_stargan2(path: Path) -> tuple[Architecture, dict[str, Tensor]]:
    """Its domains are `0`, `1`, and so on. Its tensors get ganshift's names."""
    try:
        networks = torch.load(path, map_location="cpu", weights_only=True)
        published = {
            f"{network}.{key.removeprefix('module.')}": tensor.float()
            for network in NETWORKS
            for key, tensor in networks.get(network, {}).items()
        }
        arch = _architecture(published, path)
        return arch, renamed(published, arch)
    except UserError:
        raise
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is damaged, or holds more than tensors. ganshift runs no pickled code; get it anew."
        ) from error
    except Exception as error:  # a foreign file can fail in any way
        raise UserError(
            f"{path} is damaged or is not a StarGAN v2 checkpoint. Give a whole *_nets_ema.ckpt file."
        ) from error


def renamed(published: Mapping[str, Tensor], arch: Architecture) -> dict[str, Tensor]:
    """Each head's tensor becomes a row of ours."""
    rows: dict[str, list[Tensor]] = {}
    for name in sorted(published, key=lambda name: [each.zfill(6) for each in name.split(".")]):
        rows.setdefault(_our_name(name, most_downsamplings(arch)), []).append(published[name])
    tensors = {name: torch.stack(each) if PER_HEAD.match(name) else each[0] for name, each in rows.items()}
    if (weight := tensors.get("discriminator.heads.weight")) is not None:
        tensors["discriminator.heads.weight"] = weight.view(arch.heads, 1, -1)
        tensors["discriminator.heads.bias"] = tensors["discriminator.heads.bias"][:, None]
    return tensors


def _architecture(published: Mapping[str, Tensor], path: Path) -> Architecture:
    def count(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, name)) for name in published)

    blocks = count(r"style_encoder\.shared\.\d+\.conv1\.weight")
    downsamples = count(r"generator\.encode\.\d+\.conv1\.weight") - BOTTLENECKS
    if "generator.hpf.filter" in published or downsamples == blocks - 1:
        raise UserError(
            f"{path} was trained with the face landmark network (w_hpf > 0) and needs it to translate. "
            "ganshift lacks that network. Use a checkpoint with w_hpf 0, such as AFHQ's, or train with --FAN."
        )
    mapping_width, latent_dim = published["mapping_network.shared.0.weight"].shape
    style_dim, max_width = published["style_encoder.unshared.0.weight"].shape
    model = ModelSettings(
        base_width=len(published["generator.from_rgb.weight"]),
        max_width=max_width,
        downsamples=downsamples,
        bottlenecks=BOTTLENECKS,
        mapping_width=mapping_width,
        style_dim=style_dim,
        latent_dim=latent_dim,
    )
    domains = [str(number) for number in range(count(r"style_encoder\.unshared\.\d+\.weight"))]
    size = DataSettings(image_size=(4 << blocks, 4 << blocks)).image_size
    return Architecture("stargan2", Groups.of({DOMAIN: domains}), size, 3, model)


def _our_name(name: str, blocks: int) -> str:
    rules: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
        (r"from_rgb", "stem"),
        (r"\.(en|de)code\.", r".\1coder."),
        (r"conv1x1", "shortcut"),
        (r"\.fc\.", ".affine."),
        (r"to_rgb\.0", "last_norm"),
        (r"to_rgb\.2", "to_image"),
        (r"mapping_network\.shared\.(\d)", lambda found: f"mapping.shared.{int(found[1]) // 2}"),
        (r"mapping_network\.unshared\.\d+\.6", "mapping.heads"),
        (r"mapping_network\.unshared\.\d+\.(\d)", lambda found: f"mapping.hidden.{int(found[1]) // 2}"),
        (r"(?<=style_encoder\.)shared|(?<=discriminator\.)main", "trunk"),
        (r"trunk\.0\b", "stem"),
        (rf"trunk\.{blocks + 2}\b", "summary"),
        (rf"trunk\.{blocks + 4}\b|unshared\.\d+", "heads"),
        (r"trunk\.(\d+)", lambda found: f"blocks.{int(found[1]) - 1}"),
    ]
    for pattern, ours in rules:
        name = re.sub(pattern, ours, name)
    return name
