"""Adam, with a learning rate that suits each layer."""

import inspect
import math

import torch
from torch import Tensor, nn

from ganshift.config import TrainSettings
from ganshift.models.networks import fan_in

NOMINAL_FAN_IN = 256
VECTOR_FAN_IN = 4  # what biases and the norms' scales count as


class Adam(torch.optim.Adam):
    """Without the wrappers that guard two methods from the compiler. They import it, which takes seconds."""

    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    step = torch.no_grad()(inspect.unwrap(torch.optim.Adam.step))


def adam(network: nn.Module, lr: float, train: TrainSettings, *, fused: bool = True) -> torch.optim.Adam:
    by_factor: dict[float, list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        by_factor.setdefault(_factor(name, parameter) if train.layer_rates else 1, []).append(parameter)
    return Adam(
        [{"params": parameters, "lr": lr * factor} for factor, parameters in by_factor.items()],
        betas=(train.beta1, train.beta2),
        weight_decay=train.weight_decay,
        fused=fused or None,
    )


def _factor(name: str, parameter: Tensor) -> float:
    """Adam moves every weight equally far, but a layer with few inputs has larger weights.

    At one rate for all, the first and last layers and the biases hold the rest back. This is
    the equalised learning rate of Karras et al. (2018), without changing how weights are stored.
    """
    is_vector = name.endswith("bias") or parameter.ndim == 1
    return math.sqrt(NOMINAL_FAN_IN / (VECTOR_FAN_IN if is_vector else fan_in(parameter)))
