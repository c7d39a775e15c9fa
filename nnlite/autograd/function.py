"""Ops of your own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from nnlite.core.apply import Node
from nnlite.core.device import Device
from nnlite.core.grad_mode import mode, no_grad
from nnlite.core.interception import effect
from nnlite.core.op import Op
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.ops.creation import zeros
from nnlite.ops.in_place import adopt
from nnlite.ops.operands import Shape, TensorLike, is_tensor, read
from nnlite.ops.sparse import SparseTensor


class FunctionCtx:
    """What a `Function`'s forward leaves for its backward. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._saved_for_forward: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep inputs or results. The backward pass stops if one has been overwritten."""
        if not all(isinstance(x, Tensor | SparseTensor | None) for x in tensors):
            raise TypeError(
                "save_for_backward: expected tensors. Set other things as attributes of ctx"
            )
        self._saved = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep inputs or results, for `jvp` to find in `saved_tensors`."""
        self._saved_for_forward = tensors

    def mark_non_differentiable(self, *results: Tensor) -> None:
        """Keep these results off the tape."""
        self._constant = results

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Say which inputs `forward` edits in place and returns."""
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        """A hint. The gradient of a result that nothing used always comes as zeros."""

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return self._saved

    saved_variables = saved_tensors

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def _no_backward(*_: Any) -> Any:
    raise NotImplementedError("backward: got a Function with no backward method, expected one")


class Function:
    """An op of your own. Write two static methods, and call it through `apply`.

    `forward(ctx, *inputs)` returns one result or a tuple of them. `backward(ctx, *grads)` takes a
    gradient for each result, and returns one, or None, for each input. Either may return arrays.
    A backward that is written in nnlite's ops has second derivatives too.
    """

    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]] = _no_backward
    #: If `setup_context(ctx, inputs, output)` is defined, `forward` takes no ctx.
    setup_context: ClassVar[Callable[..., None] | None] = None
    #: `jvp(ctx, *tangents)` serves forward mode. Without it, `backward` is transposed.
    jvp: ClassVar[Callable[..., Any] | None] = None

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        """Run `forward`, and record it as one op."""
        return _run(cls, *inputs)

    @classmethod
    def _forward(cls, ctx: FunctionCtx, inputs: Sequence[Any]) -> Any:
        if cls.setup_context is None:
            return cls.forward(ctx, *inputs)
        output = cls.forward(*inputs)
        cls.setup_context(ctx, inputs, output)
        return output


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that the tape cannot follow, so that a second derivative raises."""

    class OnceDifferentiable(Function):
        @staticmethod
        def forward(_: FunctionCtx, ctx: FunctionCtx, count: int, *tensors: Any) -> Any:
            return backward(ctx, *tensors[:count])

        @staticmethod
        def backward(*_: Any) -> Any:
            raise RuntimeError(
                f"{backward.__qualname__} is marked once_differentiable: it has no derivative"
            )

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        return OnceDifferentiable.apply(ctx, len(grads), *grads, *ctx.saved_tensors)

    return guarded


@effect("function")
def _run(function: type[Function], *inputs: Any) -> Any:
    edges = [x._edge() if isinstance(x, Tensor) else None for x in inputs]
    ctx = FunctionCtx(tuple(map(bool, edges)))
    with no_grad():
        output = function._forward(ctx, inputs)
    returned = output if isinstance(output, tuple) else (output,)
    results = [_as_result(value) for value in returned]
    dirty = [i for i, y in enumerate(returned) if any(y is x for x in ctx._dirty)]
    if mode.recording and any(edges):
        # An input that is handed back gets memory of its own, or an edit would reach it unseen.
        given = [x._memory for x in inputs if is_tensor(x)]
        for i, y in enumerate(results):
            if is_tensor(y) and y._memory in given and i not in dirty:
                results[i] = y.clone()
        op = _Recorded(function, ctx, inputs, returned, results)
        Node(op, inputs, edges, {}, [results[i] for i in op.places])
        for i in set(dirty) & set(op.places):
            adopt(function.__name__, returned[i], results[i])
    for i in dirty:
        results[i] = returned[i]
    ctx._dirty = ctx._saved_for_forward = ()
    return tuple(results) if isinstance(output, tuple) else results[0]


def _as_result(value: Any) -> Any:
    """A tensor object of its own, since `forward` may return one of its inputs."""
    if isinstance(value, Tensor):
        value._memory.shared = True
        return value._alias()
    return wrap(value) if hasattr(value, "dtype") else value


class _Recorded(Op):
    """One call of a `Function`, as an op for the tape."""

    def __init__(
        self,
        function: type[Function],
        ctx: FunctionCtx,
        inputs: Sequence[Any],
        returned: Sequence[Any],
        results: Sequence[Any],
    ) -> None:
        self.name, self.kind, self.saves_result = function.__name__, "fused", True
        self.function, self.ctx = function, ctx
        constant, dirty = set(map(id, ctx._constant)), set(map(id, ctx._dirty))
        #: Which of the results are on the tape.
        self.places = [
            i
            for i, y in enumerate(results)
            if is_tensor(y) and y.is_floating_point() and id(returned[i]) not in constant
        ]
        self.results = [(y.shape, y.dtype, y.device) if is_tensor(y) else None for y in results]
        self.inputs = [(x.shape, x.device) if is_tensor(x) else None for x in inputs]
        given = set(map(id, inputs)) - dirty
        self.positions = {
            id(returned[i]): len(inputs) + n
            for n, i in enumerate(self.places)
            if id(returned[i]) not in given
        }

    def save(self, needs: Sequence[Any], operands: Sequence[Any]) -> dict[Any, Any]:
        """The node takes over what was saved, so that it can check it and free it."""
        saved, self.ctx._saved, self.ctx._constant = self.ctx._saved, (), ()
        return {
            i: operands[self.positions[id(x)]] if id(x) in self.positions else x
            for i, x in enumerate(saved)
        }

    def backward(self, needs: Sequence[bool], grads: Sequence[Any], known: dict[Any, Any]) -> Any:
        # Copies, so that a backward which edits its gradient cannot spoil another op's.
        given = {i: g.clone() for i, g in zip(self.places, grads, strict=True)}
        filled = [
            given[i] if i in given else y and zeros(y[0], dtype=y[1], device=y[2])
            for i, y in enumerate(self.results)
        ]
        self.ctx._saved = tuple(known[i] for i in range(len(known)) if i in known)
        try:
            found = self.function.backward(self.ctx, *filled)
        finally:
            self.ctx._saved = ()
        found = found if isinstance(found, tuple | list) else (found,)
        count = len(self.inputs)
        if len(found) < count or any(g is not None for g in found[count:]):
            raise RuntimeError(
                f"{self.name}.backward: returned {len(found)} gradients, expected {count}: one, "
                "or None, for each input of forward"
            )
        return [
            self._fitted(g, *x) if g is not None and need and x else None
            for x, need, g in zip(self.inputs, needs, found, strict=False)
        ]

    def _fitted(self, found: TensorLike, shape: Shape, device: Device) -> Tensor:
        grad = read(f"{self.name}.backward", found).to(device)
        sizes = zip(shape[::-1], grad.shape[::-1], strict=False)
        if grad.ndim < len(shape) or any(own not in (1, got) for own, got in sizes):
            raise ValueError(
                f"{self.name}: got a gradient of shape {grad.shape} for an input of shape {shape}"
            )
        grad._memory.shared = True
        return grad
