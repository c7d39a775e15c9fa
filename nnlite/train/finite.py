"""The stop on a loss or a gradient that is infinite or NaN, before it reaches the weights."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.core.value_checks import take_non_finite, watch_finite
from nnlite.train.objective import Number

_WATCHED = ("loss", "gradient")


class NonFiniteError(FloatingPointError):
    """Training met an infinity or a NaN. `step` is the update at which it did, from 1."""

    def __init__(self, step: int, what: str) -> None:
        super().__init__(step, what)
        self.step = step

    def __str__(self) -> str:
        return (
            f"step {self.step}: the {self.args[1]} is not finite, so training stopped and nothing "
            "was saved from that step on. Look for NaN in the data, or lower the learning rate"
        )


def check_step(step: int, loss: Number, gradient_norm: Array) -> None:
    """Raise at once on the CPU. A device raises a flag instead, under which updates do nothing."""
    if not isinstance(loss, float) and watch_finite(step, [loss, gradient_norm]):
        return
    if not math.isfinite(loss):
        raise NonFiniteError(step, "loss")
    if not math.isfinite(gradient_norm):
        raise NonFiniteError(step, "gradient")


def flagged() -> NonFiniteError | None:
    """The error that a device's flag stands for, if it was raised. This waits, and lowers it."""
    found = take_non_finite()
    return None if found is None else NonFiniteError(found[0], _WATCHED[found[1]])


def is_finite(x: Tensor) -> bool:
    return not x.is_floating_point() or bool(np.isfinite(x.array).all())


def check_optimizer(step: int, params: Iterable[Tensor], state: Mapping[Tensor, Any]) -> None:
    """An update can overflow on a finite gradient, and must not replace a good checkpoint."""
    for param in params:
        if param.requires_grad and not is_finite(param):
            raise NonFiniteError(step, "updated weight")
        for name, x in state.get(param, {}).items():
            if isinstance(x, Tensor) and not is_finite(x):
                raise NonFiniteError(step, f"optimizer's {name}")
