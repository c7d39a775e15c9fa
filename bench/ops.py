"""Time every row of the op table beside PyTorch, forward and backward.

python bench/ops.py                           at about 100 and a million elements
python bench/ops.py exp sum --elements 100    some rows, at one size
python bench/ops.py --threads 1               in CPU time, for a machine that is busy
"""

import argparse
import dataclasses
import math
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

import nnlite
from nnlite.core.nested import leaves
from tests.ops.checks import to_torch
from tests.ops.rows import Call, Draw, Op, find
from tests.ops.table import TABLE

Clock = Callable[[], float]
#: A row is slow below this share of PyTorch's speed.
SLOW = 2 / 3
#: A row takes no further round after this many seconds.
PATIENCE = 0.25
#: After its turn, a library's threads spin for up to this long, on the cores that the other needs.
SPIN = 0.01


@dataclasses.dataclass
class Scaled(Draw):
    """Draws matrices where it may, with every free axis of one length and no optional argument."""

    length: int = 1
    #: Apart from the values, so that a row makes the same choices at every length.
    choices: random.Random = dataclasses.field(default_factory=random.Random)

    def size(self) -> int:
        return self.length

    def shape(self, min_dims: int = 0, max_dims: int = 3) -> tuple[int, ...]:
        return (self.length,) * min(max(min_dims, 2), max_dims)

    def within(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def some(self, **options: Any) -> dict[str, Any]:
        return {}

    def pick(self, *options: Any) -> Any:
        return options[self.int(0, len(options) - 1)]

    def int(self, low: int, high: int) -> int:
        return low + math.floor(self.choices.random() * (high - low + 1))


def drawn(op: Op, length: int) -> Call:
    rng, choices = np.random.default_rng(0), random.Random(op.name)
    return op.draw(Scaled(rng, nnlite.float32, length=length, choices=choices))


def largest(op: Op, call: Call) -> int:
    """The elements in the largest input or result."""
    twin = to_torch(torch, call)
    items = leaves([twin, forward_of(torch, op, twin)()])
    size = max((x.numel() for x in items if torch.is_tensor(x)), default=0)
    return size if size > len(items) else 0  # Lists of numbers would time Python, and slowly.


def example(op: Op, elements: int) -> Call:
    """The row's call of about that size, from how it grows. Some rows have fixed sizes."""
    small, large = (max(largest(op, drawn(op, length)), 1) for length in (16, 32))
    power = round(math.log2(large / small))
    return drawn(op, max(round(32 * (elements / large) ** (1 / power)), 1) if power > 0 else 4)


def forward_of(library: Any, op: Op, call: Call) -> Callable[[], Any]:
    # An oracle says in PyTorch's terms what a row does, where PyTorch has no such call.
    by_oracle = library is torch and op.oracle
    run, subject = (op.oracle, torch) if by_oracle else (op.run, find(library, op.paths[0]))
    return lambda: run(subject, *call.args, **call.kwargs)


def step(library: Any, op: Op, call: Call) -> Callable[[], object]:
    inputs = [x for x in leaves(call, library.Tensor) if x.requires_grad]
    forward = forward_of(library, op, call)
    first = forward()
    places = [i for i, y in enumerate(leaves(first)) if getattr(y, "requires_grad", False)]
    seeds = [library.ones_like(leaves(first)[i]) for i in places]

    def both() -> None:
        y = forward()
        results = [y] if library.is_tensor(y) else [leaves(y)[i] for i in places]
        library.autograd.backward(results, seeds)
        for x in inputs:
            x.grad = None

    return both if inputs and places else forward


def seconds(call: Callable[[], object], count: int, clock: Clock, waits: bool = False) -> float:
    if waits:
        time.sleep(SPIN)
        call()
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def measure(op: Op, call: Call, rounds: int, clock: Clock, waits: bool) -> tuple[float, float]:
    """Each library's least time, over rounds in which they take turns."""
    steps = step(nnlite, op, call), step(torch, op, to_torch(torch, call))
    steps[0]()  # This compiles.
    times = [[seconds(each, 1, clock) for each in steps]]
    count = max(2, round(2e-3 / max(times[0])))
    for _ in range(min(rounds, int(PATIENCE / (count * sum(times[0]))))):
        times.append([seconds(each, count, clock, waits) for each in steps])
    ours, theirs = np.min(times, 0)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="rows of tests/ops/table")
    parser.add_argument("--elements", type=int, nargs="+", default=[100, 1_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=nnlite.get_num_threads())
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for library in nnlite, torch:
        library.set_num_threads(options.threads)
    clock = time.thread_time if options.threads == 1 else time.perf_counter
    rows = [op for op in TABLE if not options.names or op.name in options.names]
    for elements in options.elements:
        print(f"\n{'op':36}{'elements':>10}{'nnlite µs':>12}{'PyTorch µs':>12}{'speed':>8}")
        speeds, left_out = [], []
        for op in rows:
            try:
                size = largest(op, call := example(op, elements))
                if elements > 1000 and size < elements / 10:
                    raise ValueError("its row draws no call that large")
                ours, theirs = measure(op, call, options.rounds, clock, elements > 1000)
            except (AttributeError, RuntimeError, TypeError, ValueError, IndexError):
                left_out.append(op.name)
                continue
            speeds.append(theirs / ours)
            times = f"{1e6 * ours:12.1f}{1e6 * theirs:12.1f}"
            print(f"{op.name:36}{size:10}{times}{theirs / ours:8.2f}", flush=True)
        mean, slow = statistics.geometric_mean(speeds or [np.nan]), np.less(speeds, SLOW).sum()
        print(f"PyTorch's time over nnlite's, geometric mean of {len(speeds)}: {mean:.2f}")
        print(f"Under {SLOW:.2f}: {slow}")
        if left_out:
            print(f"No call of this size that both run: {', '.join(left_out)}")


if __name__ == "__main__":
    main()
