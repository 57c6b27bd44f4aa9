"""A Slurm cluster of one node, on loopback."""

import getpass
import os
import socket
from contextlib import contextmanager
from pathlib import Path

from ganshift.runtime.spawn import free_port
from tests.support import need_program, run_process
from tests.workers import background, listening, wait_until


@contextmanager
def slurm():
    """Gives the environment in which `srun` finds it."""
    controller, node = need_program("slurmctld"), need_program("slurmd")
    home, user, port = Path("slurm").resolve(), getpass.getuser(), free_port()
    home.mkdir()
    (home / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
        SlurmctldPort={port}
        SlurmdPort={free_port()}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthType=auth/none
        CredType=cred/none
        SlurmUser={user}
        SlurmdUser={user}
        ProctrackType=proctrack/linuxproc
        StateSaveLocation={home}
        SlurmdSpoolDir={home}
        SlurmctldPidFile={home}/controller.pid
        SlurmdPidFile={home}/node.pid
        SlurmdParameters=config_overrides
        NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
        PartitionName=all Nodes=localhost Default=YES
    """)
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    environment = {**os.environ, "SLURM_CONF": str(home / "slurm.conf")}
    with background([controller, "-D"], home / "controller.log", env=environment):
        wait_until(lambda: listening(port))
        with background([node, "-D", "-N", "localhost"], home / "node.log", env=environment):
            wait_until(lambda: run_process(["sinfo", "-h", "-o", "%t"], env=environment).out == "idle\n", 0.3)
            yield environment
