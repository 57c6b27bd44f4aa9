"""The whole pipeline and its networks as ONNX files, each checked against PyTorch, and how to use them."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ganshift.config_types import MATTE
from ganshift.inference.detail import rounded_to_bytes
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.translator import Translator
from ganshift.misc.errors import GanshiftError, import_extra
from ganshift.misc.files import replacing
from ganshift.misc.sizes import Size
from ganshift.models.layers import one_hot
from ganshift.models.networks import Networks
from ganshift.runtime.hardware import Hardware

WHOLE = "translator"
NAMES = ("generator", "mapping", "style_encoder", WHOLE)
OPSET, WHOLE_OPSET = 17, 18  # resizing with antialiasing came with 18
TOLERANCE = 1 / 255  # half a grey level
WHOLE_QUANTILE = 0.99  # a shrunk input is rounded to bytes, and onnxruntime rounds a few the other way
KEEP = -1


class _Keeping(nn.Module):
    """Gives a group whose label is `KEEP` the style that leaves it as it is."""

    def __init__(self, network: nn.Module, lengths: list[int]) -> None:
        super().__init__()
        self.network = network
        self.group_of = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        return self.network(x, label.clamp(min=0)) * (label != KEEP)[:, self.group_of]


class _Whole(nn.Module):
    """The pipeline, in the typical style of each sample's label."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks, translator = networks, Translator(networks, Hardware())
        self.pipeline, self.styles = _TraceablePipeline(translator), []
        for group, size in enumerate(networks.arch.groups.sizes):
            typical = [translator.typical_style({group: value}).vector for value in range(size)]
            self.styles.append(torch.stack(typical))
        encodings = [self.pipeline.encoding_of({0: value}) for value in range(len(networks.arch.forms) or 1)]
        self.alike = [encodings.index(each) for each in encodings]
        """For each domain, the first whose results have its form."""

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        styles = torch.stack([each[label[:, group]] for group, each in enumerate(self.styles)], 1)
        vectors = (styles * (label != KEEP)[..., None]).sum(1)
        translation = self.pipeline.of_batch(image, vectors)
        result = self.pipeline.full_size(image, translation, {0: 0})
        for domain in set(self.alike) - {0}:
            chosen = torch.tensor(self.alike)[label[:, :1, None, None]] == domain
            result = self.pipeline.full_size(image, translation, {0: domain}).where(chosen, result)
        return result.clamp(-1, 1)


class _TraceablePipeline(Pipeline):
    def _resized(self, images: Tensor, size: Size) -> Tensor:
        """ONNX's own filter lies a rounding error off torch's, which would change far more of the bytes."""
        if self.translator.arch.formats or not torch.jit.is_tracing():
            return super()._resized(images, size)
        for length in reversed(size):
            resized = images @ _bicubic(images.shape[3], length)
            images = rounded_to_bytes(resized.clamp(-1, 1)).transpose(2, 3)
        return images


def _bicubic(old: int, new: int) -> Tensor:
    """The (old, new) weights of Keys's kernel, widened against aliasing."""
    scale = torch.div(old, new)
    centres = scale * (torch.arange(new).float() + 0.5)
    x = ((torch.arange(old).float()[:, None] - centres + 0.5) * (1 / scale.clamp(min=1))).abs().clamp(max=2)
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    return weights / weights.sum(0)


def _resize(mode: str, graph: Any, images: Any, size: Any, *_: Any) -> Any:
    """torch's antialiased resizing, which its tracing exporter lacks."""
    start, end = (graph.op("Constant", value_t=torch.tensor([each])) for each in (0, 2))
    shape = graph.op("Concat", graph.op("Slice", graph.op("Shape", images), start, end), size, axis_i=0)
    none = graph.op("Constant", value_t=torch.tensor([]))
    filtering = {"mode_s": mode, "antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return graph.op("Resize", images, none, none, shape, **filtering)


@dataclass(frozen=True)
class Exporter:
    networks: Networks

    def export(self, name: str, path: Path) -> float:
        """Gives the largest difference from PyTorch, on inputs of other sizes than those that were traced."""
        runtime = import_extra("onnxruntime", "export")
        network, traced, tried = self._network(name), self._inputs(name, 1), self._inputs(name, 2)
        output = "translated" if name in ("generator", WHOLE) else "style"
        free = {0: "batch", 2: "height", 3: "width"} if output == "translated" else {0: "batch"}
        axes = {key: free if tensor.ndim == 4 else {0: "batch"} for key, tensor in traced.items()}
        opset, quantile = (WHOLE_OPSET, WHOLE_QUANTILE) if name == WHOLE else (OPSET, 1)
        with replacing(path) as file, torch.no_grad(), warnings.catch_warnings():
            # The tracing exporter warns that it is old. Its successor needs one more package.
            warnings.simplefilter("ignore")
            for mode in ("linear", "cubic"):
                torch.onnx.register_custom_op_symbolic(
                    f"aten::_upsample_bi{mode}2d_aa", partial(_resize, mode), WHOLE_OPSET
                )
            torch.onnx.export(
                network.eval(),
                tuple(traced.values()),
                file,
                input_names=list(traced),
                output_names=[output],
                dynamic_axes=axes | {output: free},
                opset_version=opset,
                dynamo=False,
            )
            session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
            (found,) = session.run(None, {key: tensor.numpy() for key, tensor in tried.items()})
            differences = np.abs(found - network(*tried.values()).numpy())
            difference = float(differences.max())
            if not np.quantile(differences, quantile) <= TOLERANCE:
                raise GanshiftError(
                    f"The exported {name} differs from PyTorch by {difference:.2g}, so it was not kept."
                )
        return difference

    def _network(self, name: str) -> nn.Module:
        if name == WHOLE:
            return _Whole(self.networks)
        network = getattr(self.networks, name)
        return network if name == "generator" else _Keeping(network, self.networks.arch.style_dims)

    def _inputs(self, name: str, batch: int) -> dict[str, Tensor]:
        arch, random = self.networks.arch, torch.Generator().manual_seed(batch)
        height, width = arch.image_size
        if name == "generator":
            stride = self.networks.generator.stride
            height, width = ((max(side // stride, 2) + batch) * stride for side in (height, width))
        if name == WHOLE:
            height, width = batch * height + 3, batch * width + 13
        photo = rounded_to_bytes(torch.randn(batch, arch.channels, height, width, generator=random).tanh())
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
    whole = [
        f"translator.onnx: image (batch, {channels}, height, width), label -> translated",
        "It takes any size, and gives what --mode demo does, in the typical style.",
        "",
        "from onnxruntime import InferenceSession",
        '(translated,) = InferenceSession("translator.onnx").run(None, {"image": image, "label": label})',
        "",
        "The other files are its networks, for other styles.",
    ]
    lines = [
        *([] if arch.through_masks else whole),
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
