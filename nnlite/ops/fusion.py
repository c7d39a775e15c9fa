"""A fused op states no derivative. Its value is a definition in other ops, and they bring theirs.

It leaves a single node, so that a kernel can stand in for all of it. The definition takes tensors
(or None) by position and options by keyword. It may be run again, so it has no side effects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

from nnlite.core import seam, tape
from nnlite.core.grad_mode import enable_grad, mode, set_grad_enabled
from nnlite.core.numerics import Function
from nnlite.core.op import Formula, Op, Options
from nnlite.core.primitives import ALIAS
from nnlite.core.tensor_base import wrap


class Fused(Op):
    def __init__(self, name: str, definition: Formula, saves_result: bool) -> None:
        super().__init__(name, definition, kind="fused")
        self.is_differentiable, self.saves_result = True, saves_result

    def forward(self, arrays: Sequence[Any], needs: Sequence[Any], options: Options) -> Any:
        """Run the definition on a small tape of its own. Walking that tape is the shortcut."""
        inputs: list[Any] = [x if x is None else wrap(x) for x in arrays]
        for x, need in zip(inputs, needs, strict=True):
            if need:
                x._requires_grad = True
        with set_grad_enabled(any(needs)):
            value = self.value(*inputs, **options)
        results = value if type(value) is tuple else (value,)

        def shortcut(needs: Sequence[bool], *grads: Any) -> list[Any]:
            found = _gradients(results, [wrap(g) for g in grads], inputs, needs)
            return [None if g is None else g.array for g in found]

        # A result has memory of its own, even if the definition hands back a view of an input.
        given = [x._memory for x in inputs if x is not None]
        values = [y.array.copy() if y._memory in given else y.array for y in results]
        return tuple(values) if type(value) is tuple else values[0], shortcut

    def save(self, needs: Sequence[Any], operands: Sequence[Any]) -> dict[Any, Any]:
        return dict(enumerate(operands[: len(needs)]))

    def backward(self, needs: Sequence[bool], grads: Sequence[Any], known: dict[Any, Any]) -> Any:
        """Run the definition again, this time on the inputs' own tape, and differentiate that."""
        del known["input_shape"]
        with enable_grad():
            # Aliases keep the inputs apart, even if one is passed twice or computed from another.
            saved = [known.pop(i) for i in range(len(needs))]
            inputs = [x if x is None else ALIAS(x) for x in saved]
            value = self.value(*inputs, **known)
        return _gradients(value if type(value) is tuple else (value,), grads, inputs, needs)


def _gradients(
    results: Sequence[Any], grads: Sequence[Any], inputs: Sequence[Any], needs: Sequence[bool]
) -> list[Any]:
    seeds = [(y._edge(), g) for y, g in zip(results, grads, strict=True) if y.requires_grad]
    sources = [x._edge()[0] if need else None for x, need in zip(inputs, needs, strict=True)]
    wanted = {source for source in sources if source is not None}
    totals = tape.walk(seeds, wanted, retain_graph=True, create_graph=mode.recording)
    return [totals[source][0] if source in totals else None for source in sources]


@overload
def fused(definition: Function, /) -> Function: ...
@overload
def fused(name: str, /, saves_result: bool = False) -> Callable[[Function], Function]: ...
def fused(name: Any, /, saves_result: bool = False) -> Any:
    """A definition as an op. Kernels find it by `name`, and may read a result that it saves.

    A bare `@fused` saves the result, and names the op after the function.
    """
    if callable(name):
        return Fused(seam.free_name(name), name, saves_result=True)
    return lambda definition: Fused(name, definition, saves_result)
