"""A parameter's state: made on its first step, and kept on its device and in its precision.

The count of steps is a float64 tensor on the host. A float16 parameter's state is float32, because
the square of an ordinary gradient is too small for float16, and so is ε.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from nnlite.core.device import Array, device_of
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import from_numpy, full

if TYPE_CHECKING:
    from nnlite.optim.optimizer import Optimizer


def widened(array: Array) -> Array:
    """The array itself, or a float32 copy if it is narrower."""
    return array.astype(np.float32) if array.itemsize < 4 else array


def gradient(param: Any, weights: Array) -> Array:
    """The array of a parameter's gradient, on the device and in the dtype of `weights`."""
    if _fits(grad := param.grad, weights, weights.shape):
        return grad.array
    return _fitted(param.grad, "gradient", weights.shape, weights).array


def arrays(
    optimizer: Optimizer, param: Tensor, weights: Array, initial: dict[str, float]
) -> dict[str, Array]:
    """The arrays that `initial` names. What the parameter's state lacks is made first."""
    if all(_fits(optimizer.state[param].get(name), weights, weights.shape) for name in initial):
        return {name: optimizer.state[param][name].array for name in initial}
    state, found = optimizer.state[param], {}
    count(optimizer, param, initial)  # First, while it shows whether the state is new.
    for name, start in initial.items():
        if (shape := optimizer._state_shape(name, weights.shape)) is None:
            continue
        if state.get(name) is None:
            state[name] = full(shape, start, dtype=weights.dtype, device=device_of(weights))
        if not _fits(state[name], weights, shape):
            state[name] = _fitted(state[name], name, shape, weights)
        found[name] = state[name].array
    return found


def count(optimizer: Optimizer, param: Tensor, initial: dict[str, float]) -> Array:
    """The array that counts the parameter's steps so far."""
    if not (initial or optimizer._counts_without_state):
        return np.zeros(())
    state = optimizer.state[param]
    kept = state.get("step")
    if not isinstance(kept, Tensor):
        # PyTorch's SGD keeps no count. That it has a buffer shows that its first step is over.
        begun = any(state.get(name) is not None for name in initial)
        kept = state["step"] = from_numpy(np.array(float(begun if kept is None else kept)))
    return kept.array


def _fits(companion: Tensor | None, weights: Array, shape: tuple[int, ...]) -> TypeGuard[Tensor]:
    array: Any = getattr(companion, "array", None)
    return type(array) is type(weights) and array.shape == shape and array.dtype == weights.dtype


def _fitted(companion: Tensor, what: str, shape: tuple[int, ...], weights: Array) -> Tensor:
    """A gradient or a piece of state follows a parameter that was moved or converted."""
    if companion.shape != shape:
        raise ValueError(f"step: got a {what} of shape {companion.shape}, expected {shape}")
    return companion.detach().to(device_of(weights), weights.dtype)
