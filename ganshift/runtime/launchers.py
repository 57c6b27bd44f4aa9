"""Which launcher started this process, where it stands among the workers, and which GPU is its own."""

import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ganshift.misc.console import log
from ganshift.misc.errors import UserError

VISIBLE = "CUDA_VISIBLE_DEVICES"
NONE = ("no_cuda", "-1", "cpu")


@dataclass(frozen=True)
class Placement:
    launcher: str = ""
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def wants_horovod(self) -> bool:
        return self.launcher in ("horovodrun", "mpirun")


class Variables(NamedTuple):
    launcher: str
    rank: str
    size: str
    local_rank: str


# The innermost launcher comes first: horovodrun and torchrun may run inside an srun step.
LAUNCHERS = (
    Variables("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"),
    Variables("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    Variables("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    Variables("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    # A batch script has SLURM_NTASKS too, but only a step has SLURM_STEP_NUM_TASKS.
    Variables("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


def detect(environ: Mapping[str, str], local_rank: int | None = None) -> Placement:
    """`local_rank` is the flag that older launchers pass in place of LOCAL_RANK."""
    environ = {"LOCAL_RANK": str(local_rank or 0), **environ}
    for launcher, *names in LAUNCHERS:
        if all(name in environ for name in names):
            values = [environ[name] for name in names]
            if not all(map(str.isdecimal, values)) or int(values[0]) >= int(values[1]):
                found = ", ".join(f"{name}={environ[name]}" for name in names)
                raise UserError(f"These variables name no worker: {found}. Correct or unset them.")
            if launcher == "srun" and values[1] == "1":
                break  # a lone task is free to start workers of its own
            return Placement(launcher, *map(int, values))
    return Placement()


def meeting_point(environ: Mapping[str, str], address: str | None, port: int | None) -> dict[str, str]:
    """torch.distributed's variables: the launcher's own, else the flags', else ones from Slurm's."""
    point = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    if nodes := environ.get("SLURM_STEP_NODELIST"):
        step = int(environ.get("SLURM_JOB_ID", 0)) * 16 + int(environ.get("SLURM_STEP_ID", 0))
        point = {"MASTER_ADDR": first_host(nodes), "MASTER_PORT": str(15000 + step % 15000)}
    flags = {"MASTER_ADDR": address, "MASTER_PORT": port}
    return {name: str(environ.get(name) or flags[name] or point[name]) for name in point}


def first_host(nodes: str) -> str:
    """Of a Slurm host list: `gpu[07-09,12],cpu1` gives `gpu07`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]


@dataclass(frozen=True)
class Gpu:
    name: str
    """As CUDA_VISIBLE_DEVICES spells it."""
    identity: str
    """The same for every process on this machine, whatever each of them can see."""
    free_memory: int = 0


@dataclass(frozen=True)
class Claim:
    """A worker's GPU, as it tells the others."""

    host: str
    gpu: str
    reachable: frozenset[str]
    """The GPUs that the driver shows it. CUDA_VISIBLE_DEVICES hides none of them, but a cgroup does."""

    @classmethod
    def of(cls, gpu: str | None) -> "Claim | None":
        if gpu is None:
            return None
        return cls(socket.gethostname(), gpu, frozenset(each.identity for each in _installed_gpus()))


def gradient_backend(asked: str, claims: Sequence[Claim | None]) -> str:
    """NCCL where it can work, or else Gloo."""
    made = [each for each in claims if each]
    if len({(each.host, each.gpu) for each in made}) < len(claims):
        if asked == "nccl":
            raise UserError("NCCL needs a CUDA GPU of its own for each worker. Use --backend gloo.")
        return "gloo"
    shown = [each for each in made if each.gpu in each.reachable]
    hidden = any(
        one.host == other.host and other.gpu not in one.reachable for one in shown for other in shown
    )
    if hidden and asked == "auto":
        log.warning(
            "Each worker's GPU is hidden from the others, which breaks NCCL, so gradients go through the "
            "slower Gloo. Under Slurm, use --gpus-per-node in place of --gpus-per-task."
        )
    return "gloo" if asked == "gloo" or (hidden and asked == "auto") else "nccl"


def available_gpus() -> list[Gpu]:
    """Those that the scheduler left visible, or else all."""
    installed = _installed_gpus()
    if VISIBLE not in os.environ:
        return installed
    known = {name: gpu for gpu in installed for name in (gpu.name, gpu.identity)}
    names = [name.strip() for name in os.environ[VISIBLE].split(",")]
    return [known.get(name, Gpu(name, name)) for name in names if name not in ("", "-1", "NoDevFiles")]


def _installed_gpus() -> list[Gpu]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.replace(" ", "").split(",") for line in answer.splitlines() if line.count(",") == 2]
    return [Gpu(index, uuid, int(free) if free.isdecimal() else 0) for index, uuid, free in rows]


def listed_gpus(choice: str) -> list[Gpu]:
    """The GPUs that `--GPU` lists; none for `auto` and for the CPU."""
    if choice.lower() in ("auto", *NONE):
        return []
    available = available_gpus()
    if choice.lower() == "all":
        return available
    numbers = [part.strip() for part in choice.split(",")]
    if not all(map(str.isdecimal, numbers)):
        raise UserError(f"--GPU takes auto, NO_CUDA, all, or numbers such as 0,1, not '{choice}'.")
    if max(map(int, numbers)) >= len(available):
        raise UserError(
            f"--GPU {choice} asks for more than the {len(available)} CUDA GPU(s) that are visible here. "
            "They count from 0. Use --GPU auto to take what there is."
        )
    return [available[int(number)] for number in numbers]


def claim_gpu(choice: str, placement: Placement) -> str | None:
    """Hides every GPU but this worker's own, and gives that one's identity."""
    if choice.lower() in NONE:
        os.environ[VISIBLE] = "-1"
        return None
    available = available_gpus()
    if placement.size > 1 and len(available) == 1:  # the scheduler may have given each task its own
        gpu = available[0]
    elif listed := listed_gpus(choice):
        if placement.local_rank >= len(listed) > 1:
            raise UserError(f"--GPU {choice} lists fewer GPUs than this machine has workers. List one each.")
        gpu = listed[placement.local_rank % len(listed)]
    elif not available:
        return None
    elif placement.size > 1:
        gpu = available[placement.local_rank % len(available)]
        if len(available) > placement.size:
            log.info(f"{placement.size} workers leave some of this machine's {len(available)} GPUs idle.")
    else:
        gpu = max(available, key=lambda each: each.free_memory)
        if len(available) > 1:
            log.info(f"Using GPU {gpu.name} and leaving {len(available) - 1} idle. --GPU all uses every one.")
    if VISIBLE not in os.environ:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that CUDA counts as nvidia-smi does
    os.environ[VISIBLE] = gpu.name
    return gpu.identity
