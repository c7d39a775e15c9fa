"""An elementwise op's formulas, run on symbols, give the loops that stand in for them.

A formula that symbols cannot run has no loop, and stays in NumPy.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from nnlite.core.numerics import quiet
from nnlite.core.op import Op
from nnlite_kernels import expressions
from nnlite_kernels.expressions import FLOAT, MASK

#: For each operand, the dtype of an array, or else the value itself and the sign of a zero.
Signature = tuple[Any, ...]


class Symbol(expressions.Symbol):
    def __apply__(self, op: Op, /, *inputs: Any, **options: Any) -> Any:
        """An op is its formula, unless kernels know it whole, as they do erf."""
        if op.name in ("erf", "erfc", "sigmoid"):
            return self.call(op.name, *inputs)
        return op.value(*inputs, **options)


def split(operands: Iterable[Any], kind: Any = np.ndarray) -> tuple[list[Any], Signature]:
    """That kind's arrays among the operands, and all else that a trace depends on."""
    arrays, signature = [], []
    for x in operands:
        if type(x) is kind:
            arrays.append(x)
            signature.append(x.dtype)
        else:
            signature.append((x, type(x) is float and math.copysign(1, x)))
    return arrays, tuple(signature)


def _filled(signature: Signature, arrays: Iterable[Any]) -> list[Any]:
    given = iter(arrays)
    return [x[0] if type(x) is tuple else next(given) for x in signature]


def _loop(back_end: ModuleType, formula: Callable[..., Sequence[Any]], signature: Signature) -> Any:
    dtypes = [x for x in signature if type(x) is not tuple]
    if not {FLOAT, MASK}.issuperset(dtypes):
        return None
    try:
        traced = expressions.trace(lambda *x: formula(*_filled(signature, x)), dtypes, Symbol)
        return back_end.Loop(*traced)
    except Exception:  # Whatever stopped the symbols, arrays may get past it, or will raise it.
        return None


@functools.lru_cache(4096)
@quiet
def value(back_end: ModuleType, op: Op, signature: Signature, names: tuple[str, ...]) -> Any:
    """The loop for an op's value. The signature ends with the options of these names."""

    def formula(*operands: Any) -> list[Any]:
        count = len(operands) - len(names)
        return [op(*operands[:count], **dict(zip(names, operands[count:], strict=True)))]

    dtypes = [x for x in signature if type(x) is not tuple]
    if FLOAT not in dtypes or (loop := _loop(back_end, formula, signature)) is None:
        return None  # NumPy takes masks alone a byte at a time, which is quicker.
    (sample,) = formula(*_filled(signature, [np.ones(1, dtype) for dtype in dtypes]))
    return loop if (sample.dtype,) == loop.dtypes else None


@functools.lru_cache(4096)
def reads(op: Op, needs: tuple[bool, ...]) -> tuple[str, ...]:
    """What the needed derivatives ask for after g."""
    asked = [name for need, names in zip(needs, op.reads, strict=True) if need for name in names]
    return tuple(dict.fromkeys(asked))


@functools.lru_cache(4096)
def gradients(
    back_end: ModuleType, op: Op, needs: tuple[bool, ...], signature: Signature
) -> tuple[Any, list[int | None]] | None:
    """One loop for all the needed derivatives, of what they read and then of g.

    With it comes each input's place among the loop's results, which is −1 for g itself.
    """
    places: list[int | None] = []

    def formula(*operands: Any) -> list[Any]:
        *known, g = operands
        results: list[Any] = []
        for found in op.backward(needs, [g], dict(zip(reads(op, needs), known, strict=True))):
            places.append(None if found is None else -1 if found is g else len(results))
            if found is not None and found is not g:
                results.append(found)
        return results

    loop = _loop(back_end, formula, signature)
    return None if loop is None or MASK in loop.dtypes else (loop, places)


@functools.lru_cache(4096)
def is_worth_fusing(back_end: ModuleType, op: Op, signature: Signature) -> bool:
    """Whether an op that reads all its inputs has several steps, and a loop in each direction."""
    loop = value(back_end, op, signature, ())
    if not loop or sum(step.name not in ("input", "number") for step in loop.expression.steps) < 2:
        return False
    needs = tuple([x is FLOAT for x in signature])
    return gradients(back_end, op, needs, (*signature, FLOAT)) is not None
