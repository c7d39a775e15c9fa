"""The tensor as users see it: `TensorBase`, its properties and conversions, and its methods."""

from __future__ import annotations

import builtins
import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Self

import numpy as np

from nnlite.core import dtypes, gradients, printing, shared_memory, views
from nnlite.core.apply import apply
from nnlite.core.device import Array, Device, DeviceLike, array_module, device_of, is_array, to_host
from nnlite.core.dtypes import DType
from nnlite.core.events import event
from nnlite.core.grad_mode import mode, no_grad
from nnlite.core.gradient_hooks import GradientHooks, Hook
from nnlite.core.hooks import Handle
from nnlite.core.memory import edit_now
from nnlite.core.memory_formats import (
    contiguous_format,
    memory_format as MemoryFormat,
    preserve_format,
    strided,
)
from nnlite.core.primitives import ALIAS
from nnlite.core.tensor_base import TensorBase
from nnlite.ops import arithmetic, creation, joining, operands, special, tensor_types
from nnlite.ops.errors import DTypeError, ShapeError
from nnlite.ops.methods import Methods
from nnlite.ops.operands import Dims, Operand, Size, TensorLike


class Tensor(TensorBase, Methods):
    """An n-dimensional array that can find gradients. Make one with `nnlite.tensor` and its kin.

    `Tensor(data)` converts to the default float, and `Tensor(2, 3)` has that shape, as in PyTorch.
    """

    __apply__ = staticmethod(apply)
    layout, is_sparse = strided, False

    def __init__(
        self, *data: Any, device: DeviceLike | None = None, requires_grad: builtins.bool = False
    ) -> None:
        source = apply(ALIAS, creation.typed(data, dtypes.get_default_dtype(), device))
        vars(self).update(vars(source))
        if requires_grad:
            self.requires_grad = True

    # What it is.

    @property
    def shape(self) -> Size:
        return Size(self.array.shape)

    @property
    def ndim(self) -> builtins.int:
        return self.array.ndim

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def device(self) -> Device:
        return device_of(self.array)

    @property
    def is_cuda(self) -> builtins.bool:
        return not isinstance(self.array, np.ndarray)

    #: Whether `.data` made this tensor. An edit of a part of it spoils only that part.
    _is_data = False
    #: Places where no tensor of nnlite's can be.
    is_meta = is_mps = is_xpu = False
    is_nested = is_quantized = False

    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy, whichever holds the values."""
        return array_module(self.device)

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one axis."""
        if dim is None:
            return self.shape
        if self.ndim == 0:
            raise IndexError(f"size: got dim {dim}, but the tensor has no axes")
        return self.array.shape[operands.axis("size", dim, self.array.ndim)]

    def dim(self) -> builtins.int:
        return self.array.ndim

    ndimension = dim

    def numel(self) -> builtins.int:
        return self.array.size

    nelement = numel

    def element_size(self) -> builtins.int:
        return self.array.itemsize

    itemsize = property(element_size)

    @property
    def nbytes(self) -> builtins.int:
        return self.array.nbytes

    @property
    def is_cpu(self) -> builtins.bool:
        return not self.is_cuda

    def get_device(self) -> builtins.int:
        """The number of the GPU, or -1."""
        return -1 if self.device.index is None else self.device.index

    def is_signed(self) -> builtins.bool:
        return self.array.dtype.kind in "ifV"

    def is_floating_point(self) -> builtins.bool:
        return self.array.dtype.kind in "fV"

    def is_contiguous(self, memory_format: MemoryFormat = contiguous_format) -> builtins.bool:
        return memory_format.describes(self.array)

    # Gradients.

    @property
    def requires_grad(self) -> builtins.bool:
        return self.grad_fn is not None or self._requires_grad

    @requires_grad.setter
    def requires_grad(self, needed: builtins.bool) -> None:
        if needed and not self.is_floating_point():
            raise DTypeError(f"requires_grad: got dtype {self.dtype}, expected a float dtype")
        if not needed and self.grad_fn is not None:
            raise RuntimeError("requires_grad: this tensor is on the tape. Use detach() instead")
        self._requires_grad = builtins.bool(needed)
        if needed and self.grad_fn is None:
            self._view = None  # A leaf's gradient goes no further.

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def _version(self) -> builtins.int:
        """A number that grows with each edit in place."""
        return max(self._memory.last_edit, self._last_swap)[0]

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this tensor, or None."""
        return self._grad

    @grad.setter
    def grad(self, grad: TensorLike | None) -> None:
        if grad is not None:
            _, grad = operands.same_dtype("grad", self, grad)
            if grad.shape != self.shape:
                raise ValueError(f"grad: got shape {grad.shape}, expected {self.shape}")
        self._grad = None if grad is None else operands.read("grad", grad)

    def backward(
        self,
        gradient: TensorLike | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it was computed from."""
        start = None if gradient is None else operands.colocated("backward", self, gradient)[1]
        if inputs is not None:
            inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
        gradients.backward([self], [start], inputs, retain_graph, create_graph)

    @event("detach")
    def detach(self) -> Tensor:
        """The same memory, off the tape."""
        self._memory.shared = True
        alias = self._alias()
        if self._view is not None and (base := views.base_of(self)) is not self:
            alias._view = views.View(base._alias(), self._view.trail)
        return alias

    def detach_(self) -> Self:
        """Take this tensor itself off the tape."""
        detached = self.detach()
        self.array, self._view = detached.array, detached._view
        self._tie(None, 0)
        return self

    @property
    def data(self) -> Tensor:
        """Reading it is `detach()`. Assigning to it swaps the memory, and keeps the tensor."""
        alias = self.detach()
        alias._is_data = True
        return alias

    @data.setter
    def data(self, value: TensorLike) -> None:
        source = operands.read("data", value)
        if source is not value and dtypes.can_hold(self.dtype, source.dtype):
            source = source.to(self)
        if self._requires_grad and not source.is_floating_point():
            raise TypeError(f"data: got dtype {source.dtype}, expected a float dtype")
        if source.array is not self.array:
            self.array, self._memory, self._view = source._exported(), source._memory, None
            self._last_swap = edit_now("an assignment to .data")

    def register_hook(self, hook: Hook) -> Handle:
        """Call `hook(grad)` once this tensor's gradient is known. It may return a replacement."""
        if not self.requires_grad:
            raise RuntimeError("register_hook: got a tensor that does not need a gradient")
        return Handle(GradientHooks.of(self.grad_fn or self).hooks, (self._result_index, hook))

    def retain_grad(self) -> None:
        """Fill in `.grad` for this tensor too, although it is not a leaf."""
        if not self.requires_grad:
            raise RuntimeError("retain_grad: got a tensor that does not need a gradient")
        if self.grad_fn is not None:
            GradientHooks.of(self.grad_fn).retained[self._result_index] = weakref.ref(self)

    @property
    def retains_grad(self) -> builtins.bool:
        hooks: Any = self.grad_fn and self.grad_fn._hooks
        return builtins.bool(hooks) and self._result_index in hooks.retained

    def _clear_grad(self, set_to_none: builtins.bool) -> None:
        self._grad = None if set_to_none or self._grad is None else self._grad.detach().zero_()

    # Conversions.

    def to(
        self,
        *targets: DeviceLike | DType | Tensor | builtins.int | None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
        memory_format: MemoryFormat = preserve_format,
    ) -> Tensor:
        """This tensor with another device or dtype, or with those of another tensor."""
        flags = []
        for target in targets:
            if isinstance(target, builtins.bool):  # `non_blocking`, and then `copy`.
                flags.append(target)
                copy = flags[1:] == [True]
            elif isinstance(target, builtins.int):
                device = Device("cuda", target)
            elif isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, str | Device):
                device = target
            elif target is not None:
                dtype = target
        result = self if device is None else operands.transfer(self, device)
        if dtype is not None:
            result = operands.cast(result, dtypes.checked("to", dtype))
        if memory_format is not preserve_format:
            result = result.contiguous(memory_format)
        return result.clone() if copy and result is self else result

    def cpu(self, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self.to("cpu", memory_format=memory_format)

    def cuda(
        self, device: DeviceLike | builtins.int = "cuda", non_blocking: builtins.bool = False
    ) -> Tensor:
        return self.to(Device("cuda", device) if isinstance(device, builtins.int) else device)

    def _as(self, dtype: DType, memory_format: MemoryFormat) -> Tensor:
        result = operands.cast(self, dtype)
        return result if memory_format is preserve_format else result.contiguous(memory_format)

    def float(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.float32, memory_format)

    def double(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.float64, memory_format)

    def half(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.float16, memory_format)

    def bfloat16(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.named("bfloat16"), memory_format)

    def long(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.int64, memory_format)

    def int(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.int32, memory_format)

    def short(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.int16, memory_format)

    def char(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.int8, memory_format)

    def byte(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.uint8, memory_format)

    def bool(self, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        return self._as(dtypes.bool_, memory_format)

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """This tensor as `float32`, `FloatTensor` or "torch.FloatTensor". Alone, that name."""
        if dtype is None:
            return tensor_types.name_of(self.dtype, self.device)
        if isinstance(dtype, str) and "Tensor" in dtype:
            dtype = tensor_types.named("type", dtype)
        if isinstance(dtype, tensor_types.TensorType) or dtype is Tensor:
            return self.to(dtype())
        return self.to(dtype=dtype)

    def pin_memory(self) -> Self:
        """A hint, with no effect."""
        return self

    def is_pinned(self) -> builtins.bool:
        return False

    def to_dense(self) -> Self:
        return self

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(operands.read("type_as", other))

    @event("read")
    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.array.size != 1:
            raise ShapeError(f"item: got shape {self.shape}, expected exactly one element")
        return to_host(self.array).item()

    @event("read")
    def tolist(self) -> Any:
        return to_host(self.array).tolist()

    def numpy(self, *, force: builtins.bool = False) -> Array:
        """A NumPy array that shares this tensor's memory. `force` copies one from the GPU."""
        if force:
            return self.cpu().numpy()
        if self.is_cuda:
            raise TypeError(f"numpy: got a tensor on {self.device}. Call .cpu() first")
        return self._exported().view()

    def share_memory_(self) -> Self:
        """Move the values to memory that other processes see too, when they get this tensor."""
        shared_memory.send_by_reference(type(self))
        if not self.is_shared():
            with no_grad():
                self.data = creation.from_numpy(shared_memory.copy_of(self.array))
        return self

    def is_shared(self) -> builtins.bool:
        return self.is_cuda or shared_memory.block_of(self.array) is not None

    @event("read")
    def _exported(self) -> Array:
        """The array, for another library to share."""
        self._memory.shared = True
        return self.array

    # Python's and NumPy's protocols.

    __array_priority__ = 1000  # So that `array * tensor` comes here, and stays on the tape.
    __hash__ = object.__hash__

    def __array__(self, dtype: DType | None = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_wrap__(
        self, array: Array, context: Any = None, scalar: builtins.bool = False
    ) -> Tensor:
        """So `np.exp(x)` is a tensor, as in PyTorch. It is off the tape."""
        return creation.as_tensor(np.asarray(array))

    @property
    def __cuda_array_interface__(self) -> Any:
        return self._exported().__cuda_array_interface__  # type: ignore[attr-defined]

    def __dlpack__(self, **options: Any) -> Any:
        return self._exported().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return self.array.__dlpack_device__()

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle is a leaf: the tape and the hooks stay behind."""
        left = ("_node", "_result_index", "_hooks", "_view", "_last_swap")
        state = {name: value for name, value in vars(self).items() if name not in left}
        return state | {"array": self._exported()}

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        """The copy of a view is that view of its base's copy."""
        twin = memo[id(self)] = object.__new__(type(self))
        state, shared = self.__getstate__(), {}
        if (base := views.base_of(self)) is not self:
            with no_grad():
                view = views.follow(copy.deepcopy(base, memo), views.path_to(self))
            shared = {name: getattr(view, name) for name in ("array", "_memory", "_view")}
        own = {name: value for name, value in state.items() if name not in shared}
        vars(twin).update(copy.deepcopy(own, memo) | shared)
        return twin

    def __len__(self) -> builtins.int:
        return len(self.array)

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("iter: got a tensor with no axes, expected at least one")
        is_seen = mode.interceptor is not None or (mode.recording and self.requires_grad)
        return iter(self.unbind()) if is_seen else views.rows(self)

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    def apply_(self, callable: Callable[[Any], Any]) -> Tensor:
        """Replace each element with what a Python function makes of it."""
        values = [callable(value) for value in self.flatten().tolist()]
        return self.copy_(self.new_tensor(values).reshape(self.shape))

    def resize(self, *sizes: builtins.int) -> Tensor:
        return self.reshape(sizes)

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool((self == value).any())

    def __bool__(self) -> builtins.bool:
        if self.array.size != 1:
            raise ShapeError(
                f"bool: got shape {self.shape}, expected one element. Use any() or all()"
            )
        return builtins.bool(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __index__(self) -> builtins.int:
        if self.is_floating_point() or self.array.size != 1:
            raise TypeError(f"index: got {self.dtype} of shape {self.shape}, expected one integer")
        return builtins.int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 or spec else repr(self)

    @event("read")
    def __repr__(self) -> str:
        notes = [f"device='{self.device}'"] if self.is_cuda else []
        last = []
        if self.requires_grad:
            last.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
        return printing.describe(to_host(self.array), notes, last)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.eq(other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.ne(other) if _is_operand(other) else NotImplemented

    def __pos__(self) -> Self:
        return self

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return self.transpose(-2, -1)

    H, mH = T, property(Methods.adjoint)  # Every number is real.
    real = property(__pos__)

    def view_as(self, other: TensorLike) -> Tensor:
        return self.reshape(other.shape)

    reshape_as = view_as

    def expand_as(self, other: TensorLike) -> Tensor:
        return self.expand(other.shape)

    def split(self, split_size: Dims, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        return joining.split(self, split_size, dim)

    def polygamma(self, n: builtins.int) -> Tensor:
        return special.polygamma(n, self)

    def where(self, condition: TensorLike, other: Operand) -> Tensor:
        return arithmetic.where(condition, self, other)


TensorBase.result_class = Tensor


def _is_operand(value: object) -> bool:
    return isinstance(value, (Tensor, *operands.NUMBERS)) or is_array(value)
