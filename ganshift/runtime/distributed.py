"""The little that workers say to each other: alone, through torch.distributed, or through Horovod."""

import atexit
import ipaddress
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from ganshift.misc.errors import GanshiftError, UserError
from ganshift.misc.sizes import even_shares
from ganshift.runtime.launchers import Claim, Placement, gradient_backend

TIME_OUT = timedelta(minutes=10)  # to meet
PATIENCE = timedelta(hours=24)  # for the rest: another machine may spend hours on its image cache
TICKS = 20  # in a time-out; counting them leaves out the time for which all workers were suspended
WARM_UP_NUMBERS = 2**22  # NCCL chooses its algorithm, and so its buffers, by the size
PIECE_BYTES = 2**28  # Horovod cannot send an object of 2 GiB, which a checkpoint can be
GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"

T = TypeVar("T")


class WorkerProcess(NamedTuple):
    host: str
    pid: int

    @classmethod
    def own(cls) -> "WorkerProcess":
        return cls(socket.gethostname(), os.getpid())

    def is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return (
                self.host == socket.gethostname()
                and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
            )
        return False


class Watchdog:
    """Ends a worker that waits for a frozen one. MPI has no time-out, and no backend can be interrupted."""

    def __init__(self, seconds: float, rank: int, workers: Sequence[WorkerProcess]) -> None:
        self.seconds, self._rank, self._workers = seconds, rank, workers
        self._ticks: int | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._ticks = 0
        try:
            yield
        finally:
            self._ticks = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(self.seconds / TICKS):
            if (ticks := self._ticks) is not None:
                self._ticks = ticks + 1
                if ticks >= TICKS:
                    self._give_up()

    def _give_up(self) -> None:
        others = [rank for rank in range(len(self._workers)) if rank != self._rank]
        known = others if len(others) == 1 else [rank for rank in others if self._workers[rank].is_stopped()]
        who = f"Worker {', '.join(map(str, known))}" if known else "Another worker"
        with suppress(OSError):
            print(
                f"ganshift (worker {self._rank}): {who} has been silent for {self.seconds:g} s. What was "
                "saved stands: repeat the command to go on. If it is only slow, raise hardware.timeout.",
                file=sys.stderr,
                flush=True,
            )
        os._exit(1)


class WorkerLost(GanshiftError):
    pass


class _StillWorking:
    """What rank 0 sends while the others wait for its work."""


class ProcessGroup:
    """Every worker must make the same calls in the same order. By itself, it is a group of one."""

    rank = 0
    size = 1
    backend = "one process"
    _watchdog: Watchdog | None = None

    def _all_reduce(self, flat: Tensor) -> None:
        pass

    def _all_gather(self, value: T) -> list[T]:
        return [value]

    def _broadcast(self, value: T) -> T:
        return value

    def close(self) -> None:
        pass

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> range:
        return even_shares(count, self.size)[self.rank]

    def sum_in_place(self, tensors: Sequence[Tensor]) -> None:
        """One all-reduce for them all, because each costs milliseconds however small."""
        if type(self) is ProcessGroup:
            return
        flat = torch.cat([each.reshape(-1) for each in tensors])
        with self._communicating():
            self._all_reduce(flat)
        sums = flat.split([each.numel() for each in tensors])
        torch._foreach_copy_(list(tensors), [s.view(t.shape) for s, t in zip(sums, tensors, strict=True)])

    @contextmanager
    def watched(self, seconds: float) -> Iterator[None]:
        """Meanwhile, this process ends if it waits that long for the others."""
        if self.size > 1:
            self._watchdog = Watchdog(seconds, self.rank, self.gather(WorkerProcess.own()))
        try:
            yield
        finally:
            if self._watchdog:
                self._watchdog.close()
            self._watchdog = None

    def waiting(self) -> AbstractContextManager[None]:
        """Also for a read from a GPU: NCCL returns at once, and the wait for the others comes there."""
        return self._watchdog.waiting() if self._watchdog else nullcontext()

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        try:
            with self.waiting():
                yield
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise WorkerLost(
                f"Lost contact with another worker ({cause}). Its own message says why. "
                "The last checkpoint stands: repeat the command to go on."
            ) from error

    @contextmanager
    def _reassuring(self) -> Iterator[None]:
        """Tells the others that rank 0 is alive, however long its work takes."""
        if not (watchdog := self._watchdog):
            yield
            return
        done = threading.Event()

        def beat() -> None:
            with suppress(WorkerLost):  # the next broadcast meets it again
                while not done.wait(watchdog.seconds / 4):
                    with self._communicating():
                        self._broadcast(_StillWorking())

        (beating := threading.Thread(target=beat)).start()
        try:
            yield
        finally:
            done.set()
            beating.join()

    def warm_up(self, device: torch.device) -> None:
        """NCCL takes its buffers at the first sum, outside torch's allocator, and later may find no room."""
        self.sum_in_place([torch.zeros(WARM_UP_NUMBERS, device=device)])

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        with self._communicating():
            return self._all_gather(value)

    def map(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Each worker does its share of the items, and gets all results in order."""
        shares = self.gather([work(items[index]) for index in self.share(len(items))])
        return [result for share in shares for result in share]

    def from_rank_zero(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work. Every worker gets its result, or its error."""
        outcome: Any = None
        if self.is_rank_zero:
            try:
                with self._reassuring():
                    outcome = work()
            except GanshiftError as error:
                outcome = error
        while True:
            with self._communicating():
                outcome = self._broadcast(outcome)
            if not isinstance(outcome, _StillWorking):
                break
        if isinstance(outcome, GanshiftError):
            raise outcome
        return outcome


class TorchGroup(ProcessGroup):
    """Gloo carries the small talk, with a long time-out. NCCL carries gradients where it can."""

    def __init__(self, placement: Placement, backend: str, gpu: str | None, timeout: float) -> None:
        self.rank, self.size = placement.rank, placement.size
        try:
            store, _, _ = next(dist.rendezvous("env://", self.rank, self.size, timeout=TIME_OUT))
            store.set_timeout(TIME_OUT)
            choose_interface(store, self.rank, self.size)
            dist.init_process_group(
                "gloo", store=store, rank=self.rank, world_size=self.size, timeout=TIME_OUT
            )
            self._gloo: Any = dist.new_group(backend="gloo", timeout=PATIENCE)
        except (ValueError, RuntimeError, OSError) as error:
            raise UserError(
                f"The workers cannot meet: {str(error).splitlines()[0]}. "
                "Check --master_addr, that --master_port is free, and that each machine starts equally many."
            ) from error
        atexit.register(self._close_after_error)
        claims = self.gather(Claim.of(gpu))
        self.backend = gradient_backend(backend, claims if dist.is_nccl_available() else [None])
        self._gradients: Any = dist.new_group(
            backend=self.backend, timeout=TIME_OUT + timedelta(seconds=timeout)
        )

    def _all_reduce(self, flat: Tensor) -> None:
        dist.all_reduce(flat, group=self._gradients)

    def _all_gather(self, value: T) -> list[T]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=self._gloo)
        return values

    def _broadcast(self, value: T) -> T:
        box = [value]
        dist.broadcast_object_list(box, src=0, group=self._gloo)
        return box[0]

    def close(self) -> None:
        # A group's threads run while anything refers to it, and one that outlives Python aborts the process.
        self._gloo = self._gradients = None
        dist.destroy_process_group()

    def _close_after_error(self) -> None:
        """Only at the exit, so that the error is reported first. NCCL would wait for the other workers."""
        if dist.is_initialized() and self.backend != "nccl":
            self.close()


