"""Layers that turn the windows of images into columns, and back."""

from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, TensorLike


class _Windows(Module):
    _repr_format = (
        "kernel_size={kernel_size}, dilation={dilation}, padding={padding}, stride={stride}"
    )

    def __init__(
        self, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride


@export
class Unfold(_Windows):
    """Every window of (N, C, H, W) images, as a column of (N, C·kH·kW, windows)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


@export
class Fold(_Windows):
    """Puts the columns of `Unfold` back, adding where windows overlap."""

    _repr_format = "output_size={output_size}, " + _Windows._repr_format

    def __init__(
        self,
        output_size: Dims,
        kernel_size: Dims,
        dilation: Dims = 1,
        padding: Dims = 0,
        stride: Dims = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: TensorLike) -> Tensor:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, *window)
