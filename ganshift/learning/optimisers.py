"""Adam, Muon or the user's optimiser, with a learning rate that suits each layer."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ganshift.config import EDITORS_NETWORKS, Settings, TrainSettings
from ganshift.learning.adam import Adam
from ganshift.learning.muon import Muon, suits_muon
from ganshift.misc.custom_code import build
from ganshift.misc.errors import UserError
from ganshift.models.networks import LinearMapping, fan_in
from ganshift.models.photo.discriminator import Critics, PhotoDiscriminator
from ganshift.models.photo.regions import Template
from ganshift.storage.tensor_trees import Packed, pack, unpack

NOMINAL_FAN_IN = 256
VECTOR_FAN_IN = 4  # what biases and the norms' scales count as
# Factors on the rate. `f_lr` suits a deep mapping network, and a linear one needs far more.
PACES: dict[type, float] = {LinearMapping: 500, PhotoDiscriminator: 0.5, Critics: 0.5}
MOMENTS = ("exp_avg", "exp_avg_sq")


def adam(network: nn.Module, lr: float, train: TrainSettings, *, fused: bool = True) -> torch.optim.Adam:
    groups, betas = (
        _groups(network.named_parameters(), lr, train, _decays(network)),
        (train.beta1, train.beta2),
    )
    return Adam(groups, betas=betas, weight_decay=train.weight_decay, fused=fused or None)


def muon(network: nn.Module, lr: float, train: TrainSettings) -> Muon:
    others = [(name, each) for name, each in network.named_parameters() if not suits_muon(each)]
    by_shape: dict[torch.Size, list[Tensor]] = {}
    for kernel in filter(suits_muon, network.parameters()):
        by_shape.setdefault(kernel.shape, []).append(kernel)
    groups = _groups(others, lr, train, _decays(network))
    groups += [{"params": kernels, "lr": lr * train.muon, "muon": True} for kernels in by_shape.values()]
    return Muon(groups, betas=(train.beta1, train.beta2), weight_decay=train.weight_decay, fused=True)


class Optimisers(dict[str, torch.optim.Optimizer]):
    """One for each network, by its name."""

    def __init__(self, networks: nn.Module, settings: Settings) -> None:
        train, self._custom = settings.train, settings.custom.optimiser
        if self._custom and "lr" in self._custom:
            raise UserError("custom.optimiser takes no lr, because each network has its own. Set train.lr.")
        for name, network in networks.named_children():
            if train.recipe == "photo" and not list(network.parameters()):
                continue  # it is measured, not learnt
            lr = (train.f_lr if name == "mapping" else train.lr) * PACES.get(type(network), 1)
            if self._custom:
                self[name] = build(self._custom, _groups(network.named_parameters(), lr, train, {}), lr=lr)
            else:
                by_muon = train.muon and (name in EDITORS_NETWORKS or train.recipe == "photo")
                self[name] = (muon if by_muon else adam)(network, lr, train)
        self._weights = dict(networks.named_parameters())
        self._full_rates = [group["lr"] for group in self._all_groups()]

    def scale_rates(self, share: float | Tensor) -> None:
        for group, rate in zip(self._all_groups(), self._full_rates, strict=True):
            group["lr"] = rate * share

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """Fused Adam is, but asks to be told so, and then warns of each step outside a capture."""
        for group in self._all_groups():
            group["capturable"] = True
        try:
            yield
        finally:
            for group in self._all_groups():
                group["capturable"] = False

    def tensors(self) -> Packed:
        """Adam's and Muon's state stands under each weight's name. The user's may have any form."""
        if self._custom:
            return {
                k: v
                for name, each in self.items()
                for k, v in pack(each.state_dict(), f"optimiser.{name}").items()
            }
        return {
            f"adam.{name}.{key}": tensor
            for name, weight in self._weights.items()
            for key, tensor in self._state_of(name).get(weight, {}).items()
        }

    def load(self, tensors: Packed) -> None:
        """The inverse of `tensors`, from any device and precision. What is not there starts anew."""
        if self._custom:
            for name, optimiser in self.items():
                if saved := unpack(tensors, f"optimiser.{name}"):
                    optimiser.load_state_dict(saved)
            return
        for name, weight in self._weights.items():
            if isinstance(self[name.partition(".")[0]], Muon) and suits_muon(weight):
                if (momentum := tensors.get(f"adam.{name}.momentum")) is not None:
                    self._state_of(name)[weight] = {"momentum": torch.empty_like(weight).copy_(momentum)}
            elif f"adam.{name}.step" in tensors:
                # Fused Adam needs the moments laid out in memory exactly as the weight is.
                moments = {
                    key: torch.empty_like(weight).copy_(tensors[f"adam.{name}.{key}"]) for key in MOMENTS
                }
                step = tensors[f"adam.{name}.step"].to(weight.device, copy=True)
                self._state_of(name)[weight] = {**moments, "step": step}

    def _state_of(self, weight: str) -> dict[Tensor, Any]:
        return self[weight.partition(".")[0]].state

    def _all_groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.values() for group in optimiser.param_groups]


def _decays(network: nn.Module) -> dict[Tensor, float]:
    return {each.weight: each.decay for each in network.modules() if isinstance(each, Template)}


def _groups(
    weights: Iterable[tuple[str, Tensor]], lr: float, train: TrainSettings, decays: dict[Tensor, float]
) -> list[dict[str, Any]]:
    alike: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in weights:
        factor = _factor(name, parameter) if train.layer_rates else 1
        alike.setdefault((factor, decays.get(parameter, 0)), []).append(parameter)
    return [
        {"params": parameters, "lr": lr * factor}
        | ({"weight_decay": decay, "decoupled_weight_decay": True} if decay else {})
        for (factor, decay), parameters in alike.items()
    ]


def _factor(name: str, parameter: Tensor) -> float:
    """Adam moves every weight equally far, but a layer with few inputs has larger weights.

    At one rate for all, the first and last layers and the biases hold the rest back. This is
    the equalised learning rate of Karras et al. (2018), without changing how weights are stored.
    """
    is_vector = name.endswith("bias") or parameter.ndim <= 1
    return math.sqrt(NOMINAL_FAN_IN / (VECTOR_FAN_IN if is_vector else fan_in(parameter)))
