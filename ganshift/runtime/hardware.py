"""The device that a process computes on, and the number formats that suit it."""

import ctypes
import os
import platform
import random
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from ganshift.config import HardwareSettings, Settings
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.launchers import VISIBLE

Network = TypeVar("Network", bound=nn.Module)
WIDE = 32
MALLOC_THRESHOLDS = {-1: 2**29, -3: 2**25}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes
OLDEST_IN_CUDA_13 = (7, 5)  # compute capability; V100, P100 and GTX 10xx lie below it
CUBLAS_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"

    @property
    def dtype(self) -> torch.dtype:
        """Of weights and images. Half precision exists only inside `autocast`."""
        return torch.float64 if self.precision == "fp64" else torch.float32

    @property
    def memory_format(self) -> torch.memory_format:
        """oneDNN and cuDNN are fastest on channels-last, which Apple's MPS supports only in part."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    @property
    def has_tensor_cores(self) -> bool:
        return self.device.type == "cuda" and torch.cuda.get_device_capability(self.device)[0] >= 7

    def describe(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {self.precision}"
        threads = f" with {torch.get_num_threads()} thread(s)" if self.device.type == "cpu" else ""
        return f"{self.device.type}{threads}, {self.precision}"

    def memory_in_use(self) -> int:
        """In bytes: the peak on a CUDA device, else what this process holds now."""
        if self.device.type == "cuda":
            return self.peak_memory()  # what is allocated leaves out the graphs' memory
        return psutil.Process().memory_info().rss

    def peak_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_reserved(self.device)
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def place(self, network: Network) -> Network:
        return network.to(self.device, self.dtype, memory_format=self.memory_format)  # type: ignore[call-overload]

    def upload(self, tensor: Tensor) -> Tensor:
        """Copies to the device without waiting for it."""
        if self.device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def reseed(self, *key: int) -> None:
        """Keys the draws of the user's code, which knows only the global generators."""
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            getattr(torch, self.device.type).manual_seed(seed)

    def suited_to(self, settings: Settings, *, has_backbone: bool) -> "Hardware":
        """A CPU's fastest precision depends on the width, which a checkpoint may be the first to tell."""
        if settings.hardware.precision != "auto":
            return self
        if has_backbone and self.device.type == "cpu":
            return self.for_backbones()
        return Hardware(self.device, _fastest_safe_precision(self.device, settings.model.base_width >= WIDE))

    def for_backbones(self) -> "Hardware":
        """On a CPU. They are mostly matrix products, which gain from bfloat16 even without AMX."""
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return Hardware(self.device, "bf16" if native else "fp32")

    def without_autocast(self) -> "Hardware":
        return Hardware(self.device, "fp64" if self.precision == "fp64" else "fp32")

    def autocast(self) -> AbstractContextManager[object]:
        half = HALF_TYPES.get(self.precision)
        return torch.autocast(self.device.type, half, enabled=half is not None)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """`autocast`, without the TF32 that cuDNN uses unasked. It would move some pixels by 9 of 255."""
        with self.autocast(), _without_tf32() if self.device.type == "cuda" else nullcontext():
            yield

    def require_same(self, group: ProcessGroup) -> None:
        if len(set(kinds := group.gather(f"{self.device.type} in {self.precision}"))) > 1:
            stray = next(rank for rank, kind in enumerate(kinds) if kind != kinds[0])
            raise UserError(
                f"Worker 0 would compute on {kinds[0]}, and worker {stray} on {kinds[stray]}. Give all the "
                "same --GPU and --precision, and check that torch can use the GPUs on every machine."
            )


def choose_hardware(
    everything: Settings, gpu: str | None, group: ProcessGroup, *, training: bool
) -> Hardware:
    """`gpu` is the one that this process claimed, if any."""
    settings, wide = everything.hardware, everything.model.base_width >= WIDE
    device = _device(settings, gpu, group)
    precision: str = settings.precision
    if precision == "auto":
        precision = _fastest_safe_precision(device, wide) if training else "fp32"
    hardware = Hardware(device, precision)
    hardware.require_same(group)
    if device.type == "cpu":
        _share_cores(group)
        _keep_freed_memory()
    elif device.type == "cuda" and training:
        group.warm_up(device)
    tf32 = training and settings.tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = training and not settings.deterministic
    if settings.deterministic:
        os.environ.setdefault(CUBLAS_WORKSPACE, ":4096:8")
        torch.use_deterministic_algorithms(True)
    return hardware


