"""A fused op states no derivative. Its value is a definition in other ops, and they bring theirs.

It leaves a single node, so that a kernel can stand in for all of it. The definition takes tensors
(or None) by position and options by keyword. It may be run again, so it has no side effects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

from nnlite.core import gradients, seam, tape
from nnlite.core.grad_mode import enable_grad, mode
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
        value = self.value(*inputs, **options)
        results = value if type(value) is tuple else (value,)
        if not any(needs) and any(y.requires_grad for y in results):
            raise self._outsider()

        def shortcut(needs: Sequence[bool], *grads: Any) -> list[Any]:
            pairs = zip(results, grads, strict=True)
            seeds = [(y._edge(), wrap(g)) for y, g in pairs if y.requires_grad]
            totals = tape.walk(seeds, retain_graph=True)
            if totals.keys() - inputs:
                raise self._outsider()
            return [totals[x][0].array if x in totals else None for x in inputs]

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
            inputs: list[Any] = [x if x is None else ALIAS(x) for x in saved]
            value = self.value(*inputs, **known)
        results = value if type(value) is tuple else (value,)
        used = [i for i, y in enumerate(results) if y.requires_grad]
        roots, seeds = [results[i] for i in used], [grads[i] for i in used]
        wanted = [x for x, need in zip(inputs, needs, strict=True) if need]
        found = iter(gradients.of(roots, seeds, wanted, True, mode.recording))
        return [next(found) if need else None for need in needs]

    def _outsider(self) -> Exception:
        return RuntimeError(
            f"{self.name}: got a definition that reads a tensor which needs a gradient, expected "
            "every such tensor as a positional argument"
        )


@overload
def fused(definition: Function, /) -> Function: ...
@overload
def fused(name: str, /, saves_result: bool = True) -> Callable[[Function], Function]: ...
def fused(name: Any, /, saves_result: bool = True) -> Any:
    """A definition as an op. Kernels find it by `name`, and may read a result that it saves.

    A bare `@fused` names the op after the function.
    """
    if callable(name):
        return Fused(seam.free_name(name), name, saves_result)
    return lambda definition: Fused(name, definition, saves_result)
