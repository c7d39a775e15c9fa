"""Layers that normalise each sample by itself, the same way in training and in evaluation."""

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F, init
from nnlite.nn.module import Module
from nnlite.nn.parameter import new_parameter
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, Shape, TensorLike, sizes


class _Affine(Module):
    """The scale and the shift that follow a normalisation. They start by changing nothing."""

    def __init__(
        self, shape: Shape, affine: bool, bias: bool, device: DeviceLike | None, dtype: DType | None
    ) -> None:
        super().__init__()
        for name, wanted in (("weight", affine), ("bias", affine and bias)):
            param = new_parameter(*shape, device=device, dtype=dtype) if wanted else None
            self.register_parameter(name, param)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return self._repr_format.format_map({**vars(self), "bias": self.bias is not None})


@export
class LayerNorm(_Affine):
    """Gives each sample mean 0 and variance 1 over its last axes."""

    _repr_format = (
        "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}, bias={bias}"
    )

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
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


@export
class RMSNorm(_Affine):
    """Divides each sample by its root mean square over its last axes."""

    _repr_format = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}"

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = sizes("RMSNorm", [normalized_shape])
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: TensorLike) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


@export
class GroupNorm(_Affine):
    """Gives each group of a sample's channels mean 0 and variance 1."""

    _repr_format = "{num_groups}, {num_channels}, eps={eps}, affine={affine}, bias={bias}"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: got num_groups={num_groups}, expected a divisor of {num_channels}"
            )
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: TensorLike) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


@export
class LocalResponseNorm(Module):
    """Divides each value by how strong `size` neighbouring channels are, as AlexNet does."""

    _repr_format = "{size}, alpha={alpha}, beta={beta}, k={k}"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: TensorLike) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
