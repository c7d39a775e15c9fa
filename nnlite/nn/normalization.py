"""Normalisation layers."""

from typing import ClassVar

from nnlite.core import dtypes
from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import init
from nnlite.nn.module import Module
from nnlite.nn.parameter import new_parameter
from nnlite.ops.creation import ones, zeros
from nnlite.ops.normalization import batch_norm, layer_norm
from nnlite.ops.operands import Dims, Shape, TensorLike, read, sizes


class _Norm(Module):
    """The scale and the shift that follow the normalisation. They start by changing nothing."""

    def __init__(
        self, shape: Shape, affine: bool, bias: bool, device: DeviceLike | None, dtype: DType | None
    ) -> None:
        super().__init__()
        self.weight = new_parameter(*shape, device=device, dtype=dtype) if affine else None
        self.bias = new_parameter(*shape, device=device, dtype=dtype) if affine and bias else None

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """Normalises each sample over its last axes, the same way in training and in evaluation."""

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = sizes("LayerNorm", [normalized_shape])
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: TensorLike) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class _BatchNorm(_Norm):
    #: The shapes that the layer takes, by their number of axes.
    _layouts: ClassVar[dict[int, str]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=dtypes.int64),
        }
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget every batch seen so far."""
        if self.running_mean is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: TensorLike) -> Tensor:
        name = type(self).__name__
        x = read(name, input)
        if x.ndim not in self._layouts or x.shape[1] != self.num_features:
            expected = " or ".join(self._layouts.values()).replace("C", str(self.num_features))
            raise ValueError(f"{name}: got an input of shape {x.shape}, expected {expected}")
        mean, var, weight, bias = self.running_mean, self.running_var, self.weight, self.bias
        if mean is None or (self.training and not self.track_running_stats):
            return batch_norm(input, None, None, weight, bias, training=True, eps=self.eps)
        if not self.training:
            return batch_norm(input, mean, var, weight, bias, eps=self.eps)
        seen = self.num_batches_tracked
        share = 1 / (seen + 1).to(mean.dtype) if self.momentum is None else self.momentum
        y = batch_norm(input, mean, var, weight, bias, True, share, self.eps)
        seen.add_(1)
        return y

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm1d(_BatchNorm):
    """Normalises each feature over the batch, and after `eval()` by the running statistics.

    With `momentum=None` those are the plain average of all batches so far.
    """

    _layouts: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for the channels of images."""

    _layouts: ClassVar = {4: "(N, C, H, W)"}
