"""Gradients as values, and ops of your own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from nnlite.core import tape
from nnlite.core.grad_mode import mode, no_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros_like
from nnlite.ops.operands import TensorLike, colocated, is_tensor
from nnlite.ops.recording import wrap

__all__ = ["Function", "FunctionCtx", "backward", "grad"]

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Seeds: TypeAlias = "TensorLike | Sequence[TensorLike | None] | None"


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """`Tensor.backward` from several results at once."""
    roots = _listed("backward", tensors)
    wanted = None if inputs is None else _listed("backward", inputs)
    tape.backward(roots, _seeds(roots, grad_tensors), wanted, retain_graph, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the outputs with respect to each input. No `.grad` changes.

    With `create_graph` the gradients are on the tape themselves, and can be differentiated again.
    """
    if not only_inputs:
        raise ValueError(
            "grad: got only_inputs=False, expected True. Use backward to fill in .grad"
        )
    roots, wanted = _listed("grad", outputs), _listed("grad", inputs)
    for i, x in enumerate(wanted):
        if not x.requires_grad:
            raise RuntimeError(f"grad: input {i} does not have requires_grad=True")
    walk = tape.BackwardPass(roots, _seeds(roots, grad_outputs), wanted, retain_graph, create_graph)
    found = list(map(walk.finish().gradient, wanted))
    for i, x in enumerate(wanted):
        if found[i] is None and materialize_grads:
            found[i] = zeros_like(x, requires_grad=create_graph)
        elif found[i] is None and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {i}. "
                "Pass allow_unused=True to get None for it"
            )
    return tuple(found)


def _listed(op: str, tensors: Tensors) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not listed or not all(map(is_tensor, listed)):
        raise TypeError(
            f"{op}: got {[type(x).__name__ for x in listed]}, expected one or more tensors"
        )
    return listed


def _seeds(roots: list[Tensor], seeds: Seeds) -> list[Tensor | None]:
    if seeds is None:
        return [None] * len(roots)
    listed = seeds if isinstance(seeds, Sequence) else [seeds]
    if len(listed) != len(roots):
        raise ValueError(f"backward: got {len(listed)} gradients, expected {len(roots)}")
    return [
        None if g is None else colocated("backward", y, g)[1]
        for y, g in zip(roots, listed, strict=True)
    ]


class FunctionCtx:
    """What a `Function`'s forward leaves for its backward. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._result_indices: dict[int, int] = {}
        self._node: Callable[[], tape.Node | None] = lambda: None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep inputs or results. The backward pass stops if one has been overwritten."""
        if not all(x is None or is_tensor(x) for x in tensors):
            raise TypeError(
                "save_for_backward: expected tensors. Set other things as attributes of ctx"
            )
        self._saved = tensors

    def mark_non_differentiable(self, *results: Tensor) -> None:
        """Keep these results off the tape."""
        self._constant = results

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return tuple(None if x is None else self._back_on_tape(x) for x in self._saved)

    def _back_on_tape(self, x: Tensor) -> Tensor:
        """A saved result is kept off the tape, to avoid a cycle. Second derivatives need it on."""
        if id(x) not in self._result_indices:
            return x
        result = x.detach()
        result.grad_fn, result._result_index = self._node(), self._result_indices[id(x)]
        return result.requires_grad_()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class Function:
    """An op of your own. Write two static methods, and call it through `apply`.

    `forward(ctx, *inputs)` returns one result or a tuple of them. `backward(ctx, *grads)` takes a
    gradient for each result, and returns one, or None, for each input. Either may return arrays.
    A backward that is written in nnlite's ops has second derivatives too.
    """

    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]
    #: If `setup_context(ctx, inputs, output)` is defined, `forward` takes no ctx.
    setup_context: ClassVar[Callable[..., None] | None] = None

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        """Run `forward`, and record it as one op."""
        tensors = [x if isinstance(x, Tensor) else None for x in inputs]
        ctx = FunctionCtx(tuple(x is not None and x.requires_grad for x in tensors))
        with no_grad():
            if cls.setup_context is None:
                output = cls.forward(ctx, *inputs)
            else:
                output = cls.forward(*inputs)
                cls.setup_context(ctx, inputs, output)
        returned = output if isinstance(output, tuple) else (output,)
        results = [_as_result(value) for value in returned]
        if mode.recording and any(ctx.needs_input_grad):
            _record(cls, ctx, tensors, returned, results)
        return tuple(results) if isinstance(output, tuple) else results[0]


def _as_result(value: Any) -> Any:
    """A tensor object of its own, since `forward` may return one of its inputs."""
    if isinstance(value, Tensor):
        return value.detach()
    return wrap(value) if hasattr(value, "dtype") else value


def _record(
    function: type[Function],
    ctx: FunctionCtx,
    inputs: list[Tensor | None],
    returned: tuple[Any, ...],
    results: list[Any],
) -> None:
    name, constant = function.__name__, set(map(id, ctx._constant))
    places = [
        i
        for i, y in enumerate(results)
        if is_tensor(y) and y.is_floating_point() and id(returned[i]) not in constant
    ]
    templates = [y.detach() if is_tensor(y) else None for y in results]

    def backward(needs: Sequence[bool], grads: tape.Grads) -> tape.Grads:
        # Copies, so that a backward which edits its gradient cannot spoil another op's.
        given = {i: g.clone() for i, g in zip(places, grads, strict=True) if g is not None}
        filled = [
            given[i] if i in given else None if y is None else zeros_like(y)
            for i, y in enumerate(templates)
        ]
        found = function.backward(ctx, *filled)
        found = found if isinstance(found, tuple | list) else (found,)
        if len(found) < len(inputs) or any(g is not None for g in found[len(inputs) :]):
            raise RuntimeError(
                f"{name}.backward: returned {len(found)} gradients, expected {len(inputs)}: one, "
                "or None, for each input of forward"
            )
        return [
            None if g is None or not need else colocated(f"{name}.backward", x, g)[1]
            for x, need, g in zip(inputs, needs, found, strict=False)
        ]

    node = tape.Node(name, [results[i] for i in places], inputs, backward, ctx._saved)
    ctx._node = weakref.ref(node)
    saved, given = set(map(id, ctx._saved)), set(map(id, inputs))
    ctx._result_indices = {
        id(returned[i]): n for n, i in enumerate(places) if id(returned[i]) in saved - given
    }
