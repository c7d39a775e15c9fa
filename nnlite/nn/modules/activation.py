"""Activation functions as layers."""

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F, init
from nnlite.nn.module import Module
from nnlite.nn.modules.attention import MultiheadAttention as MultiheadAttention
from nnlite.nn.parameter import new_parameter
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike


class _Activation(Module):
    """One that can store its result in its input."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), "inplace=True" * self.inplace]))


@export
class ReLU(_Activation):
    """max(x, 0)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.relu(input, self.inplace)


@export
class LeakyReLU(_Activation):
    """x above 0, and negative_slope·x elsewhere."""

    _repr_format = "negative_slope={negative_slope}"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: TensorLike) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@export
class PReLU(Module):
    """A leaky ReLU that learns its slope: one, or one for each channel."""

    _repr_format = "num_parameters={num_parameters}"

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = new_parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: TensorLike) -> Tensor:
        return F.prelu(input, self.weight)


@export
class RReLU(_Activation):
    """A leaky ReLU with random slopes in training, and their mean after `eval()`."""

    _repr_format = "lower={lower}, upper={upper}"

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: TensorLike) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


@export
class Threshold(_Activation):
    """x above the threshold, and `value` elsewhere."""

    _repr_format = "threshold={threshold}, value={value}"

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: TensorLike) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


@export
class Hardtanh(_Activation):
    """x, kept between two limits."""

    _repr_format = "min_val={min_val}, max_val={max_val}"

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@export
class ReLU6(Hardtanh):
    """x, kept between 0 and 6."""

    _repr_format = ""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


@export
class Hardsigmoid(_Activation):
    """A straight line from 0 at −3 to 1 at 3, and flat outside."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardsigmoid(input, self.inplace)

    def extra_repr(self) -> str:
        return ""


@export
class Hardswish(_Activation):
    """x·hardsigmoid(x)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardswish(input, self.inplace)

    def extra_repr(self) -> str:
        return ""


class _Shrink(Module):
    _repr_format = "{lambd}"

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd


@export
class Hardshrink(_Shrink):
    """0 within `lambd` of 0, and x elsewhere."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardshrink(input, self.lambd)


@export
class Softshrink(_Shrink):
    """x, moved toward 0 by up to `lambd`."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softshrink(input, self.lambd)


@export
class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.tanh(input)


@export
class Tanhshrink(Module):
    """x − tanh(x)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.tanhshrink(input)


@export
class Softsign(Module):
    """x / (1 + |x|)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softsign(input)


@export
class Sigmoid(Module):
    """1 / (1 + e⁻ˣ)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.sigmoid(input)


@export
class LogSigmoid(Module):
    """log(sigmoid(x))."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.logsigmoid(input)


@export
class GELU(Module):
    """x·Φ(x), where Φ is the normal distribution function, or its approximation by "tanh"."""

    _repr_format = "approximate={approximate!r}"

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: TensorLike) -> Tensor:
        return F.gelu(input, self.approximate)


@export
class SiLU(_Activation):
    """x·sigmoid(x)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.silu(input, self.inplace)


@export
class Mish(_Activation):
    """x·tanh(softplus(x))."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.mish(input, self.inplace)


class _Exponential(_Activation):
    _repr_format = "alpha={alpha}"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha


@export
class ELU(_Exponential):
    """x above 0, and alpha·(eˣ − 1) elsewhere."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


@export
class CELU(_Exponential):
    """x above 0, and alpha·(exp(x / alpha) − 1) elsewhere."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


@export
class SELU(_Activation):
    """An ELU, scaled so that it keeps a mean of 0 and a variance of 1."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.selu(input, self.inplace)


@export
class Softplus(Module):
    """log(1 + exp(beta·x)) / beta, a smooth ReLU."""

    _repr_format = "beta={beta}, threshold={threshold}"

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: TensorLike) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


@export
class GLU(Module):
    """a·sigmoid(b), for the two halves a and b of `dim`."""

    _repr_format = "dim={dim}"

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: TensorLike) -> Tensor:
        return F.glu(input, self.dim)


class _AlongDim(Module):
    _repr_format = "dim={dim}"

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


@export
class Softmax(_AlongDim):
    """eˣ / Σeˣ along `dim`. Leave it out before `CrossEntropyLoss`, which has its own."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softmax(input, self.dim)


@export
class Softmin(_AlongDim):
    """The softmax of −x."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softmin(input, self.dim)


@export
class LogSoftmax(_AlongDim):
    """The logarithm of the softmax, as `NLLLoss` expects."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.log_softmax(input, self.dim)


@export
class Softmax2d(Module):
    """The softmax over the channels of each pixel."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softmax(input, -3)
