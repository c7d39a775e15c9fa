"""Random tensors. They are drawn on the host, so a seed means the same on every device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from nnlite.core import dtypes, seam
from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.core.events import event
from nnlite.core.numerics import quiet
from nnlite.core.random import Generator, default_generator, next_stream
from nnlite.ops.creation import Options, dtype_from, finish, like, shape_from, zeros_like
from nnlite.ops.exporting import export
from nnlite.ops.in_place import overwrite
from nnlite.ops.operands import (
    Dims,
    Operand,
    Shape,
    TensorLike,
    broadcast_shape,
    floating,
    promoted,
    read_for,
)
from nnlite.ops.spellings import also_named

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def get_rng_state() -> tuple[int, int]:
    """The state of the default generator: its seed, and the number of draws so far."""
    return default_generator.get_state()


@export
def set_rng_state(new_state: Sequence[int]) -> None:
    """Continue from what `get_rng_state` returned."""
    default_generator.set_state(new_state)


def _float_dtype(op: str, options: Options) -> DType:
    dtype = dtype_from(op, options, dtypes.get_default_dtype())
    if dtype.kind not in "fV":
        raise TypeError(f"{op}: got dtype {dtype}, expected a float dtype")
    return dtype


@export
@event("draw")
def rand(
    *shape: Dims,
    size: Dims | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn uniformly from [0, 1)."""
    dtype = _float_dtype("rand", options)
    draws = _uniform(generator, shape_from("rand", shape, size), dtype, 0, 1)
    return finish("rand", draws, dtype, options)


@quiet
def _uniform(generator: Generator | None, shape: Shape, dtype: DType, a: float, b: float) -> Array:
    # Rounding to `dtype` must not reach the upper limit.
    most = b if a == b else float(np.nextafter(dtype.type(b), dtype.type(-np.inf)))
    draws = seam.run_draw("uniform", dtype, stream := next_stream(generator), shape, a, b, most)
    return np.asarray(np.minimum(stream.uniform(a, b, shape), most)) if draws is None else draws


def _normal(
    generator: Generator | None, shape: Shape, dtype: DType, mean: float, std: float
) -> Array:
    draws = seam.run_draw("normal", dtype, stream := next_stream(generator), shape, mean, std)
    return np.asarray(stream.normal(mean, std, shape)) if draws is None else draws


