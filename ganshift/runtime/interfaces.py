"""The network interface on which Gloo listens.

Left alone, it takes the address of the host's name. Debian and Ubuntu give that name 127.0.1.1, which no
other machine can reach.
"""

import ipaddress
import os
import socket

import psutil
import torch.distributed as dist

VARIABLE = "GLOO_SOCKET_IFNAME"


def choose_interface(store: dist.Store, rank: int, size: int) -> None:
    """The one that leads to the master. Where its name means loopback, the other workers know better."""
    place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store.set(f"master/{rank}", str(socket.getaddrinfo(*place, type=socket.SOCK_DGRAM)[0][4][0]))
    seen = [store.get(f"master/{each}").decode() for each in (rank, *range(size))]
    remote = [
        str(each) for each in map(ipaddress.ip_address, seen) if not (each.is_loopback or each.is_unspecified)
    ]
    if remote and VARIABLE not in os.environ and (name := _interface_towards(remote[0], place[1])):
        os.environ[VARIABLE] = name


def _interface_towards(address: str, port: int) -> str | None:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, port))  # it only looks up the route, and sends nothing
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if any(each.address == own for each in found)), None)
