"""The embedding layer."""

from typing import Self

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import init
from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter, new_parameter
from nnlite.ops.embedding import embedding, padding_row
from nnlite.ops.operands import TensorLike, read


class Embedding(Module):
    """A table with one trainable row for each index. The row `padding_idx` is never trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row("Embedding", padding_idx, num_embeddings)
        self.weight = new_parameter(num_embeddings, embedding_dim, device=device, dtype=dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: TensorLike, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A layer that shares the memory of a (count, size) table. It is frozen by default."""
        table = read("from_pretrained", embeddings)
        if table.ndim != 2:
            raise ValueError(f"from_pretrained: got shape {table.shape}, expected (count, size)")
        layer = cls(len(table), 0, padding_idx)  # No columns, so no large table is drawn in vain.
        layer.embedding_dim, layer.weight = table.shape[1], Parameter(table, not freeze)
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    def forward(self, input: TensorLike) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"
