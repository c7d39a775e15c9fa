"""The less usual smooth activation functions, each defined by a usual one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.core.apply import apply
from nnlite.core.dtypes import DType, float_info
from nnlite.core.op import Op
from nnlite.core.primitives import EXP, WHERE
from nnlite.ops.activations import elu, softmax, softplus
from nnlite.ops.elementwise import EXPM1
from nnlite.ops.exporting import export
from nnlite.ops.in_place import edited
from nnlite.ops.operands import (
    Operand,
    TensorLike,
    axis,
    floating,
    read,
)
from nnlite.ops.precision import widened
from nnlite.ops.sampling import rand

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: With these, standard normal inputs give mean 0 and variance 1 (Klambauer et al., 2017).
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@export
def selu(input: Operand, inplace: bool = False) -> Tensor:
    """An ELU, scaled so that it keeps a mean of 0 and a variance of 1."""
    if inplace:
        return edited("selu_", selu, input)
    return SELU_SCALE * elu(floating("selu", input), SELU_ALPHA)


CELU = Op(
    "celu",
    lambda x, *, alpha: WHERE(x > 0, x, alpha * EXPM1(x / alpha)),
    lambda g, x, alpha: g * EXP(WHERE(x > 0, 0, x) / alpha),
)


@export
def celu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and alpha·(exp(x / alpha) − 1) elsewhere."""
    if alpha == 0:
        raise ValueError("celu: got alpha=0, expected another number")
    if inplace:
        return edited("celu_", celu, input, alpha)
    return apply(CELU, floating("celu", input), alpha=float(alpha))


@export
def mish(input: Operand, inplace: bool = False) -> Tensor:
    """x·tanh(softplus(x))."""
    if inplace:
        return edited("mish_", mish, input)
    x = floating("mish", input)
    return x * softplus(x).tanh()


@export
def softsign(input: Operand) -> Tensor:
    """x / (1 + |x|)."""
    x = floating("softsign", input)
    return x / (1 + x.abs())


@export
@widened
def tanhshrink(input: Operand) -> Tensor:
    """x − tanh(x)."""
    x = floating("tanhshrink", input)
    return x - x.tanh()


@export
def glu(input: TensorLike, dim: int = -1) -> Tensor:
    """a·sigmoid(b), for the two halves a and b of `dim`."""
    x = floating("glu", input)
    dim = axis("glu", dim, x.ndim)
    if not x.ndim or x.shape[dim] % 2:
        raise ValueError(f"glu: got shape {x.shape}, expected an even size along dim {dim}")
    a, b = x.chunk(2, dim)
    return a * b.sigmoid()


@export
def softmin(input: TensorLike, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """The softmax of −x."""
    x = floating("softmin", input if dtype is None else read("softmin", input).to(dtype))
    return softmax(-x, None if dim is None else axis("softmin", dim, x.ndim))


@export
@widened
def gumbel_softmax(
    logits: TensorLike, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A draw of a class as a softmax, so that it has a gradient (Jang et al., 2017).

    With `hard` the value is one-hot, and the gradient is still that of the softmax.
    """
    x = floating("gumbel_softmax", logits)
    dim = axis("gumbel_softmax", dim, x.ndim)
    uniform = rand(x.shape, dtype=x.dtype, device=x.device).clamp(min=float_info(x.dtype).tiny)
    soft = softmax((x - (-uniform.log()).log()) / tau, dim)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1)
    return one_hot + (soft - soft.detach())
