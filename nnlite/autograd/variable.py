"""`Variable`, from the days when a tensor had to be wrapped to have a gradient."""

from typing import Any

from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """`data.detach().requires_grad_(requires_grad)`. Every tensor counts as an instance."""

    def __new__(
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Any:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Variable: got {type(data).__name__}, expected a tensor")
        return (zeros(0) if data is None else data).detach().requires_grad_(requires_grad)