@export
@event("draw")
def randn(
    *shape: Dims,
    size: Dims | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn from the standard normal distribution."""
    dtype = _float_dtype("randn", options)
    draws = _normal(generator, shape_from("randn", shape, size), dtype, 0, 1)
    return finish("randn", draws, dtype, options)


@export
def rand_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`rand` with the shape, dtype and device of x."""
    _float_dtype("rand_like", options := like("rand_like", input, options))
    return rand(input.shape, generator=generator, **options)


@export
def randn_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`randn` with the shape, dtype and device of x."""
    _float_dtype("randn_like", options := like("randn_like", input, options))
    return randn(input.shape, generator=generator, **options)


@export
@event("draw")
def randint(
    low: int = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers drawn uniformly from [low, high). `randint(high, size)` starts from 0."""
    if size is None:
        size, high = high, None
    if not isinstance(size, Sequence):  # Or NumPy's randint(1, 10) would give ten zeros.
        raise TypeError(f"randint: got size={size!r}, expected a shape such as (5,) or ()")
    if high is None:
        low, high = 0, low
    if low >= high:
        raise ValueError(f"randint: got low={low} and high={high}, expected low < high")
    draws = next_stream(generator).integers(int(low), int(high), shape_from("randint", [size]))
    return finish("randint", np.asarray(draws), dtypes.int64, options)


@export
@event("draw")
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """0 to n − 1 in random order."""
    (count,) = shape_from("randperm", [n])
    return finish("randperm", next_stream(generator).permutation(count), dtypes.int64, options)


@export
@event("draw")
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Dims | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn from normal distributions. The result is off the tape."""
    centre, spread = promoted("normal", mean, std, to_float=True)
    if (spread < 0).any():
        raise ValueError(f"normal: got std={spread.min().item()}, expected at least 0")
    shape = (
        broadcast_shape("normal", centre.shape, spread.shape)
        if size is None
        else shape_from("normal", [size])
    )
    draws = next_stream(generator).normal(centre.cpu().array, spread.cpu().array, shape)
    return finish("normal", draws, centre.dtype, like("normal", centre, options))


@export
@event("draw")
def bernoulli(
    input: TensorLike, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """1 with the probability that each element gives, or else `p`, and otherwise 0."""
    if p is not None:
        return zeros_like(input).bernoulli_(p, generator=generator)
    chances = floating("bernoulli", input)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("bernoulli: got values outside [0, 1], expected probabilities")
    return (rand_like(chances, generator=generator) < chances).to(chances.dtype)


@export
@event("draw")
@quiet
def multinomial(
    input: TensorLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices drawn in proportion to a vector of weights, or to each row of a matrix."""
    x = floating("multinomial", input)
    if x.ndim not in (1, 2) or num_samples < 1:
        raise ValueError(
            f"multinomial: got shape {x.shape} and num_samples={num_samples}, "
            "expected 1 or 2 axes and at least 1 sample"
        )
    rows, needed = np.atleast_2d(x.cpu().array), 1 if replacement else num_samples
    enough = (rows > 0).any(1) if needed == 1 else np.count_nonzero(rows > 0, 1) >= needed
    if not (rows.min(initial=0) >= 0 and rows.max(initial=0) < np.inf and enough.all()):
        raise ValueError(
            "multinomial: got unusable weights, expected finite ones >= 0, "
            f"with at least {needed} above 0 in each row"
        )
    stream = next_stream(generator)
    draws: Array
    if replacement:
        totals, shares = rows.cumsum(1, np.float64), stream.random((len(rows), num_samples))
        pairs = zip(totals, shares * totals[:, -1:], strict=True)
        draws = np.array([total.searchsorted(share, "right") for total, share in pairs])
    else:
        # A race: each index arrives after an exponential wait whose rate is its weight.
        waits = stream.standard_exponential(rows.shape)
        waits /= rows
        draws = waits.argmin(1) if num_samples == 1 else waits.argsort(1)[:, :num_samples]
    return finish(
        "multinomial", draws.reshape(*x.shape[:-1], num_samples), dtypes.int64, {"device": x.device}
    )


@also_named(to="b", **{"from": "a"})
@event("draw")
def uniform_(
    x: Tensor, /, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with draws from [a, b)."""
    if a > b:
        raise ValueError(f"uniform_: got the limits {a} and {b}, expected the lower one first")
    _float_dtype("uniform_", {"dtype": x.dtype})
    return overwrite("uniform_", x, _uniform(generator, x.shape, x.dtype, float(a), float(b)))


@event("draw")
def normal_(
    x: Tensor, /, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with draws from a normal distribution."""
    if std < 0:
        raise ValueError(f"normal_: got std={std}, expected at least 0")
    _float_dtype("normal_", {"dtype": x.dtype})
    return overwrite("normal_", x, _normal(generator, x.shape, x.dtype, float(mean), float(std)))


@event("draw")
def bernoulli_(x: Tensor, /, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill x with 1 with probability p, and otherwise 0."""
    chances = read_for("bernoulli_", p, dtypes.float64).expand(x.shape)
    return overwrite("bernoulli_", x, bernoulli(chances, generator=generator))


def _fill(op: str, x: Tensor, draws: Any) -> Tensor:
    _float_dtype(op, {"dtype": x.dtype})
    return overwrite(op, x, np.asarray(draws))


def _check_positive(op: str, name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"{op}: got {name}={value}, expected more than 0")


@event("draw")
def exponential_(x: Tensor, /, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill x with the waits between events that come at the rate `lambd`. None is 0."""
    _check_positive("exponential_", "lambd", lambd)
    least = dtypes.float_info(_float_dtype("exponential_", {"dtype": x.dtype})).smallest_subnormal
    draws = next_stream(generator).exponential(1 / lambd, x.shape)
    return _fill("exponential_", x, np.maximum(draws, least))


@event("draw")
def log_normal_(
    x: Tensor, /, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with draws whose logarithm is normal."""
    _check_positive("log_normal_", "std", std)
    return _fill("log_normal_", x, next_stream(generator).lognormal(mean, std, x.shape))


@event("draw")
def cauchy_(
    x: Tensor, /, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with draws from a Cauchy distribution."""
    _check_positive("cauchy_", "sigma", sigma)
    return _fill("cauchy_", x, median + sigma * next_stream(generator).standard_cauchy(x.shape))


@event("draw")
def geometric_(x: Tensor, /, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill x with the number of trials up to a success, which has probability p."""
    if not 0 < p < 1:
        raise ValueError(f"geometric_: got p={p}, expected one between 0 and 1")
    return overwrite("geometric_", x, np.asarray(next_stream(generator).geometric(p, x.shape)))


@event("draw")
def random_(
    x: Tensor,
    /,
    start: int | None = None,
    to: int | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill x with integers from [start, to), from [0, start), or as far as it is exact."""
    if to is None:
        start, to = 0, start
    if to is None and x.is_floating_point():
        to = 2 ** (dtypes.float_info(x.dtype).nmant + 1) + 1
    elif to is None:
        to = 2 if x.dtype.kind == "b" else np.iinfo(x.dtype).max + 1
    if (low := int(start or 0)) >= to:
        raise ValueError(f"random_: got the limits {low} and {to}, expected the lower one first")
    for limit in (low, to - 1):
        dtypes.check_fits("random_", limit, x.dtype)
    return overwrite(
        "random_", x, np.asarray(next_stream(generator).integers(low, int(to), x.shape))
    )


@export
def randint_like(
    input: TensorLike,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint` with the shape, dtype and device of x."""
    options = like("randint_like", input, options)
    return randint(low, high, input.shape, generator=generator, **options)


@export
@event("draw")
def poisson(input: TensorLike, generator: Generator | None = None) -> Tensor:
    """Counts of events, each at the rate that its element gives."""
    rates = floating("poisson", input)
    if not (rates >= 0).all():
        raise ValueError("poisson: got a negative rate or NaN, expected rates of at least 0")
    draws = np.asarray(next_stream(generator).poisson(rates.cpu().array))
    return finish("poisson", draws, rates.dtype, {"device": rates.device})
