"""Instance norm, its scale and shift, and the activation after it, as one operation.

Convolutions are fastest on channels-last tensors, where PyTorch's own norms are slow or copy.
This one also keeps two tensors for the backward pass in place of four.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.statistics import shared_statistics

SLOPE = 0.2
EPSILON = 1e-5
POSITIONS = (2, 3)


def act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, SLOPE)


class _NormAct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        centred = x - x.mean(POSITIONS, keepdim=True, dtype=scale.dtype)
        inverse_spread = ((centred * centred).mean(POSITIONS, keepdim=True) + EPSILON).rsqrt()
        gain = scale * inverse_spread
        output = F.leaky_relu_((centred * gain).add_(shift), SLOPE).to(x.dtype)
        context.save_for_backward(centred, output, inverse_spread, gain)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centred, output, inverse_spread, gain = context.saved_tensors
        by_norm = torch.ops.aten.leaky_relu_backward(grad_output, output, SLOPE, True).to(gain.dtype)
        by_shift = by_norm.sum(POSITIONS, keepdim=True)
        by_scale = (by_norm * centred).sum(POSITIONS, keepdim=True) * inverse_spread
        count = centred.shape[2] * centred.shape[3]
        grad_input = by_norm.sub_(by_shift / count).addcmul_(
            centred, by_scale * inverse_spread, value=-1 / count
        )
        return grad_input.mul_(gain), by_scale, by_shift


def norm_act(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`scale` and `shift` are (batch, channels) or (channels). Statistics are never half precision."""
    if torch.jit.is_tracing():  # for ONNX, which has an instance norm of its own
        return act(F.instance_norm(x, eps=EPSILON) * scale[..., None, None] + shift[..., None, None])
    exact = torch.promote_types(x.dtype, torch.float32)
    scale, shift = (each[..., None, None].to(exact) for each in (scale, shift))
    if not (shared := shared_statistics()):
        return _NormAct.apply(x, scale, shift)
    variance, mean = shared.first(lambda: torch.var_mean(x.to(exact), POSITIONS, correction=0, keepdim=True))
    gain = scale * (variance + EPSILON).rsqrt()
    return F.leaky_relu_(torch.addcmul(shift - mean * gain, x, gain), SLOPE).to(x.dtype)


class NormAct(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return norm_act(x, self.weight, self.bias)


class StyledNormAct(nn.Module):
    """AdaIN: the style sets the scale and the shift."""

    def __init__(self, width: int, style_dim: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_dim, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gamma, beta = self.affine(style).chunk(2, dim=1)
        return norm_act(x, 1 + gamma, beta)
