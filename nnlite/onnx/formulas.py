"""An elementwise op needs no rule: its NumPy formula, run on symbols, writes its nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite.core.op import Op, Options
from nnlite.onnx.graph import Graph, NoCounterpart, Value

_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
#: NumPy's functions that are one node of ONNX's.
_NODES = {
    **{name: name.title() for name in (*_ANGLES, "exp", "log", "sqrt", "floor", "ceil")},
    **{f"arc{name}": f"A{name}" for name in _ANGLES},
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "isnan": "IsNaN",
    "equal": "Equal",
    "less": "Less",
    "greater": "Greater",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "invert": "BitwiseNot",
}
_ON_FLOATS = {"relu": "Relu", "sigmoid": "Sigmoid", "erf": "Erf"}
_ON_MASKS = {
    **dict.fromkeys(["logical_and", "bitwise_and", "multiply", "minimum"], "And"),
    **dict.fromkeys(["logical_or", "bitwise_or", "add", "maximum"], "Or"),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], "Xor"),
    **dict.fromkeys(["logical_not", "invert"], "Not"),
}


def _log1p(x: Any) -> Any:
    """Kahan's way: the quotient cancels the rounding of 1 + x."""
    u = 1 + x
    return np.where((u == 1) | (u == math.inf), x, np.log(u) * (x / (u - 1)))


def _remainder(a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        return a.node("Mod", a, b)
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _fmod(a: Symbol, b: Symbol) -> Any:
    if a.dtype.kind == "f":
        return a.node("Mod", a, b, fmod=1)
    return np.where(a < 0, -(-a % abs(b)), a % abs(b))


def _floor_divide(a: Symbol, b: Symbol) -> Any:
    quotient = a.node("Div", a - a % b, b)
    return np.rint(quotient) if a.dtype.kind == "f" else quotient


def _arctan2(y: Any, x: Any) -> Any:
    angle = np.arctan(np.where(y == 0, y, y / x))
    return np.where(np.signbit(x), np.where(np.signbit(y), angle - math.pi, angle + math.pi), angle)


#: The rest of NumPy's functions, in terms of those above.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "not_equal": lambda a, b: ~(a == b),
    "less_equal": lambda a, b: (a < b) | (a == b),
    "greater_equal": lambda a, b: (a > b) | (a == b),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "copysign": lambda a, b: np.where(np.signbit(b), -abs(a), abs(a)),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "square": lambda x: x * x,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": _log1p,
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b)))),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "arctan2": _arctan2,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array in a formula. NumPy hands it every function that it is passed to."""

    def __init__(self, graph: Graph, value: Value) -> None:
        self.graph, self.value, self.dtype = graph, value, value.dtype

    def node(self, type: str, *inputs: Any, **options: Any) -> Any:
        values = [x.value if isinstance(x, Symbol) else x for x in inputs]
        return Symbol(self.graph, self.graph.add(type, *values, **options))

    def _as(self, x: Any, dtype: Any) -> Symbol:
        return Symbol(self.graph, self.graph.cast(x.value if isinstance(x, Symbol) else x, dtype))

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        return self._as(self, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            raise NoCounterpart
        if name.startswith("logical"):
            inputs = tuple(self._as(x, bool) for x in inputs)
        kinds = [type(x) if type(x) in (int, float) else np.result_type(x) for x in inputs]
        *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
        if result.kind == "b" and name in _ON_MASKS:
            return self.node(_ON_MASKS[name], *[self._as(x, bool) for x in inputs])
        if name in ("floor", "ceil", "trunc", "isnan") and self.dtype.kind != "f":
            return self != self if name == "isnan" else self
        # Runtimes compute on few integer types. The cast back wraps around as NumPy does.
        wide = [np.dtype(np.int64) if d.kind != "f" and d.itemsize < 4 else d for d in dtypes]
        operands = list(map(self._as, inputs, wide))
        if name in _NODES:
            compares = name in ("equal", "less", "greater", "isnan")
            found = self.node(_NODES[name], *operands, dtype=bool if compares else None)
        elif name in _FORMULAS:
            found = _FORMULAS[name](*operands)
        else:
            raise NoCounterpart
        return found.astype(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.result_type:
            return np.result_type(*[x.dtype if isinstance(x, Symbol) else x for x in args])
        if function is np.round:
            scale = 10.0 ** args[1]
            return np.rint(self * scale) / scale if args[1] else np.rint(self)
        if function is not np.where:
            raise NoCounterpart
        dtype = np.result_type(*args[1:])
        operands = map(self._as, args, (bool, dtype, dtype))
        return Symbol(self.graph, self.graph.where(*[x.value for x in operands]))

    def __apply__(self, op: Op, /, *inputs: Any, **options: Any) -> Any:
        """An op within a formula is a formula again, unless ONNX knows it whole."""
        name = own_name(op)
        if name in _ON_FLOATS and self.dtype.kind == "f":
            return self.node(_ON_FLOATS[name], self)
        if name == "erfc":
            return 1 - self.node("Erf", self)
        if name == "ndtr":
            return (1 + self.node("Erf", self * math.sqrt(0.5))) / 2
        return op.value(*inputs, **options)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise NoCounterpart

    __bool__ = __array__


def own_name(op: Op) -> str:
    """The op's name if it is nnlite's. A user's op may bear the same name, and mean otherwise."""
    return op.name if op.value.__module__.startswith("nnlite.") else ""


def write(graph: Graph, op: Op, inputs: Sequence[Any], options: Options) -> Value:
    symbols = [Symbol(graph, x) if isinstance(x, Value) else x for x in inputs]
    try:
        result: Value = op(*symbols, **options).value
    except Exception as error:  # The formula asks for more than a symbol has.
        raise NoCounterpart from error
    return result
