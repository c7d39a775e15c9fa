"""The method: each engine in a process of its own, timed in turns so that all share the noise."""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np


def median_seconds(call: Callable[[], object], seconds: float) -> float:
    """The median time of `call`, over at least three calls and about that many seconds."""
    call()  # Wakes the engine's threads, and brings its data back into the cache.
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_memory() -> int:
    """The most bytes that this process has held in RAM."""
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would also count the parent's memory.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _serve(pipe: Any, threads: int, make: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    if hasattr(os, "sched_setaffinity"):  # The only limit on threads that JAX obeys.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    subject = make(*arguments)
    while request := pipe.recv():
        function, *rest = request
        pipe.send(function(subject, *rest))


class Worker:
    """A fresh process that holds `make(*arguments)`, and applies functions to it on request."""

    def __init__(self, threads: int, make: Callable[..., Any], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, threads, make, arguments))
        self._process.start()
        theirs.close()

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(subject, *arguments)`. Raises EOFError or OSError if the process has failed."""
        self._pipe.send((function, *arguments))
        return self._pipe.recv()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()


def alternate(workers: Mapping[str, Worker], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each worker's median call time in each round. A worker's subject is the thing to call."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    for number in range(rounds):
        for name in list(workers)[:: -1 if number % 2 else 1]:
            time.sleep(0.05)  # Lets the last engine's threads stop spinning.
            times[name].append(workers[name].apply(median_seconds, seconds))
    return times


def ratio(theirs: list[float], ours: list[float]) -> dict[str, float]:
    """Their time over ours, round by round: the median, and the range of the middle half."""
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    low, median, high = np.percentile(ratios, [25, 50, 75]).tolist()
    return {"median": median, "low": low, "high": high}
