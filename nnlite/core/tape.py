"""The tape: what each op leaves behind, and the walk back through it that finds gradients.

An op whose inputs need a gradient leaves a `Node`, which turns the gradient of the op's result
into gradients of its inputs. Nodes point at the nodes before them, never at their own results, so
dropping a result frees its whole graph at once.

A node is always younger than the nodes that feed it. Visiting them youngest first therefore reaches
each one only after everything that used its result, when its gradient is complete.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, TypeAlias

from nnlite.core.grad_mode import mode

if TYPE_CHECKING:
    from nnlite.core.dtypes import DType
    from nnlite.core.tensor import Tensor

#: Where a tensor came from: the nth result of a node, or (tensor, 0) for a leaf.
Origin: TypeAlias = "tuple[Node | Tensor, int]"
#: An input as its op saw it. The shape and dtype are the ones that its gradient must have.
Edge: TypeAlias = "tuple[Origin, tuple[int, ...], DType]"
Grads: TypeAlias = "Sequence[Tensor | None]"
#: backward(needs, *gradients of the results) gives one gradient, or None, for each input.
Backward: TypeAlias = "Callable[..., Grads]"
Hook: TypeAlias = "Callable[[Tensor], Tensor | None]"

_clock = itertools.count()


class Node:
    """One op on the tape. Making it ties `results` to `inputs`.

    `saved` lists the tensors whose values `backward` reads. `fresh` promises that `backward`
    returns memory which nothing else refers to, so a leaf may keep it without a copy.
    """

    _hooks: dict[object, tuple[int, Hook]] | None = None

    def __init__(
        self,
        name: str,
        results: Sequence[Tensor],
        inputs: Iterable[Tensor | None],
        backward: Backward,
        saved: Iterable[Tensor | None] = (),
        fresh: bool = False,
    ) -> None:
        self.name = name
        self.born = next(_clock)
        self.result_count = len(results)
        self.edges = [_edge(x) if x is not None and x._requires_grad else None for x in inputs]
        self.backward: Backward | None = backward
        self.saved = [(x, x.array, x._version[0]) for x in saved if x is not None]
        self.fresh = fresh
        for index, result in enumerate(results):
            if result.array.dtype.kind == "f":
                result.grad_fn, result._result_index, result._requires_grad = self, index, True

    def run(self, needs: Sequence[bool], grads: Grads) -> Grads:
        """Turn the gradients of this op's results into those of its inputs."""
        if self.backward is None:
            raise RuntimeError(
                f"backward: an earlier backward pass freed what {self.name} had saved. Compute the "
                "result again, detach() what is carried over from an earlier step, or pass "
                "retain_graph=True the first time"
            )
        for tensor, array, version in self.saved:
            if tensor.array is not array or tensor._version[0] != version:
                raise RuntimeError(
                    f"backward: {self.name} needs a tensor of shape {array.shape} that was changed "
                    "in place after the forward pass. Call backward first, or change a clone()"
                )
        return self.backward(needs, *grads)

    def free(self) -> None:
        """Let go of the saved values. An op that saved none can run again, as in PyTorch."""
        if self.saved:
            self.backward, self.saved = None, []

    def __repr__(self) -> str:
        return f"<{self.name}>"


def origin(tensor: Tensor) -> Origin:
    return (tensor, 0) if tensor.grad_fn is None else (tensor.grad_fn, tensor._result_index)


def _edge(tensor: Tensor) -> Edge:
    return origin(tensor), tensor.array.shape, tensor.array.dtype


def walk(
    totals: dict[Origin, Tensor],
    wanted: Collection[Origin] | None,
    retain_graph: bool,
) -> Iterator[tuple[Node, Grads, Grads]]:
    """The backward pass. Yields each op with the gradients that came in and those that went out.

    `totals` starts with the gradients of the roots. It ends with those of the `wanted` origins,
    or of every leaf if `wanted` is None.
    """
    nodes = _oldest_first(totals)
    useful = None if wanted is None else _leading_to(wanted, nodes)
    for node in reversed(nodes):
        if node._hooks:
            _run_hooks(node, totals)
        incoming = []
        for index in range(node.result_count):
            keep = wanted is not None and (node, index) in wanted
            incoming.append(totals.get((node, index)) if keep else totals.pop((node, index), None))
        needs = [edge is not None and (useful is None or edge[0] in useful) for edge in node.edges]
        if not any(needs) or all(grad is None for grad in incoming):
            continue
        outgoing = node.run(needs, incoming)
        for edge, need, grad in zip(node.edges, needs, outgoing, strict=True):
            if need and edge is not None and grad is not None:
                _add_to_total(totals, edge, grad, node.name, node.fresh)
        if not retain_graph:
            node.free()
        yield node, incoming, outgoing
    for source, _ in list(totals):
        if source._hooks and not isinstance(source, Node):
            _run_hooks(source, totals)


