"""PyTorch's gradient check, with a step of your choosing. `testing.gradcheck` says more."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite.autograd.gradients import grad
from nnlite.core import dtypes
from nnlite.core.nested import leaves
from nnlite.core.random import Generator
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros
from nnlite.ops.joining import cat
from nnlite.ops.sampling import randn_like


class GradcheckError(RuntimeError):
    """Backward disagrees with the differences."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_batched_grad: bool = False,
    fast_mode: bool = False,
) -> bool:
    """Compare the Jacobian from backward with central differences, for inputs that need one."""
    inputs = _listed(inputs)
    xs = _needing_gradients(inputs)
    if not xs:
        raise ValueError("gradcheck: got no input with requires_grad=True, expected at least one")
    if any(x.dtype != dtypes.float64 for x in xs):
        warnings.warn("gradcheck: an input is not float64, so rounding may fail it", stacklevel=2)

    def results() -> Tensor:
        ys = [y for y in leaves(func(*inputs), Tensor) if y.is_floating_point()]
        return cat([y.reshape(-1).double() for y in ys])

    flat = results()
    analytic = [zeros(len(flat), *x.shape, dtype=flat.dtype, device=x.device) for x in xs]
    for row, y in enumerate(flat if flat.requires_grad else ()):
        for block, g in zip(
            analytic, grad(y, xs, retain_graph=True, materialize_grads=True), strict=True
        ):
            block[row] = g
    for number, (x, block) in enumerate(zip(xs, analytic, strict=True)):
        values = x.detach()  # The same memory, so that a closure over x sees each step too.
        for index in np.ndindex(x.shape):
            before, ends = values[index].clone(), []
            try:
                for step in (eps, -eps):
                    values[index] = before + step
                    ends.append(results().detach())
            finally:
                values[index] = before
            numeric, found = (ends[0] - ends[1]) / (2 * eps), block[:, *index]
            if not found.allclose(numeric, rtol=rtol, atol=atol):
                if not raise_exception:
                    return False
                raise GradcheckError(
                    f"gradcheck: Jacobian mismatch at element {index} of input {number}. "
                    f"Backward gives\n{found}\nand differences give\n{numeric}"
                )
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """`gradcheck` of the backward pass, which checks second derivatives."""
    inputs = _listed(inputs)
    if grad_outputs is None:
        ys, generator = _needing_gradients(_listed(func(*inputs))), Generator()
        grad_outputs = [randn_like(y, generator=generator, requires_grad=True) for y in ys]

    def gradients(*given: Any) -> Any:
        xs, seeds = given[: len(inputs)], given[len(inputs) :]
        ys, wanted = _needing_gradients(_listed(func(*xs))), _needing_gradients(xs)
        return grad(ys, wanted, seeds, create_graph=True, materialize_grads=True)

    return gradcheck(gradients, [*inputs, *_listed(grad_outputs)], **options)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _needing_gradients(values: Sequence[Any]) -> list[Tensor]:
    return [x for x in values if isinstance(x, Tensor) and x.requires_grad]
