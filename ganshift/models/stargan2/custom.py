"""The user's own networks, behind the interfaces that the losses and the translator know."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ganshift.misc.custom_code import TARGET, build
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.layers import ClassSoftmax, PickHeads
from ganshift.models.networks import Generator, Output
from ganshift.models.stargan2.networks import PickStyle


class CustomNetwork(nn.Module):
    """Its weights and inputs keep torch's usual layout in memory, on which `view` relies."""

    def __init__(self, name: str, arch: Architecture, style_dim: int) -> None:
        super().__init__()
        part = arch.custom[name]
        self.title = f"The {name} {part[TARGET]}"
        self.own = build(
            part,
            channels=arch.generator_channels,
            image_size=arch.image_size,
            heads=arch.heads,
            latent_dim=arch.model.latent_dim,
            style_dim=style_dim,
        )
        if not isinstance(self.own, nn.Module) or not any(
            each.requires_grad for each in self.own.parameters()
        ):
            raise UserError(f"{self.title} must be a torch.nn.Module with weights to learn.")
        if any(map(nn.parameter.is_lazy, self.own.parameters())):
            raise UserError(
                f"{self.title} has a lazy layer. Give it its sizes, which follow from image_size."
            )

    def run(self, expected: tuple[int, ...], *inputs: Tensor) -> Tensor:
        output = self.own(*map(_usual_layout, inputs))
        # The tracer of an export turns sizes into tensors.
        if not torch.jit.is_tracing() and getattr(output, "shape", None) != expected:
            found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserError(
                f"{self.title} must give a tensor of the shape {expected} here, and gave {found}."
            )
        return output

    def _apply(self, fn: Callable[[Tensor], Tensor], *more: Any, **named: Any) -> Self:
        return super()._apply(lambda tensor: _usual_layout(fn(tensor)), *more, **named)


class CustomGenerator(CustomNetwork, Generator):
    def __init__(self, arch: Architecture) -> None:
        if arch.model.guided or arch.model.modulated:
            raise UserError("--FAN and --MOD vary ganshift's own generator. Drop them, or custom.generator.")
        super().__init__("generator", arch, arch.style_dim)
        self.stride, self.full_size_width = 2**arch.model.downsamples, arch.model.base_width
        self.softmax = ClassSoftmax(arch, from_source=arch.model.blend) if arch.model.edits_masks else None

    def image_and_gate(self, source: Tensor, style: Tensor) -> tuple[Tensor, None]:
        output = self.run(tuple(source.shape), source, style)
        return self.softmax(output, source, style) if self.softmax else output, None

    def decode(self, content: Tensor, style: Tensor) -> Output:
        return Output(*self.image_and_gate(content, style))


class CustomHeads(CustomNetwork):
    """A mapping network, a style encoder or a discriminator."""

    def __init__(self, name: str, arch: Architecture) -> None:
        super().__init__(name, arch, arch.model.style_dim)
        self.sizes = (arch.heads,) if name == "discriminator" else (arch.heads, arch.model.style_dim)
        self.pick = PickHeads(arch) if name == "discriminator" else PickStyle(arch)

    def all_heads(self, x: Tensor) -> Tensor:
        output = self.run((x.shape[0], *self.sizes), x)
        return output if output.ndim == 3 else output[:, :, None]

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        return self.pick(self.all_heads(x), label)


def _usual_layout(tensor: Tensor) -> Tensor:
    """`contiguous` would leave a side of length 1 its channels-last stride, which convolutions pass on."""
    return tensor.clone(memory_format=torch.contiguous_format) if tensor.ndim == 4 else tensor
