"""How a primitive op gets onto the tape: its value, and a derivative for each input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core import tape
from nnlite.core import tensor as _tensor  # Still loading at this point: used only at call time.
from nnlite.core.grad_mode import Function, mode

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: An input, and the function from the result's gradient to that input's gradient.
Rule: TypeAlias = "tuple[Tensor, Callable[[Tensor], Tensor]]"


def wrap(array: Any, view_of: Tensor | None = None) -> Tensor:
    """A tensor over `array`, off the tape. A view counts edits together with its source."""
    tensor = object.__new__(_tensor.Tensor)
    tensor.array = array if type(array) is np.ndarray else _unscalar(array)
    tensor._version = [0] if view_of is None else view_of._version
    return tensor


def _unscalar(array: Any) -> Any:
    """NumPy gives a scalar where a tensor needs an array with no axes."""
    return np.asarray(array) if isinstance(array, np.generic) else array


def record(name: str, value: Any, *rules: Rule, view_of: Tensor | None = None) -> Tensor:
    """The result of a primitive op: its value, and one derivative for each input.

    A derivative may return the broadcast shape, which the tape sums down. Every tensor that it
    mentions counts as saved, so the tape notices if one is overwritten before the backward pass.
    """
    result = wrap(value, view_of)
    if mode.recording and (needed := [rule for rule in rules if rule[0]._requires_grad]):
        inputs, derivatives = zip(*needed, strict=True)

        def backward(needs: Sequence[bool], grads: Sequence[Any]) -> tape.Grads:
            return [
                d(grads[0]) if need else None for d, need in zip(derivatives, needs, strict=True)
            ]

        mentioned = [cell.cell_contents for d in derivatives for cell in d.__closure__ or ()]
        saved = [x for x in mentioned if isinstance(x, _tensor.Tensor)]
        tape.Node(name, [result], inputs, backward, saved)
    return result


def quiet(op: Function) -> Function:
    """Infinity and NaN are ordinary results, as in PyTorch, so NumPy must not warn of them."""
    return np.errstate(all="ignore")(op)
