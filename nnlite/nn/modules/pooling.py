"""Pooling layers. A stride defaults to the window's size."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.nn.modules.utils import _ntuple, _single
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, TensorLike


class _Pool(Module):
    """A layer whose `_function` takes the input, then the attributes that `_options` names."""

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]]

    def forward(self, input: TensorLike) -> Any:
        return type(self)._function(input, *map(vars(self).get, self._options))


class _SlidingPool(_Pool):
    _repr_format = "kernel_size={kernel_size}, stride={stride}, padding={padding}"

    def __init__(
        self, kernel_size: Dims, stride: Dims | None = None, padding: Dims | str = 0
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding = padding


class _MaxPoolNd(_SlidingPool):
    _options = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
    _repr_format = _SlidingPool._repr_format + ", dilation={dilation}, ceil_mode={ceil_mode}"

    def __init__(
        self,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims | str = 0,
        dilation: Dims = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode


@export
class MaxPool1d(_MaxPoolNd):
    """The largest value in each window of sequences."""

    _function = F.max_pool1d


@export
class MaxPool2d(_MaxPoolNd):
    """The largest value in each window of images."""

    _function = F.max_pool2d


@export
class MaxPool3d(_MaxPoolNd):
    """The largest value in each window of volumes."""

    _function = F.max_pool3d


class _MaxUnpoolNd(_SlidingPool):
    _axes: ClassVar[int]

    def __init__(self, kernel_size: Dims, stride: Dims | None = None, padding: Dims = 0) -> None:
        super().__init__(*map(_ntuple(self._axes), (kernel_size, stride or kernel_size, padding)))

    def forward(  # type: ignore[override]
        self, input: TensorLike, indices: TensorLike, output_size: Sequence[int] | None = None
    ) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return type(self)._function(input, indices, *window, output_size)


@export
class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the maxima of sequences back at their indices, among zeros."""

    _axes, _function = 1, F.max_unpool1d


@export
class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the maxima of images back at their indices, among zeros."""

    _axes, _function = 2, F.max_unpool2d


@export
class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the maxima of volumes back at their indices, among zeros."""

    _axes, _function = 3, F.max_unpool3d


class _AvgPoolNd(_SlidingPool):
    _options: ClassVar[tuple[str, ...]] = (
        "kernel_size",
        "stride",
        "padding",
        "ceil_mode",
        "count_include_pad",
        "divisor_override",
    )

    def __init__(
        self,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims | str = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override


@export
class AvgPool1d(_AvgPoolNd):
    """The average of each window of sequences."""

    _function, _options = F.avg_pool1d, _AvgPoolNd._options[:-1]

    def __init__(
        self,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims | str = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        border = padding if isinstance(padding, str) else _single(padding)
        window = _single(kernel_size), _single(stride or kernel_size), border
        super().__init__(*window, ceil_mode, count_include_pad)


@export
class AvgPool2d(_AvgPoolNd):
    """The average of each window of images."""

    _function = F.avg_pool2d


@export
class AvgPool3d(_AvgPoolNd):
    """The average of each window of volumes."""

    _function = F.avg_pool3d


class _LPPoolNd(_Pool):
    _options = ("norm_type", "kernel_size", "stride", "ceil_mode")
    _repr_format = ", ".join(f"{name}={{{name}}}" for name in _options)

    def __init__(
        self,
        norm_type: float,
        kernel_size: Dims,
        stride: Dims | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode


@export
class LPPool1d(_LPPoolNd):
    """(Σ xᵖ)^(1/p) over each window of sequences."""

    _function = F.lp_pool1d


@export
class LPPool2d(_LPPoolNd):
    """(Σ xᵖ)^(1/p) over each window of images."""

    _function = F.lp_pool2d


@export
class LPPool3d(_LPPoolNd):
    """(Σ xᵖ)^(1/p) over each window of volumes."""

    _function = F.lp_pool3d


class _AdaptiveAvgPoolNd(_Pool):
    _options = ("output_size",)
    _repr_format = "output_size={output_size}"

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size


@export
class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Averages sequences of any size down to `output_size`."""

    _function = F.adaptive_avg_pool1d


@export
class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Averages images of any size down to `output_size`."""

    _function = F.adaptive_avg_pool2d


@export
class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Averages volumes of any size down to `output_size`."""

    _function = F.adaptive_avg_pool3d


class _AdaptiveMaxPoolNd(_Pool):
    _options = ("output_size", "return_indices")
    _repr_format = "output_size={output_size}"

    def __init__(
        self, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices


@export
class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Max-pools sequences of any size down to `output_size`."""

    _function = F.adaptive_max_pool1d


@export
class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Max-pools images of any size down to `output_size`."""

    _function = F.adaptive_max_pool2d


@export
class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Max-pools volumes of any size down to `output_size`."""

    _function = F.adaptive_max_pool3d


class _FractionalMaxPoolNd(_Pool):
    _options = ("kernel_size", "output_size", "output_ratio", "return_indices", "_random_samples")

    def __init__(
        self,
        kernel_size: Dims,
        output_size: Dims | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: TensorLike | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.return_indices = kernel_size, return_indices
        self.output_size, self.output_ratio = output_size, output_ratio
        self.register_buffer("_random_samples", _random_samples)


@export
class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Max-pools images with random strides."""

    _function = F.fractional_max_pool2d


@export
class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Max-pools volumes with random strides."""

    _function = F.fractional_max_pool3d
