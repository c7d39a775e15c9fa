"""The primitives that a CNN is made of. The others are written the same way, in `nnlite/ops`.

A derivative may return its gradient in the broadcast shape, or in another dtype. The backward pass
puts that right, once for all ops.
"""

from typing import Any, TypeAlias

import numpy as np

from nnlite.core.numerics import accurate_product, accurate_sum, module_of, stretched
from nnlite.core.op import Op

Shape: TypeAlias = tuple[int, ...]

# Arithmetic, element by element.

ADD = Op("add", lambda a, b: a + b, lambda g: g, lambda g: g)
SUB = Op("sub", lambda a, b: a - b, lambda g: g, lambda g: -g)
MUL = Op("mul", lambda a, b: a * b, lambda g, b: g * b, lambda g, a: g * a)
DIV = Op("div", lambda a, b: a / b, lambda g, b: g / b, lambda g, a, b: -g * (a / b) / b)
EXP = Op("exp", lambda x: np.exp(x), lambda g, result: g * result)
LOG = Op("log", lambda x: np.log(x), lambda g, x: g / x)

# The gradient goes to whichever input was chosen. A mask has none.
WHERE: Op = Op(
    "where",
    lambda mask, a, b: np.where(mask, a, b),
    None,
    lambda g, mask: WHERE(mask, g, 0),
    lambda g, mask: WHERE(mask, 0, g),
)

# Copies pass the gradient straight back.

CAST = Op("cast", lambda x, *, dtype: x.astype(dtype), lambda g: g, kind="copy")
CONTIGUOUS = Op("contiguous", lambda x: x.copy(order="C"), lambda g: g, kind="copy")

# Views show the same memory in another arrangement. The derivative undoes the arrangement.

ALIAS = Op("alias", lambda x: x, lambda g: g, kind="view")
EXPAND = Op("expand", lambda x, *, shape: stretched(x, shape), lambda g: g, kind="view")
RESHAPE: Op = Op(
    "reshape",
    lambda x, *, shape: x.reshape(shape),
    lambda g, input_shape: RESHAPE(g, shape=input_shape),
    kind="view",
)
TRANSPOSE: Op = Op(
    "transpose",
    lambda x, *, dims: x.swapaxes(*dims),
    lambda g, dims: TRANSPOSE(g, dims=dims),
    kind="view",
)


# Cutting a part out, and embedding it in something larger, are each other's derivative.


def _embed(x: Any, *, index: Any, shape: Shape, fill: float) -> Any:
    whole = module_of(x).full(shape, fill, x.dtype)
    whole[index] = x
    return whole


EMBED: Op = Op("embed", _embed, lambda g, index: SLICE(g, index=index), kind="copy")
SLICE: Op = Op(
    "slice",
    lambda x, *, index: x[index],
    lambda g, index, input_shape: EMBED(g, index=index, shape=input_shape, fill=0),
    kind="view",
)


# Every term of a sum gets the sum's gradient.


def kept_shape(shape: Shape, dims: Shape) -> Shape:
    """The shape with size 1 along these axes."""
    return tuple([1 if dim in dims else size for dim, size in enumerate(shape)])


def spread(g: Any, dims: Shape, input_shape: Shape) -> Any:
    """The gradient of a sum along `dims`, repeated along them."""
    return EXPAND(RESHAPE(g, shape=kept_shape(input_shape, dims)), shape=input_shape)


SUM = Op(
    "sum",
    lambda x, *, dims, keepdim: accurate_sum(x, dims, keepdim),
    spread,
    kind="reduction",
)

# The matrix product: C = A·B gives dA = dC·Bᵀ and dB = Aᵀ·dC.
MATMUL: Op = Op(
    "matmul",
    lambda a, b: accurate_product(a, b),
    lambda g, b: MATMUL(g, b.mT),
    lambda g, a: MATMUL(a.mT, g),
    kind="product",
)

# An op with no derivative, such as the position of the largest element, is never recorded.
ARGMAX = Op(
    "argmax",
    lambda x, *, dim, keepdim: x.argmax(dim, keepdims=keepdim).astype(np.int64, copy=False),
    kind="reduction",
)
