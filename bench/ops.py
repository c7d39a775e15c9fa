"""Time every row of the op table beside PyTorch, forward and backward.

python bench/ops.py                           at about 100 and a million elements
python bench/ops.py exp sum --elements 100    some rows, at one size
"""

import argparse
import dataclasses
import statistics
import sys
import time
import warnings
import zlib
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


@dataclasses.dataclass
class Scaled(Draw):
    """Draws matrices where it may, with every free axis of one length and no optional argument."""

    length: int = 1

    def size(self) -> int:
        return self.length

    def shape(self, min_dims: int = 0, max_dims: int = 3) -> tuple[int, ...]:
        return (self.length,) * min(max(min_dims, 2), max_dims)

    def within(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def some(self, **options: Any) -> dict[str, Any]:
        return {}


def largest(call: Call) -> int:
    return max((x.numel() for x in call.tensors()), default=0)


def example(op: Op, elements: int) -> Call:
    """The row's call whose largest tensor is nearest that size. Some rows have fixed sizes."""
    length, calls = 1, []
    while length <= elements and not (calls and largest(calls[-1]) >= elements * 0.9):
        rng = np.random.default_rng(zlib.crc32(op.name.encode()))
        calls.append(op.draw(Scaled(rng, nnlite.float32, length=length)))
        if length > 10 and largest(calls[-1]) == largest(calls[-2]):
            return calls[-1]
        length = max(length + 1, round(length * 1.25))
    return min(calls, key=lambda call: abs(np.log(max(largest(call), 1) / elements)))


def step(library: Any, op: Op, call: Call) -> Callable[[], object]:
    inputs = [x for x in leaves(call, library.Tensor) if x.requires_grad]

    # An oracle says in PyTorch's terms what a row does, where PyTorch has no such call.
    by_oracle = library is torch and op.oracle
    run, subject = (op.oracle, torch) if by_oracle else (op.run, find(library, op.paths[0]))

    def forward() -> Any:
        return run(subject, *call.args, **call.kwargs)

    first = forward()
    places = [i for i, y in enumerate(leaves(first)) if getattr(y, "requires_grad", False)]
    seeds = [library.ones_like(leaves(first)[i]) for i in places]

    def both() -> Any:
        y = forward()
        results = [y] if library.is_tensor(y) else [leaves(y)[i] for i in places]
        return library.autograd.grad(results, inputs, seeds, allow_unused=True)

    return both if inputs and places else forward


def has_gradient(op: Op, call: Call) -> bool:
    results = op.run(find(nnlite, op.paths[0]), *call.args, **call.kwargs)
    return any(y.requires_grad for y in leaves(results, nnlite.Tensor))


def seconds(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def measure(op: Op, call: Call, rounds: int) -> tuple[float, float]:
    """Each library's least time, over rounds in which they take turns."""
    steps = step(nnlite, op, call), step(torch, op, to_torch(torch, call))
    count = max(1, round(1e-3 / max(min(seconds(each, 1) for _ in range(2)) for each in steps)))
    times = [[seconds(each, count) for each in steps] for _ in range(rounds)]
    ours, theirs = np.min(times, 0)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="rows of tests/ops/table")
    parser.add_argument("--elements", type=int, nargs="+", default=[100, 1_000_000])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(nnlite.get_num_threads())
    rows = [op for op in TABLE if not options.names or op.name in options.names]
    for elements in options.elements:
        print(f"\n{'op':36}{'elements':>10}{'nnlite µs':>12}{'PyTorch µs':>12}{'ratio':>8}")
        ratios: dict[str, list[float]] = {"with a gradient": [], "in all": []}
        left_out = []
        for op in rows:
            try:
                call = example(op, elements)
                if elements > 1000 and largest(call) < elements / 10:
                    raise ValueError("its row draws no call that large")
                ours, theirs = measure(op, call, options.rounds)
            except (AttributeError, RuntimeError, TypeError, ValueError, IndexError):
                left_out.append(op.name)
                continue
            ratios["in all"].append(ours / theirs)
            if has_gradient(op, call):
                ratios["with a gradient"].append(ours / theirs)
            times = f"{1e6 * ours:12.1f}{1e6 * theirs:12.1f}"
            print(f"{op.name:36}{largest(call):10}{times}{ours / theirs:8.2f}", flush=True)
        for kind, each in ratios.items():
            mean = statistics.geometric_mean(each or [np.nan])
            print(f"nnlite's time over PyTorch's, geometric mean of {len(each)} {kind}: {mean:.2f}")
        if left_out:
            print(f"No call of this size that both run: {', '.join(left_out)}")


if __name__ == "__main__":
    main()
