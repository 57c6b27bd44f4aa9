"""Which launcher started this process, and where it stands among the workers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ganshift.misc.errors import UserError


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
