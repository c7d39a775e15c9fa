"""One pool of threads for all kernels.

A launch posts its job on a board, and every thread, the caller's included, takes tasks from one
counter. So nobody waits for a worker that has not begun, and a pool with no workers still works.
A thread with nothing to do spins briefly, because the next launch is usually microseconds away,
and then sleeps, so that a busy machine gets its processor back. A caller that finds the board
taken runs its tasks itself.

The workers are started on demand and never enter Python: they hold no lock at exit or at a fork.

Nothing here rests on x86's strong ordering of memory. Every atomic is sequentially consistent, and
each plain write reaches another thread through one of them:

- the job and its inputs: the caller's swap of `UNCLAIMED`, then the claim of a task;
- a task's results: its decrement of `UNFINISHED`, then the caller's load of 0;
- a seat: the start of its thread, or its owner's swap of `ASLEEP`;
- the board, from one caller to the next: `TAKEN`.

A sleeper sets `ASLEEP` and then reads the counter, and a waker sets the counter and then reads
`ASLEEP`. One of the two sees the other's write, which acquire and release alone would not promise.
"""

import ctypes
import operator
import os

import numpy as np

from nnlite_kernels import settings
from nnlite_kernels.cpu.runtime.cores import usable_cores
from nnlite_kernels.cpu.runtime.language import (
    Longs,
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_swap,
    call_c,
    helper,
    pause,
)

MAX_THREADS = 1024
SPINS = 20_000  # a few hundred microseconds

# The board is made of lines, each a cache line or more: the settings, the job, the count of
# finished tasks, and then one seat for each thread. Seat 0 is the caller's.
LINE = 16
THREADS, WORKER_MAIN, TAKEN = 0, 1, 8
UNCLAIMED, BODY, ARGUMENTS, N_TASKS = range(LINE, LINE + 4)
UNFINISHED = 2 * LINE
SEATS = 3 * LINE
ASLEEP, LOCK, NUMBER = range(3)

board = np.zeros(SEATS + MAX_THREADS * LINE, np.int64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(board))  # workers may outlive the interpreter
_threads = 0


def get_num_threads() -> int:
    """How many threads the CPU kernels use."""
    if not _threads:
        set_num_threads(threads_asked_for() or min(usable_cores(), MAX_THREADS))
    return _threads


def threads_asked_for() -> int:
    """The count that the environment gives, or 0. OpenMP's may list one for each nested level."""
    if ours := os.environ.get("NNLITE_NUM_THREADS", "").strip():
        if not (ours.isdecimal() and int(ours)):
            raise ValueError(f"NNLITE_NUM_THREADS is {ours!r}; expected a positive integer")
        return int(ours)
    shared = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(shared), MAX_THREADS) if shared.isdecimal() else 0


def set_num_threads(count: int) -> None:
    """Choose how many threads the CPU kernels use. Results repeat exactly at a given count."""
    global _threads
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: got {count} threads; expected 1 to {MAX_THREADS}")
    board[THREADS] = _threads = operator.index(count)


def count_tasks(work: int, grain: int) -> int:
    """One task for each thread, or fewer if that would leave them under `grain` of the `work`."""
    threads = _threads or get_num_threads()
    return threads if work >= threads * grain or settings.forced else work // grain or 1


def _forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    board[TAKEN:] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def run_tasks(board: Longs, body: int, arguments: int, n_tasks: int) -> None:
    """Call the C function `body(task, n_tasks, arguments)` for every task, and wait for all."""
    threads = min(n_tasks, board[THREADS])
    if threads <= 1 or not atomic_replace(board, TAKEN, 0, 1):
        for task in range(n_tasks):
            call_c(body, task, n_tasks, arguments)
        return
    board[BODY], board[ARGUMENTS], board[N_TASKS] = body, arguments, n_tasks
    board[UNFINISHED] = n_tasks
    atomic_swap(board, UNCLAIMED, n_tasks - 1)
    for number in range(threads):
        seat = board + SEATS + number * LINE
        if not seat[LOCK]:
            seat[LOCK], seat[NUMBER] = call_c("PyThread_allocate_lock"), number
            call_c("PyThread_acquire_lock", seat[LOCK], 1)
            if number:
                call_c("PyThread_start_new_thread", board[WORKER_MAIN], seat)
        _wake(seat)
    call_c(body, 0, n_tasks, arguments)
    atomic_add(board, UNFINISHED, -1)
    _take_tasks(board)
    _wait(board + SEATS, board + UNFINISHED, True)
    atomic_swap(board, TAKEN, 0)


def worker_main(seat: Longs) -> None:
    """A worker's whole life."""
    board = seat - seat[NUMBER] * LINE - SEATS
    while True:
        _wait(seat, board + UNCLAIMED, False)
        if seat[NUMBER] < atomic_load(board, THREADS):
            _take_tasks(board)
        else:
            atomic_swap(seat, ASLEEP, 1)
            call_c("PyThread_acquire_lock", seat[LOCK], 1)


@helper
def _take_tasks(board: Longs) -> None:
    while True:
        unclaimed = atomic_load(board, UNCLAIMED)
        if not unclaimed:
            return
        # The job is read only after a claim, and cannot change until that task has finished.
        if atomic_replace(board, UNCLAIMED, unclaimed, unclaimed - 1):
            call_c(board[BODY], board[N_TASKS] - unclaimed, board[N_TASKS], board[ARGUMENTS])
            if atomic_add(board, UNFINISHED, -1) == 1:
                _wake(board + SEATS)


@helper
def _wait(seat: Longs, counter: Longs, for_zero: bool) -> None:
    """Spin, then sleep, until `counter` is zero or until it is not."""
    spins = 0
    while (atomic_load(counter, 0) == 0) != for_zero:
        pause()
        spins += 1
        if spins == SPINS:
            spins = 0
            atomic_swap(seat, ASLEEP, 1)
            # Whoever clears the flag releases the lock, so it must be taken even if late.
            if (atomic_load(counter, 0) == 0) != for_zero or not atomic_swap(seat, ASLEEP, 0):
                call_c("PyThread_acquire_lock", seat[LOCK], 1)


@helper
def _wake(seat: Longs) -> None:
    if atomic_load(seat, ASLEEP) and atomic_swap(seat, ASLEEP, 0):
        call_c("PyThread_release_lock", seat[LOCK])
