"""The GAN as the training loop sees it: it takes steps, and has a state to save."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning.acceleration import accelerate
from ganshift.learning.batch import Batch
from ganshift.learning.losses import Objectives
from ganshift.learning.photo_step import PhotoStep
from ganshift.learning.recipes import take_step
from ganshift.learning.schedules import Schedule
from ganshift.learning.updater import Losses, Updater
from ganshift.models.architecture import Architecture
from ganshift.models.custom_networks import check_batch_norms
from ganshift.models.networks import Networks, TranslatorNetworks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.runtime.phases import phase


class Learner:
    def __init__(
        self, shape: Architecture, settings: Settings, hardware: Hardware, group: ProcessGroup
    ) -> None:
        self._train, self._hardware = settings.train, hardware
        self._may_draw = bool(shape.custom or settings.custom.losses or settings.custom.optimiser)
        self.networks = hardware.place(Networks(shape, settings.train.seed))
        self.average = hardware.place(TranslatorNetworks(shape)).requires_grad_(False).eval()
        check_batch_norms(self.networks, group.size)
        accelerate(self.networks, settings.hardware)
        self.updater = Updater(self.networks, settings, hardware, group)
        self.schedule = Schedule(settings)
        self._take_step: Callable[[Batch, int], dict[str, Losses]] = (
            PhotoStep(self.networks, self.updater, settings)
            if shape.is_photo
            else partial(take_step, Objectives(self.networks, self.updater, settings), settings.train)
        )
        # The backbone is large, and is the same in both sets of networks.
        self._frozen = {name for name, _ in self.average.named_buffers() if shape.is_photo}
        self._averaged: list[Tensor] = list(self.average.parameters())
        self._raw: list[Tensor] = [
            self.networks.get_parameter(name) for name, _ in self.average.named_parameters()
        ]
        self.restart_average()

    def step(self, batch: Batch, step: int) -> Losses:
        """Steps count from 1. The losses stay on the device."""
        if self._may_draw:  # the user's code may have dropout or noise
            self._hardware.reseed(self._train.seed, step, batch.first)
        self.updater.optimisers.scale_rates(self.schedule.share(step))
        updates = self._take_step(batch, step)
        with phase("average"):
            self._average_in(1 - self._decay(step))
        return {f"{update}/{name}": v for update, losses in updates.items() for name, v in losses.items()}

    def restart_average(self) -> None:
        self.average.load_state_dict(self.networks.state_dict(), strict=False)

    @torch.no_grad()
    def _average_in(self, share: float) -> None:
        torch._foreach_lerp_(self._averaged, self._raw, share)
        for name, buffer in self.average.named_buffers() if self.average.shape.custom else ():
            buffer.copy_(self.networks.get_buffer(name))

    def _decay(self, step: int) -> float:
        half_life = self._train.ema_ramp * step
        return min(self._train.ema_decay, 0.5 ** (1 / half_life) if half_life else 1)

    def tensors(self) -> dict[str, Tensor]:
        """The averaged weights under their own names, the others under `raw.`, and the optimisers' state."""
        raw = {self._stored_name(name): each for name, each in self.networks.state_dict().items()}
        return raw | self.average.state_dict() | self.updater.optimisers.tensors()

    def load(self, tensors: dict[str, Tensor]) -> None:
        """The inverse of `tensors`, from any device and precision."""
        self.average.load_state_dict({name: tensors[name] for name in self.average.state_dict()})
        self.networks.load_state_dict(
            {name: tensors[self._stored_name(name)] for name in self.networks.state_dict()}
        )
        self.updater.optimisers.load(tensors)

    def _stored_name(self, raw: str) -> str:
        return raw if raw in self._frozen else f"raw.{raw}"
