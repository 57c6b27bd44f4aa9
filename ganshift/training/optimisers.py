"""Adam, Muon or the user's optimiser, with a learning rate that suits each layer and each step."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ganshift.config import Settings, TrainSettings
from ganshift.misc.custom_code import TARGET, Part, arguments, build, user_code_errors
from ganshift.misc.errors import UserError
from ganshift.models.layers import fan_in
from ganshift.models.method import Optimisation
from ganshift.settings.resolve import EPOCHS
from ganshift.storage.tensor_file import Packed, pack, unpack

NOMINAL_FAN_IN = 256
VECTOR_FAN_IN = 4  # what biases and the norms' scales count as
MOMENTS = ("exp_avg", "exp_avg_sq")

FEWEST_CHANNELS = 8  # for Muon; it leaves out the layers that touch the image
# The polynomial that pushes singular values towards one, by Jordan et al.
LINEAR, CUBIC, QUINTIC, ROUNDS = 3.4445, -4.775, 2.0315, 4
# Times the squared rate, which lets noise at any rate grow a kernel to about twice its starting size.
SHRINKING = 0.25

LEFT = {  # of the fall, by the fraction of the run that is done
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "trapezoid": lambda done: min(1, 2 - 2 * done),
}


class Optimisers(dict[str, torch.optim.Optimizer]):
    """One for each network, by its name."""

    def __init__(
        self, networks: nn.Module, settings: Settings, by_network: Mapping[str, Optimisation], precision: str
    ) -> None:
        train, self._custom = settings.train, settings.custom.optimiser
        if self._custom and "lr" in self._custom:
            raise UserError("custom.optimiser takes no lr, because each network has its own. Set train.lr.")
        for name, network in networks.named_children():
            own, weights = by_network.get(name, Optimisation()), list(network.named_parameters())
            lr = (train.f_lr if name == "mapping" else train.lr) * own.lr_multiplier
            if weights and self._custom:
                self[name] = build(self._custom, _groups(weights, lr, train, {}), lr=lr)
            elif weights:  # a network without any is measured, not learnt
                self[name] = _adam_or_muon(weights, lr, train, own, precision)
        self._weights = dict(networks.named_parameters())
        self._full_rates = [group["lr"] for group in self._all_groups()]

    def scale_rates(self, fraction: float | Tensor) -> None:
        for group, rate in zip(self._all_groups(), self._full_rates, strict=True):
            group["lr"] = rate * fraction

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


def _adam_or_muon(
    weights: Sequence[tuple[str, Tensor]], lr: float, train: TrainSettings, own: Optimisation, precision: str
) -> torch.optim.Adam:
    by_muon, others = bool(train.muon and own.muon), []
    by_shape: dict[torch.Size, list[Tensor]] = {}
    for name, weight in weights:
        if by_muon and suits_muon(weight):
            by_shape.setdefault(weight.shape, []).append(weight)
        else:
            others.append((name, weight))
    groups = _groups(others, lr, train, own.weight_decays)
    shared = {"lr": lr * train.muon, "muon": True, "in_bfloat16": precision == "bf16"}
    groups += [{"params": kernels, **shared} for kernels in by_shape.values()]
    kind = Muon if by_muon else torch.optim.Adam
    return kind(groups, betas=(train.beta1, train.beta2), weight_decay=train.weight_decay, fused=True)


def _groups(
    weights: Iterable[tuple[str, Tensor]], lr: float, train: TrainSettings, decays: Mapping[Tensor, float]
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


def suits_muon(weight: Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) >= FEWEST_CHANNELS


class Muon(torch.optim.Adam):
    """Muon (Jordan et al. 2024) for each group that is marked so, and Adam for the others.

    A few directions dominate a kernel's gradient, and Adam learns the others slowly. Muon steps about equally
    far along all. A group holds kernels of one shape, which move as a batch. `torch.optim.Muon` takes only
    matrices, and always works in bfloat16, which most CPUs emulate.
    """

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
        matrices = stacked.flatten(2).to(torch.bfloat16 if group.get("in_bfloat16") else stacked.dtype)
        steps = rate * _orthogonalised(matrices).to(stacked.dtype).view_as(stacked).movedim(4, 2)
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


class ScheduledScalars:
    """With a `device`, each is a tensor there, since a CUDA graph would freeze a plain number."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._device, self._step = device, 0
        self._tensors: dict[Callable[[int], float], Tensor] = {}

    def move_to(self, step: int) -> None:
        self._step = step
        for course, tensor in self._tensors.items():
            tensor.fill_(course(step))

    def __getitem__(self, course: Callable[[int], float]) -> float | Tensor:
        value = course(self._step)
        if self._device is None:
            return value
        if course not in self._tensors:
            self._tensors[course] = torch.full((), float(value), device=self._device)
        return self._tensors[course]


class Schedule:
    def __init__(self, settings: Settings) -> None:
        self._train, custom = settings.train, settings.custom.scheduler
        self._lengths = self._train.lengths
        self._custom = {
            length: _CustomSchedule(custom, self._train, length)
            for length in self._lengths.values()
            if custom
        }

    def fraction(self, step: int) -> float:
        """Steps count from 1. An extended run goes on at the rates of a run that began with its length."""
        length = self._lengths[max((after for after in self._lengths if after < step), default=0)]
        train, held = self._train, min(step, length)
        fraction = min(1, step / train.warmup) if train.warmup else 1.0
        fallen = min(1, max(0, (held - train.warmup) / max(1, length - train.warmup)))
        if train.milestones:
            steps, factors = zip(*train.milestones, strict=True)
            fraction *= float(np.interp(step, steps, factors))
        if train.schedule != "constant":
            fraction *= train.last_share + (1 - train.last_share) * LEFT[train.schedule](fallen)
        return fraction * self._custom[length].fraction(held - 1) if self._custom else fraction


class _CustomSchedule:
    """A torch scheduler on an optimiser of its own. After a resume it runs again from its start.

    On the real ones, a scheduler that sets a rate outright would level those of all layers and networks.
    """

    def __init__(self, part: Part, train: TrainSettings, length: int) -> None:
        self._name, self._lr, self._done = part[TARGET], train.lr, 0
        if EPOCHS.search(str(arguments(part))):
            raise UserError(f"{self._name} counts in steps. For epochs, use train.milestones.")
        self._optimiser = torch.optim.Adam([torch.zeros(1)], train.lr, (train.beta1, train.beta2))
        self._scheduler = build(part, self._optimiser, steps=length, total_steps=length)
        self._optimiser.step()  # torch warns if the scheduler steps first

    def fraction(self, done: int) -> float:
        with user_code_errors(
            f"The scheduler {self._name} failed", "It must follow from the number of steps alone."
        ):
            while self._done < done:
                self._scheduler.step()
                self._done += 1
        return float(self._optimiser.param_groups[0]["lr"]) / self._lr
