"""Layers that merge and split axes."""

from collections.abc import Sequence

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike
from nnlite.ops.shapes import flatten, unflatten


@export
class Flatten(Module):
    """Merges axes: by default, all but the batch."""

    _repr_format = "start_dim={start_dim}, end_dim={end_dim}"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: TensorLike) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)


@export
class Unflatten(Module):
    """Splits one axis into several."""

    _repr_format = "dim={dim}, unflattened_size={unflattened_size}"

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: TensorLike) -> Tensor:
        return unflatten(input, self.dim, self.unflattened_size)
