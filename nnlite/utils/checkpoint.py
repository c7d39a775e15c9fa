"""Trading time for memory: run a part of the forward pass again when its backward is due.

The part's nodes stay on the tape, so gradients and hooks go where they always do. But each node
gives up what it saved, and later asks its twin from the second run for the derivative.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnlite.core import autocast
from nnlite.core.apply import Node
from nnlite.core.grad_mode import enable_grad, mode, no_grad
from nnlite.core.gradients import nodes_behind
from nnlite.core.memory import clock
from nnlite.core.nested import leaves
from nnlite.core.op import Op
from nnlite.core.random import default_generator
from nnlite.core.tensor import Tensor
from nnlite.random import fork_rng

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, with only its inputs kept for the backward pass.

    The second run always has the same dropout masks. The four options are hints.
    """
    if not mode.recording:
        return function(*args, **kwargs)
    inputs = leaves((args, kwargs), Tensor)
    segment = _Segment(functools.partial(function, *args, **kwargs), inputs)
    output, nodes = segment.run()
    segment.names = [node.op.name for node in nodes]
    ends = [edge[0] for node in nodes for edge in node.edges if edge]
    segment.watch(x for x in ends if isinstance(x, Tensor))
    for number, node in enumerate(nodes):
        node.op, node.saved = _Forgotten(node.op, number), {"segment": segment}
        node.options, node.shortcut = {}, None
        with no_grad():  # Only their shapes are needed, for gradients of zero.
            node.results = [y.new_zeros(()).expand(y.shape) for y in node.results]
    return output


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Run layers in turn, as so many segments. All but the last are checkpointed."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: got {segments} segments, expected 1 to {len(layers)}"
        )

    def through(part: Sequence[Callable[[Any], Any]], x: Any) -> Any:
        return functools.reduce(lambda x, layer: layer(x), part, x)

    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(through, layers[start : start + size], input)
    return through(layers[size * (segments - 1) :], input)


class _Segment:
    """A call that can be repeated exactly."""

    names: list[str]

    def __init__(self, call: Callable[[], Any], inputs: Sequence[Tensor]) -> None:
        self.call, self.random_state = call, default_generator.get_state()
        self.dtypes = autocast.current()
        self.versions: dict[Tensor, int] = {}
        self.twins: dict[int, Node] = {}
        self.watch(inputs)

    def watch(self, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            x._edge()  # A view may be due a new node, which is not the segment's.
            self.versions.setdefault(x, x._version)

    def run(self) -> tuple[Any, list[Node]]:
        start, output = next(clock), self.call()
        return output, nodes_behind([y.grad_fn or y for y in leaves(output, Tensor)], start)

    def twin(self, number: int) -> Node:
        if number not in self.twins:
            if any(x._version != version for x, version in self.versions.items()):
                raise RuntimeError(
                    "checkpoint: an input or a weight was changed in place, so the function "
                    "cannot run again. Change a clone()"
                )
            with fork_rng(), enable_grad(), autocast.using(self.dtypes):
                default_generator.set_state(self.random_state)
                _, nodes = self.run()
            if [node.op.name for node in nodes] != self.names:
                raise RuntimeError("checkpoint: the function ran other ops the second time")
            self.twins = dict(enumerate(nodes))
            # What it edits itself, as a norm that rescales its weight does, is no one else's edit.
            self.versions = {x: x._version for x in self.versions}
        return self.twins.pop(number)


class _Forgotten(Op):
    """In place of the op of a segment's node."""

    def __init__(self, op: Op, number: int) -> None:
        self.name, self.kind, self.number = op.name, "fused", number

    def backward(self, needs: Sequence[bool], grads: Sequence[Any], known: dict[Any, Any]) -> Any:
        return known["segment"].twin(self.number).backward(needs, grads, mode.recording)
