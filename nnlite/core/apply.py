"""The forward pass: every op on tensors goes through `apply`, and leaves a node on the tape.

A node points at the nodes before it, and never at its own results. So dropping a result frees its
whole graph at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from nnlite.core import seam, views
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
    found = seam.stand_in(op, arrays, edges, options)
    value, shortcut = found or op.forward(arrays, edges, options)

    several = type(value) is tuple
    results = [wrap(y, False) for y in value] if several else [wrap(value, False)]
    if op.kind == "view":
        views.link(results, inputs[0], op, options, several)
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
            if y.array.dtype.kind == "f":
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
        if latest_edit.time != self.edit_before:
            self._check_for_edits(self.saved)
        if self.result_count > 1:  # A result that nothing used has a gradient of zero.
            pairs = zip(grads, self.results, strict=True)
            grads = [y.new_zeros(y.shape) if g is None else g for g, y in pairs]

        if mode.recording or mode.interceptor or (not self.shortcut and self.op.kind == "fused"):
            found = self._on_tensors(needs, grads, self._known(self.saved))
        else:
            found = self._on_arrays(needs, [g.array for g in grads], self.saved)

        if not retain:  # Saved tensors are most of a network's memory.
            self.shortcut = None
            if self.saved:
                self.saved, self.results = None, []
        return found

    def _check_for_edits(self, saved: dict[Any, Any]) -> None:
        """If what was saved has changed since, the gradient would be silently wrong."""
        for x in saved.values():
            if isinstance(x, TensorBase):
                time, editor = max(x._memory.last_edit, x._last_swap)
                if time > self.born:
                    raise RuntimeError(
                        f"backward: {self.op.name} needs a tensor of shape {x.array.shape} that "
                        f"was changed in place by {editor} after the forward pass. Call backward "
                        "first, or change a clone()"
                    )
        if self.shortcut and any(memory.last_edit[0] > self.born for memory in self.watched):
            self.shortcut = None

    def _known(self, saved: dict[Any, Any]) -> dict[Any, Any]:
        """All that a derivative may ask for, by name."""
        first = self.edges[0]
        return {"input_shape": first and first[2], **self.options, **saved}

    def _on_arrays(self, needs: Sequence[bool], grads: list[Any], saved: dict[Any, Any]) -> Any:
        """The gradients, simply computed."""
        if self.shortcut:
            return [g if g is None else wrap(g, False) for g in self.shortcut(needs, *grads)]
        known = self._known(saved)
        for name, x in saved.items():
            if isinstance(x, TensorBase):
                known[name] = x.array
        found = without_warnings().run(self.op.backward, needs, grads, known)
        # A derivative may hand back g itself, or a view of it.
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
        return self.op.backward(needs, grads, known)

    def __repr__(self) -> str:
        return f"<{self.op.name}>"
