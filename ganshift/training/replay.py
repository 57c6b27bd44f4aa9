"""Replaying each kind of step as CUDA graphs, since a GPU runs small kernels faster than Python starts them.

The first step of a kind runs eagerly, and is then captured. The second runs both ways from one state, and
the graphs are kept only if the two agree. Otherwise the run goes on eagerly.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, first_sentence
from ganshift.models.method import Batch, Losses
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.updater import Updater, at_once

ROOM = 1.2
TOLERANCE = 0.05  # of a change; a GPU's sums come in no fixed order
EAGER = "Steps run without CUDA graphs, which is slower: {}."

Step = Callable[[Batch], Losses]
State = dict[str, Tensor]


class CudaGraphs:
    """Its graphs share their memory, so only what is kept from a capture outlasts the next replay."""

    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """Libraries set up each stream at its first use, which must come before a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)

    def leave_room(self) -> bool:
        """Whether an eager step still fits beside them. Just after a capture, little else is reserved."""
        return torch.cuda.mem_get_info()[0] > ROOM * torch.cuda.memory_reserved()

    @contextmanager
    def capture(self) -> Iterator[Callable[[], None]]:
        """Gives the replay. The kernels inside are noted, and do not run."""
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on using the device.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            yield graph.replay


def graphs_on(device: torch.device) -> CudaGraphs | None:
    return CudaGraphs() if device.type == "cuda" else None


def usable_graphs(settings: Settings, hardware: Hardware, *, custom: bool) -> CudaGraphs | None:
    """`custom` says that the user's code is part of the step."""
    if not (settings.hardware.graphs and (graphs := graphs_on(hardware.device))):
        return None
    obstacles = {
        "custom parts may do what a graph cannot": custom,
        f"they are not used in {hardware.precision}": hardware.precision not in ("fp32", "bf16"),
        "the step is compiled": settings.hardware.compile,
        "the step is being inspected": settings.inspect.anomalies or settings.inspect.profile,
    }
    if reasons := [reason for reason, applies in obstacles.items() if applies]:
        log.info(EAGER.format(reasons[0]))
    return None if reasons else graphs


@dataclass
class Recording:
    """Graphs, and between them the calls that stay outside."""

    actions: list[Callable[[], None]] = field(default_factory=list)
    losses: Losses = field(default_factory=dict)
    checked: bool = False

    def play(self) -> Losses:
        for action in self.actions:
            action()
        return dict(zip(self.losses, torch.stack(list(self.losses.values())).unbind(), strict=True))


class Replayer:
    def __init__(
        self, graphs: CudaGraphs, updater: Updater, state: Callable[[], State], group: ProcessGroup
    ) -> None:
        """`state` gives every tensor that a step may change."""
        self._graphs, self._updater, self._state, self._group = graphs, updater, state, group
        self._recordings: dict[Hashable, Recording] = {}
        self._batch: Batch | None = None
        self.active = True

    def run(self, step: Step, batch: Batch, kind: Hashable) -> Losses:
        if not self.active:
            return step(batch)
        batch, recording = self._held(batch), self._recordings.get(kind)
        if recording and recording.checked:
            return recording.play()
        with self._graphs.own_stream():
            if recording:
                losses, failure = self._check(step, batch, recording)
            else:
                losses = step(batch)
                if not any(self._group.gather(self._updater.memory_limit)):
                    self._end_on(self._capture(step, batch, kind))
                failure = None if self._graphs.leave_room() else "memory is short"
        if self._updater.memory_limit:
            failure = "memory is short"
        # All workers or none, since a check makes all-reduces of its own.
        if failures := list(filter(None, self._group.gather(failure))):
            log.warning(EAGER.format(failures[0]))
            self.active, self._recordings = False, {}
        return losses

    def _end_on(self, failure: str | None) -> None:
        """After a failed capture, torch's allocator stays in capture mode, so no eager step is safe."""
        if failures := list(filter(None, self._group.gather(failure))):
            raise UserError(
                f"Capturing a step as a CUDA graph failed ({failures[0]}). Repeat the command with "
                "--set hardware.graphs=false."
            )

    def _held(self, batch: Batch) -> Batch:
        """In the tensors that the graphs read."""
        tensors = {name: each for name, each in vars(batch).items() if isinstance(each, Tensor)}
        if self._batch is None:
            self._batch = replace(batch, **{name: torch.empty_like(each) for name, each in tensors.items()})  # type: ignore[arg-type]
        for name, each in tensors.items():
            getattr(self._batch, name).copy_(each)
        return self._batch

    def _capture(self, step: Step, batch: Batch, kind: Hashable) -> str | None:
        """Gives the reason if it fails."""
        recording, updater = Recording(), self._updater
        try:
            with updater.optimisers.capturable(), ExitStack() as current:

                def outside(action: Callable[[], None]) -> None:
                    current.close()
                    recording.actions += [action, current.enter_context(self._graphs.capture())]

                recording.actions.append(current.enter_context(self._graphs.capture()))
                updater.outside_graphs = outside
                recording.losses = step(batch)
        except (RuntimeError, UserError) as error:
            return first_sentence(error)
        finally:
            updater.outside_graphs = at_once
        self._recordings[kind] = recording
        return None

    def _check(self, step: Step, batch: Batch, recording: Recording) -> tuple[Losses, str | None]:
        """It leaves the state that the eager step made."""
        live = self._state()
        before = _copied(live)
        found, replayed = recording.play(), _copied(live)
        _restore(live, before)
        losses = step(batch)
        outcomes = [_changes(each, before) for each in (replayed, _copied(live))]
        outcomes += [torch.stack([each[name] for name in losses]) for each in (found, losses)]
        recording.checked = _agree(*outcomes[:2]) and _agree(*outcomes[2:])
        return losses, None if recording.checked else "a replayed step differed from the eager one"


def _copied(state: State) -> State:
    return {name: each.to("cpu", copy=True) for name, each in state.items()}


def _restore(state: State, saved: State) -> None:
    for name, each in state.items():
        each.copy_(saved[name])


def _changes(state: State, before: State) -> Tensor:
    """Of the weights. The optimisers' own state has other scales, and shows in them."""
    return torch.cat(
        [(each - before[name]).flatten() for name, each in state.items() if name.startswith("raw.")]
    )


def _agree(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).norm() <= TOLERANCE * expected.norm())
