"""Stopping a backward pass at its first NaN. `explain.trace_nan` watches more, and says more."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from nnlite.core.grad_mode import mode
from nnlite.core.interception import Interceptor
from nnlite.core.op import Op, Options


class _Watch(Interceptor):
    is_on = False

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        result = op(*inputs, **options)
        if self.is_on and op.kind == "effect" and op.name == "backward":
            for i, grad in enumerate(result):
                if grad is not None and grad.detach().isnan().any():
                    raise RuntimeError(
                        f"backward: {inputs[0].op.name} returned nan values in the gradient of its "
                        f"input {i}. nnlite.explain.trace_nan finds the line"
                    )
        return result


def _watch() -> _Watch | None:
    found = mode.interceptor
    while found is not None and not isinstance(found, _Watch):
        found = found._outer
    return found


def _switch(on: bool) -> None:
    if watch := _watch() or (_Watch().__enter__() if on else None):
        watch.is_on = on
        if not on and mode.interceptor is watch:
            watch.__exit__()


def is_anomaly_enabled() -> bool:
    """Whether this thread's backward passes are checked for NaN."""
    return (watch := _watch()) is not None and watch.is_on


class set_detect_anomaly:
    """Raise at a backward pass's first NaN, or do not: from now on, or within a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = is_anomaly_enabled()
        _switch(mode and check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _switch(self._before)


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """A `with` block in which a backward pass raises at its first NaN."""
    with set_detect_anomaly(True, check_nan):
        yield
