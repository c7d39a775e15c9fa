"""How the ranks on one machine share out its cores and GPUs."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from nnlite.core.threads import get_num_threads, set_num_threads
from nnlite_kernels.cpu.runtime.threads import threads_asked_for


def own_cores() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))


def take_share(rank: int, places: Sequence[Any]) -> None:
    """`places` holds each rank's machine and the cores that it may use."""
    machine, cores = places[rank]
    neighbours = [other for other, place in enumerate(places) if place[0] == machine]
    # A launcher that binds each rank to cores of its own has shared them out already.
    rivals = sum(not set(cores).isdisjoint(places[other][1]) for other in neighbours)
    if not threads_asked_for():
        set_num_threads(max(1, get_num_threads() // rivals))
    if len(gpus := _visible_gpus()) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[neighbours.index(rank) % len(gpus)]


def _visible_gpus() -> list[str]:
    """Found without starting CUDA, which reads CUDA_VISIBLE_DEVICES only once."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return chosen.replace(",", " ").split()
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return done.stdout.split() if done.returncode == 0 else []
