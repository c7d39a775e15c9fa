"""A user's `Function` under a transform. Its code may use NumPy, so it gets one sample at a time.

Whatever is derived from it, such as its gradient or its tangent, runs in `per_sample` as well.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from nnlite.autograd.function import Function, FunctionCtx
from nnlite.core.grad_mode import no_grad
from nnlite.core.interception import Interceptor, effect
from nnlite.core.nested import leaves
from nnlite.core.op import Op, Options
from nnlite.core.random import default_generator
from nnlite.core.tensor import Tensor
from nnlite.core.variadic import Variadic
from nnlite.func.arguments import Func, map_tensors
from nnlite.func.reverse import Pullback, transposed
from nnlite.ops.creation import zeros_like
from nnlite.ops.operands import read


@effect("per_sample")
def per_sample(func: Func, *inputs: Any) -> Any:
    """`func(*inputs)`. `vmap` runs it in a loop."""
    return func(*inputs)


@contextlib.contextmanager
def repeatable(name: str, inputs: Sequence[Any]) -> Iterator[None]:
    """A transform runs a `Function` again for its derivatives, so that must give the same."""
    tensors = leaves(inputs, Tensor)
    state, versions = default_generator.get_state(), [x._version for x in tensors]
    yield
    if state != default_generator.get_state() or versions != [x._version for x in tensors]:
        raise NotImplementedError(
            f"{name}: got a Function that edits an input or draws random numbers, expected "
            "neither under vmap or jvp. Pass it the random numbers, and edit a clone()"
        )


def apart(output: Any, inputs: Sequence[Any]) -> Any:
    """Results with memory of their own, even where an input, or a view of one, was handed back."""
    given = [x._memory for x in leaves(inputs, Tensor)]
    return map_tensors(lambda y: y.clone() if y._memory in given else y, output)


def by_definition(transform: Interceptor, op: Op, inputs: Sequence[Any], options: Options) -> Any:
    """Run a fused op so that the transform gets the ops that it is made of."""
    output = transform.look_inside(op, inputs, options)
    return transform.look_inside(_APART, [output, inputs], {})


_APART = Op("apart", apart, kind="fused")


def floats_in(output: Any) -> list[Tensor]:
    return [y for y in leaves(output, Tensor) if y.is_floating_point()]


def _pullback(name: str, func: Func, inputs: Sequence[Any], places: Sequence[int]) -> Pullback:
    def partial(chosen: Sequence[Tensor]) -> list[Tensor]:
        new = dict(zip(places, chosen, strict=True))
        return floats_in(func(*[new.get(i, x) for i, x in enumerate(inputs)]))

    return Pullback(name, partial, [inputs[i] for i in places])


def as_op(name: str, func: Func, places: Sequence[int]) -> Op:
    """`func` for the tape: the gradients of the inputs at `places` come from running it again."""

    def derivative(grads: Sequence[Tensor], inputs: Sequence[Any], **_: Any) -> list[Any]:
        count = len(inputs)

        def pull(*given: Any) -> list[Tensor]:
            return _pullback(name, func, given[:count], places)(given[count:])

        found = dict(zip(places, per_sample(pull, *inputs, *grads), strict=True))
        return [found.get(i) for i in range(count)]

    return Variadic(name, lambda *inputs: func(*inputs), derivative, kind="copy", saves=slice(None))


def tangents_of(
    function: type[Function], inputs: Sequence[Any], tangents: Sequence[Any], output: Any
) -> list[Tensor]:
    """The tangent of each float result: from the function's `jvp`, or else from its `backward`."""
    rule, count = _transposed if function.jvp is None else _stated, len(inputs)

    def push(*given: Any) -> list[Tensor]:
        return rule(function, given[:count], given[count : 2 * count], given[2 * count :])

    results = output if isinstance(output, tuple) else [output]
    found: list[Tensor] = per_sample(push, *inputs, *tangents, *results)
    return found


def _stated(
    function: Any, inputs: Sequence[Any], tangents: Sequence[Any], results: Sequence[Any]
) -> list[Tensor]:
    ctx = FunctionCtx(tuple([t is not None for t in tangents]))
    plain = map_tensors(Tensor.detach, inputs)
    with no_grad():
        output = function._forward(ctx, plain)
    # The real tensors take the place of these, for they are on the tape and may have tangents.
    again = output if isinstance(output, tuple) else [output]
    real = dict(zip(map(id, [*again, *plain]), [*results, *inputs], strict=True))
    ctx._saved = tuple([real.get(id(x), x) for x in ctx._saved_for_forward or ctx._saved])
    pairs = zip(inputs, tangents, strict=True)
    found = function.jvp(
        ctx, *[zeros_like(x) if t is None and floats_in([x]) else t for x, t in pairs]
    )
    return [
        zeros_like(y) if t is None else read(f"{function.__name__}.jvp", t)
        for y, t in zip(results, found if isinstance(found, tuple) else [found], strict=True)
        if floats_in([y])
    ]


def _transposed(
    function: Any, inputs: Sequence[Any], tangents: Sequence[Any], results: Sequence[Any]
) -> list[Tensor]:
    name, places = function.__name__, [i for i, t in enumerate(tangents) if t is not None]
    backward = _pullback(name, function.apply, inputs, places)
    return transposed(name, backward, floats_in(results))([tangents[i] for i in places])
