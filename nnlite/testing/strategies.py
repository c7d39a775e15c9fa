"""Hypothesis strategies for the inputs of ops. Each shrinks toward small, contiguous tensors.

A tensor's values come from one drawn seed, so they are generic, and shrinking works on its shape.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from nnlite.core import dtypes
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import from_numpy
from nnlite.ops.operands import Shape
from nnlite.ops.windows import Pair, span

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "nnlite.testing's property checks need Hypothesis: pip install hypothesis", name=error.name
    ) from error

if TYPE_CHECKING:
    Shapes: TypeAlias = Shape | st.SearchStrategy[Shape]

__all__ = [
    "Geometry",
    "broadcastable_shapes",
    "broadcastable_tensors",
    "conv2d_geometries",
    "odd_strides",
    "pool2d_geometries",
    "shapes",
    "tensors",
]


def shapes(
    *, min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 4
) -> st.SearchStrategy[Shape]:
    """Shapes. With `min_side=0` some are empty."""
    sides = st.integers(min_side, max_side)
    return st.lists(sides, min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def broadcastable_shapes(
    draw: st.DrawFn, count: int, shape: Shapes | None = None
) -> tuple[Shape, ...]:
    """`count` shapes that stretch to `shape`. Each may lack leading axes, or have sizes of 1."""
    full = _shape(draw, shape)

    def part() -> Shape:
        kept = full[draw(st.integers(0, len(full))) :] if draw(st.booleans()) else full
        return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)

    return tuple(part() for _ in range(count))


@st.composite
def tensors(
    draw: st.DrawFn,
    shape: Shapes | None = None,
    *,
    dtype: DType = dtypes.float64,
    low: float = -2,
    high: float = 2,
    ties: bool = False,
    strided: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """Tensors with values in [low, high].

    With `ties`, some hold only whole numbers, and so land on kinks. With `strided`, some are not
    contiguous.
    """
    size = _shape(draw, shape)
    rng = np.random.default_rng([draw(st.integers(0, 2**16)), *size])
    whole = np.ceil(low), np.floor(high)
    values: Any
    if np.dtype(dtype).kind == "b":
        values = rng.random(size) < 0.5
    elif np.dtype(dtype).kind not in "fV" or (
        ties and whole[0] <= whole[1] and draw(st.booleans())
    ):
        least = max(whole[0], 0) if np.dtype(dtype).kind == "u" else whole[0]
        values = rng.integers(int(least), int(whole[1]), size, endpoint=True)
    else:
        values = rng.uniform(low, high, size)
    x = from_numpy(np.asarray(values).astype(dtype)).requires_grad_(requires_grad)
    return draw(odd_strides(x)) if strided else x


@st.composite
def broadcastable_tensors(
    draw: st.DrawFn, /, count: int, shape: Shapes | None = None, **options: Any
) -> tuple[Tensor, ...]:
    """`count` tensors that broadcast together. The options are those of `tensors`."""
    return tuple(draw(tensors(s, **options)) for s in draw(broadcastable_shapes(count, shape)))


@st.composite
def odd_strides(draw: st.DrawFn, x: Tensor) -> Tensor:
    """Copies of x whose axes lie in memory in any order, with gaps, or backward."""
    order = draw(st.permutations(range(x.ndim)))
    steps = [draw(st.sampled_from([1, 2, -1])) for _ in order]
    memory = x.xp.zeros([x.shape[i] * abs(steps[i]) for i in order], x.dtype)
    view = memory.transpose(sorted(range(x.ndim), key=order.__getitem__))
    result = x.detach()
    result.data = view[(*(slice(None, None, step) for step in steps), ...)]
    return result.copy_(x.detach()).requires_grad_(x.requires_grad)


class Geometry(NamedTuple):
    """The shapes of a layer's tensors, and the keyword arguments of its function."""

    input: Shape
    #: None for pooling.
    weight: Shape | None
    options: dict[str, Any]


@st.composite
def conv2d_geometries(
    draw: st.DrawFn, *, max_channels: int = 2, max_kernel: int = 3, same: bool = True
) -> Geometry:
    """Valid arguments of `conv2d`. `max_channels` is per group, and `same` allows that padding."""
    kernel, stride, dilation = _pair(draw, 1, max_kernel), _pair(draw, 1, 3), _pair(draw, 1, 2)
    padding = "same" if same and draw(st.booleans()) else _pair(draw, 0, 2)
    batch, groups = _pair(draw, 1, 2)
    channels, filters = _pair(draw, 1, max_channels)
    return Geometry(
        (batch, groups * channels, *_image(draw, kernel, dilation, padding)),
        (groups * filters, channels, *kernel),
        {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )


@st.composite
def pool2d_geometries(
    draw: st.DrawFn,
    *,
    max_channels: int = 2,
    max_kernel: int = 3,
    same: bool = True,
    dilated: bool = False,
) -> Geometry:
    """Valid arguments of `max_pool2d` and, unless `dilated`, of `avg_pool2d`."""
    kernel, dilation = _pair(draw, 1, max_kernel), _pair(draw, 1, 2 if dilated else 1)
    rows, columns = (draw(st.integers(0, size // 2)) for size in kernel)
    padding = "same" if same and draw(st.booleans()) else (rows, columns)
    options = {
        "kernel_size": kernel,
        "stride": _pair(draw, 1, 3),
        "padding": padding,
        "ceil_mode": padding != "same" and draw(st.booleans()),
    }
    # An image as large as the dilation puts a real cell in every window.
    size = map(max, _image(draw, kernel, dilation, padding), dilation)
    batch, channels = draw(st.integers(1, 2)), draw(st.integers(1, max_channels))
    return Geometry(
        (batch, channels, *size), None, options | ({"dilation": dilation} if dilated else {})
    )


def _shape(draw: st.DrawFn, shape: Shapes | None) -> Shape:
    shape = shapes() if shape is None else shape
    return draw(shape) if isinstance(shape, st.SearchStrategy) else tuple(shape)


def _pair(draw: st.DrawFn, least: int, most: int) -> Pair:
    return draw(st.integers(least, most)), draw(st.integers(least, most))


def _image(draw: st.DrawFn, kernel: Pair, dilation: Pair, padding: Pair | str) -> Shape:
    """A height and a width that hold at least one window."""
    least = [
        1 if isinstance(padding, str) else max(span(kernel[i], dilation[i]) - 2 * padding[i], 1)
        for i in (0, 1)
    ]
    return tuple(draw(st.integers(size, size + 4)) for size in least)
