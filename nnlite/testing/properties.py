"""`check_function`: `gradcheck` on many drawn inputs, with a failure shrunk to the smallest."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnlite.autograd import Function
from nnlite.core.nested import leaves, map_nested
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import as_tensor
from nnlite.testing.gradients import gradcheck
from nnlite.testing.subject import as_callable, isolated, on_host

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_OWN_INPUTS = (
    "\nIf the op does not take such inputs, pass a strategy for those that it does, "
    "as in strategies.tensors((2, 3), low=0.1)"
)


def check_function(
    function: type[Function] | Callable[..., Any],
    inputs: SearchStrategy[Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    order: Literal[1, 2] = 1,
    wrt: Collection[int] | None = None,
    max_examples: int = 50,
) -> bool:
    """Return True if an op holds up on many inputs, or raise an AssertionError on the smallest.

    Its gradients must pass `gradcheck`, and its values must not depend on its inputs' strides. If
    there is a `reference`, which takes the same inputs, the values must be the same as that gives.

    `inputs` is a strategy for a tensor or a tuple of arguments. By default each required argument
    gets a tensor with values from −2 to 2, and their shapes broadcast together.
    """
    __tracebackhide__ = True
    # This comes first, since it says what to install if Hypothesis is missing.
    from nnlite.testing import strategies  # isort: skip
    import hypothesis

    call = as_callable("check_function", function)
    owner = getattr(call, "__self__", None)
    function = owner if isinstance(owner, type) and issubclass(owner, Function) else function
    if guessed := inputs is None:
        shapes = strategies.shapes(min_dims=1)
        inputs = strategies.broadcastable_tensors(_arity(function), shapes, ties=True)
    if not isinstance(inputs, hypothesis.strategies.SearchStrategy):
        raise TypeError(
            f"check_function: got {type(inputs).__name__} as inputs, expected one strategy. "
            "Join several with hypothesis.strategies.tuples, and give fixed tensors to gradcheck"
        )
    failures: list[tuple[Any, Exception]] = []

    @hypothesis.settings(
        max_examples=max_examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(inputs)
    def holds(drawn: Any) -> None:
        arguments = drawn if isinstance(drawn, tuple) else (drawn,)
        try:
            gradcheck(call, arguments, order=order, wrt=wrt)
            _check_values(call, arguments, reference)
        except Exception as error:
            failures.append((arguments, error))
            raise AssertionError from None  # One kind of failure, so that any may shrink to any.

    try:
        holds()
    except AssertionError:
        arguments, error = failures[-1]
        name = getattr(function, "__name__", type(function).__name__)
        hint = _OWN_INPUTS * (guessed and isinstance(error, ValueError))
        raise AssertionError(_report(name, arguments, error) + hint) from (
            None if isinstance(error, AssertionError) else error
        )
    return True


def _arity(function: Any) -> int:
    """How many arguments must be given by position."""
    takes_ctx = getattr(function, "setup_context", True) is None
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    count = sum(p.default is p.empty for p in positional) - takes_ctx
    if count < 1:
        raise TypeError("check_function: cannot tell what the op takes. Pass a strategy as inputs")
    return count


def _check_values(
    call: Callable[..., Any], arguments: tuple[Any, ...], reference: Callable[..., Any] | None
) -> None:
    def results(fn: Callable[..., Any], given: Any) -> list[np.ndarray[Any, Any]]:
        with isolated(fn, given, wrt=()) as subject:
            return [on_host(y) for y in subject.run()]

    dense = map_nested(lambda x: x.contiguous() if isinstance(x, Tensor) else x, arguments)
    rivals = {"contiguous copies of the inputs give": results(call, dense)}
    if reference is not None:
        rivals["the reference gives"] = results(
            lambda *given: map_nested(_as_result, reference(*given)), arguments
        )
    own = results(call, arguments)
    for who, theirs in rivals.items():
        if [y.shape for y in own] != [y.shape for y in theirs] or not all(
            np.allclose(a, b, 1e-7, 1e-10, equal_nan=True) for a, b in zip(own, theirs, strict=True)
        ):
            raise AssertionError(f"forward gives {own}, but {who} {theirs}")


def _as_result(value: Any) -> Any:
    """A reference is often written in NumPy."""
    return as_tensor(np.asarray(value)) if isinstance(value, np.ndarray | float) else value


def _report(name: str, arguments: tuple[Any, ...], error: Exception) -> str:
    shapes = " and ".join(str(x.shape) for x in leaves(arguments, Tensor))
    listed = textwrap.indent("\n".join(map(repr, arguments)), "  ")
    what = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
    return f"check_function: {name} fails. The smallest shapes found: {shapes}\n{listed}\n{what}"