@contextmanager
def apart_from_caller() -> Iterator[None]:
    """For a run inside another program: it takes none of that program's modes, and leaves none behind."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    draws = random.getstate(), np.random.get_state(), torch.get_rng_state()
    variables = {name: os.environ.get(name) for name in (VISIBLE, "CUDA_DEVICE_ORDER", CUBLAS_WORKSPACE)}
    try:
        torch.set_default_dtype(torch.float32)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            _tf32_kept(),
        ):
            yield
    finally:
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
        random.setstate(draws[0])
        np.random.set_state(draws[1])
        torch.set_rng_state(draws[2])
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _tf32_kept() -> Iterator[None]:
    """torch has two sets of switches for it, and refuses to read the older where only the newer was set."""
    backends: Any = torch.backends
    newer = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn
    precisions, of_matmul, of_cudnn = [each.fp32_precision for each in newer], "highest", True
    with suppress(RuntimeError):
        of_matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        of_cudnn = backends.cudnn.allow_tf32
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(of_matmul)
        backends.cudnn.allow_tf32 = of_cudnn
        for each, precision in zip(newer, precisions, strict=True):
            each.fp32_precision = precision


@contextmanager
def _without_tf32() -> Iterator[None]:
    with _tf32_kept():
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        yield


def _device(settings: HardwareSettings, gpu: str | None, group: ProcessGroup) -> torch.device:
    automatic = settings.gpu.lower() == "auto"
    found = (gpu or automatic) and torch.cuda.is_available()
    problem = _lack_of_kernels() if found else None
    if found and not problem:
        return torch.device("cuda")
    if gpu or problem:
        problem = problem or (
            f"torch {torch.__version__} cannot use GPU {gpu}. Install a CUDA build that suits its driver"
        )
        if not automatic:
            raise UserError(f"{problem}, or pass --GPU NO_CUDA.")
        log.warning(f"{problem}. The CPU is used instead.")
    if automatic and group.size == 1 and settings.precision != "fp64" and torch.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def _lack_of_kernels() -> str | None:
    """A build counts a GPU as available even where it cannot run a single operation on it."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        build = "cu126" if torch.cuda.get_device_capability() < OLDEST_IN_CUDA_13 else "cu130"
        return (
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. Run "
            f"pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/{build}"
        )
    return None


def _fastest_safe_precision(device: torch.device, wide: bool) -> str:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    # A CPU needs AMX to gain from bf16, and wide layers to earn back the conversions.
    return "bf16" if device.type == "cpu" and wide and torch.cpu._is_amx_tile_supported() else "fp32"


def _share_cores(group: ProcessGroup) -> None:
    """Workers that may run on the same cores divide them. torchrun's OMP_NUM_THREADS=1 is a guess."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    host = socket.gethostname()
    rivals = sum(there == host and bool(theirs & cores) for there, theirs in group.gather((host, cores)))
    guessed = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("OMP_NUM_THREADS") == "1"
    most = len(cores) if guessed else torch.get_num_threads()
    torch.set_num_threads(max(1, min(most, len(cores) // rivals)))


def _keep_freed_memory() -> None:
    """glibc hands a step's memory back to the system, and the next step would wait for it page by page."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(option, size)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error class for it; the CPU's allocator and MPS say so in words.

    A convolution swallows that error from each cuDNN engine that it tries, and then says that it found none.
    """
    signs = (
        "out of memory",
        "can't allocate memory",
        "not enough memory",
        "alloc_failed",
        "unable to find an engine",
    )
    named = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return named or any(sign in str(error).lower() for sign in signs)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """torch's profiler sees it on any device, and Nsight on CUDA. Unwatched, it costs microseconds."""
    nvtx = torch.cuda.nvtx.range(name) if torch.cuda.is_initialized() else nullcontext()
    with torch.profiler.record_function(name), nvtx:
        yield
