"""The backward pass, one op at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from nnlite.core import tape
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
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
def backward_steps(loss: Tensor, gradient: TensorLike | None = None) -> Iterator[Step]:
    """`loss.backward(retain_graph=True)` in slow motion. `.grad` is filled after the last step."""
    loss = read("backward_steps", loss)
    start = None if gradient is None else colocated("backward_steps", loss, gradient)[1]
    walk = tape.BackwardPass([loss], [start], retain_graph=True)
    for node, incoming, outgoing in walk.steps():
        sent = [
            None
            if grad is None
            else tape.unbroadcast(grad, edge[2], node.name).to(edge[3], copy=True)
            for edge, grad in zip(node.edges, outgoing, strict=True)
            if edge is not None
        ]
        yield Step(
            node.name, tuple(None if g is None else g.clone() for g in incoming), tuple(sent)
        )
    walk.fill_leaves()
