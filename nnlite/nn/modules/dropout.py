"""Dropout layers. They do nothing after `eval()`."""

from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.ops.dropout import check_probability
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike


class _DropoutNd(Module):
    _repr_format = "p={p}, inplace={inplace}"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace


@export
class Dropout(_DropoutNd):
    """Zeroes each element with probability p, and scales the rest by 1 / (1 − p)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


@export
class Dropout1d(_DropoutNd):
    """Dropout of whole channels of sequences."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


@export
class Dropout2d(_DropoutNd):
    """Dropout of whole channels of images."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


@export
class Dropout3d(_DropoutNd):
    """Dropout of whole channels of volumes."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


@export
class AlphaDropout(_DropoutNd):
    """The dropout for `SELU`, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training)


@export
class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training)
