"""The backward pass, one op at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nnlite.core import tape
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.explain.graph import Graph, Op
from nnlite.explain.text import Report, values
from nnlite.ops.operands import TensorLike, colocated, read


@dataclass(frozen=True, repr=False, eq=False)
class Step(Report):
    """One op's turn in the backward pass."""

    op: str
    #: The gradient of each of the op's results: the sum over everything that used it.
    incoming: tuple[Tensor | None, ...]
    #: What the op adds to the gradient of each input that needs one.
    outgoing: tuple[Tensor | None, ...]

    def __str__(self) -> str:
        came, went = (
            " and ".join("none" if g is None else values(g) for g in grads)
            for grads in (self.incoming, self.outgoing)
        )
        return f"{self.op}: in {came}, out {went}"


@no_grad()
def backward_steps(
    loss: Tensor, gradient: TensorLike | None = None, *, expand: bool = False
) -> Iterator[Step]:
    """`loss.backward(retain_graph=True)` in slow motion. `.grad` is filled after the last step.

    The ops are those that `draw` shows, and `expand` opens the same ones.
    """
    loss = read("backward_steps", loss)
    start = None if gradient is None else colocated("backward_steps", loss, gradient)[1]
    graph, walk = Graph(loss, expand), tape.BackwardPass([loss], [start], retain_graph=True)
    oldest = {graph.op_of[node]: node for node in graph.nodes}
    turns: list[_Turn] = []
    for node, incoming, outgoing in walk.steps():
        sent = [
            (edge, None if grad is None else _fitted(grad, edge, node.name))
            for edge, grad in zip(node.edges, outgoing, strict=True)
            if edge is not None
        ]
        turns.append(_Turn(node, incoming, sent))
        if node is oldest[op := graph.op_of[node]]:
            came, went = _as_one(op, turns)
            yield Step(op.name, tuple(None if g is None else g.clone() for g in came), tuple(went))
            turns = []
    walk.fill_leaves()


class _Turn(NamedTuple):
    node: tape.Node
    incoming: tape.Grads
    sent: list[tuple[tape.Edge, Tensor | None]]


def _fitted(grad: Tensor, edge: tape.Edge, op: str) -> Tensor:
    _, _, shape, dtype = edge
    return tape.unbroadcast(grad, shape, op).to(dtype, copy=True)


def _as_one(op: Op, turns: list[_Turn]) -> tuple[tape.Grads, tape.Grads]:
    """The gradients that enter and leave the nodes of one op."""
    if len(turns) == 1:
        return turns[0].incoming, [grad for _, grad in turns[0].sent]
    inner = {turn.node: turn.incoming for turn in turns}
    totals: dict[tuple[tape.Source, int], Tensor] = {}
    for turn in reversed(turns):
        for edge, grad in turn.sent:
            if edge[0] not in inner and grad is not None:
                totals[edge[:2]] = totals[edge[:2]] + grad if edge[:2] in totals else grad
    return [inner[node][i] for node, i in op.shapes if node in inner], list(totals.values())
