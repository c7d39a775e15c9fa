"""The job's processes, and all that nnlite asks of MPI. Only raw buffers are ever sent."""

import atexit
import contextlib
import functools
import importlib.util
import io
import itertools
import json
import math
import os
import struct
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnlite import cuda, serialization
from nnlite.core.device import Array, device_of, move
from nnlite.distributed import resources

#: Before each exchange, every rank announces its topic and its length.
_HEADER = struct.Struct("!40sq")
_LEAVING, _FAILING = "the end", "an error"
#: After an error, a rank waits this many seconds for the others to notice, and then for the save.
PATIENCE, SAVING_TIME = 60.0, 600.0
#: A wait spins for this many seconds, which covers the usual gap between two ranks' steps. Then it
#: sleeps between looks, so as not to hold a core.
_SPIN, _NAP = 2e-2, 5e-4
#: MPI counts in 32 bits.
_MOST_BYTES = 2**30
#: On one machine, a sum is quicker in pieces that stay in the cache.
_CACHED_BYTES = 2**20


class World:
    """All ranks of the job. Every rank must make the same collective calls in the same order."""

    def __init__(self) -> None:
        local_rank, expected = resources.launched_as() or (0, 1)
        if expected > 1:  # A CUDA-aware MPI takes hold of a GPU as it starts.
            resources.take_gpu(local_rank)
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(
                "nnlite.distributed needs MPI: pip install mpi4py, "
                "and also mpich if the site has no MPI of its own"
            ) from error
        self._mpi, self._comm = MPI, MPI.COMM_WORLD.Dup()
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        if self.size == 1 < expected:
            raise RuntimeError(
                f"the launcher started {expected} processes, but MPI says that this one is alone, "
                "so each would train a copy of its own. Use the mpiexec of the MPI that mpi4py "
                "loads or, under Slurm, srun --mpi=pmix or --mpi=pmi2, whichever that MPI speaks"
            )
        self._failed = False
        self._topics: Sequence[str] = ()
        self._on_one_machine = False
        if self.size > 1:
            sys.excepthook = self._report_and_abort
            atexit.register(self._leave)
            places = self.gather_plain(
                "the start", [MPI.Get_processor_name(), resources.own_cores()]
            )
            resources.take_cores(self.rank, places)
            machines = [machine for machine, _ in places]
            self._on_one_machine = len(set(machines)) == 1
            if expected == 1:  # An unknown launcher.
                resources.take_gpu(machines[: self.rank].count(machines[self.rank]))

    # Among all ranks.

    def gather(self, topic: str, values: Array) -> list[Array]:
        """Every rank's float64 or byte vector, which may differ in length."""
        topics, lengths = zip(*self._announce(topic, values.size), strict=True)
        if len(set(topics)) > 1:
            self._failed, self._topics = True, topics
            raise RuntimeError(_out_of_step(topics, self.rank))
        joined = np.empty(sum(lengths), values.dtype)
        self._comm.Allgatherv(values, [joined, list(lengths)])
        ends = itertools.accumulate(lengths, initial=0)
        return [joined[start:stop] for start, stop in itertools.pairwise(ends)]

    def gather_plain(self, topic: str, value: Any = None) -> list[Any]:
        """Every rank's plain value, as JSON."""
        parts = self.gather(topic, np.frombuffer(json.dumps(value).encode(), np.uint8))
        return [json.loads(part.tobytes()) for part in parts]

    def from_leader(self, state: Any) -> Any:
        """Rank 0's tensors and plain values, as `nnlite.save` would write them."""
        file = io.BytesIO()
        if self.rank == 0:
            serialization.save(state, file)
        length = self.gather_plain("rank 0's state", file.tell())[0]
        data = (
            np.empty(length, np.uint8) if self.rank else np.frombuffer(file.getbuffer(), np.uint8)
        )
        for piece in _pieces(data):
            self._comm.Bcast(piece)
        return serialization.load(io.BytesIO(data.data), map_location="cpu") if self.rank else state

    def sum(self, array: Array) -> None:
        """Replace a contiguous array with its sum over all ranks."""
        on_host = isinstance(array, np.ndarray)
        direct = on_host or os.environ.get("NNLITE_CUDA_AWARE_MPI") == "1"
        if direct and not on_host:
            cuda.synchronize()  # MPI knows nothing of the work that is still queued.
        buffer = array if direct else move(array, "cpu")
        cached = self._on_one_machine and isinstance(buffer, np.ndarray)
        for piece in _pieces(buffer, _CACHED_BYTES if cached else _MOST_BYTES):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece)
        if not direct:
            array[...] = move(buffer, device_of(array))

    def _announce(self, topic: str, length: int, limit: float = math.inf) -> list[tuple[str, int]]:
        """What each rank is about to send, and how much of it."""
        mine, theirs = _HEADER.pack(topic.encode(), length), bytearray(self.size * _HEADER.size)
        self._request = self._comm.Iallgather(mine, theirs)  # It keeps the buffers alive.
        _wait(self._request.Test, limit=limit)
        return [(text.rstrip(b"\0").decode(), n) for text, n in _HEADER.iter_unpack(theirs)]

    # Between two ranks.

    def send(self, rank: int, array: Array) -> None:
        """Send a contiguous host array, and return once it may be changed."""
        for piece in _pieces(array):
            _wait(self._comm.Isend(piece, rank).Test)

    def receive_into(self, rank: int, array: Array) -> None:
        for piece in _pieces(array):
            self._comm.Recv(piece, rank)

    def receive(self, rank: int | None = None, limit: float = math.inf) -> tuple[int, Array]:
        """The next float64 vector from that rank, or from any, and who sent it."""
        status, source = self._mpi.Status(), self._mpi.ANY_SOURCE if rank is None else rank
        _wait(lambda: self._comm.Iprobe(source, status=status), spin=0, limit=limit)
        values = np.empty(status.Get_count(self._mpi.DOUBLE))
        self._comm.Recv(values, status.Get_source())
        return status.Get_source(), values

    # When a rank fails, the others would wait for it for ever.

    @contextlib.contextmanager
    def all_or_none(self) -> Iterator[None]:
        """If this block raises, even SystemExit, the whole job ends when this program does."""
        try:
            yield
        except BaseException:
            self._failed = True
            raise

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """Make the others' next exchange raise, and let all run this block before any one ends."""
        topics, self._topics = self._topics, ()
        with contextlib.suppress(TimeoutError):
            topics = topics or [topic for topic, _ in self._announce(_FAILING, 0, PATIENCE)]
        yield
        if _FAILING in topics and _LEAVING not in topics:
            with contextlib.suppress(TimeoutError):
                self._announce("the save after an error", 0, SAVING_TIME)

    def _report_and_abort(
        self, kind: type[BaseException], error: BaseException, trace: Any
    ) -> None:
        text = "".join(traceback.format_exception(kind, error, trace))
        sys.stderr.write(f"rank {self.rank} failed:\n{text}")
        self._abort()

    def _leave(self) -> None:
        if self._failed:
            self._abort()
        elif not self._mpi.Is_finalized():
            self._announce(_LEAVING, 0)  # Whatever the others do next starts with this call.

    def _abort(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.3)  # The launcher drops what it has not yet passed on.
        self._mpi.COMM_WORLD.Abort(1)


