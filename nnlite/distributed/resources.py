"""How the ranks on one machine share out its cores and GPUs."""

import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from nnlite.core.threads import get_num_threads, set_num_threads
from nnlite_kernels.cpu.runtime.threads import threads_asked_for

#: Where Open MPI, MPICH's Hydra, MVAPICH and Slurm tell a process its number on its machine, and
#: the size of its job. Slurm comes last, since the others may run inside it.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPI_LOCALRANKID", "PMI_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
)
_log = logging.getLogger("nnlite.distributed")


def launched_as() -> tuple[int, int] | None:
    """This process's number on its machine, and the job's size, as they are known before MPI is."""
    for local_rank, size in _LAUNCHERS:
        if local_rank in os.environ:
            return int(os.environ[local_rank]), int(os.environ.get(size, 1))
    return None


def own_cores() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))


def take_cores(rank: int, places: Sequence[Any]) -> None:
    """`places` holds each rank's machine and the cores that it may use."""
    if threads_asked_for():
        return
    machine, cores = places[rank]
    neighbours = [theirs for name, theirs in places if name == machine]
    # A launcher that binds each rank to cores of its own has shared them out already.
    rivals = sum(not set(cores).isdisjoint(theirs) for theirs in neighbours)
    set_num_threads(threads := max(1, get_num_threads() // rivals))
    used, there = len(set().union(*neighbours)), os.cpu_count() or 1
    if rank == 0 and threads == 1 and 2 * used <= there and "OMPI_COMM_WORLD_SIZE" in os.environ:
        _log.warning(
            "Open MPI has bound each rank to one core, which leaves it one thread, and %d of %d "
            "processors idle. Start with mpiexec --bind-to none",
            *(there - used, there),
        )


def take_gpu(local_rank: int) -> None:
    if len(gpus := _visible_gpus()) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[local_rank % len(gpus)]


def _visible_gpus() -> list[str]:
    """Found without starting CUDA, which reads CUDA_VISIBLE_DEVICES only once."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return chosen.replace(",", " ").split()
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return done.stdout.split() if done.returncode == 0 else []
