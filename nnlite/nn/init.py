"""Initial weights. Each function fills its tensor in place, off the tape, and returns it."""

import math
from statistics import NormalDist

import numpy as np

from nnlite.core.grad_mode import no_grad
from nnlite.core.random import Generator, next_stream
from nnlite.core.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4} | dict.fromkeys(
    ["linear", *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3))], 1.0
)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for how much an activation shrinks its input."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: got {nonlinearity!r}, expected one of {[*_GAINS, 'leaky_relu']}"
        )
    return _GAINS[nonlinearity]


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """`val` everywhere."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """0 everywhere."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """1 everywhere."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: got shape {tensor.shape}, expected a matrix")
    return tensor.copy_(np.eye(tensor.shape[0], tensor.shape[1]))


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal draws that lie in [a, b]. For TensorFlow's rule, pass a=-2 * std and b=2 * std."""
    if not (a < b and std > 0):
        raise ValueError(
            f"trunc_normal_: got a={a}, b={b} and std={std}, expected a < b and std > 0"
        )
    stream, unit = next_stream(generator), NormalDist()
    low, high = (a - mean) / std, (b - mean) / std
    if unit.cdf(high) - unit.cdf(low) > 0.1:
        draws = stream.standard_normal(tensor.numel())
        while (outside := (draws < low) | (draws > high)).any():
            draws[outside] = stream.standard_normal(outside.sum())
    else:
        # Redrawing would take too long, so invert the distribution, in its precise lower tail.
        sign = -1 if low > 0 else 1
        first, last = sorted(math.erfc(-sign * z / math.sqrt(2)) / 2 for z in (low, high))
        shares = stream.uniform(first, last, tensor.numel()).clip(min=1e-320)
        draws = sign * np.array([unit.inv_cdf(share) for share in shares.tolist()])
    return tensor.copy_((mean + std * draws).clip(a, b).reshape(tensor.shape))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform, with variance gain² · 2 / (fan_in + fan_out) (Glorot and Bengio, 2010)."""
    bound = gain * math.sqrt(6 / sum(_fans("xavier_uniform_", tensor)))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with the variance of `xavier_uniform_`."""
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(_fans("xavier_normal_", tensor))), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with variance gain² / fan (He et al., 2015). `a` is the leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with the variance of `kaiming_uniform_`."""
    return normal_(
        tensor, 0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity), generator
    )


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns (Saxe et al., 2013)."""
    _fans("orthogonal_", tensor)
    rows, columns = tensor.flatten(1).shape
    q, r = np.linalg.qr(
        next_stream(generator).standard_normal((max(rows, columns), min(rows, columns)))
    )
    q *= np.sign(np.diag(r))  # Without this, QR favours some orientations.
    return tensor.copy_(gain * (q.T if rows < columns else q).reshape(tensor.shape))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Filters with which a convolution copies as many of its channels as it can."""
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ValueError(f"dirac_: got shape {tensor.shape}, expected filters in {groups} groups")
    centres = (..., *(size // 2 for size in tensor.shape[2:]))
    filters = np.zeros(tensor.shape)
    filters[centres] = np.tile(np.eye(len(tensor) // groups, tensor.shape[1]), (groups, 1))
    return tensor.copy_(filters)


@no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal draws, with the fraction `sparsity` of each column set to 0 (Martens, 2010)."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: got shape {tensor.shape}, expected a matrix")
    stream = next_stream(generator)
    draws = stream.normal(0, std, tensor.shape)
    draws[: math.ceil(sparsity * len(draws))] = 0
    return tensor.copy_(stream.permuted(draws, axis=0))


def reset_layer(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's default for dense and convolution layers: uniform within 1/√fan_in."""
    bound = 1 / math.sqrt(_fans("reset_parameters", weight)[0])
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


def _fans(op: str, tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed each output, and how many outputs each input feeds. At least 1."""
    if tensor.ndim < 2:
        raise ValueError(f"{op}: got shape {tensor.shape}, expected at least 2 axes")
    taps = math.prod(tensor.shape[2:])
    return max(tensor.shape[1] * taps, 1), max(tensor.shape[0] * taps, 1)


def _kaiming_std(op: str, tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(_calculate_correct_fan(tensor, mode, op))


# PyTorch's private helpers, which layers of one's own call, and its older spellings.


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    return _fans("init", tensor)


def _calculate_correct_fan(tensor: Tensor, mode: str, op: str = "init") -> int:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"{op}: got mode={mode!r}, expected 'fan_in' or 'fan_out'")
    return _fans(op, tensor)[mode == "fan_out"]


constant, dirac, eye, normal, uniform = constant_, dirac_, eye_, normal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
orthogonal, sparse = orthogonal_, sparse_
