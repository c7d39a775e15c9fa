"""Backward passes that stop at chosen tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnlite.core import tape

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def of(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor | None]:
    """The gradient of the roots with respect to each input, or None where it has no effect."""
    sources = [x.grad_fn or x for x in inputs]
    retain = create_graph if retain_graph is None else retain_graph
    totals = tape.walk(list(map(tape.seed, roots, grads)), set(sources), retain, create_graph)
    return [
        totals[at][inputs[i]._result_index] if at in totals else None
        for i, at in enumerate(sources)
    ]


def backward(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> None:
    """Add the gradient of the roots to the `.grad` of each input, or of every leaf."""
    if inputs is None:
        retain = create_graph if retain_graph is None else retain_graph
        return tape.backward(roots, grads, retain, create_graph)
    if not (inputs and all(x.requires_grad for x in inputs)):
        raise RuntimeError("backward: expected one or more inputs, each with requires_grad=True")
    inputs = list(dict.fromkeys(inputs))
    found = zip(inputs, of(roots, grads, inputs, retain_graph, create_graph), strict=True)
    return tape.accumulate([(x, g) for x, g in found if g is not None and not x.retains_grad])
