"""The forward pass: every op on tensors goes through `apply`, and leaves a node on the tape.

A node points at the nodes before it, and never at its own results. So dropping a result frees its
whole graph at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from nnlite.core import edits, seam, views
from nnlite.core.device import zeros_to_read
from nnlite.core.grad_mode import mode
from nnlite.core.interception import effect
from nnlite.core.memory import clock, latest_edit
from nnlite.core.numerics import without_warnings
from nnlite.core.op import Op, Options
from nnlite.core.tensor_base import Edge, TensorBase, wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def apply(op: Op, /, *inputs: Any, **options: Any) -> Tensor:
    """Compute an op on tensors and numbers, and record it if an input needs a gradient.

    If the op's value is a tuple of arrays, the result is a tuple of tensors.
    """
    if mode.interceptor is not None:  # A tool, such as the profiler, has asked to see every op.
        return cast("Tensor", mode.interceptor.offer(op, inputs, options))

    recording = op.is_differentiable and mode.recording
    arrays: list[Any] = []
    edges: list[Edge | None] = []
    for x in inputs:
        if isinstance(x, TensorBase):
            arrays.append(x.array)
            edges.append(x._edge() if recording else None)
        else:
            arrays.append(x)
            edges.append(None)

    # A kernel may stand in for the op. It changes nothing but the rounding and the speed.
    # An input needs a gradient if it has an edge, so the edges serve as `needs`.
    found = seam.stand_in(op, arrays, edges, options)
    value, shortcut = found or op.forward(arrays, edges, options)

    several = type(value) is tuple
    results = [wrap(y, shared=False) for y in value] if several else [wrap(value, shared=False)]
    if op.kind == "view":
        views.link(results, inputs[0], op, options, several)
    elif results and not results[0].array.flags.c_contiguous:
        views.note_layout(results, inputs)
    if any(edges):
        Node(op, inputs, edges, options, results, shortcut)
    return tuple(results) if several else results[0]  # type: ignore[return-value]


class Node:
    """One op on the tape. Making it ties `results` to `inputs`."""

    #: A user's functions, to be called with the gradients of the results.
    _hooks: Any = None

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Any],
        edges: Sequence[Edge | None],
        options: Options,
        results: Sequence[Tensor],
        shortcut: Any = None,
    ) -> None:
        self.op, self.edges, self.options, self.shortcut = op, edges, options, shortcut
        # The clock ticks for each node and each edit in place, and so puts them in order.
        self.born, self.edit_before = next(clock), latest_edit.time
        self.result_count = len(results)
        # Aliases stand for the results, so that they and this node do not keep each other alive.
        kept = op.saves_result or self.result_count > 1
        self.results = list(map(TensorBase._alias, results)) if kept else []
        operands = (*inputs, *self.results)
        self.saved: dict[Any, Any] | None = op.save(edges, operands)
        #: A shortcut may read any operand, saved or not.
        self.watched = shortcut and [x._memory for x in operands if isinstance(x, TensorBase)]
        for i, y in enumerate(results):
            if y.array.dtype.kind in "fV":
                y._tie(self, i)

    @effect("backward")
    def backward(self, needs: Sequence[bool], grads: Sequence[Any], retain: bool) -> Any:
        """Turn the gradients of the op's results into those of its inputs."""
        if self.saved is None:
            raise RuntimeError(
                f"backward: an earlier backward pass freed what {self.op.name} had saved. Compute "
                "the result again, detach() what is carried over from an earlier step, or pass "
                "retain_graph=True the first time"
            )
        if latest_edit.time != self.edit_before:  # A changed value would give a wrong gradient.
            edits.check(self, self.saved)
        if self.result_count > 1:  # A result that nothing used has a gradient of zero.
            pairs = zip(grads, self.results, strict=True)
            grads = [wrap(zeros_to_read(y.array)) if g is None else g for g, y in pairs]
        # Arrays are enough, unless this pass is being recorded or watched.
        needs_tensors = mode.recording or mode.interceptor is not None
        if needs_tensors or (self.shortcut is None and self.op.kind == "fused"):
            found = self._on_tensors(needs, grads, self._known(self.saved))
        else:
            found = self._on_arrays(needs, [g.array for g in grads], self.saved)
        if not retain:  # Saved tensors are most of a network's memory.
            self.shortcut = None
            if self.saved:
                self.saved, self.results = None, []
        return found

    def _known(self, saved: dict[Any, Any]) -> dict[Any, Any]:
        """All that a derivative may ask for, by name."""
        _, _, shape, _ = self.edges[0] or (None,) * 4
        return {"input_shape": shape, **self.options, **saved}

    def _on_arrays(self, needs: Sequence[bool], grads: list[Any], saved: dict[Any, Any]) -> Any:
        """The gradients, simply computed."""
        if self.shortcut:
            return [g if g is None else wrap(g, shared=False) for g in self.shortcut(needs, *grads)]
        known = self._known(saved)
        for name, x in saved.items():
            if isinstance(x, TensorBase):
                known[name] = x.array
        if found := seam.stand_in_backward(self.op, needs, grads, known):
            return found
        found = without_warnings().run(self.op.backward, needs, grads, known)
        # A derivative may hand back g itself, or a view of it. Such memory is shared.
        return [g if g is None else wrap(g, g is grads[0] or g.base is not None) for g in found]

    def _on_tensors(self, needs: Sequence[bool], grads: Sequence[Any], known: Options) -> Any:
        """The derivatives as ops of their own, which go through `apply` in turn."""
        for name, x in known.items():
            for i, y in enumerate(self.results):
                if x is y:  # A second derivative goes through a saved result, too.
                    known[name] = y._alias()
                    known[name]._tie(self, i)
        for g in grads:
            g._memory.shared = True
        return seam.backward_on_tensors(self.op, needs, grads, known)

    def __repr__(self) -> str:
        return f"<{self.op.name}>"
