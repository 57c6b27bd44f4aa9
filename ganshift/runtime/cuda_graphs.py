"""Capturing CUDA kernels once, to launch them again without Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

ROOM = 1.2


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
