"""Dropout layers. They do nothing after `eval()`."""

from nnlite.core.tensor import Tensor
from nnlite.nn.functional import dropout, dropout2d
from nnlite.nn.module import Module
from nnlite.ops.dropout import check_probability
from nnlite.ops.operands import TensorLike


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout(_Dropout):
    """Zeroes each element with probability p, and scales the rest by 1 / (1 − p)."""

    def forward(self, input: TensorLike) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """Dropout of whole channels."""

    def forward(self, input: TensorLike) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)
