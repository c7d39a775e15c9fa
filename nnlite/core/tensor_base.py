"""The tensor: an array, whether it needs a gradient, and the node of the op that made it.

`Tensor` adds methods to this class, and nothing that the tape needs. `x * y` checks its operands
and calls `apply(MUL, x, y)`, and `x.backward()` calls `tape.backward([x], [None])`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.core.memory import Memory

if TYPE_CHECKING:
    from nnlite.core.apply import Node
    from nnlite.core.tensor import Tensor
    from nnlite.core.views import View

#: Where a tensor's gradient goes: to the node that made it or, for a leaf, to the tensor itself.
#: Then which of the node's results it was, and the shape and dtype that the gradient must have.
Edge: TypeAlias = tuple[Any, int, tuple[int, ...], DType]


class TensorBase:
    #: The class of every result: `Tensor`.
    result_class: ClassVar[type[Tensor]]

    #: The values, as a NumPy or CuPy array. To share them, use `numpy()`: an edit may swap this.
    array: Array
    #: When the values were last edited, and whether they are shared. Views have the same one.
    _memory: Memory
    #: The time when `array` was last swapped for another, and the name of the op that did it.
    _last_swap = (0, "")
    _requires_grad = False
    _grad: Tensor | None = None
    _node: Node | None = None
    _result_index = 0
    #: What this tensor is a view of, if anything.
    _view: View | None = None
    #: A user's functions, to be called with a leaf's gradient.
    _hooks: Any = None

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor, or None."""
        if self._view is not None:
            self._view.refresh(self)  # An edit in place gives a tensor and its views new nodes.
        return self._node

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. Only leaves receive a `.grad`."""
        return self.grad_fn is None

    def _edge(self) -> Edge | None:
        """The way back to this tensor, or None if it needs no gradient."""
        if self._view is not None:
            self._view.refresh(self)
        if not self._requires_grad:
            return None
        return self._node or self, self._result_index, self.array.shape, self.array.dtype

    def _tie(self, node: Node | None, result_index: int) -> None:
        """Make this tensor a result of `node`."""
        self._node, self._result_index = node, result_index
        self._requires_grad = node is not None

    def _alias(self) -> Tensor:
        """Another tensor over the same memory, off the tape."""
        alias = object.__new__(TensorBase.result_class)
        alias.array, alias._memory = self.array, self._memory
        return alias


def wrap(array: Any, shared: bool = True) -> Tensor:
    """A tensor over `array`, off the tape. It is `shared` if something else can see the array."""
    x = object.__new__(TensorBase.result_class)
    # NumPy gives a scalar where a tensor needs an array with no axes.
    x.array = np.asarray(array) if isinstance(array, np.generic) else array
    x._memory = memory = Memory()
    memory.shared = shared
    return x
