"""Sigmoid and tanh, the two activations whose kernels are not made from their ops' formulas.

Those find the slope from the result y, and y·(1 − y) cancels where y is near 1. These start from x.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array, Op, Result, settings
from nnlite_kernels.cpu.elementwise import loop
from nnlite_kernels.cpu.layout import FLOAT32


def _activation(value: Callable[..., list[Any]], gradient: Callable[..., list[Any]]) -> Op:
    def op(x: Array) -> Result | None:
        if x.dtype != FLOAT32 or (x.size < settings.SMALL and not settings.forced):
            return None

        def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
            return loop(gradient)(x, grad, follows_first=True)

        return loop(value)(x)[0], backward

    return op


def _sigmoid(x: Any) -> Any:
    return x.call("sigmoid", x)


def _slope(x: Any) -> Any:
    return _sigmoid(x) * _sigmoid(-x)


OPS: dict[str, Op] = {
    "sigmoid": _activation(lambda x: [_sigmoid(x)], lambda x, g: [g * _slope(x)]),
    "tanh": _activation(lambda x: [np.tanh(x)], lambda x, g: [g * (4 * _slope(x + x))]),
}
