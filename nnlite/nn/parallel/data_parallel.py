"""`DataParallel`, on one device."""

from collections.abc import Sequence
from typing import Any

from nnlite.core.nested import map_nested
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call the module on the whole batch, after moving that to the module's device."""
    given = inputs if isinstance(inputs, tuple) else (inputs,), module_kwargs or {}
    weight = next(module.parameters(), None)
    if weight is not None and weight.is_cuda:
        given = map_nested(lambda x: x.to(weight.device) if isinstance(x, Tensor) else x, given)
    return module(*given[0], **given[1])


class DataParallel(Module):
    """Holds a `module`, as PyTorch's does, and gives it the whole batch on its one device."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.dim = module, list(device_ids or ()), dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return data_parallel(self.module, inputs, module_kwargs=kwargs)
