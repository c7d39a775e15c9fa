"""Reverse mode, which is the tape itself.

Each input becomes a new variable, and the backward pass stops there. So a closure over the same
tensor is a constant, and nested transforms cannot confuse their variables. The backward pass is
recorded only if something outside needs its gradient.
"""

import functools
from collections.abc import Sequence
from typing import Any

from nnlite.core import gradients
from nnlite.core.apply import Node
from nnlite.core.grad_mode import enable_grad, mode, set_grad_enabled
from nnlite.core.memory import clock
from nnlite.core.nested import leaves
from nnlite.core.primitives import ALIAS
from nnlite.core.tensor import Tensor
from nnlite.core.views import View
from nnlite.func.arguments import (
    Argnums,
    Func,
    map_tensors,
    nested_like,
    of_chosen,
    split_aux,
    tensors_in,
    vectors_for,
)
from nnlite.ops.creation import ones_like, zeros_like


class Pullback:
    """Runs `func(primal)` on the tape. Calling it carries gradients from the output back."""

    def __init__(self, op: str, func: Func, primal: Any, has_aux: bool = False) -> None:
        self.start = next(clock)
        self.variables = [_variable(x) for x in tensors_in(op, "the inputs", primal, floats=True)]
        versions = [x._version for x in self.variables]
        with enable_grad():
            returned = func(nested_like(primal, self.variables))
        if versions != [x._version for x in self.variables]:
            raise RuntimeError(f"{op}: got a function that edits its input. Edit a clone()")
        self.output, self.aux = split_aux(op, returned, has_aux)
        self.results = tensors_in(op, "the output", self.output, floats=True)
        self.is_recorded = mode.recording and self._reaches_outside(self.results)

    def __call__(self, grads: Sequence[Tensor], retain: bool = True) -> list[Tensor]:
        record = mode.recording and (self.is_recorded or any(g.requires_grad for g in grads))
        used = [i for i, y in enumerate(self.results) if y.requires_grad]
        roots, seeds = [self.results[i] for i in used], [grads[i] for i in used]
        found = gradients.of(roots, seeds, self.variables, retain or record, record)
        pairs = zip(self.variables, found, strict=True)
        return [zeros_like(x) if g is None else g for x, g in pairs]

    def released(self, nest: Any) -> Any:
        """Tensors for the caller. They stay on the tape only if that leads somewhere outside."""
        with set_grad_enabled(mode.recording and self._reaches_outside(leaves(nest, Tensor))):
            return map_tensors(lambda y: y.clone() if y.requires_grad else y, nest)

    def depends_on_input(self, y: Tensor) -> bool:
        return not self._sources([y]).isdisjoint([x.grad_fn for x in self.variables])

    def _sources(self, results: Sequence[Tensor]) -> set[Any]:
        """The nodes and leaves that these come from, as far back as the function's start."""
        sources = [y.grad_fn or y for y in results if y.requires_grad]
        nodes = gradients.nodes_behind(sources, self.start)
        return {*sources, *[edge[0] for node in nodes for edge in node.edges if edge]}

    def _reaches_outside(self, results: Sequence[Tensor]) -> bool:
        return any(not isinstance(x, Node) or x.born < self.start for x in self._sources(results))


def _variable(x: Tensor) -> Tensor:
    """x's values, with a place of their own on the tape. Unlike `detach`, this keeps a tangent."""
    variable = x[...]
    variable._view = None
    if not variable.requires_grad:
        Node(ALIAS, [x], [None], {}, [variable])
    # As the view of a leaf, it refuses an edit, which the tape outside would not learn of.
    leaf = variable._alias().requires_grad_()
    variable._view = View(leaf, (None, (ALIAS, {}, None)))
    return variable


def transposed(name: str, backward: Func, results: Sequence[Tensor]) -> Pullback:
    """A backward pass is the linear map g ↦ Jᵀg. So its own backward pass is t ↦ Jt."""
    pullback = Pullback(name, backward, [ones_like(y) for y in results])
    if any(g.any() for g in pullback.results if not pullback.depends_on_input(g)):
        raise NotImplementedError(
            f"jvp: got {name}, whose backward the tape cannot follow, expected one in nnlite's "
            "ops, or a Function with a static method jvp(ctx, *tangents)"
        )
    return pullback


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from a gradient of that to a gradient for each primal.

    With `has_aux`, `func` returns (output, aux), and aux comes third.
    """
    pullback = Pullback("vjp", lambda given: func(*given), primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        grads = vectors_for("vjp", "the cotangents", pullback.output, cotangents)
        with set_grad_enabled(mode.recording if create_graph is None else create_graph):
            return nested_like(primals, pullback(grads, retain_graph))

    output = pullback.released(pullback.output)
    return (output, pull, pullback.released(pullback.aux)) if has_aux else (output, pull)


def _gradient(op: str, func: Func, primal: Any, has_aux: bool) -> tuple[Any, Pullback]:
    pullback = Pullback(op, func, primal, has_aux)
    y = pullback.output
    if not isinstance(y, Tensor) or y.ndim:
        got = f"shape {y.shape}" if isinstance(y, Tensor) else type(y).__name__
        raise ValueError(
            f"{op}: got {got} from the function, expected a tensor with no axes. "
            "Use jacrev or vjp, or has_aux=True for further results"
        )
    return nested_like(primal, pullback([ones_like(y)], retain=False)), pullback


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The function that gives the gradient of `func`'s single number, for the chosen arguments.

    With `has_aux`, `func` returns (output, aux), and the new function (gradient, aux).
    """

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        found, run = _gradient("grad", *of_chosen("grad", func, argnums, args, kwargs), has_aux)
        return (found, run.released(run.aux)) if has_aux else found

    return transformed


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """`grad`, but the new function returns (gradient, what `func` returns)."""

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        op = "grad_and_value"
        found, run = _gradient(op, *of_chosen(op, func, argnums, args, kwargs), has_aux)
        value = run.released(run.output)
        return found, ((value, run.released(run.aux)) if has_aux else value)

    return transformed
