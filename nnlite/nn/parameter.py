"""The tensors that a module trains."""

from typing import Any

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros
from nnlite.ops.operands import TensorLike, read


class Parameter(Tensor):
    """A leaf that needs a gradient, and that a module lists in `parameters()`. It shares `data`."""

    def __init__(self, data: TensorLike | None = None, requires_grad: bool = True) -> None:
        source = zeros(0) if data is None else read("Parameter", data)
        self.array, self._memory = source._exported(), source._memory
        self.requires_grad = requires_grad

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a model starts without gradients."""
        return super().__getstate__() | {"_grad": None}

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def new_parameter(*shape: int, device: DeviceLike | None, dtype: DType | None) -> Parameter:
    """A parameter of zeros, for a layer to initialise."""
    return Parameter(zeros(shape, device=device, dtype=dtype))
