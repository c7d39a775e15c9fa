"""A list of ONNX nodes, while it is being made."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from nnlite.core.device import Array
from nnlite.core.dtypes import DType


class NoCounterpart(Exception):
    """ONNX cannot say what an op does. The message, if there is one, tells which case."""


@dataclasses.dataclass(eq=False)
class Value:
    """An input, a constant or the result of a node."""

    dtype: DType
    #: Its shape in this run. Values that a rule makes along the way have none.
    shape: Any = None
    #: Whether it is computed from the model's inputs.
    varies: bool = False
    #: A constant's numbers.
    array: Array | None = None
    name: str = ""

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclasses.dataclass
class Node:
    type: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]
    #: The op that it stands for, and the line of the program that called it.
    origin: str


def constant(data: Any, dtype: Any = None, name: str = "") -> Value:
    array = np.asarray(data, dtype)
    return Value(array.dtype, array.shape, array=array, name=name)


def element_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, opset: int) -> None:
        self.opset, self.origin = opset, ""
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []

    def add(self, type: str, *inputs: Any, dtype: Any = None, **options: Any) -> Value:
        """The result of a new node. It has the dtype of the first input, unless one is given."""
        return self.add_several(type, 1, *inputs, dtype=dtype, **options)[0]

    def add_several(
        self, type: str, count: int, *inputs: Any, dtype: Any = None, **options: Any
    ) -> list[Value]:
        """Among the inputs a number takes the first one's dtype, and a sequence is of int64.

        An option becomes an attribute or an input, whichever it is in this version of ONNX.
        """
        if not onnx.defs.has(type, self.opset):
            raise NoCounterpart(f"in opset {self.opset}")
        schema, given = onnx.defs.get_schema(type, self.opset), list(inputs)
        for place, formal in enumerate(schema.inputs):
            if formal.name in options:
                given += [None] * (place - len(given)) + [options.pop(formal.name)]
        if options.keys() - schema.attributes.keys():
            raise NoCounterpart(f"in opset {self.opset}")
        first = next(x.dtype for x in given if isinstance(x, Value))
        values = [
            x
            if x is None or isinstance(x, Value)
            else constant(x, np.int64 if isinstance(x, Sequence) else first)
            for x in given
        ]
        varies = any(x.varies for x in values if x)
        outputs = [Value(np.dtype(dtype or first), varies=varies) for _ in range(count)]
        self.nodes.append(Node(type, values, outputs, options, self.origin))
        return outputs

    def cast(self, x: Any, dtype: Any) -> Value:
        """A value or a number, in this dtype."""
        if not isinstance(x, Value):
            with np.errstate(over="ignore"):
                return constant(np.asarray(x).astype(dtype))
        if x.dtype == dtype:
            return x
        y = self.add("Cast", x, to=element_type(dtype), dtype=dtype)
        y.shape = x.shape
        return y

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        # By default a size of 0 means "as before".
        return self.add("Reshape", x, shape, **({"allowzero": 1} if self.opset >= 14 else {}))

    def range(self, count: int | Value) -> Value:
        return self.add("Range", constant(0, np.int64), count, 1)

    def where(self, mask: Value, a: Value, b: Value) -> Value:
        if a.dtype.kind == "f" or a.dtype in (np.int32, np.int64):
            return self.add("Where", mask, a, b, dtype=a.dtype)
        # Runtimes lack Where for the narrow dtypes.
        return self.cast(self.where(mask, self.cast(a, np.int64), self.cast(b, np.int64)), a.dtype)

    def prune(self) -> None:
        """Drop the nodes that no output needs."""
        needed: set[Value | None] = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]

    def outline(self) -> list[str]:
        """A line for each node, with all but the sizes and the constants' numbers."""
        made = [*self.inputs, *(y for node in self.nodes for y in node.outputs)]
        places: dict[Value | None, int] = {x: i for i, x in enumerate(made)}
        return [
            f"{node.type} {node.attributes} {len(node.outputs)} "
            f"{[places.get(x, x and x.dtype) for x in node.inputs]}"
            for node in self.nodes
        ]
