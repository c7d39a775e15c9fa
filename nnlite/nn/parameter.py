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


class UninitializedParameter(Parameter):
    """A parameter of a lazy layer. It is empty until `materialize` gives it a shape."""

    def __init__(
        self,
        requires_grad: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(zeros(0, device=device, dtype=dtype), requires_grad)

    def materialize(self, shape: tuple[int, ...]) -> None:
        """Become a `Parameter` of zeros. An optimizer that holds this one then trains it."""
        self.data = self.new_zeros(shape)
        self.__class__ = Parameter  # type: ignore[assignment]


class Buffer(Tensor):
    """A tensor that becomes a module's buffer when it is set as an attribute. It shares `data`."""

    def __init__(self, data: TensorLike | None = None, *, persistent: bool = True) -> None:
        super().__init__()
        self.data, self.persistent = zeros(0) if data is None else read("Buffer", data), persistent


def new_parameter(*shape: int, device: DeviceLike | None, dtype: DType | None) -> Parameter:
    """A parameter of zeros, for a layer to initialise."""
    return Parameter(zeros(shape, device=device, dtype=dtype))
