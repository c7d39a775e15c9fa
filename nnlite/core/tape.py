"""The tape: what each op leaves behind, and the walk back through it that finds gradients.

An op whose inputs need a gradient leaves a `Node`, which turns the gradient of the op's result
into gradients of its inputs. Nodes point at the nodes before them, never at their own results, so
dropping a result frees its whole graph at once.

A node is always younger than the nodes that feed it. Visiting them youngest first therefore reaches
each one only after everything that used its result, when its gradient is complete.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, TypeAlias

from nnlite.core.grad_mode import mode

if TYPE_CHECKING:
    from nnlite.core.device import Array
    from nnlite.core.dtypes import DType
    from nnlite.core.tensor import Tensor

#: Where a tensor came from: the node that made it, or, for a leaf, the tensor itself.
Source: TypeAlias = "Node | Tensor"
#: An input as its op saw it: its source, which of that source's results it was, and the shape and
#: dtype that its gradient must have.
Edge: TypeAlias = "tuple[Source, int, tuple[int, ...], DType]"
Grads: TypeAlias = "Sequence[Tensor | None]"
#: From which inputs need a gradient, and the results' gradients, to the inputs' gradients.
Backward: TypeAlias = "Callable[[Sequence[bool], Sequence[Any]], Grads]"
Hook: TypeAlias = "Callable[[Tensor], Tensor | None]"

#: Gives each node its time of birth.
clock = itertools.count()


class Node:
    """One op on the tape. Making it ties `results` to `inputs`.

    `saved` lists the tensors whose values `backward` reads. `fresh` promises that `backward`
    returns memory which nothing else refers to, so a leaf may keep it without a copy.
    """

    #: If this node gave a fused definition its result: that op's name, and the time it began.
    ends: tuple[str, int] | None = None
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
        self.born = next(clock)
        self.backward: Backward | None = backward
        self.fresh = fresh
        self.edges: list[Edge | None] = []
        self.needs: list[bool] = []
        # Plain loops: this runs for every op, and a comprehension costs a call of its own.
        for x in inputs:
            edge = _edge(x)
            self.edges.append(edge)
            self.needs.append(edge is not None)
        self.saved: list[tuple[Tensor, Array, int]] = []
        for x in saved:
            if x is not None:
                self.saved.append((x, x.array, x._version[0]))
        self.result_count = 0
        for result in results:
            if result.array.dtype.kind == "f":
                result.grad_fn, result._requires_grad = self, True
                result._result_index = self.result_count
            self.result_count += 1

    def run(self, needs: Sequence[bool], grads: Grads, retain: bool) -> Grads:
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
        found = self.backward(needs, grads)
        if self.saved and not retain:  # An op that saved nothing can run again, as in PyTorch.
            self.backward, self.saved = None, []
        return found

    def __repr__(self) -> str:
        return f"<{self.name}>"


def _edge(x: Tensor | None) -> Edge | None:
    """The way back to an input, or None if it needs no gradient."""
    if x is None or not x._requires_grad:
        return None
    array, node = x.array, x.grad_fn
    if node is None:
        return x, 0, array.shape, array.dtype
    return node, x._result_index, array.shape, array.dtype


def source_of(x: Tensor) -> Source:
    return x if x.grad_fn is None else x.grad_fn


class BackwardPass:
    """One walk from `roots`, whose gradients are `grads`, to `inputs`, or else to every leaf."""

    def __init__(
        self,
        roots: Sequence[Tensor],
        grads: Grads,
        inputs: Sequence[Tensor] | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        self.roots, self.grads, self.create_graph = roots, grads, create_graph
        self.retain_graph = create_graph if retain_graph is None else retain_graph
        self.wanted = set() if inputs is None else set(map(source_of, inputs))
        self.useful = None if inputs is None else _leading_to(self.wanted, roots)
        #: The gradient that each result of each source has received so far.
        self.totals: dict[Source, list[Tensor | None]] = {}
        self.leaves: list[Tensor] = []
        self.youngest_first: list[tuple[int, Node]] = []

    def finish(self) -> BackwardPass:
        """Run all the steps."""
        # Derivatives are made of ops, so recording them is all that a second derivative takes.
        was_recording, mode.recording = mode.recording, self.create_graph
        try:
            for _ in self.steps():
                pass
        finally:
            mode.recording = was_recording
        return self

    def steps(self) -> Iterator[tuple[Node, Grads, Grads]]:
        """Yield each op, with the gradients that came in and those that went out."""
        totals, useful = self.totals, self.useful
        for root, grad in zip(self.roots, self.grads, strict=True):
            start, grad = _seed(root, grad)
            if useful is None or start[0] in useful:
                self._send(start, grad, None)
        while self.youngest_first:
            _, node = heappop(self.youngest_first)
            incoming = totals[node] if node in self.wanted else totals.pop(node)
            if node._hooks:
                self.run_hooks(node._hooks, incoming)
            needs = node.needs
            if useful is not None:
                needs = [edge is not None and edge[0] in useful for edge in node.edges]
                if not any(needs):
                    continue
            outgoing = node.run(needs, incoming, self.retain_graph)
            for i, edge in enumerate(node.edges):
                if edge is not None and needs[i] and (grad := outgoing[i]) is not None:
                    self._send(edge, grad, node)
            yield node, incoming, outgoing
        for leaf in self.leaves:
            if leaf._hooks:
                self.run_hooks(leaf._hooks, totals[leaf])
                # A hook may have kept the gradient, which later passes must not add to.
                totals[leaf] = [grad.clone() for grad in totals[leaf] if grad is not None]

    def _send(self, edge: Edge, grad: Tensor, sender: Node | None) -> None:
        """Pass a gradient back. A tensor that was used several times gets the sum over its uses."""
        source, index, shape, dtype = edge
        array = grad.array
        if array.shape != shape:
            grad = unbroadcast(grad, shape, sender.name if sender else "backward")
        if array.dtype is not dtype:
            grad = grad.to(dtype)
        if source in self.totals:
            totals = self.totals[source]
        elif isinstance(source, Node):
            totals = self.totals[source] = [None] * source.result_count
            heappush(self.youngest_first, (-source.born, source))
        else:
            totals = self.totals[source] = [None]
            self.leaves.append(source)
            # Users edit .grad in place, so a leaf's gradient must not share memory with another.
            if sender is None or not sender.fresh:
                grad = grad.clone() if grad.is_contiguous() else grad.contiguous()
        earlier = totals[index]
        totals[index] = grad if earlier is None else earlier + grad

    def run_hooks(self, hooks: dict[object, tuple[int, Hook]], grads: list[Tensor | None]) -> None:
        for index, hook in list(hooks.values()):
            if (grad := grads[index]) is not None and (replacement := hook(grad)) is not None:
                if replacement.shape != grad.shape:
                    raise ValueError(
                        f"hook: returned shape {replacement.shape}, expected {grad.shape}"
                    )
                grads[index] = replacement.to(grad.dtype).clone()

    def fill_leaves(self) -> None:
        """Add each leaf's gradient to its `.grad`, unless it has been frozen since."""
        for leaf in self.leaves:
            if leaf._requires_grad and (grad := self.totals[leaf][0]) is not None:
                leaf._accumulate(grad)

    def gradient(self, x: Tensor) -> Tensor | None:
        """The gradient that reached a leaf or one of the `inputs`."""
        totals = self.totals.get(x if x.grad_fn is None else x.grad_fn)
        return None if totals is None else totals[x._result_index]


