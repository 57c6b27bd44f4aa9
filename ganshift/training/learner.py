"""The GAN as the training loop sees it: it takes steps, and has a state to save."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ganshift.config import Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.method import Batch, Losses, Terms
from ganshift.models.recipes import build_for_training, build_networks, methods_of
from ganshift.runtime.custom_functions import CustomFunction, custom_functions
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware, phase
from ganshift.training.optimisers import Optimisers, Schedule, ScheduledScalars
from ganshift.training.replay import Replayer, usable_graphs
from ganshift.training.updater import Updater

MOST_COMPILED_FORMS = 32  # a pass runs at several batch sizes, with and without gradients


@dataclass
class TrainingStep:
    """What a method gets: `models.method.Step`."""

    batch: Batch
    number: int
    updater: Updater
    scalars: ScheduledScalars
    custom_losses: dict[str, CustomFunction]

    def update(self, names: Sequence[str], objective: Callable[[Batch], Terms]) -> Losses:
        return self.updater.update(names, self.batch, objective)

    def scheduled(self, course: Callable[[int], float]) -> float | Tensor:
        return self.scalars[course]

    def input_gradient(self, output: Tensor, image: Tensor) -> Tensor:
        return self.updater.input_gradient(output, image)

    def with_custom_losses(
        self, terms: Terms, batch: Batch, output: Tensor, source: Tensor, style: Tensor
    ) -> Terms:
        if clashes := sorted(terms.keys() & self.custom_losses.keys()):
            raise UserError(f"ganshift already records a loss as '{clashes[0]}'. Give yours another name.")
        offered = {
            "reference": batch.references[:, 0],
            "style": style,
            "source_label": batch.source_label,
            "target_label": batch.target_label,
            "step": self.number,
        }
        return terms | {
            name: (custom.weight, custom.per_sample(output, source, **offered).mean())
            for name, custom in self.custom_losses.items()
        }


class Learner:
    def __init__(
        self, arch: Architecture, settings: Settings, hardware: Hardware, group: ProcessGroup
    ) -> None:
        self._train, self._hardware, custom = settings.train, hardware, settings.custom
        self._has_custom_code = bool(arch.custom or custom.losses or custom.optimiser)
        self._custom_losses = custom_functions(custom.losses, (), hardware.device, hardware.dtype)
        self.networks = hardware.place(build_for_training(arch, settings.train.seed))
        self.ema = hardware.place(build_networks(arch)).requires_grad_(False).eval()
        _check_batch_norms(self.networks, group.size)
        self.methods = [method(self.networks, settings) for method in methods_of(arch)]
        self._learning = [each for each in self.methods if set(each.parts) & set(settings.train.parts)]
        if settings.hardware.compile:
            self._compile()
        by_network = {name: own for each in self.methods for name, own in each.optimisation().items()}
        optimisers = Optimisers(self.networks, settings, by_network, hardware.precision)
        self.updater = Updater(self.networks, optimisers, settings, hardware, group)
        self.schedule = Schedule(settings)
        # A method's buffers, such as the large backbone, are the same in both sets of networks.
        self._frozen = {
            name for name, _ in self.ema.named_buffers() if name.partition(".")[0] not in arch.custom
        }
        self._ema_weights: list[Tensor] = list(self.ema.parameters())
        self._raw: list[Tensor] = [
            self.networks.get_parameter(name) for name, _ in self.ema.named_parameters()
        ]
        graphs = usable_graphs(settings, hardware, custom=self._has_custom_code)
        self._scalars = ScheduledScalars(hardware.device if graphs else None)
        self.replayer = graphs and Replayer(graphs, self.updater, self.tensors, group)
        self.restart_ema()

    def step(self, batch: Batch, step: int) -> Losses:
        """Steps count from 1. The losses stay on the device."""
        if self._has_custom_code:  # it may have dropout or noise
            self._hardware.reseed(self._train.seed, step, batch.first)
        self._scalars.move_to(step)
        updates = partial(self._updates, step)
        kind = tuple(method.kind_of_step(step) for method in self._learning)
        losses = self.replayer.run(updates, batch, kind) if self.replayer else updates(batch)
        with phase("ema"):
            self._update_ema(1 - self._decay(step))
        return losses

    def _updates(self, number: int, batch: Batch) -> Losses:
        self.updater.optimisers.scale_rates(self._scalars[self.schedule.fraction])
        step = TrainingStep(batch, number, self.updater, self._scalars, self._custom_losses)
        return {
            f"{update}/{name}": loss
            for method in self._learning
            for update, losses in method.step(step).items()
            for name, loss in losses.items()
        }

    def _compile(self) -> None:
        torch._dynamo.config.recompile_limit = MOST_COMPILED_FORMS
        for network, name in (each for method in self._learning for each in method.passes_to_compile()):
            setattr(network, name, torch.compile(getattr(network, name), dynamic=False))

    def restart_ema(self) -> None:
        self.ema.load_state_dict(self.networks.state_dict(), strict=False)

    @torch.no_grad()
    def _update_ema(self, weight: float) -> None:
        torch._foreach_lerp_(self._ema_weights, self._raw, weight)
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


def _check_batch_norms(networks: nn.Module, workers: int) -> None:
    for name, layer in networks.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            fault = f"The batch norm {name} mixes samples, so the result depends on how the batch is split."
            if workers > 1:
                raise UserError(f"{fault} Use one worker, or an instance or group norm.")
            log.warning(f"{fault} An instance or group norm does not.")
            return
