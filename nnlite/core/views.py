"""A view remembers its base, and the ops that lead there.

An edit in place gives the base a new node. A view notices when it is next used, and takes a new
node of its own by following the same ops again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core.device import Array
from nnlite.core.grad_mode import enable_grad
from nnlite.core.op import Op, Options
from nnlite.core.primitives import ALIAS, RESHAPE, SLICE
from nnlite.core.tensor_base import TensorBase

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: A view op, its options, and which of its results was taken, if it has several.
Step: TypeAlias = tuple[Op, Options, int | None]
#: The steps before, and the last step. Linking them lets a view of a view be made at no cost.
Trail: TypeAlias = "tuple[Trail | None, Step]"


class View:
    __slots__ = ("_base", "seen", "trail")

    def __init__(self, base: Tensor, trail: Trail) -> None:
        self._base, self.trail = base, trail
        #: The base's node when the view's was made.
        self.seen = base._node

    @property
    def base(self) -> Tensor:
        # A base that was reshaped in place has become a view of its former self.
        return self._base if self._base._view is None else self._base._view.base

    @property
    def path(self) -> tuple[Step, ...]:
        steps = []
        trail: Trail | None = self.trail
        while trail is not None:
            trail, step = trail
            steps.append(step)
        return tuple(reversed(steps))

    def refresh(self, x: TensorBase) -> None:
        base = self.base
        if base._node is self.seen or base._node is None or base._memory is not x._memory:
            return
        with enable_grad():
            fresh = follow(base, self.path)
        self.seen = base._node
        retie(x, fresh)


def link(
    results: Sequence[Tensor], source: Tensor, op: Op, options: Options, several: bool
) -> None:
    """Make the results of a view op views of `source`."""
    memory, base, before = source._memory, source, None
    memory.shared = True
    if source._view is not None and (base := base_of(source)) is not source:
        before = source._view.trail
    for i, y in enumerate(results):
        y._memory, y._view = memory, View(base, (before, (op, options, i if several else None)))
    if op is RESHAPE and not source.array.flags.c_contiguous:
        (y,) = results
        if not np.may_share_memory(y.array, source.array):
            memory.mirror(y.array, source.array)


def rows(source: Tensor) -> Iterator[Tensor]:
    """The views along the first axis, off the tape, each made only when it is asked for."""
    whole = source._alias()
    link([whole], source, ALIAS, {}, several=False)
    view: Any = whole._view
    for i in range(len(whole.array)):
        row = whole._alias()
        row.array = whole.array[i, ...]
        row._view = View(view._base, (view.trail, (SLICE, {"index": (i, ...)}, None)))
        row._view.seen = view.seen  # An edit on the tape may have come since the first row.
        yield row


def base_of(x: Tensor) -> Tensor:
    """The tensor that x is a view of, or x itself. A base may have been given other memory."""
    if x._view is None or (base := x._view.base)._memory is not x._memory:
        return x
    return base


def path_to(x: Tensor) -> tuple[Step, ...]:
    return () if x._view is None or base_of(x) is x else x._view.path


def follow(x: Any, path: Sequence[Step]) -> Any:
    """The same view of another tensor or array."""
    for op, options, index in path:
        x = op(x, **options) if index is None else op(x, **options)[index]
    return x


def retie(x: TensorBase, like: Tensor) -> None:
    """Give x another tensor's place on the tape. A request to retain its gradient moves with it."""
    hooks: Any = x._node and x._node._hooks
    retained = hooks and hooks.release(x._result_index)
    x._tie(like._node, like._result_index)
    if retained and x._node:
        hooks.of(x._node).retained[x._result_index] = retained


def note_layout(results: Sequence[Tensor], inputs: Sequence[Any]) -> None:
    """Results that are not row-major, though all inputs seem to be, were put so by a kernel."""
    for x in inputs:
        if isinstance(x, TensorBase) and not x.array.flags.c_contiguous:
            layout = logical_layout(x)  # type: ignore[arg-type]
            sizes = zip(layout.shape, layout.strides, strict=True)
            strides = [abs(stride) for size, stride in sizes if size > 1 and stride]
            if strides != sorted(strides, reverse=True):
                return
    for y in results:
        y._memory.is_rearranged = True


def logical_layout(x: Tensor) -> Array:
    """An array with the strides that x would have if no kernel had run. Never read its values.

    Whether `reshape` and `contiguous` copy must not depend on kernels, which keep images
    channels-last in memory.
    """
    if not x._memory.is_rearranged:
        return x.array
    layout: Array = follow(np.empty(base_of(x).array.shape, bool), path_to(x))
    return layout


def mirror(copy: Tensor, source: Tensor) -> Tensor:
    """Make a row-major copy behave as a view of its source."""
    link([copy], source, ALIAS, {}, several=False)
    source._memory.mirror(copy.array, source.array)
    return copy
