"""What users attach to a gradient: hooks, and requests to keep it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from nnlite.core import tape

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Hook: TypeAlias = "Callable[[Tensor], Tensor | None]"


class GradientHooks:
    """Those of one node or leaf, each with the index of the result that it is for."""

    def __init__(self) -> None:
        self.hooks: dict[object, tuple[int, Hook]] = {}
        #: Weak, because a node must not keep its own result alive.
        self.retained: dict[int, weakref.ref[Tensor]] = {}

    @classmethod
    def of(cls, source: tape.Source) -> GradientHooks:
        hooks: GradientHooks = source._hooks or cls()
        source._hooks = hooks
        return hooks

    def release(self, index: int) -> weakref.ref[Tensor] | None:
        return self.retained.pop(index, None)

    def run(self, grads: list[Tensor | None]) -> None:
        """Let the hooks see or replace the gradients. What is retained is what they leave."""
        for index, hook in list(self.hooks.values()):
            if (grad := grads[index]) is None:
                continue
            grad = grad.clone() if grad._memory.shared else grad  # The hook may edit it.
            replacement = hook(grad)
            if replacement is not None and replacement.shape != grad.shape:
                raise ValueError(f"hook: returned shape {replacement.shape}, expected {grad.shape}")
            grads[index] = grad = grad if replacement is None else replacement.to(grad.dtype)
            grad._memory.shared = True  # It may have kept it, too.
        for index, reference in self.retained.items():
            if (x := reference()) is not None and (grad := grads[index]) is not None:
                tape.accumulate([(x, grad.clone())])
