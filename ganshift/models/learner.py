"""The GAN as the training loop sees it: it takes steps, and has a state to save."""

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.hardware import Hardware
from ganshift.models.acceleration import accelerate
from ganshift.models.architecture import Architecture
from ganshift.models.batch import Batch
from ganshift.models.losses import Objectives
from ganshift.models.networks import Networks, TranslatorNetworks
from ganshift.models.recipes import take_step
from ganshift.models.updater import Losses, Updater


class Learner:
    def __init__(
        self, shape: Architecture, settings: Settings, hardware: Hardware, group: ProcessGroup
    ) -> None:
        self._train = settings.train
        self.networks = hardware.place(Networks(shape, settings.train.seed))
        self.average = hardware.place(TranslatorNetworks(shape)).requires_grad_(False)
        accelerate(self.networks, settings.hardware)
        self.updater = Updater(self.networks, settings, hardware, group)
        self._objectives = Objectives(self.networks, self.updater, settings)
        self._averaged: list[Tensor] = list(self.average.parameters())
        self._raw: list[Tensor] = [
            self.networks.get_parameter(name) for name, _ in self.average.named_parameters()
        ]
        self.restart_average()

    def step(self, batch: Batch, step: int) -> Losses:
        """Steps count from 1. The losses stay on the device."""
        updates = take_step(self._objectives, self._train, batch, step)
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged, self._raw, 1 - self._decay(step))
        return {f"{update}/{name}": v for update, losses in updates.items() for name, v in losses.items()}

    @torch.no_grad()
    def restart_average(self) -> None:
        torch._foreach_copy_(self._averaged, self._raw)

    def _decay(self, step: int) -> float:
        half_life = self._train.ema_ramp * step
        return min(self._train.ema_decay, 0.5 ** (1 / half_life) if half_life else 1)

    def tensors(self) -> dict[str, Tensor]:
        """The averaged weights under their own names, and the rest under `raw.` and `adam.`."""
        tensors = self.average.state_dict() | self.networks.state_dict(prefix="raw.")
        for name, parameter, optimiser in self._optimised():
            tensors |= {f"adam.{name}.{key}": v for key, v in optimiser.state.get(parameter, {}).items()}
        return tensors

    def load(self, tensors: dict[str, Tensor]) -> None:
        """The inverse of `tensors`, from any device and precision."""
        self.average.load_state_dict({name: tensors[name] for name in self.average.state_dict()})
        self.networks.load_state_dict({name: tensors[f"raw.{name}"] for name in self.networks.state_dict()})
        for name, parameter, optimiser in self._optimised():
            if f"adam.{name}.step" in tensors:
                # Fused Adam needs the moments laid out in memory exactly as the parameter is.
                optimiser.state[parameter] = {
                    key: torch.empty_like(parameter).copy_(tensors[f"adam.{name}.{key}"])
                    for key in ("exp_avg", "exp_avg_sq")
                } | {"step": tensors[f"adam.{name}.step"].to(parameter.device, copy=True)}

    def _optimised(self) -> list[tuple[str, Tensor, torch.optim.Optimizer]]:
        return [
            (name, parameter, self.updater.optimisers[name.partition(".")[0]])
            for name, parameter in self.networks.named_parameters()
        ]
