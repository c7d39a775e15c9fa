"""Elementwise kernels, generated from expressions. Their results keep the inputs' layout."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import address, empty
from nnlite_kernels.expressions import FLOAT, MASK, Expression
from nnlite_kernels.orders import Layout, Shape, result_order, stored_in

#: What `Walk` has room for.
ARRAYS, AXES, NUMBERS = 12, 6, 32
#: Any other step is the function of its name for floats. Products are rounded, as NumPy's are.
_SPELLINGS = {
    "add": "{} + {}", "sub": "{} - {}", "mul": "__fmul_rn({}, {})", "div": "{} / {}",
    "lt": "{} < {}", "le": "{} <= {}", "gt": "{} > {}", "ge": "{} >= {}",
    "eq": "{} == {}", "ne": "{} != {}", "and": "{} && {}", "or": "{} || {}", "xor": "{} != {}",
    "neg": "-{}", "not": "!{}", "where": "{} ? {} : {}", "abs": "fabsf({})",
    "maximum": "maximum({}, {})", "minimum": "minimum({}, {})", "sigmoid": "sigmoid({})",
    "remainder": "modulo({}, {})", "floor_divide": "floor_divide({}, {})",
}  # fmt: skip


class Loop:
    """An expression and its numbers, to be run on float32 and boolean arrays that broadcast."""

    def __init__(self, expression: Expression, numbers: Sequence[float]) -> None:
        steps, results = self.expression = expression
        count = len(results) + sum(step.name == "input" for step in steps)
        if count > ARRAYS or len(numbers) > NUMBERS:
            raise TypeError(f"loop: expected at most {ARRAYS} arrays and {NUMBERS} numbers")
        self.dtypes = tuple([MASK if steps[place].is_mask else FLOAT for place in results])
        with np.errstate(over="ignore"):
            self._numbers = np.array(_padded(numbers, NUMBERS), FLOAT)

    def __call__(self, *inputs: Array, follows_first: bool = False) -> list[Array] | None:
        """New results, or None for arrays that are too large or have too many axes."""
        layouts = [(x.shape, x.strides, x.itemsize) for x in inputs]
        shape, axes, walk = _arrange(follows_first, *layouts)
        if (size := math.prod(shape)) >= 2**31 or walk["rank"] > AXES:
            return None
        results = [empty(*shape, dtype=dtype) for dtype in self.dtypes]
        if size:
            arrays = _padded([address(x) for x in (*inputs, *results)], ARRAYS)
            fields = walk | {"arrays": arrays, "numbers": self._numbers}
            module(self.expression).run(grids.line(size), fields, size)
        return [y.transpose(axes) for y in results] if axes else results


@functools.cache
def module(expression: Expression) -> Module:
    steps, results = expression
    kinds, lines = ["bool" if step.is_mask else "float" for step in steps], []
    for place in expression.live():
        name, operands, _ = steps[place]
        if name == "number":
            value = f"walk.numbers[{operands[0]}]"
        elif name == "input":
            value = f"INPUT({kinds[place]}, {operands[0]})"
        else:
            spelling = _SPELLINGS.get(name) or f"{name}f({', '.join(['{}'] * len(operands))})"
            value = spelling.format(*[f"v{each}" for each in operands])
        lines.append(f"const {kinds[place]} v{place} = {value};")
    lines += [f"RESULT({kinds[place]}, {k}) = v{place};" for k, place in enumerate(results)]
    inputs = sum(step.name == "input" for step in steps)
    return Module("elementwise.cu", generated=True, INPUTS=inputs, FORMULA=" ".join(lines))


@functools.lru_cache(4096)
def _arrange(follows_first: bool, *inputs: Layout) -> tuple[Shape, Shape, dict[str, Any]]:
    """The results' shape in memory order, the transpose that undoes that, and the walk."""
    shape = np.broadcast_shapes(*[sizes for sizes, _, _ in inputs])
    order = result_order(shape, inputs, follows_first)
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis in (axis - len(shape) for axis in reversed(order) if shape[axis] > 1):
        steps = [by[axis] if -axis <= len(n) and n[axis] > 1 else 0 for n, by, _ in inputs]
        if sizes and steps == [step * sizes[-1] for step in columns[-1]]:
            sizes[-1] *= shape[axis]  # It runs on from the last one, which spares a division.
        else:
            sizes.append(shape[axis])
            columns.append(steps)
    strides = [step for row in zip(*columns, strict=True) for step in _padded(row, AXES)]
    walk = {"strides": _padded(strides, ARRAYS * AXES), "sizes": _padded(sizes, AXES)}
    return *stored_in(order, shape), walk | {"rank": len(sizes)}


def _padded(values: Sequence[Any], length: int) -> list[Any]:
    return [*values, *[0] * (length - len(values))]
