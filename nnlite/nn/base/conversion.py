"""Moving a module to another device, or converting it to another dtype."""

from collections.abc import Callable
from typing import Any, Self

from nnlite.core import dtypes
from nnlite.core.device import Device, DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.base.registry import Registry


class Conversion(Registry):
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. A parameter stays itself, because an optimizer may hold it."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for param in self._parameters.values():
            if param is not None:
                with no_grad():
                    param.data = fn(param)
                    if param.grad is not None:
                        param.grad.data = fn(param.grad)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        *targets: DeviceLike | DType | Tensor | None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: object = None,
    ) -> Self:
        """Move all parameters and buffers, and convert those that are floats."""

        def moved(x: Tensor) -> Tensor:
            wanted = x.to(*targets, device=device, dtype=dtype)
            if x.is_floating_point() and not wanted.is_floating_point():
                raise TypeError(f"Module.to: got dtype {wanted.dtype}, expected a float dtype")
            return wanted if x.is_floating_point() else x.to(wanted.device)

        return self._apply(moved)

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def cuda(self, device: DeviceLike | int | None = None) -> Self:
        target = Device("cuda", device) if isinstance(device, int) else device or "cuda"
        return self._apply(lambda x: x.to(target))

    def _floats_to(self, dtype: DType) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def half(self) -> Self:
        return self._floats_to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self._floats_to(dtypes.named("bfloat16"))

    def float(self) -> Self:
        return self._floats_to(dtypes.float32)

    def double(self) -> Self:
        return self._floats_to(dtypes.float64)

    def type(self, dst_type: Any) -> Self:
        """Convert all parameters and buffers, integers too."""
        return self._apply(lambda x: x.type(dst_type))

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Give every parameter and buffer new memory on `device`, without their values."""
        return self._apply(lambda x: x.new_empty(x.shape, device=device or x.device), recurse)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """A hint in PyTorch programs. The module goes on running eagerly."""

    def share_memory(self) -> Self:
        """Move parameters and buffers to memory that other processes see too."""
        return self._apply(lambda x: x.share_memory_())