def _oldest_first(roots: Iterable[Origin]) -> list[Node]:
    """Every node behind the roots. A loop, since a graph may be deeper than Python's stack."""
    found: set[Node] = set()
    stack = [source for source, _ in roots]
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in found:
            found.add(node)
            for edge in node.edges:
                if edge is not None:
                    stack.append(edge[0][0])
    return sorted(found, key=attrgetter("born"))


def _leading_to(wanted: Collection[Origin], nodes: list[Node]) -> set[Origin]:
    """The wanted origins and all that were computed from them. No other gradient matters."""
    useful = set(wanted)
    for node in nodes:
        if any(edge is not None and edge[0] in useful for edge in node.edges):
            useful.update((node, index) for index in range(node.result_count))
    return useful


def _add_to_total(
    totals: dict[Origin, Tensor], edge: Edge, grad: Tensor, op: str, fresh: bool
) -> None:
    """A tensor that was used several times gets the sum of the gradients from each use."""
    target, shape, dtype = edge
    if grad.array.shape != shape:
        grad = _unbroadcast(grad, shape, op)
    if grad.array.dtype != dtype:
        grad = grad.to(dtype)
    if target in totals:
        grad = totals[target] + grad
    elif not fresh and not isinstance(target[0], Node):
        # Users edit .grad in place, so a leaf's gradient must not share memory with another.
        grad = grad.clone() if grad.is_contiguous() else grad.contiguous()
    totals[target] = grad


def _unbroadcast(grad: Tensor, shape: tuple[int, ...], op: str) -> Tensor:
    """Broadcasting uses one element many times, so its gradient is the sum over those uses."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(grad.shape) if size != padded[axis]]
    if len(padded) != grad.ndim or any(padded[axis] != 1 for axis in axes):
        raise ValueError(
            f"{op}: got a gradient of shape {grad.shape} for an input of shape {shape}"
        )
    return (grad.sum(axes, keepdim=True) if axes else grad).reshape(shape)


def _run_hooks(source: Node | Tensor, totals: dict[Origin, Tensor]) -> None:
    for index, hook in list((source._hooks or {}).values()):
        grad = totals.get((source, index))
        if grad is not None and (replacement := hook(grad)) is not None:
            if replacement.shape != grad.shape:
                raise ValueError(f"hook: returned shape {replacement.shape}, expected {grad.shape}")
            totals[source, index] = replacement.to(grad.dtype).clone()


def seed(roots: Sequence[Tensor], grads: Grads) -> dict[Origin, Tensor]:
    """The totals that a backward pass starts from. A scalar's own gradient is 1."""
    if len(roots) != len(grads):
        raise ValueError(f"backward: got {len(grads)} gradients for {len(roots)} results")
    totals: dict[Origin, Tensor] = {}
    for root, grad in zip(roots, grads, strict=True):
        if not root._requires_grad:
            raise RuntimeError(
                "backward: this tensor is not on the tape. None of its inputs has "
                "requires_grad=True, or it was detached or computed under no_grad()"
            )
        if grad is None and root.array.size != 1:
            raise ValueError(
                f"backward: got a result of shape {root.shape}, expected a single number. "
                "Reduce it with sum() or mean(), or pass its gradient"
            )
        if grad is not None and grad.shape != root.shape:
            raise ValueError(
                f"backward: got a gradient of shape {grad.shape}, expected {root.shape}"
            )
        start = root._one() if grad is None else grad
        _add_to_total(totals, _edge(root), start, "backward", fresh=False)
    return totals


def gradients(
    roots: Sequence[Tensor],
    grads: Grads,
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Origin, Tensor]:
    """Run a whole backward pass, and return the gradient of each input, or of every leaf."""
    wanted = None if inputs is None else {origin(x) for x in inputs}
    retain_graph = create_graph if retain_graph is None else retain_graph
    # Derivatives are made of ops, so recording them is all that a second derivative takes.
    was_recording, mode.recording = mode.recording, create_graph
    try:
        totals = seed(roots, grads)
        for _ in walk(totals, wanted, retain_graph):
            pass
        return totals
    finally:
        mode.recording = was_recording


def backward(
    roots: Sequence[Tensor],
    grads: Grads,
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> None:
    """Add the gradient of the roots to the `.grad` of each input, or of every leaf."""
    totals = gradients(roots, grads, inputs, retain_graph, create_graph)
    if inputs is None:
        for (leaf, _), grad in totals.items():
            if not isinstance(leaf, Node):
                leaf._accumulate(grad)
    else:
        for x in inputs:
            if (total := totals.pop(origin(x), None)) is not None and not x.retains_grad:
                x._accumulate(total if x.is_leaf else total.clone())
