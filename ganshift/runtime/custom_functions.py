"""The user's own losses, metrics and transforms, ready to call on a device."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganshift.misc.console import log
from ganshift.misc.custom_code import TARGET, WEIGHT, Part, as_function, open_parameters
from ganshift.misc.errors import UserError


class CustomFunction:
    def __init__(self, part: Part, device: torch.device, dtype: torch.dtype, training: bool) -> None:
        self.weight: float = part.get(WEIGHT, 1)
        self._target, self._function = part[TARGET], as_function(part)
        self._parameters = open_parameters(self._function)
        self._warned = False
        if isinstance(self._function, nn.Module):
            self._function.to(device, dtype).requires_grad_(False).train(training)

    def __call__(self, *images: Tensor, **offered: Any) -> Any:
        """Of `offered`, it gets what it has parameters for."""
        wanted = {name: value for name, value in offered.items() if name in self._parameters}
        return self._function(*(each.contiguous() for each in images), **wanted)

    def per_sample(self, *images: Tensor, **offered: Any) -> Tensor:
        """It may give one mean for the batch, or any numbers for each sample."""
        result, first = self(*images, **offered), images[0]
        if isinstance(result, int | float):
            result = first.new_tensor(result)
        if not isinstance(result, Tensor) or result.shape[:1] not in ((), (len(first),)):
            raise UserError(f"{self._target} must give a tensor: one number, or numbers for each sample.")
        if first.requires_grad and self.weight and not result.requires_grad and not self._warned:
            self._warned = True
            log.warning(f"{self._target} gave a result without a gradient, which teaches nothing.")
        return result.reshape(len(first), -1).mean(1) if result.ndim else result.expand(len(first))


def custom_functions(
    parts: Mapping[str, Part],
    taken: Collection[str],
    device: torch.device,
    dtype: torch.dtype,
    *,
    training: bool = False,
) -> dict[str, CustomFunction]:
    """`training` is the mode of those that are modules, and `taken` the names that they may not have."""
    if clashes := sorted(parts.keys() & set(taken)):
        raise UserError(f"ganshift already records something as '{clashes[0]}'. Give your part another name.")
    return {name: CustomFunction(part, device, dtype, training) for name, part in parts.items()}
