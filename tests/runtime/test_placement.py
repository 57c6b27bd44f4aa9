"""Who is who, and on which GPU. A script stands in for nvidia-smi."""

import os
from pathlib import Path

import pytest
import torch

from ganshift.config import HardwareSettings, Settings
from ganshift.misc.errors import UserError
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import choose_hardware
from ganshift.runtime.launchers import (
    Claim,
    Placement,
    claim_gpu,
    detect,
    first_host,
    gradient_backend,
    meeting_point,
)
from ganshift.runtime.spawn import workers_to_start
from tests.support import resolved

STEP = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", Placement()),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0", Placement()),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0", Placement()),
        (f"{STEP} PMI_RANK=5 PMI_SIZE=8", Placement("srun", 5, 8, 1)),
        (f"{STEP} RANK=2 WORLD_SIZE=4 LOCAL_RANK=0", Placement("torchrun", 2, 4, 0)),
        ("RANK=3 WORLD_SIZE=4", Placement("torchrun", 3, 4, 7)),
        ("PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1", Placement("mpirun", 3, 4, 1)),
        (
            "HOROVOD_RANK=1 HOROVOD_SIZE=2 HOROVOD_LOCAL_RANK=1 RANK=0 WORLD_SIZE=1",
            Placement("horovodrun", 1, 2, 1),
        ),
    ],
)
def test_the_innermost_launcher_is_detected(variables, expected):
    assert detect(dict(pair.split("=") for pair in variables.split()), local_rank=7) == expected


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[07-09,12],cpu1", "gpu07"), ("a1,b[2-3]", "a1"), ("r[1-2]n[3,4]-ib", "r1n3-ib")]
)
def test_slurm_workers_meet_on_the_first_node(nodes, first):
    assert first_host(nodes) == first
    points = [meeting_point({"SLURM_STEP_NODELIST": nodes, "SLURM_JOB_ID": job}, None, None) for job in "12"]
    assert points[0]["MASTER_ADDR"] == first
    assert points[0]["MASTER_PORT"] != points[1]["MASTER_PORT"]


@pytest.fixture
def four_gpus(monkeypatch, tmp_path):
    rows = "".join(f"echo '{n}, GPU-{n}, {free}'\n" for n, free in enumerate([10, 20, 90, 30]))
    Path("nvidia-smi").write_text(f"#!/bin/sh\n{rows}")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("given", "choice", "local_rank", "visible"),
    [
        (None, "auto", None, "2"),
        ("0,3", "auto", None, "3"),
        (None, "auto", 1, "1"),
        (None, "3,1", 0, "3"),
        ("2,3", "auto", 1, "3"),
        ("2,3", "1,0", 1, "2"),
        ("GPU-3", "auto", 2, "3"),
        ("1", "0,1,2", 2, "1"),
        ("MIG-a,MIG-b", "auto", 1, "MIG-b"),
        (None, "NO_CUDA", 1, "-1"),
        ("", "auto", None, ""),
    ],
)
def test_a_worker_sees_only_its_own_gpu(four_gpus, monkeypatch, given, choice, local_rank, visible):
    if given is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    claim_gpu(choice, Placement() if local_rank is None else Placement("torchrun", 3, 4, local_rank))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


@pytest.mark.parametrize(
    ("claims", "backend"),
    [
        ([("a", "0", "01"), ("a", "1", "01")], "nccl"),
        ([("a", "0", "0"), ("b", "1", "1")], "nccl"),
        ([("a", "0", "0"), ("a", "1", "1")], "gloo"),  # --gpus-per-task=1
        ([("a", "0", "01"), ("a", "0", "01")], "gloo"),
        ([("a", "0", ""), ("a", "1", "")], "nccl"),  # without nvidia-smi, nothing is known
    ],
)
def test_nccl_is_chosen_only_where_it_can_work(claims, backend):
    assert (
        gradient_backend("auto", [Claim(host, gpu, frozenset(seen)) for host, gpu, seen in claims]) == backend
    )


def test_hiding_gpus_by_the_variable_leaves_them_within_reach(four_gpus):
    assert len(Claim.of(claim_gpu("1", Placement())).reachable) == 4


def test_a_list_of_gpus_starts_a_worker_each(four_gpus):
    counts = [workers_to_start(HardwareSettings(gpu=choice)) for choice in ("auto", "2", "0,1", "all")]
    assert counts == [0, 0, 2, 4]
    with pytest.raises(UserError, match="more than the 4"):
        workers_to_start(HardwareSettings(gpu="0,4"))
    with pytest.raises(UserError, match="fewer GPUs"):
        claim_gpu("0,1", Placement("torchrun", 2, 3, 2))


@pytest.mark.parametrize(("others", "threads"), [([range(8)] * 2, 2), ([range(8, 16)], 8)])
def test_cpu_workers_divide_only_the_cores_that_they_share(monkeypatch, others, threads):
    class Crowd(ProcessGroup):
        def gather(self, value):
            return (
                [value] if isinstance(value, str) else [value, *((value[0], set(cores)) for cores in others)]
            )

    chosen = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    choose_hardware(Settings().replace({"hardware.precision": "fp32"}), None, Crowd(), training=True)
    assert chosen == [threads]


@pytest.mark.parametrize(("scaling", "expected"), [("fixed", (8, 1)), ("linear", (32, 4)), ("sqrt", (32, 2))])
def test_scaling(scaling, expected):
    asked = Settings().replace({"train.scaling": scaling, "train.batch_size": 8, "train.lr": 1})
    train = resolved(asked, workers=4).train
    assert (train.batch_size, train.lr, train.f_lr) == (*expected, expected[1] / 100)
