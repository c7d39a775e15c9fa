"""Python's `multiprocessing`, and `spawn`. A tensor in shared memory is sent without a copy."""

# ruff: noqa: F403

import multiprocessing as _multiprocessing
from collections.abc import Callable, Iterable
from multiprocessing import *
from multiprocessing import connection, pool as pool, queues as queues
from typing import Any


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return "file_descriptor"


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint. Only `share_memory_` takes a file descriptor, and a loader's batches take none."""


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any]) -> None:
        self.processes = processes

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait until one ends, and say whether all have. If one fails, end the rest and raise."""
        running = {p.sentinel: p for p in self.processes if p.exitcode is None}
        if running and not any(p.exitcode for p in self.processes):
            for sentinel in connection.wait(running, timeout):
                running.pop(sentinel).join()
        for number, process in enumerate(self.processes):
            if process.exitcode:
                for other in running.values():
                    other.terminate()
                    other.join()
                raise RuntimeError(f"spawn: process {number} exited with code {process.exitcode}")
        return not running


def spawn(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(i, *args)` in each of `nprocs` new processes."""
    make: Any = _multiprocessing.get_context(start_method)
    started = ProcessContext(
        [make.Process(target=fn, args=(i, *args), daemon=daemon) for i in range(nprocs)]
    )
    for process in started.processes:
        process.start()
    while join and not started.join():
        pass
    return None if join else started


start_processes = spawn
