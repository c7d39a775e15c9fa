"""Convolution layers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F, init
from nnlite.nn.module import Module
from nnlite.nn.modules.lazy import LazyModuleMixin
from nnlite.nn.parameter import new_parameter
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, Shape, TensorLike, read
from nnlite.ops.per_axis import per_axis
from nnlite.ops.windows import resolve_padding, span


class _ConvNd(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Dims,
        padding: Dims | str,
        dilation: Dims,
        transposed: bool,
        output_padding: Dims,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name, axes = type(self).__name__, len(kernel_size)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: got groups={groups}, "
                f"expected a divisor of {in_channels} and {out_channels}"
            )
        modes = ["zeros"] if transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"{name}: got padding_mode={padding_mode!r}, expected one of {modes}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.transposed, self.padding_mode = kernel_size, transposed, padding_mode
        self.stride = per_axis(name, "stride", stride, axes)
        self.dilation = per_axis(name, "dilation", dilation, axes)
        named = padding in ("same", "valid") and not transposed
        self.padding: Any = padding if named else per_axis(name, "padding", padding, axes, least=0)
        self.output_padding = per_axis(name, "output_padding", output_padding, axes, least=0)
        self.weight = new_parameter(*self._weight_shape(), device=device, dtype=dtype)
        self.register_parameter(
            "bias", new_parameter(out_channels, device=device, dtype=dtype) if bias else None
        )
        self.reset_parameters()

    def _weight_shape(self) -> Shape:
        whole, split = (self.in_channels, self.out_channels)[:: 1 if self.transposed else -1]
        return whole, split // self.groups, *self.kernel_size

    def reset_parameters(self) -> None:
        init.reset_layer(self.weight, self.bias)

    def extra_repr(self) -> str:
        shown = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"]
        axes = len(self.kernel_size)
        usual = {
            "stride": None,
            "padding": (0,) * axes,
            "dilation": (1,) * axes,
            "output_padding": (0,) * axes,
            "groups": 1,
        }
        shown += [f"{name}={vars(self)[name]}" for name in usual if vars(self)[name] != usual[name]]
        if self.bias is None:
            shown.append("bias=False")
        if self.padding_mode != "zeros":
            shown.append(f"padding_mode={self.padding_mode}")
        return ", ".join(shown)


class _Conv(_ConvNd):
    _axes: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims | str = 0,
        dilation: Dims = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        kernel = per_axis(type(self).__name__, "kernel_size", kernel_size, self._axes)
        window = kernel, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, False, 0, groups, bias, padding_mode, device, dtype
        )

    def forward(self, input: TensorLike) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: TensorLike, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = self._bordered(read(type(self).__name__, input)), 0
        return type(self)._convolve(
            input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    def _bordered(self, x: Tensor) -> Tensor:
        ends: Shape = ()
        for i in range(1, min(self._axes, x.ndim) + 1):
            given = self.padding if isinstance(self.padding, str) else self.padding[-i]
            along = (
                (each[-i], each[-i])
                for each in (x.shape, self.kernel_size, self.stride, self.dilation)
            )
            ends += resolve_padding(type(self).__name__, given, *along)[0]
        return F.pad(x, ends, self.padding_mode)


@export
class Conv1d(_Conv):
    """Slides filters over (N, C, L) sequences. `padding="same"` works at any stride."""

    _axes, _convolve = 1, F.conv1d


@export
class Conv2d(_Conv):
    """Slides filters over (N, C, H, W) images. `padding="same"` works at any stride."""

    _axes, _convolve = 2, F.conv2d


@export
class Conv3d(_Conv):
    """Slides filters over (N, C, D, H, W) volumes. `padding="same"` works at any stride."""

    _axes, _convolve = 3, F.conv3d


class _ConvTransposeNd(_ConvNd):
    _axes: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims = 0,
        output_padding: Dims = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Dims = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        kernel = per_axis(type(self).__name__, "kernel_size", kernel_size, self._axes)
        window = kernel, stride, padding, dilation, True, output_padding
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )

    def forward(self, input: TensorLike, output_size: Sequence[int] | None = None) -> Tensor:
        """With a stride, several sizes of output fit. `output_size` chooses among them."""
        extra = self._output_padding(input, output_size)
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._convolve(input, self.weight, self.bias, *options)

    def _output_padding(
        self, input: TensorLike, output_size: Sequence[int] | None, *_: Any, **__: Any
    ) -> Shape:
        """What gives this size. PyTorch's subclasses also pass in the layer's own options."""
        if output_size is None:
            return self.output_padding
        name, size = type(self).__name__, (1, 1, 1, *input.shape)[-self._axes :]
        axes = zip(size, self.kernel_size, self.stride, self.padding, self.dilation, strict=True)
        least = tuple((n - 1) * s + span(k, d) - 2 * p for n, k, s, p, d in axes)
        most = tuple(n + s - 1 for n, s in zip(least, self.stride, strict=True))
        wanted = per_axis(name, "output_size", output_size[-self._axes :], self._axes)
        extra = tuple(n - low for n, low in zip(wanted, least, strict=True))
        if not all(0 <= n < s for n, s in zip(extra, self.stride, strict=True)):
            raise ValueError(f"{name}: got output_size={wanted}, expected {least} to {most}")
        return extra


@export
class ConvTranspose1d(_ConvTransposeNd):
    """`ConvTranspose2d` for sequences."""

    _axes, _convolve = 1, F.conv_transpose1d


@export
class ConvTranspose2d(_ConvTransposeNd):
    """Each pixel stamps the filters onto a larger image: the gradient of `Conv2d`, as a layer."""

    _axes, _convolve = 2, F.conv_transpose2d


@export
class ConvTranspose3d(_ConvTransposeNd):
    """`ConvTranspose2d` for volumes."""

    _axes, _convolve = 3, F.conv_transpose3d


class _LazyConv(LazyModuleMixin):
    def __init__(self, out_channels: int, *args: Any, **options: Any) -> None:
        super().__init__(0, out_channels, *args, **options)  # type: ignore[call-arg]
        self._forget_sizes()

    def initialize_parameters(self, input: TensorLike, *args: Any, **kwargs: Any) -> None:
        name, axes = type(self).__name__, len(self.kernel_size)
        if input.ndim - axes not in (1, 2) or input.shape[-1 - axes] % self.groups:
            raise ValueError(
                f"{name}: got an input of shape {input.shape}, "
                f"expected a multiple of {self.groups} channels before {axes} axes"
            )
        self.in_channels = input.shape[-1 - axes]
        self._materialize(weight=self._weight_shape(), bias=(self.out_channels,))


@export
class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""

    cls_to_become = Conv1d


@export
class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""

    cls_to_become = Conv2d


@export
class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""

    cls_to_become = Conv3d


@export
class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose1d


@export
class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose2d


@export
class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose3d
