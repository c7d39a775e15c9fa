"""Gradients as values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from nnlite.core import gradients
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros_like
from nnlite.ops.joining import stack
from nnlite.ops.operands import TensorLike, colocated, is_tensor

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Seeds: TypeAlias = "TensorLike | Sequence[TensorLike | None] | None"


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """`Tensor.backward` from several results at once."""
    roots = _listed("backward", tensors)
    wanted = None if inputs is None else _listed("backward", inputs)
    gradients.backward(roots, _seeds(roots, grad_tensors), wanted, retain_graph, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the outputs with respect to each input. No `.grad` changes.

    With `create_graph` the gradients are on the tape themselves, and can be differentiated again.
    With `is_grads_batched`, the `grad_outputs` and the gradients have a first axis of cases.
    """
    if not only_inputs:
        raise ValueError(
            "grad: got only_inputs=False, expected True. Use backward to fill in .grad"
        )
    roots, wanted = _listed("grad", outputs), _listed("grad", inputs)
    for i, x in enumerate(wanted):
        if not x.requires_grad:
            raise RuntimeError(f"grad: input {i} does not have requires_grad=True")
    if is_grads_batched:
        options = True, create_graph, True, allow_unused, False, materialize_grads
        batches: list[Any] = _seeds(roots, grad_outputs)
        cases = [grad(roots, wanted, case, *options) for case in zip(*batches, strict=True)]
        return tuple(None if g[0] is None else stack(g) for g in zip(*cases, strict=True))
    found = gradients.of(roots, _seeds(roots, grad_outputs), wanted, retain_graph, create_graph)
    for i, x in enumerate(wanted):
        if found[i] is None and materialize_grads:
            found[i] = zeros_like(x, requires_grad=create_graph)
        elif found[i] is None and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {i}. "
                "Pass allow_unused=True to get None for it"
            )
    return tuple(found)


def _listed(op: str, tensors: Tensors) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not listed or not all(map(is_tensor, listed)):
        raise TypeError(
            f"{op}: got {[type(x).__name__ for x in listed]}, expected one or more tensors"
        )
    return listed


def _seeds(roots: list[Tensor], seeds: Seeds) -> list[Tensor | None]:
    if seeds is None:
        return [None] * len(roots)
    listed = seeds if isinstance(seeds, (tuple, list)) else [seeds]
    if len(listed) != len(roots):
        raise ValueError(f"backward: got {len(listed)} gradients, expected {len(roots)}")
    return [
        None if g is None else colocated("backward", roots[i], g)[1] for i, g in enumerate(listed)
    ]
