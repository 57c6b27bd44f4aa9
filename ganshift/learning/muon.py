"""Muon (Jordan et al. 2024) for the kernels inside a network, and Adam for its other weights.

A few directions dominate a kernel's gradient, and Adam learns the others slowly. Muon steps about equally
far along all. `torch.optim.Muon` takes only matrices, and works in bfloat16, which most CPUs emulate.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ganshift.learning.adam import Adam

FEWEST_CHANNELS = 8  # leaves out the layers that touch the image
# The polynomial that pushes singular values towards one, by Jordan et al.
LINEAR, CUBIC, QUINTIC, ROUNDS = 3.4445, -4.775, 2.0315, 4
# Times the squared rate, which lets noise at any rate grow a kernel to about twice its starting size.
SHRINKING = 0.25


def suits_muon(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) >= FEWEST_CHANNELS


class Muon(Adam):
    """Each group that is marked `muon` holds kernels of one shape, which move as a batch."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels = [each for each in group["params"] if each.grad is not None] if "muon" in group else []
            if kernels:
                self._move(kernels, group)
        super().step()

    def _move(self, kernels: Sequence[Tensor], group: dict[str, Any]) -> None:
        # In fp16 the loss scaler leaves these two, so that the host need not wait to hear of an overflow.
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        momenta, rate = [], group["lr"]
        for kernel in kernels:
            gradient, kernel.grad = kernel.grad, None  # so that Adam passes it by
            assert gradient is not None
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"]
            gradient = gradient if scale is None else gradient / scale
            gradient = gradient if overflowed is None else gradient.where(overflowed == 0, momentum)
            momenta.append(momentum.lerp_(gradient, 1 - group["betas"][0]).movedim(1, 3))
        stacked = torch.stack(momenta)
        rate = rate if overflowed is None else rate * (overflowed == 0).to(stacked.dtype).reshape(())
        steps = rate * _orthogonalised(stacked.flatten(2)).view_as(stacked).movedim(4, 2)
        torch._foreach_mul_(list(kernels), 1 - SHRINKING * rate**2)
        torch._foreach_sub_(list(kernels), steps.unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    """With each one's singular vectors, and its larger singular values near one."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ROUNDS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=LINEAR)
    return matrices
