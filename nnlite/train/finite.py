"""The stop on a value that is infinite or NaN, before it reaches the weights or a checkpoint."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.core.value_checks import take_non_finite, watch_finite
from nnlite.nn.module import Module
from nnlite.train.objective import Number

#: A buffer with more elements is copied and checked only when it is known to have changed.
_LARGE = 2**16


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
    return None if found is None else NonFiniteError(found[0], ("loss", "gradient")[found[1]])


def _is_finite(x: Tensor) -> bool:
    return not x.is_floating_point() or bool(np.isfinite(x.array).all())


def check_update(step: int, params: Iterable[Tensor], state: Mapping[Tensor, Any]) -> None:
    """An update can overflow on a finite gradient, and must not replace a good checkpoint."""
    for param in params:
        if param.requires_grad and not _is_finite(param):
            raise NonFiniteError(step, "updated weight")
        for name, x in state.get(param, {}).items():
            if isinstance(x, Tensor) and not _is_finite(x):
                raise NonFiniteError(step, f"optimizer's {name}")


class BufferGuard:
    """A forward pass changes a model's buffers before anyone knows that its step is good.

    Those that start finite must stay so. One that does not, such as a mask, is left alone.
    """

    def __init__(self, model: Module) -> None:
        self._named = model.named_buffers if list(model.buffers()) else tuple
        self._finite = {name for name, x in self._named() if _is_finite(x)}
        #: For each buffer a copy, and the array and the version that it was taken from.
        self._copies: dict[str, tuple[Array, Array, int]] = {}

    def _changed(self) -> Iterator[tuple[str, Tensor]]:
        for name, x in self._named():
            _, source, version = self._copies.get(name, (None, None, None))
            if x.array.size <= _LARGE or x.array is not source or x._version != version:
                yield name, x

    def snapshot(self) -> None:
        for name, x in self._changed():
            self._copies[name] = x.array.copy(order="K"), x.array, x._version

    @no_grad()
    def restore(self) -> None:
        for name, x in self._changed():
            values = self._copies[name][0] if name in self._copies else x.array
            if values.shape != x.shape:
                x.data = wrap(values.copy())
            elif not (values == x.array).all():  # One that never changes may be read-only.
                x.copy_(values)

    def check(self, step: int, only_changed: bool = False) -> None:
        """With `only_changed`, it neither reads all of a large model nor waits for a device."""
        for name, x in self._changed() if only_changed else self._named():
            if name in self._finite and not (only_changed and x.is_cuda) and not _is_finite(x):
                raise NonFiniteError(step, f"buffer {name}")
