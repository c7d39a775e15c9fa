"""Pooling layers."""

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.operands import TensorLike
from nnlite.ops.pooling import max_pool2d
from nnlite.ops.windows import PairLike


class MaxPool2d(Module):
    """The largest value in each window. The stride defaults to the window's size."""

    def __init__(
        self,
        kernel_size: PairLike,
        stride: PairLike | None = None,
        padding: PairLike | str = 0,
        dilation: PairLike = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, input: TensorLike) -> Tensor:
        return max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding!r}"
