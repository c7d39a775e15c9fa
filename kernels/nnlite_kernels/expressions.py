"""Elementwise formulas as data, for a back end to turn into one loop.

`trace` calls a formula on `Symbol`s, which write down what is done to them:

    trace(lambda x, y: [np.exp(x) * 2 + y], [FLOAT, FLOAT])

    input 0, input 1, exp(#0), number 0, mul(#2, #3), add(#4, #1)      with the numbers [2.0]

A formula may be one op's value, all its derivatives, or a chain of ops. Its numbers are kept apart
from its steps, so that a new slope or learning rate needs no new code. Whatever a symbol cannot do,
such as deciding an `if` or telling its shape, raises `TypeError` or `AttributeError`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

FLOAT, MASK = np.dtype(np.float32), np.dtype(np.bool_)

#: The steps that are one instruction. NumPy is as quick at these until threads pay.
BASIC = frozenset(
    {"add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "ceil", "trunc", "rint"}
    | {"maximum", "minimum", "lt", "le", "gt", "ge", "eq", "ne"}
)
#: The other steps from floats to a float. The rest are "where", and "and", "or", "xor" and "not".
FUNCTIONS = frozenset(
    {"exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "pow", "remainder", "floor_divide"}
    | {"fmod", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "copysign", "hypot"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "sigmoid", "erf", "erfc"}
)
_COMPARISONS, _LOGIC = ("lt", "le", "gt", "ge", "eq", "ne"), ("and", "or", "xor", "not")


class Step(NamedTuple):
    name: str
    #: The places of earlier steps. An "input" or a "number" has its own position instead.
    operands: tuple[int, ...]
    is_mask: bool


class Expression(NamedTuple):
    steps: tuple[Step, ...]
    #: The steps that are the results.
    results: tuple[int, ...]

    def live(self) -> list[int]:
        """The places of the steps that some result depends on, in order."""
        found = set(self.results)
        for place in reversed(range(len(self.steps))):
            if place in found and self.steps[place].name not in ("input", "number"):
                found.update(self.steps[place].operands)
        return sorted(found)


class _Record:
    """The steps so far, each with its place. One that is taken twice is written once."""

    def __init__(self) -> None:
        self.places: dict[Step, int] = {}
        self.numbers: dict[str, int] = {}  # as text, which tells −0 from 0


class Symbol:
    """An element of a float32 or boolean array, which takes operators and NumPy's ufuncs."""

    def __init__(self, record: _Record, step: Step) -> None:
        self.record, self.dtype = record, MASK if step.is_mask else FLOAT
        self.place = record.places.setdefault(step, len(record.places))

    def call(self, name: str, *operands: Any) -> Any:
        """A step on symbols and numbers."""
        if name == "pow" and not isinstance(operands[1], Symbol):
            return self._power(self._float(operands[0]), operands[1])
        if name in _LOGIC:
            given = list(map(self._mask, operands))
        elif name == "where":
            if all(map(_is_mask, operands[1:])):
                chosen = self._mask(operands[0])
                return chosen & operands[1] | ~chosen & operands[2]
            given = [self._mask(operands[0]), *map(self._float, operands[1:])]
        elif name not in BASIC | FUNCTIONS or all(map(_is_mask, operands)):
            raise TypeError(f"{name}: no such step on these operands")
        else:
            given = list(map(self._float, operands))
        return self._step(name, *given, is_mask=name in _COMPARISONS + _LOGIC)

    def _step(self, name: str, *operands: "Symbol", is_mask: bool = False) -> Self:
        return type(self)(self.record, Step(name, tuple(x.place for x in operands), is_mask))

    def _float(self, x: Any) -> Any:
        if isinstance(x, Symbol):
            return self.call("where", x, 1, 0) if x.dtype == MASK else x
        if not isinstance(x, int | float | np.number):
            raise TypeError(f"got {type(x).__name__}, expected a symbol or a number")
        position = self.record.numbers.setdefault(repr(float(x)), len(self.record.numbers))
        return type(self)(self.record, Step("number", (position,), False))

    def _mask(self, x: Any) -> Any:
        return x if _is_mask(x) else self.call("ne", x, 0)

    def _power(self, x: Any, exponent: float) -> Any:
        """Small whole exponents are products, and ½ is a root, as in NumPy."""
        if exponent in (0.5, -0.5):
            return np.sqrt(x) if exponent > 0 else 1 / np.sqrt(x)
        if exponent not in range(-8, 17):
            return self._step("pow", x, self._float(exponent))
        if exponent < 0:
            return self._power(1 / x, -exponent)
        if exponent < 2:
            return x if exponent else self._float(1)
        half = self._power(x, exponent // 2)
        return half * half * x if exponent % 2 else half * half

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if dtype == MASK:
            return self._mask(self)
        if dtype != FLOAT and self.dtype != MASK:
            raise TypeError(f"astype: got {dtype}, expected float32 or bool")
        return self._float(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if formula := _DERIVED.get(ufunc):
            return formula(*inputs)
        name = ufunc.__name__.removeprefix("logical_").removeprefix("bitwise_")
        return self.call(_RENAMED.get(name, name.replace("arc", "a")), *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return self.call("where", *args, **kwargs)
        if function in (np.zeros_like, np.ones_like) and not kwargs and self.dtype == FLOAT:
            return self._float(function is np.ones_like)
        return _DERIVED[function](*args, **kwargs) if function in _DERIVED else NotImplemented

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a symbol has no values")

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no values")

    def _operator(name: Any, reflected: bool = False) -> Any:
        return lambda *operands: operands[0].call(name, *operands[:: -1 if reflected else 1])

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, _COMPARISONS)
    __and__, __or__, __xor__, __invert__ = map(_operator, _LOGIC)
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __neg__, __abs__ = _operator("neg"), _operator("abs")


def _is_mask(x: Any) -> bool:
    return isinstance(x, Symbol) and x.dtype == MASK


def _round(x: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return np.rint(x / scale) * scale
    return np.rint(x * scale) / scale if decimals else np.rint(x)


def _is_close(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


def _log_add_exp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b))))


_RENAMED = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "absolute": "abs",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq",
    "not_equal": "ne", "invert": "not", "power": "pow",
}  # fmt: skip
#: NumPy's functions that need no step of their own.
_DERIVED: dict[Any, Callable[..., Any]] = {
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.fmax: lambda a, b: np.where((a > b) | (b != b), a, b),
    np.fmin: lambda a, b: np.where((a < b) | (b != b), a, b),
    np.isclose: _is_close,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isnan: lambda x: x != x,
    np.logaddexp: _log_add_exp,
    np.reciprocal: lambda x: 1 / x,
    np.result_type: lambda *operands: MASK if all(map(_is_mask, operands)) else FLOAT,
    np.round: _round,
    np.sign: lambda x: np.where(x > 0, 1, np.where(x < 0, -1, abs(x))),
    np.signbit: lambda x: np.copysign(1, x) < 0,
    np.square: lambda x: x * x,
}


def trace(
    formula: Callable[..., Sequence[Any]], dtypes: Sequence[Any], symbol: type[Symbol] = Symbol
) -> tuple[Expression, list[float]]:
    """The steps from inputs of these dtypes to the formula's results, and the numbers in them."""
    record = _Record()
    inputs = [symbol(record, Step("input", (i,), dtype == MASK)) for i, dtype in enumerate(dtypes)]
    results = tuple(y.place for y in formula(*inputs))
    return Expression(tuple(record.places), results), list(map(float, record.numbers))