def backward(
    roots: Sequence[Tensor],
    grads: Grads,
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> None:
    """Add the gradient of the roots to the `.grad` of each input, or of every leaf."""
    if inputs is not None and not (inputs and all(x._requires_grad for x in inputs)):
        raise RuntimeError("backward: expected one or more inputs, each with requires_grad=True")
    done = BackwardPass(roots, grads, inputs, retain_graph, create_graph).finish()
    done.fill_leaves()
    for x in set(inputs or ()):
        if not x.is_leaf and not x.retains_grad and (grad := done.gradient(x)) is not None:
            x._accumulate(grad.clone())


def _seed(root: Tensor, grad: Tensor | None) -> tuple[Edge, Tensor]:
    """Where a backward pass starts. A single number's own gradient is 1."""
    if (edge := _edge(root)) is None:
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
        raise ValueError(f"backward: got a gradient of shape {grad.shape}, expected {root.shape}")
    return edge, root._one() if grad is None else grad


def unbroadcast(grad: Tensor, shape: tuple[int, ...], op: str) -> Tensor:
    """Broadcasting uses one element many times, so its gradient is the sum over those uses."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(grad.shape) if size != padded[axis]]
    if len(padded) != grad.ndim or any(padded[axis] != 1 for axis in axes):
        raise ValueError(
            f"{op}: got a gradient of shape {grad.shape} for an input of shape {shape}"
        )
    return (grad.sum(axes, keepdim=True) if axes else grad).reshape(shape)


def feeders(roots: Sequence[Tensor]) -> dict[Node, list[Source]]:
    """Every node behind the roots, with the sources of its inputs."""
    found: dict[Node, list[Source]] = {}
    stack = list(map(source_of, roots))
    while stack:  # A loop, because a graph may be deeper than Python's stack.
        node = stack.pop()
        if isinstance(node, Node) and node not in found:
            found[node] = [edge[0] for edge in node.edges if edge is not None]
            stack += found[node]
    return found


def _leading_to(wanted: set[Source], roots: Sequence[Tensor]) -> set[Source]:
    """The wanted sources, and the nodes between them and the roots. No other gradient matters."""
    useful = set(wanted)
    for node, sources in sorted(feeders(roots).items(), key=lambda item: item[0].born):
        if not useful.isdisjoint(sources):
            useful.add(node)
    return useful
