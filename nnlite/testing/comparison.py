"""Asserting that two results agree, up to rounding."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnlite.core import dtypes
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import as_tensor

#: rtol and atol.
_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless |actual − expected| ≤ atol + rtol·|expected| everywhere.

    They are tensors, arrays, numbers, or lists and dicts of those. The dtype sets the defaults.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: got one of rtol and atol, expected both or neither")
    checked = ["shape", *["device"] * check_device, *["dtype"] * check_dtype]

    def compare(got: Any, wanted: Any) -> str:
        if isinstance(got, Mapping) and isinstance(wanted, Mapping):
            if got.keys() != wanted.keys():
                return f"got the keys {[*got]}, expected {[*wanted]}"
            return next((f"[{k!r}]: {e}" for k in got if (e := compare(got[k], wanted[k]))), "")
        if isinstance(got, list | tuple) and isinstance(wanted, list | tuple):
            return compare(dict(enumerate(got)), dict(enumerate(wanted)))
        if got is None or wanted is None:
            return "" if got is wanted else f"got {got}, expected {wanted}"
        a, b = _as_tensor(got), _as_tensor(wanted)
        return _difference(a, b, checked, rtol, atol, equal_nan)

    if problem := compare(actual, expected):
        problem = f"assert_close: {problem}"
        raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float = 1e-4,
    atol: float = 1e-5,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The older `assert_close`, which is looser and lets dtypes differ."""
    __tracebackhide__ = True
    pair = as_tensor(actual), as_tensor(expected)
    assert_close(*pair, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg)


def _as_tensor(value: Any) -> Tensor:
    return as_tensor(value, dtypes.float64 if type(value) is float else None)


def _difference(
    a: Tensor, b: Tensor, checked: Sequence[str], rtol: Any, atol: Any, equal_nan: bool
) -> str:
    for name in checked:
        if getattr(a, name) != getattr(b, name):
            return f"got {name} {getattr(a, name)}, expected {getattr(b, name)}"
    if rtol is None:
        rtol, atol = np.max([_TOLERANCES.get(x.dtype.name, (0, 0)) for x in (a, b)], axis=0)
    got, wanted = a.cpu().numpy(), b.cpu().numpy()
    if rtol or atol or a.is_floating_point():
        wrong = ~np.isclose(got.astype(float), wanted.astype(float), rtol, atol, equal_nan)
    else:
        wrong = got != wanted
    if not wrong.any():
        return ""
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements differ by more than rtol={rtol}, atol={atol}. "
        f"At {first}: got {got[first]}, expected {wanted[first]}"
    )
