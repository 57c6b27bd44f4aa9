"""A training step on the published 256 px networks: time, FLOPs, memory, and where the time goes."""

import multiprocessing
import resource
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from benchmarks.setup import (
    Contender,
    announced,
    best_hardware,
    clock,
    forget_gpu_memory,
    ours,
    plain,
    table,
    timed,
)
from ganshift.runtime.hardware import Hardware

# The shoes only fill the tensors: their content does not change the work.
PUBLISHED = ["--dataset", "AFHQ", "--set", "data.root=null", "data.builtin=shoes", "data.channels=3"]
KINDS_OF_WORK = {
    "convolutions": ("conv", "xmma", "cudnn", "gemm", "addmm_", "fprop", "dgrad", "wgrad", "fft", "complex"),
    "Adam and the average": ("adam", "foreach", "lerp"),
    "pooling and resizing": ("pool", "upsample"),
    "copies and fills": ("copy", "fill", "zero", "cat"),
}


class FlopCounter(TorchDispatchMode):
    """PyTorch's formulas. Its own counter hooks into modules in a way that R1's gradient breaks."""

    total = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        in_place = operation.overloadpacket is torch.ops.aten.addmm_  # the registry knows only the other form
        if formula := flop_registry.get(torch.ops.aten.addmm if in_place else operation.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def contender(name: str, device: torch.device, tuned: list[str] | None) -> Contender:
    """Float32 without TF32, unless `tuned` gives flags to run at the hardware's best precision."""
    words = [*PUBLISHED, "--batch_size", "8" if device.type == "cuda" else "2"]
    words += ["--recipe", "fast" if name == "fast" else "stargan2", *(tuned or [])]
    words += ["--set", "hardware.graphs=false"] if tuned is None else []  # a replay hides its FLOPs
    hardware = best_hardware(device, words)
    if tuned is None:
        hardware = Hardware(device)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return (plain if name == "baseline" else ours)(words, hardware)


def measure_one(name: str, device: torch.device, threads: int, tuned: list[str] | None) -> dict[str, Any]:
    torch.set_num_threads(threads)
    runner, on_gpu = contender(name, device, tuned), device.type == "cuda"
    loader, settings = runner.loader, runner.loader.settings
    batch = loader.to_device(loader.read(1, range(settings.train.batch_size)), 0)
    # A step with R1 and a step without it, weighted as they occur.
    period = settings.loss.r1_every
    shares = {1: 1 / period, 2: 1 - 1 / period} if name == "fast" else {1: 1.0}
    seconds, flops, work = 0.0, 0.0, Counter[str]()

    def take(step: int) -> None:
        runner.step(batch, step)
        clock(device)  # waits for a GPU, as training does for its stop flags

    if on_gpu:
        for step in [*shares] * 2:
            take(step)
        torch.cuda.reset_peak_memory_stats()  # cuDNN has tried its kernels, some with huge workspaces
        seconds = sum(share * timed(partial(take, step), device, 1, 10) for step, share in shares.items())
    counted = {} if on_gpu and tuned is not None else shares  # counting would bypass compiled code
    for step, share in counted.items():
        # On a CPU one step takes so long that the profiler's own cost vanishes in it.
        activity = ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU
        with profile(activities=[activity]) as trace, FlopCounter() as counter:
            once = timed(partial(take, step), device, warm_up=0, repeats=1)
        seconds += 0 if on_gpu else share * once
        flops += share * counter.total
        for event in trace.key_averages():
            spent = event.self_device_time_total if on_gpu else event.self_cpu_time_total
            work[_kind_of(event.key)] += share * spent
    peak = (
        torch.cuda.max_memory_allocated()
        if on_gpu
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    return {
        "seconds": seconds,
        "gflop": flops / 1e9,
        "batch": len(batch),
        "peak_gb": peak / 1e9,
        "precision": "tf32"
        if on_gpu and name == "baseline" and tuned is not None
        else runner.hardware.precision,
        "work": {kind: spent / work.total() for kind, spent in work.most_common()},
    }


def _kind_of(operation: str) -> str:
    kinds = (
        kind for kind, signs in KINDS_OF_WORK.items() if any(sign in operation.lower() for sign in signs)
    )
    return next(kinds, "norms, activations and sums")


def matmul_peak(device: torch.device) -> float:
    """In float32 GFLOP/s."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device)
    return 2 * side**3 / 1e9 / min(timed(lambda: matrix @ matrix, device, 1, 2) for _ in range(4))


def measure(device: torch.device) -> dict[str, Any]:
    def apart(name: str, tuned: list[str] | None = None) -> dict[str, Any]:
        """So that the peak memory is its own. On a CPU that takes a process."""
        label, case = " ".join([name, *(tuned or [])]), (name, device, torch.get_num_threads(), tuned)
        if device.type == "cuda":
            forget_gpu_memory()
            return announced(label, measure_one(*case))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return announced(label, pool.apply(measure_one, case))

    results: dict[str, Any] = {
        "peak": matmul_peak(device),
        "steps": {name: apart(name) for name in ("baseline", "stargan2", "fast")},
    }
    if best_hardware(device, PUBLISHED).precision != "fp32":
        for name in ("stargan2", "fast"):
            results["steps"][name]["tuned"] = apart(name, [])
    if device.type == "cuda":
        # With TF32, as torch's convolutions have it unless told otherwise.
        results["steps"]["baseline"]["tuned"] = apart("baseline", [])
        results["steps"]["fast"]["compiled"] = apart("fast", ["--set", "hardware.compile=true"])
    return results


def report(results: dict[str, Any]) -> str:
    steps, baseline = results["steps"], results["steps"]["baseline"]

    def gain(slower: dict[str, Any] | None, faster: dict[str, Any] | None) -> str:
        return (
            f"{slower['seconds'] / faster['seconds']:.2f}× ({faster['precision']})"
            if slower and faster
            else "-"
        )

    rows = [
        (
            name,
            f"{step['gflop'] / step['batch']:,.0f}",
            f"{step['seconds']:.3g}",
            f"{baseline['seconds'] / step['seconds']:.2f}×",
            gain(step, step.get("tuned")),
            gain(step.get("tuned"), step.get("compiled")),
            gain(baseline, step.get("compiled") or step.get("tuned")),
            f"{step['peak_gb']:.1f}",
            f"{step['gflop'] / step['seconds'] / results['peak']:.0%}",
        )
        for name, step in steps.items()
    ]
    header = (
        "step",
        "GFLOP an image",
        "seconds",
        "speed in float32",
        "gain from precision",
        "from compile",
        "in all",
    )
    work = ", ".join(f"{kind} {share:.0%}" for kind, share in steps["fast"]["work"].items())
    return (
        table((*header, "peak GB", "share of peak"), rows)
        + f"\nBatch {baseline['batch']}. The matrix-multiply peak is {results['peak']:,.0f} GFLOP/s.\n"
        + f"The time of `fast` goes to: {work}.\n"
    )
