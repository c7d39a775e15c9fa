"""Worker processes, which make a loader's batches while the caller trains on earlier ones."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import io
import multiprocessing
import multiprocessing.util
import os
import pickle
import queue
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from nnlite.core.random import seeded_globals
from nnlite.core.tensor import Tensor

#: How long a worker that is no longer needed has to finish its batch, which may be writing a file.
_GRACE_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, of how many, its seed, and its own copy of the data set."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _ThisProcess:
    info: WorkerInfo | None = None
    #: Whether the data set has looked at `info`. A stream that has not cannot be splitting itself.
    asked = False


this_process = _ThisProcess()


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere, None."""
    this_process.asked = True
    return this_process.info


class Options(NamedTuple):
    """What a loader was told about its workers."""

    num_workers: int
    prefetch_factor: int
    timeout: float
    init: Callable[[int], object] | None
    context: Any


class Worker:
    """A process that answers jobs in the order given. It ends with this object, or this process."""

    def __init__(self, work: Callable[[Any], Any], info: WorkerInfo, options: Options) -> None:
        self._id, self._timeout = info.id, options.timeout
        context = options.context
        if isinstance(context, str | None):
            context = multiprocessing.get_context(context)
        self._socket, theirs = socket.socketpair()
        with theirs:  # Once only the worker holds that end, its death reads as the end of a file.
            self._process = context.Process(
                target=_serve, args=(theirs, work, info, options.init), daemon=True
            )
            self._process.start()
        self._socket.settimeout(self._timeout or None)
        self._answers = self._socket.makefile("rb")
        # Unlike weakref.finalize, this does nothing in the copies that later forks inherit.
        self.close = multiprocessing.util.Finalize(
            self, _end, (self._process, self._socket, self._answers), exitpriority=0
        )

    def send(self, job: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports a death.
            self._socket.sendall(pickle.dumps(job))

    def receive(self) -> Any:
        """The oldest job's result. If the job raised an error, so does this."""
        try:
            failed, answer = pickle.load(self._answers)
        except TimeoutError:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds") from None
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            self.close()
            raise RuntimeError(
                f"DataLoader: worker {self._id} exited unexpectedly, with code "
                f"{self._process.exitcode}. It may have run out of memory: try num_workers=0"
            ) from None
        if failed:
            raise answer
        return answer


class Prefetcher:
    """The result of each job, in order. Workers start when needed, and stop at any error."""

    def __init__(self, jobs: Iterator[Any], pool: Pool) -> None:
        self._jobs, self._pool = jobs, pool
        self._waiting: collections.deque[Any] = collections.deque()
        self._sent = self._received = 0
        self._sampler_error: Exception | None = None

    def __iter__(self) -> Prefetcher:
        return self

    def __next__(self) -> Any:
        count = self._pool.options.num_workers
        try:
            self._send_ahead()
            if self._waiting:
                self._waiting.popleft()
                self._received += 1
                return self._pool[(self._received - 1) % count].receive()
        except BaseException:
            self._pool.close()
            self._sent = self._received  # A caller that goes on gets the rest from new workers.
            raise
        self._pool.release()
        error, self._sampler_error = self._sampler_error, None
        raise error or StopIteration

    def _send_ahead(self) -> None:
        count, depth = self._pool.options[:2]
        try:
            while len(self._waiting) <= count * depth and not self._sampler_error:
                self._waiting.append(next(self._jobs))
        except StopIteration:
            pass
        except Exception as error:  # The batches before it are still good.
            self._sampler_error = error
        while (at := self._sent - self._received) < len(self._waiting):
            self._pool[self._sent % count].send(self._waiting[at])
            self._sent += 1


class Pool:
    """One pass's workers, by number. `kept` holds those that persist from pass to pass."""

    def __init__(
        self, fetcher: Any, options: Options, seed: int, kept: dict[int, Worker] | None
    ) -> None:
        self._fetcher, self.options, self._seed, self._kept = fetcher, options, seed, kept
        self._workers = dict(kept or {})
        if kept:
            kept.clear()  # A second pass at the same time needs workers of its own.

    def __getitem__(self, id: int) -> Worker:
        if id not in self._workers:
            info = WorkerInfo(id, self.options.num_workers, self._seed + id, self._fetcher.dataset)
            self._workers[id] = Worker(self._fetcher, info, self.options)
        return self._workers[id]

    def release(self) -> None:
        """End a pass that has received every answer."""
        if self._kept is not None:
            self._kept.update(self._workers)
            self._workers.clear()
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()


def _end(process: Any, link: socket.socket, answers: io.BufferedReader) -> None:
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)  # Closing is not enough: later workers hold copies.
    answers.close()
    link.close()
    try:
        process.join(_GRACE_SECONDS)
    finally:
        process.kill()
        process.join()


# The worker's side.


def _serve(
    link: socket.socket,
    work: Callable[[Any], Any],
    info: WorkerInfo,
    init: Callable[[int], object] | None,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is for the caller to decide.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    this_process.info = info
    this_process.asked = init is not None or info.id > 0  # `init` is told the id.
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    unneeded = threading.Event()
    link.setblocking(True)
    threading.Thread(target=_listen, args=(link, jobs, unneeded), daemon=True).start()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with seeded_globals(info.seed), ThreadPoolExecutor(1) as sender:
        for job in iter(jobs.get, None):
            if unneeded.is_set():
                break
            try:
                if init is not None:
                    init(info.id)
                    init = None
                answer = io.BytesIO()
                _BatchPickler(answer, protocol=5).dump((False, work(job)))
            except Exception as error:
                answer = io.BytesIO(pickle.dumps((True, _portable(error, info.id))))
            sender.submit(link.sendall, answer.getbuffer())


def _listen(link: socket.socket, jobs: queue.SimpleQueue[Any], unneeded: threading.Event) -> None:
    try:
        with contextlib.suppress(EOFError, OSError), link.makefile("rb") as file:
            while True:
                jobs.put(pickle.load(file))
    finally:
        unneeded.set()
        jobs.put(None)


def _die_with_parent() -> None:
    """A killed parent can tell nobody. Its other children may keep `is_alive` true."""
    parent, first = multiprocessing.parent_process(), os.getppid()
    while parent is not None and parent.is_alive() and os.getppid() == first:
        time.sleep(0.2)
    os._exit(1)


class _BatchPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.requires_grad:
            raise RuntimeError(
                "DataLoader: got a tensor that needs a gradient, which cannot flow back into a "
                "worker. Detach it, or use num_workers=0"
            )
        return NotImplemented


def _portable(error: Exception, id: int) -> Exception:
    """The error with its traceback as a note, or as text if a pickle cannot carry it."""
    story = f"Raised in DataLoader worker {id}:\n{traceback.format_exc().rstrip()}"
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(story)
    copy.add_note(story)
    return copy
