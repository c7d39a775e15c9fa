"""The thread pool."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnlite_kernels import cpu
from nnlite_kernels.cpu.runtime import Longs, kernel
from nnlite_kernels.cpu.runtime.language import atomic_add, atomic_load, pause
from tests.kernels.harness import kernels_on


@kernel
def tally(task: int, n_tasks: int, counts: Longs) -> None:
    counts[task] += n_tasks


@kernel
def meet(task: int, n_tasks: int, counts: Longs) -> None:
    """Count the tasks that see all the others running, within some seconds."""
    atomic_add(counts, 0, 1)
    for _ in range(10**9):
        if atomic_load(counts, 0) == n_tasks:
            atomic_add(counts, 1, 1)
            return
        pause()


def test_tasks_run_side_by_side_even_after_the_workers_slept():
    with kernels_on(3):
        for _ in range(3):
            counts = np.zeros(2, np.int64)
            meet.launch(3, counts)
            assert counts[1] == 3
            time.sleep(0.02)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_each_task_runs_once_whoever_else_is_launching(threads):
    def launch_many(n_tasks):
        counts = np.zeros(n_tasks, np.int64)
        for _ in range(300):
            tally.launch(n_tasks, counts)
        return set(counts // 300)

    with kernels_on(threads), ThreadPoolExecutor(4) as callers:
        assert list(callers.map(launch_many, [2, 3, 16, 50])) == [{2}, {3}, {16}, {50}]


@pytest.mark.parametrize("count", [0, -1, 5000, 1.5])
def test_a_wrong_thread_count_changes_nothing(count):
    before = cpu.get_num_threads()
    with pytest.raises((ValueError, TypeError)):
        cpu.set_num_threads(count)
    assert cpu.describe()["threads"] == before
