"""One update of some networks, with the same result however the batch is shared out and split."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.models.layers import without_autocast
from ganshift.models.method import Batch, Losses, Terms
from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware, is_out_of_memory, phase
from ganshift.training.optimisers import Optimisers

Objective = Callable[[Batch], Terms]


def at_once(action: Callable[[], None]) -> None:
    action()


class Updater:
    def __init__(
        self,
        networks: Networks,
        optimisers: Optimisers,
        settings: Settings,
        hardware: Hardware,
        group: ProcessGroup,
    ) -> None:
        train = settings.train
        self._group, self._batch_size = group, train.batch_size
        self.hardware, self._clip_norm = hardware, train.clip_norm
        self._learning: dict[str, list[Tensor]] = {
            name: [each for each in network.parameters() if each.requires_grad]
            for name, network in networks.named_children()
        }
        self.optimisers = optimisers
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self._asked_part = math.ceil(len(group.share(train.batch_size)) / settings.hardware.accumulate)
        self.memory_limit: int | None = None
        """The most samples in one pass, once memory has run out."""
        self.ran_out_of_memory = False
        self.cast_votes: Callable[[], Sequence[bool]] = tuple
        """This worker's say in decisions that all must share. It rides with the gradients."""
        self.votes = torch.zeros(0)
        """The votes of all workers, summed in the latest update."""
        self.outside_graphs: Callable[[Callable[[], None]], None] = at_once
        """Gets the work that a CUDA graph must not hold."""

    def update(self, names: Sequence[str], batch: Batch, objective: Objective) -> Losses:
        """Moves the named networks one step, and gives the losses over the global batch."""
        parameters = [each for name in names for each in self._learning[name]]
        # A compiled backward pass computes every gradient that could be asked for, wanted or not.
        for each in self._learning.get("discriminator", ()):
            each.requires_grad_("discriminator" in names)
        with phase(f"update {', '.join(names)}"):
            losses = self._backward_within_memory(parameters, batch, objective)
            gradients = [each.grad for each in parameters if each.grad is not None]
            self.outside_graphs(partial(self._sum_over_workers, [*gradients, *losses.values()]))
            with phase("optimiser"):
                for name in names:  # one worker's fp16 overflow is in every sum, so all skip together
                    if any(each.grad is not None for each in self._learning[name]):  # a loss may rest
                        losses |= self._clip(name)
                        self.scaler.step(self.optimisers[name])
                self.scaler.update()
        self.drop_gradients()
        return losses

    def drop_gradients(self) -> None:
        for each in chain(*self._learning.values()):
            each.grad = None

    def has_diverged(self, losses: Losses) -> Tensor:
        """In fp16 an overflow only lowers the loss scale, until no scale is left to try."""
        if self.scaler.is_enabled():
            return self.scaler.scale(self.votes.new_ones(())) < 1
        return ~torch.stack(list(losses.values())).isfinite().all()

    def input_gradient(self, output: Tensor, image: Tensor) -> Tensor:
        """The gradient of `output` by `image`, ready to be differentiated again.

        In fp16 this pass takes the square root of the loss scale, which leaves the other root
        for the pass back through it. With all or none of it, one of the two underflows.
        """
        scale = self.scaler.scale(image.new_ones(())).sqrt()
        with without_autocast(image):
            (gradient,) = torch.autograd.grad(output.to(image.dtype).sum() * scale, image, create_graph=True)
        return gradient / scale

    def agree_on_memory_limit(self) -> None:
        """All take the lowest, so that one number in a checkpoint holds for every worker."""
        self.memory_limit = min(filter(None, self._group.gather(self.memory_limit)))
        self.ran_out_of_memory = False

    @phase("all-reduce")
    def _sum_over_workers(self, tensors: list[Tensor]) -> None:
        self.votes = self.hardware.upload(torch.tensor(self.cast_votes(), dtype=self.hardware.dtype))
        self._group.sum_in_place([*tensors, self.votes])

    def _clip(self, name: str) -> Losses:
        """After the all-reduce, so that it is the whole batch's gradient. Gives its norm as it was."""
        if not self._clip_norm:
            return {}
        self.scaler.unscale_(self.optimisers[name])
        return {f"{name}_gradient": torch.nn.utils.clip_grad_norm_(self._learning[name], self._clip_norm)}

    def _parts(self, batch: Batch) -> list[Batch]:
        return batch.split(min(self._asked_part, self.memory_limit or self._asked_part))

    def _backward_within_memory(self, parameters: list[Tensor], batch: Batch, objective: Objective) -> Losses:
        while True:
            try:
                return self._backward(parameters, batch, objective)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback would keep the failed pass's tensors alive.
            self.drop_gradients()
            tried = max(map(len, self._parts(batch)))
            if tried == 1:
                raise UserError(
                    "Out of memory with one sample at a time. Lower --image_size or model.base_width, "
                    "try --precision bf16, or free the device of other programs."
                )
            self.memory_limit, self.ran_out_of_memory = math.ceil(tried / 2), True
            log.warning(f"Out of memory: going on with {self.memory_limit} sample(s) at a time.")

    def _backward(self, parameters: list[Tensor], batch: Batch, objective: Objective) -> Losses:
        sums: Losses = {}
        for part in self._parts(batch):
            fraction = len(part) / self._batch_size
            with phase("forward"), self.hardware.autocast():
                terms = objective(part)
                total = torch.stack([weight * loss for weight, loss in terms.values()]).sum()
            with phase("backward"):  # `inputs` spares the gradients of the networks that stay as they are
                self.scaler.scale(total * fraction).backward(inputs=parameters)
            for name, (_, loss) in terms.items():
                sums[name] = sums.get(name, 0) + loss.detach().to(self.hardware.dtype) * fraction
        return sums
