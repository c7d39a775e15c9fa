"""Jacobians, Hessians, and their products with vectors, of a function of one tensor or a tuple.

With `strict`, a result that does not depend on an input is an error, and not a block of zeros.
`vectorize` and the strategies are hints.
"""

from collections.abc import Callable, Sequence
from typing import Any

from nnlite.autograd.gradients import grad
from nnlite.core.grad_mode import enable_grad
from nnlite.core.nested import map_nested
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros_like
from nnlite.ops.joining import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Func = Callable[..., Any]


@enable_grad()
def vjp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """The result, and v times the Jacobian."""
    xs, output = _call(func, inputs, create_graph)
    found = _pull_back(_tuple(output), xs, _vectors("vjp", v, output), create_graph, strict)
    return _finish((output, _like(inputs, found)), create_graph)


@enable_grad()
def jvp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """The result, and the Jacobian times v."""
    xs, output = _call(func, inputs, create_graph)
    # uJ is linear in u, so its own Jacobian is J's transpose, whatever u holds.
    us = [zeros_like(y, requires_grad=True) for y in _tuple(output)]
    pulled = _pull_back(_tuple(output), xs, us, True, strict)
    found = _pull_back(pulled, us, _vectors("jvp", v, inputs), create_graph, strict)
    return _finish((output, _like(output, found)), create_graph)


@enable_grad()
def jacobian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each result and each input, the derivatives: the result's axes, and then the input's."""
    xs, output = _call(func, inputs, create_graph)

    def blocks(y: Tensor) -> Any:
        rows = [_pull_back([e], xs, [None], create_graph, strict) for e in y.reshape(-1)]
        found = [
            stack([row[i] for row in rows]) if rows else x.new_zeros(0) for i, x in enumerate(xs)
        ]
        return _like(inputs, [j.reshape(y.shape + x.shape) for j, x in zip(found, xs, strict=True)])

    return _finish(_like(output, [blocks(y) for y in _tuple(output)]), create_graph)


def hessian(
    func: Func,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function that gives one number, for each pair of inputs."""
    return jacobian(_Gradient(func, inputs, strict), inputs, create_graph, strict)


def vhp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """The result, and v times the Hessian."""
    gradient = _Gradient(func, inputs, strict)
    _, found = vjp(gradient, inputs, v, create_graph, strict)
    return _finish(gradient.output, create_graph), found


def hvp(
    func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    """The result, and the Hessian times v."""
    gradient = _Gradient(func, inputs, strict)
    _, found = jvp(gradient, inputs, v, create_graph, strict)
    return _finish(gradient.output, create_graph), found


class _Gradient:
    """The gradient of `func` as a function, which remembers the value."""

    def __init__(self, func: Func, inputs: Any, strict: bool) -> None:
        self.func, self.inputs, self.strict = func, inputs, strict

    def __call__(self, *xs: Tensor) -> Any:
        self.output = self.func(*xs)
        if not isinstance(self.output, Tensor) or self.output.numel() != 1:
            raise ValueError("hessian: expected a function that returns one number, as a tensor")
        return _like(self.inputs, _pull_back([self.output], xs, [None], True, self.strict))


def _call(func: Func, inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any]:
    """Each input gets a place of its own on the tape, even if it is passed twice."""
    xs = [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _tuple(inputs)
    ]
    return xs, func(*xs)


def _pull_back(
    ys: Sequence[Tensor], xs: Sequence[Tensor], vs: Sequence[Any], create_graph: bool, strict: bool
) -> Sequence[Tensor]:
    used = [i for i, y in enumerate(ys) if y.requires_grad or strict]
    if not used:
        return [zeros_like(x) for x in xs]
    ys, vs = [ys[i] for i in used], [vs[i] for i in used]
    return grad(ys, xs, vs, True, create_graph, materialize_grads=not strict)


def _vectors(op: str, v: Any, like: Any) -> tuple[Any, ...]:
    wanted = _tuple(like)
    if v is None and len(wanted) == 1 and wanted[0].numel() == 1:
        return (None,)
    got = None if v is None else [x.shape for x in _tuple(v)]
    if got != [x.shape for x in wanted]:
        raise ValueError(f"{op}: got v of shapes {got}, expected {[x.shape for x in wanted]}")
    return _tuple(v)


def _tuple(value: Any) -> tuple[Any, ...]:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(x, Tensor) for x in items):
        raise TypeError(
            f"autograd.functional: got {type(value).__name__}, expected a tensor or a tuple of them"
        )
    return items


def _like(model: Any, items: Sequence[Any]) -> Any:
    return tuple(items) if isinstance(model, tuple) else items[0]


def _finish(value: Any, create_graph: bool) -> Any:
    return value if create_graph else map_nested(Tensor.detach, value)
