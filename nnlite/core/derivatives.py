"""An elementwise op's derivative as an op of its own, so that it too can be one loop.

When a backward pass is recorded, tanh's g·(1 − y²) would leave three nodes, and each would make
its own passes over memory. As one op it leaves one. Its own derivatives come from those of the ops
in its formula, by a small tape that holds anything: arrays, tensors or symbols.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from nnlite.core.op import Op
from nnlite.core.primitives import ADD, DIV, MUL, SUB


class Derivative(Op):
    """The gradient of one of `op`'s inputs. Its inputs are g, and all that the formula reads."""

    def __init__(self, op: Op, index: int) -> None:
        needs = [i == index for i in range(len(op.reads))]

        def value(*operands: Any) -> Any:
            known = dict(zip(op.reads[index], operands[1:], strict=True))
            return op.backward(needs, operands[:1], known)[index]

        super().__init__(f"{op.name}_backward", value)
        names = tuple(map(str, range(1 + len(op.reads[index]))))
        self.is_differentiable, self.reads = True, [names] * len(names)
        self.saves = [[(name, i) for i, name in enumerate(names)]] * len(names)

    def backward(self, needs: Sequence[bool], grads: Sequence[Any], known: dict[Any, Any]) -> Any:
        tape: list[Any] = []
        operands = [known[name] for name in self.reads[0]]
        inputs = [
            _Taped(tape, x, need) if hasattr(x, "dtype") else x
            for x, need in zip(operands, needs, strict=True)
        ]
        self.value(*inputs).grad = grads[0]
        for op, given, options, result in reversed(tape):
            if result.grad is not None:
                _pass_back(op, given, options, result)
        return [x.grad if need else None for x, need in zip(inputs, needs, strict=True)]


derivative = functools.cache(Derivative)


def _pass_back(op: Op, inputs: Sequence[Any], options: dict[str, Any], result: _Taped) -> None:
    needs = [isinstance(x, _Taped) and x.needs_grad for x in inputs]
    known = options | op.save(needs, [*map(_value, inputs), result.value])
    for x, found in zip(inputs, op.backward(needs, [result.grad], known), strict=True):
        if found is not None:
            x.grad = found if x.grad is None else x.grad + found


def _value(x: Any) -> Any:
    return x.value if isinstance(x, _Taped) else x


def _recorded(op: Op, reflected: bool = False) -> Any:
    return lambda a, b: op(b, a) if reflected else op(a, b)


def _unrecorded(function: Any) -> Any:
    return lambda *x: _Taped(x[0].tape, function(*map(_value, x)), False)


class _Taped:
    __array_ufunc__ = None

    def __init__(self, tape: list[Any], value: Any, needs_grad: bool) -> None:
        self.tape, self.value, self.needs_grad, self.dtype = tape, value, needs_grad, value.dtype
        self.grad: Any = None

    def __apply__(self, op: Op, /, *inputs: Any, **options: Any) -> _Taped:
        flows = op.is_differentiable and any(isinstance(x, _Taped) and x.needs_grad for x in inputs)
        result = _Taped(self.tape, op(*map(_value, inputs), **options), flows)
        if flows:
            self.tape.append((op, inputs, options, result))
        return result

    def __neg__(self) -> Any:
        return MUL(self, -1)

    def __bool__(self) -> bool:
        return bool(self.value)

    __add__ = __radd__ = _recorded(ADD)
    __mul__ = __rmul__ = _recorded(MUL)
    __sub__, __rsub__ = _recorded(SUB), _recorded(SUB, True)
    __truediv__, __rtruediv__ = _recorded(DIV), _recorded(DIV, True)
    __lt__, __le__, __eq__ = map(_unrecorded, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_unrecorded, (operator.gt, operator.ge, operator.ne))
    __and__, __or__, __invert__ = map(_unrecorded, (operator.and_, operator.or_, operator.invert))
