"""Backward passes that stop at chosen tensors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from nnlite.core import tape
from nnlite.core.apply import Node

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
    seeds, wanted = list(map(tape.seed, roots, grads)), set(sources)
    useful = _leading_to(wanted, [edge[0] for edge, _ in seeds])
    totals = tape.walk(seeds, retain, create_graph, wanted, useful)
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


def nodes_behind(sources: Sequence[tape.Source], since: int = 0) -> list[Node]:
    """Every node that feeds the sources and was born no earlier than `since`, oldest first."""
    found: set[Node] = set()
    stack = list(sources)
    while stack:  # A loop, because a graph may be deeper than Python's stack.
        node = stack.pop()
        if isinstance(node, Node) and node.born >= since and node not in found:
            found.add(node)
            stack += [edge[0] for edge in node.edges if edge]
    return sorted(found, key=attrgetter("born"))


def _leading_to(wanted: Collection[tape.Source], roots: Sequence[tape.Source]) -> set[tape.Source]:
    """The wanted sources, and the nodes between them and the roots. No other gradient matters."""
    useful = set(wanted)
    oldest = min([source.born if isinstance(source, Node) else 0 for source in wanted])
    for node in nodes_behind(roots, oldest):
        for edge in node.edges:
            if edge and edge[0] in useful:
                useful.add(node)
    return useful
