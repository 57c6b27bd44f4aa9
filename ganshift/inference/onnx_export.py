"""The generator and its style networks as ONNX files, each checked against PyTorch, and how to use them."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ganshift.config_types import MATTE
from ganshift.misc.errors import GanshiftError, import_extra
from ganshift.misc.files import replacing
from ganshift.models.layers import one_hot
from ganshift.models.networks import Networks

OPSET = 17
TOLERANCE = 1 / 255  # half a grey level
NAMES = ("generator", "mapping", "style_encoder")
KEEP = -1


class _Keeping(nn.Module):
    """Gives a group whose label is `KEEP` the style that leaves it as it is."""

    def __init__(self, network: nn.Module, lengths: list[int]) -> None:
        super().__init__()
        self.network = network
        self.group_of = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        return self.network(x, label.clamp(min=0)) * (label != KEEP)[:, self.group_of]


@dataclass(frozen=True)
class Exporter:
    networks: Networks

    def export(self, name: str, path: Path) -> float:
        """Gives the largest difference from PyTorch, on inputs of other sizes than those that were traced."""
        runtime = import_extra("onnxruntime", "export")
        network = getattr(self.networks, name)
        network = network if name == "generator" else _Keeping(network, self.networks.arch.style_dims)
        traced, tried = self._inputs(name, 1), self._inputs(name, 2)
        output = "translated" if name == "generator" else "style"
        free = {0: "batch", 2: "height", 3: "width"} if name == "generator" else {0: "batch"}
        axes = {key: free if tensor.ndim == 4 else {0: "batch"} for key, tensor in traced.items()}
        with replacing(path) as partial, torch.no_grad(), warnings.catch_warnings():
            # The tracing exporter warns that it is old. Its successor needs one more package.
            warnings.simplefilter("ignore")
            torch.onnx.export(
                network.eval(),
                tuple(traced.values()),
                partial,
                input_names=list(traced),
                output_names=[output],
                dynamic_axes=axes | {output: free},
                opset_version=OPSET,
                dynamo=False,
            )
            session = runtime.InferenceSession(partial, providers=["CPUExecutionProvider"])
            (found,) = session.run(None, {key: tensor.numpy() for key, tensor in tried.items()})
            difference = float(np.abs(found - network(*tried.values()).numpy()).max())
            if not difference <= TOLERANCE:
                raise GanshiftError(
                    f"The exported {name} differs from PyTorch by {difference:.2g}, so it was not kept."
                )
        return difference

    def _inputs(self, name: str, batch: int) -> dict[str, Tensor]:
        arch, random = self.networks.arch, torch.Generator().manual_seed(batch)
        height, width = arch.image_size
        if name == "generator":
            height, width = (
                (max(side // self.multiple, 2) + batch) * self.multiple for side in (height, width)
            )
        photo = torch.randn(batch, arch.channels, height, width, generator=random).tanh()
        mask = one_hot(
            torch.randint(len(arch.classes) or 1, (batch, height, width), generator=random),
            len(arch.classes),
            photo.dtype,
        )
        image = mask if arch.model.edits_masks else photo
        code = torch.randn(batch, arch.model.latent_dim, generator=random)
        label = torch.tensor([[(size - 1, 0)[row] for size in arch.groups.sizes] for row in range(batch)])
        if name != "generator":
            return {"code": code, "label": label} if name == "mapping" else {"image": image, "label": label}
        guide = {"mask": mask} if arch.model.guided and not arch.model.edits_masks else {}
        return {"image": image, "style": self.networks.mapping(code, label), **guide}

    @property
    def multiple(self) -> int:
        return self.networks.generator.stride


def usage(networks: Networks) -> str:
    arch, generator, multiple = networks.arch, networks.generator, networks.generator.stride
    height, width = arch.image_size
    colours = "RGB" if arch.channels == 3 else "grey"
    image = (
        f"one-hot over {', '.join(arch.classes.names)}"
        if arch.model.edits_masks
        else f"{colours} bytes / 127.5 - 1"
    )
    if arch.channels == MATTE:
        image += ", laid on white in the first three channels and on black in the others"
    if arch.formats:
        image = "each domain's range scaled to [-1, 1], with its bands repeated to fill the channels"
    values = (
        f"  column {column} ({group.name}): "
        + ", ".join(f"{at} {value}" for at, value in enumerate(group.values))
        for column, group in enumerate(arch.groups.members)
    )
    guided = arch.model.guided and not arch.model.edits_masks
    style, channels = "style, mask" if guided else "style", arch.generator_channels
    lines = [
        f"mapping.onnx: code (batch, {arch.model.latent_dim}), label -> style (batch, {arch.style_dim})",
        f"style_encoder.onnx: image (batch, {channels}, {height}, {width}), label -> style",
        f"generator.onnx: image (batch, {channels}, height, width), {style} -> translated",
        f"The generator's height and width are free multiples of {multiple}. It learnt at {height}x{width}.",
        *(["Keep that scale, with the subject in the middle."] if generator.fixed_scale else []),
        *generator.advice,
        *([f"A pixel acts at most {reach} px away."] if (reach := generator.receptive_field) else []),
        f"image is float32, {image}. code holds normal numbers.",
        *([f"mask is float32 and one-hot over {', '.join(arch.classes.names)}."] if guided else []),
        "translated holds each class's probability."
        if arch.model.edits_masks
        else "Clip translated to [-1, 1].",
        f"label is int64, (batch, {len(arch.groups.members)}). Of several groups, {KEEP} keeps one.",
        *values,
        *(f"  domain {at} has {format}" for at, format in enumerate(arch.formats)),
        "",
        "from onnxruntime import InferenceSession",
        '(style,) = InferenceSession("mapping.onnx").run(None, {"code": code, "label": label})',
        '(translated,) = InferenceSession("generator.onnx").run(None, {"image": image, "style": style'
        + (', "mask": mask})' if guided else "})"),
    ]
    return "\n".join(lines) + "\n"
