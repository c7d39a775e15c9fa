"""The tape as a list of ops."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from nnlite.core import op as ops, tape
from nnlite.core.apply import Node
from nnlite.core.grad_mode import enable_grad
from nnlite.core.gradients import nodes_behind
from nnlite.core.interception import Interceptor
from nnlite.core.memory import clock
from nnlite.core.tensor import Tensor
from nnlite.ops.fusion import Fused

#: A leaf, or a node and which of its results.
Place: TypeAlias = tuple[Any, int]


@dataclass(eq=False)
class Op:
    """A node, with what it is joined to."""

    node: Node
    #: The ops and leaves that it read, each once.
    inputs: list[Op | Tensor] = field(default_factory=list)
    #: The shape of each result that was used.
    shapes: dict[Place, tuple[int, ...]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.node.op.name

    @property
    def leaves(self) -> list[Tensor]:
        return [x for x in self.inputs if isinstance(x, Tensor)]


class Graph:
    """What `root` was computed from. With `expand`, on a copy of the tape with no fused ops."""

    def __init__(self, root: Tensor, expand: bool = False) -> None:
        self._moved: dict[Place, Place] = {}
        for node in nodes_behind([root.grad_fn or root]) if expand else ():
            self._copy(node)
        self.root = self._on_copy(root)
        self.nodes = nodes_behind([self.root.grad_fn or root])
        op_of = {node: Op(node) for node in self.nodes}
        #: In the order that they ran.
        self.ops = list(op_of.values())
        if self.ops:
            self.ops[-1].shapes[self.place(root)] = root.array.shape
        for op in self.ops:
            for source, index, shape, _ in filter(None, op.node.edges):
                maker = op_of[source] if isinstance(source, Node) else source
                if not any(maker is x for x in op.inputs):
                    op.inputs.append(maker)
                if isinstance(maker, Op):
                    maker.shapes[source, index] = shape
        found = [leaf for op in self.ops for leaf in op.leaves] if self.ops else [root]
        self.leaves = list(dict.fromkeys(found))

    def place(self, x: Tensor) -> Place:
        place = (x.grad_fn or x, x._result_index)
        return self._moved.get(place, place)

    def _on_copy(self, x: Tensor) -> Tensor:
        if (x.grad_fn, x._result_index) not in self._moved:
            return x
        twin = x._alias()
        twin._tie(*self.place(x))
        return twin

    def _copy(self, node: Node) -> None:
        if isinstance(node.op, Fused) and node.saved and _can_run(node):
            inputs = [x if x is None else self._on_copy(x) for x in node.saved.values()]
            with enable_grad(), _Inliner():
                value = node.op(*inputs, **node.options)
            places = list(map(self.place, value if isinstance(value, tuple) else [value]))
        else:
            twin = copy.copy(node)
            twin.edges = [e and (*self._moved.get(e[:2], e[:2]), *e[2:]) for e in node.edges]
            twin.born = next(clock) if _can_run(node) else node.born
            places = [(twin, i) for i in range(node.result_count)]
        self._moved |= {(node, i): place for i, place in enumerate(places)}

    def gradients(self, keep_inner: bool = False) -> dict[Place, Tensor] | None:
        """The gradients of a backward pass that leaves no trace, or None if none can be run."""
        root = self.root
        if not (root.requires_grad and root.numel() == 1 and all(map(_can_run, self.nodes))):
            return None
        sources: list[tape.Source] = [*self.nodes, *self.leaves]
        with contextlib.ExitStack() as undo:
            for source in sources:  # Hooks may count, log or fill in `.grad`, so they are left out.
                if source._hooks:
                    undo.callback(setattr, source, "_hooks", source._hooks)
                    source._hooks = None
            wanted = set(sources) if keep_inner else ()
            totals = tape.walk([tape.seed(root, None)], retain_graph=True, wanted=wanted)
        return {
            (source, i): g
            for source, grads in totals.items()
            for i, g in enumerate(grads)
            if g is not None
        }


class _Inliner(Interceptor):
    """Runs each fused op as its definition, on the caller's own tape."""

    def intercept(self, op: ops.Op, inputs: Sequence[Any], options: ops.Options) -> Any:
        if isinstance(op, Fused):
            return self.look_inside(op, inputs, options)
        return op(*inputs, **options)


def _can_run(node: Node) -> bool:
    if node.saved is None:
        return False
    return all(x._version < node.born for x in node.saved.values() if isinstance(x, Tensor))
