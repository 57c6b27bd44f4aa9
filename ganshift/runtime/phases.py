"""Names for the parts of a step, which profilers show."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


@contextmanager
def phase(name: str) -> Iterator[None]:
    """torch's profiler sees it on any device, and Nsight on CUDA. Unwatched, it costs microseconds."""
    nvtx = torch.cuda.nvtx.range(name) if torch.cuda.is_initialized() else nullcontext()
    with torch.profiler.record_function(name), nvtx:
        yield
