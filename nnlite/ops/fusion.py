"""A fused op: a definition in primitives, for which a kernel may stand in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nnlite.core import seam, tape
from nnlite.core.device import Array
from nnlite.core.grad_mode import Function, enable_grad, mode
from nnlite.ops.recording import record, wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def fused(definition: Function) -> Function:
    """Let the kernel of the same name stand in for `definition`, as one node on the tape.

    The definition takes tensors (or None) by position and options by keyword, all checked by its
    caller. It must have no side effects, because it is replayed to find second derivatives.
    """
    name = definition.__name__.lstrip("_")

    @functools.wraps(definition)
    def op(*inputs: Tensor | None, **options: Any) -> Tensor | tuple[Tensor, ...]:
        arrays, needs_gradient = [], False
        for x in inputs:
            arrays.append(None if x is None else x.array)
            if x is not None and x._requires_grad:
                needs_gradient = True
        found = seam.run_op(name, arrays, options)
        if found is None:
            return _named(name, next(tape.clock), definition(*inputs, **options))
        value, kernel_backward = found
        several = type(value) is tuple
        results = tuple(map(wrap, value)) if several else (wrap(value),)
        if needs_gradient and mode.recording:
            outputs = []
            for y in results:  # Not the tensors themselves, which would make a cycle.
                outputs.append((y.array, y._version))

            def backward(needs: Sequence[bool], grads: tape.Grads) -> tape.Grads:
                arrays: list[Array] = []
                for grad in grads:
                    output, edits = outputs[len(arrays)]
                    # A kernel's backward is not on the tape, and may rely on an unedited result.
                    if mode.recording or edits[0]:
                        return _replay(definition, inputs, options, needs, grads)
                    arrays.append(np.zeros_like(output) if grad is None else grad.array)
                return [None if g is None else wrap(g) for g in kernel_backward(needs, *arrays)]

            tape.Node(name, results, inputs, backward, inputs, True)
        return results if several else results[0]

    return cast(Function, op)


def _named(
    name: str, began: int, value: Tensor | tuple[Tensor, ...]
) -> Tensor | tuple[Tensor, ...]:
    """Note which op a definition's primitives make up, for `nnlite.explain`."""
    for result in value if isinstance(value, tuple) else (value,):
        if result.grad_fn is not None and result.grad_fn.born > began:
            result.grad_fn.ends = (name, began)
    return value


def _replay(
    definition: Callable[..., Any],
    inputs: Sequence[Tensor | None],
    options: dict[str, Any],
    needs: Sequence[bool],
    grads: tape.Grads,
) -> tape.Grads:
    """Run a definition on the tape, and differentiate that."""
    with enable_grad():
        # Aliases keep the inputs apart, even if one is passed twice or computed from another.
        aliases = [
            None if x is None else record("alias", x.array, (x, lambda g: g), view_of=x)
            for x in inputs
        ]
        value = definition(*aliases, **options)
    results = value if isinstance(value, tuple) else (value,)
    used = [i for i, grad in enumerate(grads) if grad is not None and results[i].requires_grad]
    wanted = [x if need else None for x, need in zip(aliases, needs, strict=True)]
    done = tape.BackwardPass(
        [results[i] for i in used],
        [grads[i] for i in used],
        [x for x in wanted if x is not None],
        create_graph=mode.recording,
    ).finish()
    found = [None if x is None else done.gradient(x) for x in wanted]
    return [None if grad is None else grad.clone() for grad in found]