def _out_of_step(topics: Sequence[str], rank: int) -> str:
    if _FAILING in topics:
        return f"rank {topics.index(_FAILING)} has failed, so rank {rank} stops too"
    if _LEAVING in topics:
        return f"rank {topics.index(_LEAVING)} has ended, but rank {rank} still expects it"
    other = next(other for other, topic in enumerate(topics) if topic != topics[0])
    return (
        f"the ranks are out of step: rank 0 is at {topics[0]}, and rank {other} is at "
        f"{topics[other]}. Every rank must call fit and evaluate, with the same batches"
    )


def _wait(is_done: Callable[[], bool], spin: float = _SPIN, limit: float = math.inf) -> None:
    naps_from = time.perf_counter() + spin
    while not is_done():
        if time.perf_counter() > naps_from + limit:
            raise TimeoutError
        if time.perf_counter() > naps_from:
            time.sleep(_NAP)
        elif hasattr(os, "sched_yield"):
            os.sched_yield()  # The awaited rank may need this very core.


def _pieces(array: Array, size: int = _MOST_BYTES) -> list[Array]:
    flat, most = array.reshape(-1), size // array.itemsize
    return [flat[start : start + most] for start in range(0, flat.size, most)]


@functools.cache
def world() -> World:
    """Joins the job on the first call, and takes this rank's share of the cores and GPUs."""
    return World()


def get_rank() -> int:
    """This process's number, from 0. Call it before any use of a GPU, so that each gets its own."""
    return world().rank


def get_world_size() -> int:
    """The number of processes in the job: 1 without `mpiexec`."""
    return world().size


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether this process has joined its job, as it does at the first call that needs to."""
    return world.cache_info().currsize > 0
