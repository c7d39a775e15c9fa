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
from nnlite.core.memory import clock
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
    arrays, edges = [], []
    for x in inputs:
        is_tensor = isinstance(x, TensorBase)
        arrays.append(x.array if is_tensor else x)
        edges.append(x._edge() if is_tensor and recording else None)

    # A kernel may stand in for the op. It changes nothing but the rounding and the speed.
    value, shortcut = seam.stand_in(op, arrays, edges, options) or op.forward(
        arrays, edges, options
    )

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
        self.op, self.edges, self.options = op, edges, options
        self.born = next(clock)
        self.result_count = len(results)
        # Aliases stand for the results, so that they and this node do not keep each other alive.
        self.results = [y._alias() for y in results] if op.saves_result or len(results) > 1 else []
        self.saved: dict[Any, Any] | None = op.save(edges, (*inputs, *self.results))
        self.shortcut = shortcut and seam.Shortcut(shortcut, op, inputs, results)
        for i, y in enumerate(results):
            if y.array.dtype.kind == "f":
                y._tie(self, i)

    @effect("backward")
    def backward(self, needs: Sequence[bool], grads: Sequence[Any], retain: bool) -> Sequence[Any]:
        """Turn the gradients of the op's results into those of its inputs."""
        saved = self._checked()
        if self.result_count > 1:  # A result that nothing used has a gradient of zero.
            pairs = zip(grads, self.results, strict=True)
            grads = [y.new_zeros(y.shape) if g is None else g for g, y in pairs]
        unwatched = not mode.recording and mode.interceptor is None
        if unwatched and self.shortcut is None and self.op.kind != "fused":
            found = self._on_arrays(needs, grads, saved)
        elif unwatched and self.shortcut and self.shortcut.holds_since(self.born):
            found = self.shortcut(needs, grads)
        else:
            found = self._on_tensors(needs, grads, saved)
        if not retain:  # Saved tensors are most of a network's memory.
            self.shortcut = None
            if saved:
                self.saved, self.results = None, []
        return found

    def _checked(self) -> dict[Any, Any]:
        """What was saved. If it has changed since, the gradient would be silently wrong."""
        if self.saved is None:
            raise RuntimeError(
                f"backward: an earlier backward pass freed what {self.op.name} had saved. Compute "
                "the result again, detach() what is carried over from an earlier step, or pass "
                "retain_graph=True the first time"
            )
        for x in self.saved.values():
            if isinstance(x, TensorBase):
                time, editor = max(x._memory.last_edit, x._last_swap)
                if time > self.born:
                    raise RuntimeError(
                        f"backward: {self.op.name} needs a tensor of shape {x.array.shape} that "
                        f"was changed in place by {editor} after the forward pass. Call backward "
                        "first, or change a clone()"
                    )
        return self.saved

    def _known(self, saved: dict[Any, Any]) -> dict[Any, Any]:
        first = self.edges[0]
        return {"input_shape": first and first[2], **self.options, **saved}

    def _on_arrays(self, needs: Sequence[bool], grads: Sequence[Any], saved: Options) -> list[Any]:
        """The derivatives, simply computed."""
        known = self._known(saved)
        for name, x in saved.items():
            if isinstance(x, TensorBase):
                known[name] = x.array
        given = [g.array for g in grads]
        found = without_warnings().run(self.op.backward, needs, given, known)
        # A derivative may hand back g itself, or a view of it.
        return [g if g is None else wrap(g, g is given[0] or g.base is not None) for g in found]

    def _on_tensors(self, needs: Sequence[bool], grads: Sequence[Any], saved: Options) -> Any:
        """The derivatives as ops of their own, which go through `apply` in turn."""
        known = self._known(saved)
        for name, x in saved.items():
            for i, y in enumerate(self.results):
                if x is y:  # A second derivative goes through a saved result, too.
                    known[name] = y._alias()
                    known[name]._tie(self, i)
        for g in grads:
            g._memory.shared = True
        return self.op.backward(needs, grads, known)

    def __repr__(self) -> str:
        return f"<{self.op.name}>"
