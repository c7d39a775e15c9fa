"""Elementwise kernels, generated from expressions: one threaded pass, however long the formula."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.elementwise.generator import compiled
from nnlite_kernels.cpu.runtime import count_tasks, empty
from nnlite_kernels.cpu.strided import MOST_ARRAYS, plan, plan_for, walk
from nnlite_kernels.expressions import FLOAT, FUNCTIONS, MASK, Expression, trace
from nnlite_kernels.orders import Layout, Shape, result_order, stored_in


class Loop:
    """An expression and its numbers, to be run on float32 and boolean arrays that broadcast."""

    _address = 0  # until it is compiled

    def __init__(self, expression: Expression, numbers: Sequence[float]) -> None:
        steps, results = self.expression = expression
        if len(results) + sum(step.name == "input" for step in steps) > MOST_ARRAYS:
            raise TypeError(f"loop: got too many arrays, expected at most {MOST_ARRAYS}")
        self.dtypes = tuple([MASK if steps[place].is_mask else FLOAT for place in results])
        self._items = tuple([dtype.itemsize for dtype in self.dtypes])
        with np.errstate(over="ignore"):
            self._numbers = np.array(numbers, FLOAT)
        #: Elements that are worth a thread.
        self._grain = 1 << (12 if any(step.name in FUNCTIONS for step in steps) else 14)

    def __call__(self, *inputs: Array, follows_first: bool = False) -> list[Array]:
        """New results, laid out as NumPy would, or as the first input that is not broadcast."""
        layouts, results = [], []  # Plain loops, because comprehensions would cost a call each.
        for x in inputs:
            layouts.append((x.shape, x.strides, x.itemsize))
        shape, axes, size, steps = _arrange(self._items, follows_first, *layouts)
        for dtype in self.dtypes:
            results.append(empty(shape, dtype))
        if size:
            n_tasks, address = count_tasks(size, self._grain), self._address or self._compile()
            walk.launch(n_tasks, steps, [*results, *inputs], address, self._numbers)
        return [y.transpose(axes) for y in results] if axes else results

    def into(self, result: Array, *inputs: Array) -> None:
        """Write the one result to an array, which may be one of the inputs."""
        arrays, address = [result, *inputs], self._address or self._compile()
        n_tasks = count_tasks(result.size, self._grain)
        walk.launch(n_tasks, plan_for(arrays, 1), arrays, address, self._numbers)

    def planned(self, results: list[Array], inputs: list[Array]) -> tuple[Any, ...]:
        """The launch that would fill `results`: a built-in function, and its arguments."""
        arrays, n_tasks = [*results, *inputs], count_tasks(results[0].size, self._grain)
        steps = plan_for(arrays, len(results))
        return walk.linked(), n_tasks, steps, arrays, compiled(self.expression), self._numbers

    def _compile(self) -> int:
        self._address = compiled(self.expression)
        return self._address


@functools.cache
def loop(formula: Callable[..., Sequence[Any]]) -> Loop:
    """The loop for a function from floats to a list of results."""
    return Loop(*trace(formula, [FLOAT] * formula.__code__.co_argcount))


def _sum(a: Any, b: Any) -> list[Any]:
    return [a + b]


def add_into(total: Array, term: Array) -> None:
    """`total += term`, for arrays that share no memory."""
    if total.size:
        loop(_sum).into(total, total, term)


@functools.lru_cache(4096)
def _arrange(items: Shape, follows_first: bool, *inputs: Layout) -> tuple[Shape, Shape, int, Any]:
    """The results' shape in memory order, the transpose that undoes that, its size, and a plan."""
    shape = np.broadcast_shapes(*[layout[0] for layout in inputs])
    if 0 in shape:
        return shape, (), 0, None
    order = result_order(shape, inputs, follows_first)
    stored, axes = stored_in(order, shape)
    steps = [math.prod(stored[order.index(axis) + 1 :]) for axis in range(len(shape))]
    results = [(shape, tuple(item * step for step in steps), item) for item in items]
    return stored, axes, math.prod(shape), plan((*results, *inputs), len(items))