def choose_interface(store: dist.Store, rank: int, size: int) -> None:
    """Makes Gloo listen on the one that leads to the master.

    Left alone, it takes the address of the host's name, which on Debian and Ubuntu no other machine can
    reach. Where the master's name means loopback, the other workers know better.
    """
    place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store.set(f"master/{rank}", str(socket.getaddrinfo(*place, type=socket.SOCK_DGRAM)[0][4][0]))
    seen = [store.get(f"master/{each}").decode() for each in (rank, *range(size))]
    remote = [
        str(each) for each in map(ipaddress.ip_address, seen) if not (each.is_loopback or each.is_unspecified)
    ]
    if remote and GLOO_INTERFACE not in os.environ and (name := _interface_towards(remote[0], place[1])):
        os.environ[GLOO_INTERFACE] = name


def _interface_towards(address: str, port: int) -> str | None:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, port))  # it only looks up the route, and sends nothing
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if any(each.address == own for each in found)), None)


class HorovodGroup(ProcessGroup):
    backend = "horovod"

    def __init__(self, placement: Placement) -> None:
        try:
            import horovod.torch as hvd

            hvd.init()
        except (ImportError, AttributeError) as error:  # the latter: built for another torch
            raise UserError(
                f"Horovod cannot be loaded ({error}). In the ganshift checkout, run "
                "scripts/install-horovod, or start the workers with --nproc or torchrun."
            ) from error
        self._hvd, self.rank, self.size = hvd, hvd.rank(), hvd.size()
        if self.size != placement.size:
            raise UserError(
                f"{placement.launcher} started {placement.size} workers, but Horovod joined {self.size}. "
                "Start them with horovodrun, or install MPI and run scripts/install-horovod again."
            )

    def _all_reduce(self, flat: Tensor) -> None:
        self._hvd.allreduce_(flat, op=self._hvd.Sum, name=f"sum of {len(flat)}")

    def _all_gather(self, value: T) -> list[T]:
        return self._hvd.allgather_object(value, name="gather")

    def _broadcast(self, value: T) -> T:
        data = pickle.dumps(value)
        length = self._hvd.broadcast_object(len(data), name="length")
        pieces = (data[start : start + PIECE_BYTES] for start in range(0, length, PIECE_BYTES))
        return pickle.loads(b"".join(self._hvd.broadcast_object(each, name="piece") for each in pieces))

    def close(self) -> None:
        self._hvd.shutdown()


def join(placement: Placement, backend: str, gpu: str | None, timeout: float) -> ProcessGroup:
    if backend == "horovod" or (backend == "auto" and placement.wants_horovod):
        return HorovodGroup(placement)
    if placement.size > 1 or (placement.launcher and backend == "nccl"):
        return TorchGroup(placement, backend, gpu, timeout)
    return ProcessGroup()
