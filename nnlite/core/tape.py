"""The backward pass: the walk back along the tape that finds gradients.

A node is always younger than the nodes that feed it. Visiting them youngest first therefore reaches
each one only after everything that used its result, when its gradient is complete.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, TypeAlias

from nnlite.core.apply import Node, apply
from nnlite.core.grad_mode import mode, no_grad
from nnlite.core.interception import effect
from nnlite.core.numerics import module_of
from nnlite.core.primitives import CAST, CONTIGUOUS, RESHAPE, SUM, Shape
from nnlite.core.seam import add_gradients
from nnlite.core.tensor_base import Edge, wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: Where a tensor came from: the node that made it or, for a leaf, the tensor itself.
Source: TypeAlias = "Node | Tensor"
#: For each source, the gradient that each of its results has received.
Totals: TypeAlias = dict[Any, list[Any]]

_accumulating = threading.RLock()


def backward(
    roots: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    """Add the gradient of the roots to the `.grad` of every leaf that they were computed from."""
    totals = walk(list(map(seed, roots, grads)), retain_graph, create_graph)
    accumulate([(leaf, grad) for leaf, (grad,) in totals.items() if leaf._requires_grad])


def seed(root: Tensor, grad: Tensor | None) -> tuple[Edge, Tensor]:
    """Where a backward pass starts. A single number's own gradient is 1."""
    if (edge := root._edge()) is None:
        raise RuntimeError(
            "backward: this tensor is not on the tape. None of its inputs has "
            "requires_grad=True, or it was detached or computed under no_grad()"
        )
    if grad is None and root.array.size != 1:
        raise ValueError(
            f"backward: got a result of shape {root.shape}, expected a single number. "
            "Reduce it with sum() or mean(), or pass its gradient"
        )
    if grad is None:
        one = module_of(root.array).empty(root.array.shape, root.array.dtype)
        one.fill(1)
        return edge, wrap(one)
    if grad.array.shape != root.array.shape:
        raise ValueError(f"backward: got a gradient of shape {grad.shape}, expected {root.shape}")
    grad._memory.shared = True
    return edge, grad


@no_grad()
def walk(
    seeds: Sequence[tuple[Edge, Tensor]],
    retain_graph: bool = False,
    create_graph: bool = False,
    wanted: Collection[Source] = (),
    useful: Collection[Source] | None = None,
) -> Totals:
    """The gradient of every leaf, from the seeds: results, each with its own gradient.

    The last two serve `autograd.grad`. It also keeps the gradients of `wanted` nodes, and goes only
    through the `useful` sources, which lead to what it was asked for.
    """
    totals: Totals = {}
    youngest_first: list[tuple[int, Node]] = []

    def send(edge: Any, grad: Tensor) -> None:
        """Pass a gradient back. A tensor that was used several times gets the sum over its uses."""
        source, index, shape, dtype = edge
        if grad.array.shape != shape:
            grad = unbroadcast(grad, shape)
        if grad.array.dtype != dtype:
            grad = CAST(grad, dtype=dtype)
        if source in totals:
            received = totals[source]
        elif isinstance(source, Node):
            received = totals[source] = [None] * source.result_count
            heappush(youngest_first, (-source.born, source))
        else:
            received = totals[source] = [None]
        received[index] = grad if received[index] is None else add_gradients(received[index], grad)

    mode.recording = create_graph  # Recording this pass too is what gives second derivatives.
    for edge, grad in seeds:
        if useful is None or edge[0] in useful:
            send(edge, grad)
    while youngest_first:
        _, node = heappop(youngest_first)
        incoming = totals[node] if node in wanted else totals.pop(node)
        if node._hooks:
            node._hooks.run(incoming)
        needs = list(map(bool, node.edges))
        if useful is not None:
            needs = [edge is not None and edge[0] in useful for edge in node.edges]
        if any(needs):
            outgoing = node.backward(needs, incoming, retain_graph)
            for i, found in enumerate(outgoing):
                if needs[i] and found is not None:
                    send(node.edges[i], found)
    for source, grads in totals.items():
        if source._hooks and not isinstance(source, Node):
            source._hooks.run(grads)
        for i, total in enumerate(grads):
            # Users edit gradients in place, so no two may share memory.
            if total is not None and total._memory.shared:
                grads[i] = CONTIGUOUS(total)
    return totals


def unbroadcast(grad: Tensor, shape: Shape) -> Tensor:
    """Broadcasting uses one element many times, so its gradient is the sum over those uses."""
    stretched = grad.array.shape
    padded = (1,) * (len(stretched) - len(shape)) + shape
    dims = tuple([dim for dim, size in enumerate(stretched) if size != padded[dim]])
    return apply(RESHAPE, apply(SUM, grad, dims=dims, keepdim=True), shape=shape)


@effect("accumulate")
def accumulate(gradients: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Add each gradient to its tensor's `.grad`. Other threads may be adding to the same."""
    with _accumulating:
        for x, grad in gradients:
            if x._grad is None:
                x._grad = grad
                grad._memory.shared = True
                grad._memory.note_edit("backward", grad.array)
            elif x._grad._requires_grad or grad._requires_grad:
                x._grad = x._grad + grad
            else:
                x._grad.array += grad.array
                x._grad._memory.note_edit("backward", x._grad.array)
