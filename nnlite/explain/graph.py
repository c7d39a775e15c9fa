"""The tape as a list of ops that a person would recognise."""

from __future__ import annotations

from dataclasses import dataclass, field

from nnlite.core import tape
from nnlite.core.tensor import Tensor


@dataclass(eq=False)
class Op:
    """One op as the user called it: a kernel's node, or all the nodes of a fused definition."""

    name: str
    #: The node that gave its result.
    node: tape.Node
    #: The ops and leaves that it read, each once.
    inputs: list[Op | Tensor] = field(default_factory=list)
    #: The shape of each result that was used, by its node and index.
    shapes: dict[tuple[tape.Node, int], tuple[int, ...]] = field(default_factory=dict)

    @property
    def leaves(self) -> list[Tensor]:
        return [x for x in self.inputs if isinstance(x, Tensor)]


class Graph:
    """What `root` was computed from. With `expand`, definitions stay as their primitives."""

    def __init__(self, root: Tensor, expand: bool = False) -> None:
        self.root, self.nodes = root, _youngest_first(root)
        self.op_of: dict[tape.Node, Op] = {}
        op, began = None, None
        for node in self.nodes:
            if op is None or began is None or node.born < began:
                name, began = (node.name, None) if expand or node.ends is None else node.ends
                op = Op(name, node)
            self.op_of[node] = op
        #: In the order that they ran.
        self.ops = list(dict.fromkeys(self.op_of.values()))[::-1]
        if root.grad_fn is not None:
            self.ops[-1].shapes[root.grad_fn, root._result_index] = root.shape
        for node in reversed(self.nodes):
            for source, index, shape, _ in filter(None, node.edges):
                self._connect(self.op_of[node], source, index, shape)
        found = [leaf for op in self.ops for leaf in op.leaves] if self.ops else [root]
        self.leaves = list(dict.fromkeys(found))

    def _connect(self, user: Op, source: tape.Source, index: int, shape: tuple[int, ...]) -> None:
        maker = self.op_of[source] if isinstance(source, tape.Node) else source
        if maker is not user and not any(maker is x for x in user.inputs):
            user.inputs.append(maker)
        if maker is not user and isinstance(source, tape.Node):
            self.op_of[source].shapes[source, index] = shape

    def gradients(self, keep_inner: bool = False) -> dict[tuple[tape.Source, int], Tensor] | None:
        """The gradients of a backward pass that leaves no trace, or None if none can be run."""
        if (
            not self.root.requires_grad
            or self.root.numel() != 1
            or not all(map(_can_run, self.nodes))
        ):
            return None
        silent = _SilentPass([self.root], [None], retain_graph=True)
        silent.wanted = set(self.nodes if keep_inner else ())
        totals = silent.finish().totals
        return {
            (source, i): g
            for source in totals
            for i, g in enumerate(totals[source])
            if g is not None
        }


class _SilentPass(tape.BackwardPass):
    def run_hooks(self, hooks: object, grads: object) -> None:
        """Hooks may count, log or fill in `.grad`, so they are left out."""


def _can_run(node: tape.Node) -> bool:
    unchanged = all(
        x.array is array and x._version[0] == version for x, array, version in node.saved
    )
    return node.backward is not None and unchanged


def _youngest_first(root: Tensor) -> list[tape.Node]:
    return sorted(tape.feeders([root]), key=lambda node: -node.born)
