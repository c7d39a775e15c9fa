"""What each kind of step calls: what eager execution does, on arrays and with no tape.

Each function returns a sequence with one item for each of its step's results.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite.capturing.steps import Value
from nnlite.core import seam
from nnlite.core.device import Array
from nnlite.core.grad_mode import set_grad_enabled
from nnlite.core.nested import map_nested
from nnlite.core.op import Op
from nnlite.core.primitives import RESHAPE
from nnlite.core.tensor_base import wrap
from nnlite.optim import gathering, groups
from nnlite.optim.optimizer import Optimizer
from nnlite_kernels import cpu, settings


def forward(op: Op, needs: tuple[bool, ...], /, *arrays: Any, **options: Any) -> Sequence[Any]:
    """An op's results, and then its shortcut."""
    if op is RESHAPE and settings.enabled and type(arrays[0]) is np.ndarray:
        return cpu.reshaped(arrays[0], options["shape"]), None  # It may have to copy.
    found = seam.stand_in(op, arrays, needs, options)
    if not found and op.kind == "fused":  # Its definition runs on a small tape of its own.
        with set_grad_enabled(any(needs)):
            found = op.forward(arrays, needs, options)
    value, shortcut = found or (op.value(*arrays, **options), None)
    return (*value, shortcut) if type(value) is tuple else (value, shortcut)


def backward(
    op: Op,
    needs: Sequence[bool],
    names: Sequence[Any],
    had_shortcut: bool,
    shortcut: Any,
    /,
    *arrays: Any,
    **options: Any,
) -> Any:
    """The inputs' gradients. `arrays` has the results' gradients, and then the saves by `names`."""
    grads = list(arrays[: len(arrays) - len(names)])
    if shortcut:
        return shortcut(needs, *grads)
    known = options | dict(zip(names, arrays[len(grads) :], strict=True))
    if found := seam.stand_in_backward(op, needs, grads, known):
        found = [g if g is None else g.array for g in found]
    else:
        found = op.backward(needs, grads, known)
    # A kernel may decline other values. Later steps count on new arrays, as it gave.
    return [g if g is None else g.copy() for g in found] if had_shortcut else found


class Slot:
    """Where a tensor stands, among a call's arguments or a function's results."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and other.position == self.position


def filled(template: Any, tensors: Sequence[Any]) -> Any:
    if type(template) is Slot:
        return tensors[template.position]
    if type(template) in (tuple, list):
        return type(template)([filled(x, tensors) for x in template])
    return map_nested(lambda x: tensors[x.position] if type(x) is Slot else x, template)


def on_tensors(function: Callable[..., Any], args: Any, kwargs: Any, *arrays: Array) -> Any:
    """Call a function of tensors again, such as a draw or an edit."""
    tensors = list(map(wrap, arrays))
    result = function(*filled(args, tensors), **(kwargs and filled(kwargs, tensors)))
    return () if result is None else (result.array,)


def on_arrays(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Sequence[Any]:
    return (function(*args, **kwargs),)


def add_into(total: Array, term: Array) -> Sequence[Any]:
    total += term
    return ()


def copied(array: Array) -> Sequence[Array]:
    return (array.copy(order="K"),)


def laid_out(array: Array, like: Value) -> Array:
    """The array, with its axes in memory in the order that they had in the recording."""
    if array.strides == like.strides:
        return array
    order = sorted(range(array.ndim), key=lambda axis: -abs(like.strides[axis]))
    return array.transpose(order).copy(order="C").transpose(np.argsort(order).tolist())


class Update:
    """An optimizer's step. It reads the group's options, such as the learning rate, every time."""

    def __init__(self, optimizer: Optimizer, params: list[Any], group: groups.Group) -> None:
        self.optimizer, self.params, self.group = optimizer, params, group
        fits = all((x.dtype, x.device) == (x._grad.dtype, x._grad.device) for x in params)
        options = groups.in_plain_numbers(group)
        self.prepared = gathering.prepared(optimizer, params, options) if fits else None

    def __call__(self, *grads: Array) -> Sequence[Any]:
        group = groups.in_plain_numbers(self.group)
        if not (self.prepared and self.prepared(list(grads), group)):
            before = [param._grad for param in self.params]
            try:
                for param, grad in zip(self.params, grads, strict=True):
                    param._grad = wrap(grad)
                self.optimizer._step_group(self.params, group)
            finally:
                for param, kept in zip(self.params, before, strict=True):
                    param._grad = kept
        return ()

    def __eq__(self, other: object) -> bool:
        alike = isinstance(other, Update) and other.group is self.group
        return alike and list(map(id, vars(other)["params"])) == list(map(id, self.params))
