"""Two hosts in network namespaces, joined by a cable to nothing else. Each names itself as Debian does."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import MAIN, need_program, records, run_process, tiny

APART = ["unshare", "--net", "--uts", "--mount"]
HOST = """
hostname node{own}
printf '127.0.0.1 localhost\\n127.0.1.1 node{own}\\n192.0.2.1{other} node{other}\\n' >hosts{own}
mount --bind hosts{own} /etc/hosts
ip link set lo up
until ip address add 192.0.2.1{own}/24 dev cable{own} 2>/dev/null; do sleep 0.05; done
ip link set cable{own} up
exec {command} --node_rank {own} --run_dir run{own}
"""
BOTH = """
{apart} sh -c 'touch ready; exec sh -e host1' &
until [ -e ready ]; do sleep 0.05; done
ip link add name cable0 type veth peer name cable1 netns $!
sh -e host0
wait $!
"""


def on_two_hosts(photos, **variables):
    need_program("ip")
    outer = [*APART, "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*outer, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no namespaces")
    words = tiny(photos, "run", "--steps", 2, "--eval_every", 0, "--nnodes", 2, "--master_addr", "node0")
    for own in (0, 1):
        Path(f"host{own}").write_text(
            HOST.format(own=own, other=1 - own, command=shlex.join([*MAIN, *words]))
        )
    script = BOTH.format(apart=shlex.join(APART))
    return run_process([*outer, "sh", "-ec", script], None, env=os.environ | variables)


def test_workers_meet_on_the_interface_that_reaches_the_master(photos):
    done = on_two_hosts(photos)
    assert done.status == 0, done.err
    assert "of 2 through gloo" in done.out
    assert records("run0")[-1]["step"] == 2


def test_the_users_interface_is_kept(photos):
    done = on_two_hosts(photos, GLOO_SOCKET_IFNAME="absent")
    assert done.status == 2
    assert "absent" in done.err
