"""Convolution layers."""

from collections.abc import Sequence
from typing import Any

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import init
from nnlite.nn.functional import conv1d, conv2d, conv_transpose2d
from nnlite.nn.module import Module
from nnlite.nn.parameter import new_parameter
from nnlite.ops.operands import Shape, TensorLike, read
from nnlite.ops.resizing import pad
from nnlite.ops.windows import PairLike, as_pair, resolve_padding, span


class _Convolution(Module):
    _axes = 2
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PairLike,
        stride: PairLike = 1,
        padding: PairLike | str = 0,
        dilation: PairLike = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: got groups={groups}, "
                f"expected a divisor of {in_channels} and {out_channels}"
            )
        modes = ["zeros"] if self._transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"{name}: got padding_mode={padding_mode!r}, expected one of {modes}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.stride = self._per_axis("stride", stride)
        self.dilation = self._per_axis("dilation", dilation)
        named = padding in ("same", "valid") and not self._transposed
        self.padding = padding if named else self._per_axis("padding", padding, least=0)
        self.padding_mode = padding_mode
        whole, split = (in_channels, out_channels)[:: 1 if self._transposed else -1]
        shape = (whole, split // groups, *self.kernel_size)
        self.weight = new_parameter(*shape, device=device, dtype=dtype)
        self.bias = new_parameter(out_channels, device=device, dtype=dtype) if bias else None
        self.reset_parameters()

    def _per_axis(self, what: str, value: Any, least: int = 1) -> Shape:
        name = type(self).__name__
        if self._axes == 1 and isinstance(value, tuple | list) and len(value) != 1:
            raise ValueError(f"{name}: got {what}={value!r}, expected one integer >= {least}")
        return as_pair(name, what, value, least)[: self._axes]

    def reset_parameters(self) -> None:
        init.reset_layer(self.weight, self.bias)

    def _bordered(self, input: TensorLike) -> tuple[TensorLike, PairLike | str]:
        """The input with its border, unless that is zeros, and the padding still to be added."""
        if self.padding_mode == "zeros":
            return input, self.padding
        name = type(self).__name__
        x = read(name, input)
        # A sequence's one axis stands for both.
        kernel, stride, dilation = (
            (each[0], each[-1]) for each in (self.kernel_size, self.stride, self.dilation)
        )
        rows, columns = resolve_padding(
            name, self.padding, (1, 1, *x.shape)[-2:], kernel, stride, dilation
        )
        return pad(x, (*columns, *rows)[: 2 * self._axes], self.padding_mode), 0

    def extra_repr(self) -> str:
        options = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding!r}"
        return f"{self.in_channels}, {self.out_channels}, {options}"


class Conv1d(_Convolution):
    """Slides filters over (N, C, L) sequences. `padding="same"` works at any stride."""

    _axes = 1

    def forward(self, input: TensorLike) -> Tensor:
        x, padding = self._bordered(input)
        return conv1d(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv2d(_Convolution):
    """Slides filters over (N, C, H, W) images. `padding="same"` works at any stride."""

    def forward(self, input: TensorLike) -> Tensor:
        x, padding = self._bordered(input)
        return conv2d(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class ConvTranspose2d(_Convolution):
    """Each pixel stamps the filters onto a larger image: the gradient of `Conv2d`, as a layer."""

    _transposed = True
    padding: Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PairLike,
        stride: PairLike = 1,
        padding: PairLike = 0,
        output_padding: PairLike = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PairLike = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = self._per_axis("output_padding", output_padding, least=0)

    def forward(self, input: TensorLike, output_size: Sequence[int] | None = None) -> Tensor:
        """With a stride, several sizes of image fit. `output_size` chooses among them."""
        extra = self.output_padding if output_size is None else self._reaching(input, output_size)
        return conv_transpose2d(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )

    def _reaching(self, input: TensorLike, output_size: Sequence[int]) -> Shape:
        """The output padding that gives this size."""
        size = (1, 1, *input.shape)[-2:]
        axes = zip(size, self.kernel_size, self.stride, self.padding, self.dilation, strict=True)
        least = tuple((n - 1) * s + span(k, d) - 2 * p for n, k, s, p, d in axes)
        most = tuple(n + s - 1 for n, s in zip(least, self.stride, strict=True))
        wanted = as_pair("ConvTranspose2d", "output_size", output_size[-2:])
        if not all(least[i] <= wanted[i] <= most[i] for i in (0, 1)):
            raise ValueError(
                f"ConvTranspose2d: got output_size={wanted}, expected {least} to {most}"
            )
        return wanted[0] - least[0], wanted[1] - least[1]
