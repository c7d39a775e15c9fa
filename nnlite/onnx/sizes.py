"""From graphs that were traced at several sizes, one graph that holds for any size.

The graphs have the same nodes, and differ in some constants. Each such number is a column, with
a row for each run. It is replaced by nodes that compute it, by a formula that gives every row.
A formula has at most two free numbers, and the runs after those that fix them are its test.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnlite.core.device import Array
from nnlite.onnx import ExportError
from nnlite.onnx.graph import Graph, Node, Value, constant
from nnlite.onnx.tracing import same

Column: TypeAlias = tuple[int, ...]
#: A column, and a way to write the nodes that compute it, as a vector of one element.
Term: TypeAlias = tuple[Array, Callable[[], Value]]
_LARGEST_DIVISOR = 64


class _NoFormula(Exception):
    pass


def generalize(graphs: Sequence[Graph]) -> Graph:
    return _Merger(graphs).graph


def columns(values: Sequence[Any]) -> list[Column]:
    """For each axis of a value, its size in each run. It has none if its rank changes."""
    shapes = [x.shape for x in values]
    if None in shapes or len(set(map(len, shapes))) > 1:
        return []
    return list(zip(*shapes, strict=True))


class _Merger:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.graph = g = Graph(graphs[0].opset)
        g.inputs, g.outputs = graphs[0].inputs, graphs[0].outputs
        #: The dynamic sizes that the graph has shown so far, each with a value and its axis.
        self._sizes: dict[Column, tuple[Value, int]] = {}
        #: Those of the node at hand. They come first, where two sizes have always been equal.
        self._near: dict[Column, tuple[Value, int]] = {}
        self._measure = functools.cache(self._measured)
        for values in zip(*[each.inputs for each in graphs], strict=True):
            self._sizes = _dynamic(values) | self._sizes
        for nodes in zip(*[each.nodes for each in graphs], strict=True):
            g.origin = nodes[0].origin
            try:
                g.nodes.append(self._merged(nodes))
            except _NoFormula:
                raise ExportError(
                    f"onnx.export: {g.origin} uses numbers that change with a dynamic axis, by "
                    "no formula that could be found. Make that axis fixed"
                ) from None
            for values in zip(*[node.outputs for node in nodes], strict=True):
                self._sizes |= {k: v for k, v in _dynamic(values).items() if k not in self._sizes}

    def _merged(self, nodes: Sequence[Node]) -> Node:
        operands: list[Any] = list(zip(*[node.inputs for node in nodes], strict=True))
        first = operands[0]
        self._near = _dynamic(first) if first[0] and first[0].array is None else {}
        inputs: list[Any] = []
        for values in operands:
            x, arrays = values[0], [each and each.array for each in values]
            if arrays[0] is not None and not all(same(arrays[0], array) for array in arrays):
                x = nodes[0].type == "Reshape" and inputs and _with_minus_one(arrays)
                x = x or self._array(arrays)
            inputs.append(x)
        attributes = nodes[0].attributes
        if nodes[0].type == "Reshape" and inputs[1].array is not None and inputs[1].array.all():
            attributes = {}
        return dataclasses.replace(nodes[0], inputs=inputs, attributes=attributes)

    def _array(self, arrays: Sequence[Array]) -> Value:
        g, dtype, shapes = self.graph, arrays[0].dtype, [x.shape for x in arrays]
        if len(set(map(len, shapes))) > 1:
            raise _NoFormula
        if len(set(shapes)) == 1 and 0 < arrays[0].size <= 16:  # A number, or a list of sizes.
            rows = np.array([x.ravel() for x in arrays])
            numbers = g.add("Concat", *[self._number(each, dtype) for each in rows.T], axis=0)
            return numbers if len(shapes[0]) == 1 else g.reshape(numbers, shapes[0])
        shape = self._array([np.array(each, np.int64) for each in shapes]) if shapes[0] else ()
        return g.add("Expand", g.cast(self._pattern(arrays), dtype), shape)

    def _pattern(self, arrays: Sequence[Array]) -> Value:
        """Arrays that hold one number, that count along one axis, or that are `eye` or 0 0 1 1."""
        g, ndim, dtype = self.graph, arrays[0].ndim, arrays[0].dtype
        wide = np.dtype(np.float64 if dtype.kind == "f" else np.int64)
        if not all(x.size for x in arrays):
            raise _NoFormula

        def counting(dim: int) -> Value:
            count = self._number(np.array([x.shape[dim] for x in arrays]), np.dtype(np.int64))
            along = [-1 if i == dim else 1 for i in range(ndim)]
            return g.add("Reshape", g.range(g.reshape(count, ())), along)

        if ndim == 2 and all(np.array_equal(x, np.eye(*x.shape)) for x in arrays):
            return g.add("Equal", counting(0), counting(1), dtype=bool)
        times = int((arrays[0] == 0).sum()) if ndim == 1 and arrays[0].any() else 0
        if times > 1 and all(np.array_equal(x, np.arange(len(x)) // times) for x in arrays):
            return g.add("Div", counting(0), times)
        starts = np.array([x.flat[0] for x in arrays])
        if all((x == x.flat[0]).all() for x in arrays):
            return self._number(starts, wide)
        for dim in range(ndim):
            lines = [np.moveaxis(x, dim, -1).astype(wide) for x in arrays]
            if min(x.shape[-1] for x in lines) < 2:
                continue
            steps = np.array([(x.flat[-1] - x.flat[0]) / (x.shape[-1] - 1) for x in lines])
            steps = steps.astype(wide)
            slack = 2 * np.finfo(dtype).eps if dtype.kind == "f" else 0
            if all(
                np.allclose(
                    x, x.flat[0] + step * np.arange(x.shape[-1]), 0, slack * np.abs(x).max()
                )
                for x, step in zip(lines, steps, strict=True)
            ):
                offsets = g.add("Mul", g.cast(counting(dim), wide), self._number(steps, wide))
                return g.add("Add", offsets, self._number(starts, wide))
        raise _NoFormula

    def _number(self, column: Array, dtype: np.dtype[Any]) -> Value:
        """A whole number, or else one such as 1/n, 1/√n or 0.1·n."""
        g = self.graph
        if (column == column[0]).all():
            return constant(column[:1], dtype)
        if column.dtype.kind != "f" or (column % 1 == 0).all():
            return g.cast(self._whole(column.astype(np.int64)), dtype)
        column = column.astype(np.float64)
        if np.allclose(column, column[0], 3e-7, 0):
            return constant([np.median(column)], dtype)
        for (term, write), shift, power in itertools.product(
            self._terms(), (0, -1, 1), (1, -1, 0.5, -0.5)
        ):
            if (term + shift).min() > 0 and len(set(term)) > 2:
                factors = column / (term + shift) ** float(power)
                if np.allclose(factors, factors[0], 3e-7, 0):
                    base = g.cast(g.add("Add", write(), shift), np.float64)
                    return g.cast(g.add("Mul", g.add("Pow", base, power), factors[0]), dtype)
        raise _NoFormula

    def _whole(self, column: Array) -> Value:
        """a·term + b, for the simplest term that fits."""
        if found := (self._sizes | self._near).get(tuple(column.tolist())):
            return self._measure(*found)
        for term, write in self._terms():
            low, high = term.argmin(), term.argmax()
            if len(set(term)) > 2:
                a = (int(column[high]) - int(column[low])) // int(term[high] - term[low])
                b = int(column[low]) - a * int(term[low])
                if max(abs(a), abs(b)) < 2**40 and (a * term + b == column).all():
                    value = write() if a == 1 else self.graph.add("Mul", write(), a)
                    return self.graph.add("Add", value, b) if b else value
        raise _NoFormula

    def _terms(self) -> Iterator[Term]:
        """Sizes; their products, sums and differences; then their quotients and remainders."""
        g, known = self.graph, self._near | self._sizes | self._near
        sizes: list[Term] = [
            (np.array(column), functools.partial(self._measure, *place))
            for column, place in known.items()
        ]

        def joined(type: str, parts: Sequence[Term]) -> Callable[[], Value]:
            return lambda: functools.reduce(lambda a, b: g.add(type, a, b), [w() for _, w in parts])

        def number(n: int) -> Term:
            return np.array(n), lambda: constant([n], np.int64)

        yield from sizes
        for count in (2, 3, 4):
            for parts in itertools.combinations_with_replacement(sizes[: 48 // count], count):
                yield np.prod([column for column, _ in parts], 0), joined("Mul", parts)
        for a, b in itertools.combinations(sizes, 2):
            yield a[0] + b[0], joined("Add", (a, b))
            yield a[0] - b[0], joined("Sub", (a, b))
            yield np.minimum(a[0], b[0]), joined("Min", (a, b))
            yield np.maximum(a[0], b[0]), joined("Max", (a, b))
        for divisor, size in itertools.product(range(2, _LARGEST_DIVISOR + 1), sizes):
            for up in (0, divisor - 1):
                raised = size[0] + up, joined("Add", (size, number(up)))
                if len(set(quotient := raised[0] // divisor)) > 3:
                    yield quotient, joined("Div", (raised, number(divisor)))
                    yield raised[0] % divisor, joined("Mod", (raised, number(divisor)))

    def _measured(self, x: Value, dim: int) -> Value:
        return self.graph.add("Gather", self.graph.add("Shape", x, dtype=np.int64), [dim])


def _dynamic(values: Sequence[Value]) -> dict[Column, tuple[Value, int]]:
    return {c: (values[0], dim) for dim, c in enumerate(columns(values)) if len(set(c)) > 1}


def _with_minus_one(shapes: Sequence[Array]) -> Value | None:
    """Where one size of a reshape changes, it needs no formula."""
    if len({shape.shape for shape in shapes}) > 1:
        return None
    changes = (np.array(shapes) != shapes[0]).any(0)
    shape = np.where(changes, -1, shapes[0])
    return constant(shape) if (shape == -1).sum() == 1 and shape.all() else None
