"""Layers that normalise each channel over the batch, and keep running statistics."""

from typing import Any, ClassVar

from nnlite.core import dtypes
from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.nn.modules.lazy import LazyModuleMixin
from nnlite.nn.modules.normalization import _Affine
from nnlite.ops.creation import ones, zeros
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, read


class _NormBase(_Affine):
    #: Files of version 1 have no `num_batches_tracked`.
    _version = 2
    #: The shapes that the layer takes, by their number of axes. If there are none, it takes any.
    _layouts: ClassVar[dict[int, str]] = {}
    _repr_format = (
        "{num_features}, eps={eps}, momentum={momentum}, affine={affine}, bias={bias}, "
        "track_running_stats={track_running_stats}"
    )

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

    def _check_input_dim(self, input: Tensor) -> None:
        layout = self._layouts.get(input.ndim)
        # With nothing stored for each channel, any number of them will do.
        is_sized = self.weight is not None or self.running_mean is not None
        if self._layouts and (
            not layout or (is_sized and input.shape["N" in layout] != self.num_features)
        ):
            expected = " or ".join(self._layouts.values()).replace("C", str(self.num_features))
            raise ValueError(
                f"{type(self).__name__}: got an input of shape {input.shape}, expected {expected}"
            )

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        if local_metadata.get("version", 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class _BatchNorm(_NormBase):
    def forward(self, input: TensorLike) -> Tensor:
        self._check_input_dim(read(type(self).__name__, input))
        mean, var, weight, bias = self.running_mean, self.running_var, self.weight, self.bias
        if mean is None or (self.training and not self.track_running_stats):
            return F.batch_norm(input, None, None, weight, bias, training=True, eps=self.eps)
        if not self.training:
            return F.batch_norm(input, mean, var, weight, bias, eps=self.eps)
        seen = self.num_batches_tracked
        share = 1 / (seen + 1).to(mean.dtype) if self.momentum is None else self.momentum
        y = F.batch_norm(input, mean, var, weight, bias, True, share, self.eps)
        seen += 1
        return y


@export
class BatchNorm1d(_BatchNorm):
    """Normalises each feature over the batch, and after `eval()` by the running statistics.

    With `momentum=None` those are the plain average of all batches so far.
    """

    _layouts: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


@export
class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for the channels of images."""

    _layouts: ClassVar = {4: "(N, C, H, W)"}


@export
class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for the channels of volumes."""

    _layouts: ClassVar = {5: "(N, C, D, H, W)"}


class _LazyNormBase(LazyModuleMixin):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(0, *options, bias=bias)  # type: ignore[call-arg]
        self._forget_sizes()

    def initialize_parameters(self, input: TensorLike) -> None:
        self.num_features = count = input.shape["N" in self._layouts.get(input.ndim, "N")]
        mean = self._buffers["running_mean"]
        if mean is not None and not mean.numel():
            self.running_mean, self.running_var = mean.new_zeros(count), mean.new_ones(count)
        self._materialize(weight=(count,), bias=(count,))


@export
class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm1d


@export
class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm2d


@export
class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm3d


@export
class SyncBatchNorm(_BatchNorm):
    """Batch norm for any number of axes. Its statistics are those of this process's batch alone."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *options, bias=bias)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: None = None) -> Module:
        """The module as it is, since nothing is synchronised."""
        return module
