"""A model's buffers, which a forward pass changes before anyone knows that its step is good."""

from collections.abc import Callable
from typing import NamedTuple

from nnlite.core.device import Array
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.nn.module import Module
from nnlite.train.finite import NonFiniteError, is_finite

#: A buffer with more elements is copied and checked only when it is known to have changed.
_LARGE = 2**16


class _Copy(NamedTuple):
    values: Array
    source: Array
    version: int

    def is_current(self, x: Tensor) -> bool:
        return x.array.size > _LARGE and x.array is self.source and x._version == self.version


class Buffers:
    """Those that start finite must stay so. One that does not, such as a mask, is left alone."""

    def __init__(self, model: Module) -> None:
        self._model = model
        self._any = any(True for _ in model.buffers())
        self._finite = {name for name, x in model.named_buffers() if is_finite(x)}
        self._copies: dict[str, _Copy] = {}

    def _named(self) -> dict[str, Tensor]:
        return dict(self._model.named_buffers()) if self._any else {}

    def mark(self) -> Callable[[], None]:
        """A function that puts the buffers back as they are now."""
        for name, x in self._named().items():
            if name not in self._copies or not self._copies[name].is_current(x):
                self._copies[name] = _Copy(x.array.copy(order="K"), x.array, x._version)
        return self._rewind

    @no_grad()
    def _rewind(self) -> None:
        for name, x in self._changed().items():
            values = self._copies[name].values
            if values.shape != x.shape:
                x.data = wrap(values.copy())
            elif not (values == x.array).all():  # One that never changes may be read-only.
                x.copy_(values)

    def _changed(self) -> dict[str, Tensor]:
        return {
            name: x
            for name, x in self._named().items()
            if name in self._copies and not self._copies[name].is_current(x)
        }

    def check_changed(self, step: int) -> None:
        """Look at what this step may have changed, where that needs no wait for a device."""
        self._check(step, {name: x for name, x in self._changed().items() if not x.is_cuda})

    def check_all(self, step: int) -> None:
        self._check(step, self._named())

    def _check(self, step: int, buffers: dict[str, Tensor]) -> None:
        for name, x in buffers.items():
            if name in self._finite and not is_finite(x):
                raise NonFiniteError(step, f"buffer {name}")
