"""Activation functions as layers."""

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops import activations
from nnlite.ops.operands import TensorLike


class ReLU(Module):
    """max(x, 0)."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, input: TensorLike) -> Tensor:
        return activations.relu(input)


class LeakyReLU(Module):
    """x above 0, and negative_slope·x elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, input: TensorLike) -> Tensor:
        return activations.leaky_relu(input, self.negative_slope)

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: TensorLike) -> Tensor:
        return activations.tanh(input)


class Sigmoid(Module):
    """1 / (1 + e⁻ˣ)."""

    def forward(self, input: TensorLike) -> Tensor:
        return activations.sigmoid(input)


class _AlongDim(Module):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class Softmax(_AlongDim):
    """eˣ / Σeˣ along `dim`. Leave it out before `CrossEntropyLoss`, which has its own."""

    def forward(self, input: TensorLike) -> Tensor:
        return activations.softmax(input, self.dim)


class LogSoftmax(_AlongDim):
    """The logarithm of the softmax, as `NLLLoss` expects."""

    def forward(self, input: TensorLike) -> Tensor:
        return activations.log_softmax(input, self.dim)
