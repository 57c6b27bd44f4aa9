"""The GAN as the training loop sees it: it takes steps, and has a state to save."""

from functools import partial

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning.acceleration import accelerate
from ganshift.learning.batch import Batch
from ganshift.learning.dials import Dials
from ganshift.learning.objective import Objective
from ganshift.learning.passes import Context
from ganshift.learning.recipes import kind_of_step, take_step
from ganshift.learning.replay import Replayer, usable_graphs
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
        self, arch: Architecture, settings: Settings, hardware: Hardware, group: ProcessGroup
    ) -> None:
        self._settings, self._train, self._hardware = settings, settings.train, hardware
        self._may_draw = bool(arch.custom or settings.custom.losses or settings.custom.optimiser)
        self.networks = hardware.place(Networks(arch, settings.train.seed))
        self.ema = hardware.place(TranslatorNetworks(arch)).requires_grad_(False).eval()
        check_batch_norms(self.networks, group.size)
        accelerate(self.networks, settings.hardware)
        self.updater = Updater(self.networks, settings, hardware, group)
        self.schedule = Schedule(settings)
        self._objective = Objective(settings, hardware, photo=arch.is_photo)
        # The backbone is large, and is the same in both sets of networks.
        self._frozen = {name for name, _ in self.ema.named_buffers() if arch.is_photo}
        self._ema_weights: list[Tensor] = list(self.ema.parameters())
        self._raw: list[Tensor] = [
            self.networks.get_parameter(name) for name, _ in self.ema.named_parameters()
        ]
        graphs = usable_graphs(settings, hardware, custom=self._may_draw)
        self._dials = Dials(settings, hardware.device if graphs else None)
        self.replayer = graphs and Replayer(graphs, self.updater, self.tensors, group)
        self.restart_ema()

    def step(self, batch: Batch, step: int) -> Losses:
        """Steps count from 1. The losses stay on the device."""
        if self._may_draw:  # the user's code may have dropout or noise
            self._hardware.reseed(self._train.seed, step, batch.first)
        self._dials.turn_to(step)
        updates = partial(self._updates, step)
        kind = kind_of_step(self._settings, step)
        losses = self.replayer.run(updates, batch, kind) if self.replayer else updates(batch)
        with phase("ema"):
            self._update_ema(1 - self._decay(step))
        return losses

    def _updates(self, step: int, batch: Batch) -> Losses:
        self.updater.optimisers.scale_rates(self._dials[self._share_of_rates])
        context = Context(self.networks, self._settings, self.updater, step, self._dials)
        updates = take_step(context, batch, self._objective)
        return {f"{update}/{name}": v for update, losses in updates.items() for name, v in losses.items()}

    def _share_of_rates(self, _: Settings, step: int) -> float:
        return self.schedule.share(step)

    def restart_ema(self) -> None:
        self.ema.load_state_dict(self.networks.state_dict(), strict=False)

    @torch.no_grad()
    def _update_ema(self, share: float) -> None:
        torch._foreach_lerp_(self._ema_weights, self._raw, share)
        for name, buffer in self.ema.named_buffers() if self.ema.arch.custom else ():
            buffer.copy_(self.networks.get_buffer(name))

    def _decay(self, step: int) -> float:
        half_life = self._train.ema_ramp * step
        return min(self._train.ema_decay, 0.5 ** (1 / half_life) if half_life else 1)

    def tensors(self) -> dict[str, Tensor]:
        """The averaged weights under their own names, the others under `raw.`, and the optimisers' state."""
        raw = {self._stored_name(name): each for name, each in self.networks.state_dict().items()}
        return raw | self.ema.state_dict() | self.updater.optimisers.tensors()

    def load(self, tensors: dict[str, Tensor]) -> None:
        """The inverse of `tensors`, from any device and precision."""
        self.ema.load_state_dict({name: tensors[name] for name in self.ema.state_dict()})
        self.networks.load_state_dict(
            {name: tensors[self._stored_name(name)] for name in self.networks.state_dict()}
        )
        self.updater.optimisers.load(tensors)

    def _stored_name(self, raw: str) -> str:
        return raw if raw in self._frozen else f"raw.{raw}"
