"""The backward pass, one op at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nnlite.core import tape
from nnlite.core.grad_mode import no_grad
from nnlite.core.interception import Interceptor
from nnlite.core.op import Op, Options
from nnlite.core.tensor import Tensor
from nnlite.explain.graph import Graph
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
    root = Graph(loss, expand).root
    with _Recorder() as recorder:
        totals = tape.walk([tape.seed(root, start)], retain_graph=True)
    yield from recorder.steps
    tape.accumulate([(leaf, grad) for leaf, (grad,) in totals.items() if leaf.requires_grad])


class _Recorder(Interceptor):
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        result = op(*inputs, **options)
        if op.name == "backward":
            node, _, incoming, _ = inputs
            came = [None if g is None else g.clone() for g in incoming]
            went = [
                None if g is None else tape.unbroadcast(g, edge[2]).to(edge[3], copy=True)
                for edge, g in zip(node.edges, result, strict=False)
                if edge is not None
            ]
            self.steps.append(Step(node.op.name, tuple(came), tuple(went)))
        return result
