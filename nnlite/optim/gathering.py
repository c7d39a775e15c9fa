"""Gathering a group's arrays, so that all its parameters are stepped in one call.

That call is a kernel's. Parameters too small for one are joined end to end and go through `update`
as one array if the rule is long, since NumPy's time on them is all overhead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nnlite.core import seam
from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.optim import states
from nnlite.optim.groups import Group
from nnlite_kernels import settings

if TYPE_CHECKING:
    from nnlite.optim.optimizer import Optimizer

Update = TypeVar("Update", bound=Callable[..., None])

#: Beyond this many weights, the copies cost more than the calls that they save.
_MOST_JOINED = 4096
_kernels: dict[Callable[..., None], str] = {}


def elementwise(kernel: str = "") -> Callable[[Update], Update]:
    """Mark an `update` that treats each weight alone, and name any kernel that may stand in."""

    def marked(update: Update) -> Update:
        _kernels[update] = kernel
        return update

    return marked


def left_by_kernels(optimizer: Optimizer, params: list[Tensor], group: Group) -> list[Tensor]:
    """Step as many of the parameters together as can be, and return the others."""
    if not settings.enabled:
        return params
    kernel, left = _kernels.get(type(optimizer).update), []
    while params:
        first = params[0].array
        if kernel is not None and first.itemsize >= 4:
            params = _step_alike(optimizer, kernel, params, group)
        else:
            kind = type(first), first.dtype
            if not seam.updates_are_held(first):
                left += [p for p in params if (type(p.array), p.array.dtype) == kind]
            params = [p for p in params if (type(p.array), p.array.dtype) != kind]
    return left


def _step_alike(optimizer: Optimizer, kernel: str, params: list[Any], group: Group) -> list[Tensor]:
    """Step the parameters that have the first one's device and dtype, and return the others.

    This runs for every parameter at every step. So it lists the arrays that fit as they are, and
    turns to `states` only for one that is missing or does not fit.
    """
    kind, dtype = type(params[0].array), params[0].array.dtype
    initial, state_of = optimizer.initial_state(group), optimizer.state
    others, weights, grads, counts, steps = [], [], [], [], []
    slots: dict[str, list[Array]] = {name: [] for name in initial} if initial else {}
    columns, counted = slots.items(), initial or optimizer._counts_without_state
    for param in params:
        array, grad = param.array, param._grad.array
        if (array.dtype is not dtype and array.dtype != dtype) or type(array) is not kind:
            others.append(param)
            continue
        shape = array.shape
        if grad.shape != shape or grad.dtype is not dtype or type(grad) is not kind:
            grad = states.gradient(param, array)
        weights.append(array)
        grads.append(grad)
        if not counted:
            continue
        state = state_of[param]
        try:
            count = state["step"].array
        except (KeyError, AttributeError):
            count = states.count(optimizer, param, initial)
        counts.append(count)
        steps.append(count.item() + 1)
        for name, column in columns:
            try:
                piece = state[name].array
            except (KeyError, AttributeError):
                piece = None
            if type(piece) is not kind or piece.shape != shape or piece.dtype is not dtype:
                piece = states.arrays(optimizer, param, array, initial)[name]
            column.append(piece)
    steps = steps or [1] * len(weights)
    if not seam.run_update(kernel, weights, grads, slots, steps, group):
        _update(optimizer, weights, grads, slots, steps, group)
    for i, count in enumerate(counts):
        count[()] = steps[i]
    return others


def prepared(
    optimizer: Optimizer, params: list[Tensor], group: Group
) -> Callable[[list[Array], Group], bool] | None:
    """A step that takes gradients, for as long as the parameters and their state keep their arrays.

    It gathers once, and returns False, with nothing done, if the options now need other state.
    """
    kernel, initial = _kernels.get(type(optimizer).update), optimizer.initial_state(group)
    weights = [param.array for param in params]
    alike = len({(type(x), x.dtype) for x in weights}) == 1 and weights[0].itemsize >= 4
    if kernel is None or not (alike and settings.enabled):
        return None
    counted = params if initial or optimizer._counts_without_state else []
    counts = [states.count(optimizer, param, initial) for param in counted]
    pieces = [states.arrays(optimizer, param, param.array, initial) for param in counted]
    slots = {name: [each[name] for each in pieces] for name in initial}

    def step(grads: list[Array], group: Group) -> bool:
        if optimizer.initial_state(group) != initial:
            return False
        steps = [count.item() + 1 for count in counts] or [1] * len(weights)
        if not seam.run_update(kernel, weights, grads, slots, steps, group):
            _update(optimizer, weights, grads, slots, steps, group)
        for i, count in enumerate(counts):
            count[()] = steps[i]
        return True

    return step


@np.errstate(all="ignore")
def _update(
    optimizer: Optimizer,
    weights: list[Array],
    grads: list[Array],
    slots: dict[str, list[Array]],
    steps: list[int],
    group: Group,
) -> None:
    if not (len(slots) > 1 and _can_join(weights, steps)):
        for i, step in enumerate(steps):
            state = {name: slots[name][i] for name in slots} if slots else {}
            optimizer.update(weights[i], grads[i], state, step, group)
        return
    joined = np.concatenate(weights, axis=None)
    state = {name: np.concatenate(arrays, axis=None) for name, arrays in slots.items()}
    optimizer.update(joined, np.concatenate(grads, axis=None), state, steps[0], group)
    for arrays, whole in zip((weights, *slots.values()), (joined, *state.values()), strict=True):
        end = 0
        for array in arrays:
            start, end = end, end + array.size
            array[...] = whole[start:end].reshape(array.shape)


def _can_join(weights: list[Array], steps: list[int]) -> bool:
    """They are several, small, on the host and at one step, and each has memory of its own."""
    return (
        len(weights) > 2
        and type(weights[0]) is np.ndarray
        and steps.count(steps[0]) == len(steps)
        and sum([array.size for array in weights]) <= _MOST_JOINED
        and len({id(array) for array in weights if array.base is None}) == len(weights)
    )
