"""Instance norm and convolution, in the forms that train fastest."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.layers import SLOPE, act
from ganshift.models.networks import shared_statistics

EPSILON = 1e-5
POSITIONS = (2, 3)
BANDS_PAY = torch.backends.cpu.get_cpu_capability() == "AVX2"
FEWEST_CHANNELS, FEWEST_NUMBERS = 64, 2**17  # below these, oneDNN is the faster one
BAND_POSITIONS = 512


def norm_act(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`scale` and `shift` are (batch, channels) or (channels). Statistics are never half precision."""
    if torch.jit.is_tracing():  # for ONNX, which has an instance norm of its own
        ones = torch.ones(int(x.shape[1]), dtype=x.dtype)  # the exporter cannot always tell the channels
        normal = F.instance_norm(x, weight=ones, bias=torch.zeros(len(ones), dtype=x.dtype), eps=EPSILON)
        return act(normal * scale[..., None, None] + shift[..., None, None])
    exact = torch.promote_types(x.dtype, torch.float32)
    scale, shift = (each[..., None, None].to(exact) for each in (scale, shift))
    if not (shared := shared_statistics()):
        return _NormAct.apply(x, scale, shift)
    variance, mean = shared.first(lambda: torch.var_mean(x.to(exact), POSITIONS, correction=0, keepdim=True))
    gain = scale * (variance + EPSILON).rsqrt()
    return F.leaky_relu_(torch.addcmul(shift - mean * gain, x, gain), SLOPE).to(x.dtype)


class _NormAct(torch.autograd.Function):
    """Instance norm, its scale and shift, and the activation after it, as one operation.

    Convolutions are fastest on channels-last tensors, where PyTorch's own norms are slow or copy.
    This one also keeps two tensors for the backward pass in place of four.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        centred = x - x.mean(POSITIONS, keepdim=True, dtype=scale.dtype)
        inverse_std = ((centred * centred).mean(POSITIONS, keepdim=True) + EPSILON).rsqrt()
        gain = scale * inverse_std
        output = F.leaky_relu_((centred * gain).add_(shift), SLOPE).to(x.dtype)
        context.save_for_backward(centred, output, inverse_std, gain)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centred, output, inverse_std, gain = context.saved_tensors
        by_norm = torch.ops.aten.leaky_relu_backward(grad_output, output, SLOPE, True).to(gain.dtype)
        by_shift = by_norm.sum(POSITIONS, keepdim=True)
        by_scale = (by_norm * centred).sum(POSITIONS, keepdim=True) * inverse_std
        count = centred.shape[2] * centred.shape[3]
        grad_input = by_norm.sub_(by_shift / count).addcmul_(
            centred, by_scale * inverse_std, value=-1 / count
        )
        return grad_input.mul_(gain), by_scale, by_shift


def convolve(
    x: Tensor, kernel: Tensor, bias: Tensor | None, stride: int = 1, transposed: bool = False
) -> Tensor:
    """With a padding of one, and a faster kernel gradient for large layers on a CPU.

    With AVX2, oneDNN takes two to six times as long for that gradient as for the convolution.
    As matrix products over bands of rows that fit the cache, it takes little longer.
    """
    if not _bands_pay(x, kernel):
        return _stock(x, kernel, bias, stride, transposed)
    # Two nodes, so that autograd can skip the kernel's where an update does not ask for it.
    output = _ByInput.apply(x, kernel, stride, transposed)
    output += _ByKernel.apply(kernel, x.detach(), stride, transposed, output.shape)
    return output if bias is None else output.add_(bias[:, None, None])


def _bands_pay(x: Tensor, kernel: Tensor) -> bool:
    return (
        BANDS_PAY
        and x.is_cpu
        and kernel.requires_grad
        and torch.is_grad_enabled()
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        and min(kernel.shape[:2]) >= FEWEST_CHANNELS
        and x.numel() >= FEWEST_NUMBERS
    )


def _stock(x: Tensor, kernel: Tensor, bias: Tensor | None, stride: int, transposed: bool) -> Tensor:
    return (F.conv_transpose2d if transposed else F.conv2d)(x, kernel, bias, stride, 1)


class _ByInput(torch.autograd.Function):
    """The convolution, with its gradient by the input. R1 can differentiate that again."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, stride: int, transposed: bool) -> Tensor:
        context.save_for_backward(kernel)
        context.adjoint = stride, not transposed
        return _stock(x, kernel, None, stride, transposed)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (kernel,) = context.saved_tensors
        grad_input = (
            convolve(grad_output, kernel, None, *context.adjoint) if context.needs_input_grad[0] else None
        )
        return grad_input, None, None, None


class _ByKernel(torch.autograd.Function):
    """Zero, with the convolution's gradient by the kernel."""

    @staticmethod
    def forward(
        context: Any, kernel: Tensor, x: Tensor, stride: int, transposed: bool, shape: torch.Size
    ) -> Tensor:
        context.save_for_backward(x)
        context.size, context.stride, context.transposed = kernel.shape[2], stride, transposed
        return x.new_zeros(()).expand(shape)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = context.saved_tensors
        fine, coarse = (grad_output, x) if context.transposed else (x, grad_output)
        return _correlate(fine, coarse, context.size, context.stride), None, None, None, None


def _correlate(fine: Tensor, coarse: Tensor, size: int, stride: int) -> Tensor:
    """Each position of `coarse` times its window of `fine`, summed: (coarse, fine, size, size)."""
    padded = F.pad(fine.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    windows = padded.unfold(1, size, stride).unfold(2, size, stride).movedim(3, 5)
    total = fine.new_zeros(coarse.shape[1], size * size * fine.shape[1])
    rows = max(1, BAND_POSITIONS // coarse.shape[3])
    for image_windows, image in zip(windows, coarse.permute(0, 2, 3, 1), strict=True):
        for band_windows, band in zip(image_windows.split(rows), image.split(rows), strict=True):
            total.addmm_(band.flatten(0, 1).T, band_windows.reshape(-1, total.shape[1]))
    return total.unflatten(1, (size, size, -1)).permute(0, 3, 1, 2)
