"""How near vectors are to each other, as layers."""

from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike


@export
class CosineSimilarity(Module):
    """The cosine of the angle between vectors along `dim`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: TensorLike, x2: TensorLike) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


@export
class PairwiseDistance(Module):
    """The p-norm of x₁ − x₂ + eps, along the last axis."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: TensorLike, x2: TensorLike) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
