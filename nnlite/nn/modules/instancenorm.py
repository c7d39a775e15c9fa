"""Layers that normalise each channel of each sample."""

from typing import ClassVar

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.modules.batchnorm import _NormBase
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, read


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: TensorLike) -> Tensor:
        x = read(type(self).__name__, input)
        self._check_input_dim(x)
        single = "N" not in self._layouts.get(x.ndim, "N")
        stored = self.running_mean, self.running_var, self.weight, self.bias
        own = self.training or not self.track_running_stats
        y = F.instance_norm(
            x[None] if single else input, *stored, own, self.momentum or 0.0, self.eps
        )
        return y.squeeze(0) if single else y


@export
class InstanceNorm1d(_InstanceNorm):
    """Gives each channel of each sequence mean 0 and variance 1."""

    _layouts: ClassVar = {3: "(N, C, L)", 2: "(C, L)"}


@export
class InstanceNorm2d(_InstanceNorm):
    """Gives each channel of each image mean 0 and variance 1."""

    _layouts: ClassVar = {4: "(N, C, H, W)", 3: "(C, H, W)"}


@export
class InstanceNorm3d(_InstanceNorm):
    """Gives each channel of each volume mean 0 and variance 1."""

    _layouts: ClassVar = {5: "(N, C, D, H, W)", 4: "(C, D, H, W)"}
