"""The tensor: an array, whether it needs a gradient, and the record of what made it."""

from __future__ import annotations

import builtins
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Self

import numpy as np

from nnlite.core import dtypes, tape
from nnlite.core.device import Array, Device, DeviceLike, array_module, device_of, is_array, to_host
from nnlite.core.dtypes import DType
from nnlite.core.hooks import Handle
from nnlite.ops import (
    activations,
    arithmetic,
    comparisons,
    counting,
    creation,
    elementwise,
    in_place,
    indexing,
    joining,
    operands,
    products,
    ranking,
    reductions,
    sampling,
    shapes,
)
from nnlite.ops.operands import Operand, Shape, TensorLike
from nnlite.ops.recording import wrap


def _reflected(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: op(other, self)


class Tensor:
    """An n-dimensional array that can find gradients. Make one with `nnlite.tensor` and its kin.

    `Tensor(data)` converts to the default float, and `Tensor(2, 3)` has that shape, as in PyTorch.
    """

    #: The values, as a NumPy or CuPy array. The tape does not see writes through it.
    array: Array
    #: The op that made this tensor, or None for a leaf.
    grad_fn: tape.Node | None = None
    retains_grad = False
    _result_index = 0
    _requires_grad = False
    _grad: Tensor | None = None
    #: For a `.grad`, so that `diagnose` can tell if it is never zeroed: its leaf's version when
    #: the sum began, its own after the last term, and whether the leaf changed between terms.
    _summed = (-1, -1, False)
    _hooks: dict[object, tuple[builtins.int, tape.Hook]] | None = None
    #: How often the memory was edited in place. A list, so that all views share one count.
    _version: list[builtins.int]

    def __init__(self, *data: Any, requires_grad: builtins.bool = False) -> None:
        self.array, self._version = creation.typed(data, dtypes.get_default_dtype()).array, [0]
        self.requires_grad = requires_grad

    # What it is.

    @property
    def shape(self) -> Shape:
        shape: Shape = self.array.shape
        return shape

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

    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy, whichever holds the values."""
        return array_module(self.device)

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one axis."""
        if dim is None:
            return operands.Size(self.shape)
        if self.ndim == 0:
            raise IndexError(f"size: got dim {dim}, but the tensor has no axes")
        return self.shape[operands.axis("size", dim, self.ndim)]

    def dim(self) -> builtins.int:
        return self.array.ndim

    def numel(self) -> builtins.int:
        return self.array.size

    nelement = numel

    def element_size(self) -> builtins.int:
        return self.array.itemsize

    def is_floating_point(self) -> builtins.bool:
        return self.array.dtype.kind == "f"

    def is_contiguous(self) -> builtins.bool:
        return self.array.flags.c_contiguous

    # Gradients.

    @property
    def requires_grad(self) -> builtins.bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, needed: builtins.bool) -> None:
        if needed and not self.is_floating_point():
            raise TypeError(f"requires_grad: got dtype {self.dtype}, expected a float dtype")
        if not needed and self.grad_fn is not None:
            raise RuntimeError("requires_grad: this tensor is on the tape. Use detach() instead")
        self._requires_grad = builtins.bool(needed)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether no recorded op made this tensor. Only leaves receive a `.grad`."""
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this tensor, or None."""
        return self._grad

    @grad.setter
    def grad(self, grad: TensorLike | None) -> None:
        if grad is not None:
            _, grad = operands.alike("grad", self, grad)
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
        tape.backward([self], [start], inputs, retain_graph, create_graph)

    def detach(self) -> Tensor:
        """The same memory, off the tape."""
        return wrap(self.array, view_of=self)

    def detach_(self) -> Self:
        """Take this tensor itself off the tape."""
        self.grad_fn, self._result_index, self._requires_grad = None, 0, False
        self.retains_grad = False
        return self

    @property
    def data(self) -> Tensor:
        """Reading it is `detach()`. Assigning to it swaps the memory, and keeps the tensor."""
        return self.detach()

    @data.setter
    def data(self, value: TensorLike) -> None:
        source = operands.read("data", value)
        if source is not value and dtypes.can_hold(self.dtype, source.dtype):
            source = source.to(self)
        if self._requires_grad and not source.is_floating_point():
            raise TypeError(f"data: got dtype {source.dtype}, expected a float dtype")
        self.array, self._version = source.array, source._version

    def register_hook(self, hook: tape.Hook) -> Handle:
        """Call `hook(grad)` once this tensor's gradient is known. It may return a replacement."""
        if not self._requires_grad:
            raise RuntimeError("register_hook: got a tensor that does not need a gradient")
        source = tape.source_of(self)
        source._hooks = {} if source._hooks is None else source._hooks
        return Handle(source._hooks, (self._result_index, hook))

    def retain_grad(self) -> None:
        """Fill in `.grad` for this tensor too, although it is not a leaf."""
        if self.retains_grad or (self.is_leaf and self._requires_grad):
            return
        reference = weakref.ref(self)  # A node must not keep its own result alive.

        def keep(grad: Tensor) -> None:
            if (tensor := reference()) is not None:
                tensor._accumulate(grad.clone())

        self.register_hook(keep)
        self.retains_grad = True

    def _accumulate(self, grad: Tensor) -> None:
        total = self._grad
        if total is None:
            self._grad, grad._summed = grad, (self._version[0], grad._version[0], False)
        elif total._requires_grad or grad._requires_grad:
            self._grad = total + grad
        else:
            began, edits, _ = total._summed
            if edits != total._version[0]:  # Edited since, as by zero_(): a new sum begins.
                began = self._version[0]
            total.array += grad.array
            total._version[0] += 1
            total._summed = (began, total._version[0], began != self._version[0])

    def _clear_grad(self, set_to_none: builtins.bool) -> None:
        self._grad = None if set_to_none or self._grad is None else self._grad.detach().zero_()

    def _one(self) -> Tensor:
        one = np.empty_like(self.array)
        one.fill(1)
        return wrap(one)

    # Conversions.

    def to(
        self,
        *targets: DeviceLike | DType | Tensor | None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
    ) -> Tensor:
        """This tensor with another device or dtype, or with those of another tensor."""
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, str | Device):
                device = target
            elif target is not None:
                dtype = target
        result = self if device is None else operands.transfer(self, device)
        if dtype is not None:
            result = operands.cast(result, dtypes.checked("to", dtype))
        return result.clone() if copy and result is self else result

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(
        self, device: DeviceLike | builtins.int = "cuda", non_blocking: builtins.bool = False
    ) -> Tensor:
        return self.to(Device("cuda", device) if isinstance(device, builtins.int) else device)

    def float(self) -> Tensor:
        return self.to(dtypes.float32)

    def double(self) -> Tensor:
        return self.to(dtypes.float64)

    def int(self) -> Tensor:
        return self.to(dtypes.int32)

    def long(self) -> Tensor:
        return self.to(dtypes.int64)

    def bool(self) -> Tensor:
        return self.to(dtypes.bool_)

    def type(self, dtype: DType | Callable[[], Tensor]) -> Tensor:
        """This tensor as `float32`, or as `FloatTensor`, and so on."""
        return self.to(dtype=dtype().dtype if callable(dtype) else dtype)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(operands.read("type_as", other))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.array.size != 1:
            raise ValueError(f"item: got shape {self.shape}, expected exactly one element")
        return to_host(self.array).item()

    def tolist(self) -> Any:
        return to_host(self.array).tolist()

    def numpy(self) -> Array:
        """A NumPy array that shares this tensor's memory."""
        if self.is_cuda:
            raise TypeError(f"numpy: got a tensor on {self.device}. Call .cpu() first")
        return self.array.view()

    # Python's and NumPy's protocols.

    __array_priority__ = 1000  # So that `array * tensor` comes here, and stays on the tape.
    __hash__ = object.__hash__

    def __array__(self, dtype: DType | None = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> Any:
        return self.array.__cuda_array_interface__  # type: ignore[attr-defined]

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return self.array.__dlpack_device__()

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle is a leaf: the tape and the hooks stay behind."""
        left = ("grad_fn", "retains_grad", "_result_index", "_hooks")
        return {name: value for name, value in vars(self).items() if name not in left}

    def __len__(self) -> builtins.int:
        return len(self.array)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool((self == value).any())

    def __bool__(self) -> builtins.bool:
        if self.array.size != 1:
            raise ValueError(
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

    def __repr__(self) -> str:
        values = self.detach().cpu().array
        parts = [np.array2string(values, precision=4, separator=", ", prefix="tensor(")]
        if self.is_cuda:
            parts.append(f"device='{self.device}'")
        if self.dtype not in (dtypes.get_default_dtype(), dtypes.int64, dtypes.bool_):
            parts.append(f"dtype={self.dtype}")
        if self._requires_grad:
            parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
        return f"tensor({', '.join(parts)})"

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.eq(other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.ne(other) if _is_operand(other) else NotImplemented

    def __pos__(self) -> Self:
        return self

    __add__ = arithmetic.add
    __radd__ = _reflected(arithmetic.add)
    __iadd__ = in_place.augmented(arithmetic.add)
    __sub__ = arithmetic.sub
    __rsub__ = _reflected(arithmetic.sub)
    __isub__ = in_place.augmented(arithmetic.sub)
    __mul__ = arithmetic.mul
    __rmul__ = _reflected(arithmetic.mul)
    __imul__ = in_place.augmented(arithmetic.mul)
    __truediv__ = arithmetic.div
    __rtruediv__ = _reflected(arithmetic.div)
    __itruediv__ = in_place.augmented(arithmetic.div)
    __floordiv__ = arithmetic.floor_divide
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __ifloordiv__ = in_place.augmented(arithmetic.floor_divide)
    __mod__ = arithmetic.remainder
    __rmod__ = _reflected(arithmetic.remainder)
    __imod__ = in_place.augmented(arithmetic.remainder)
    __pow__ = arithmetic.pow
    __rpow__ = _reflected(arithmetic.pow)
    __ipow__ = in_place.augmented(arithmetic.pow)
    __matmul__ = products.matmul
    __rmatmul__ = _reflected(products.matmul)
    __and__ = comparisons.bitwise_and
    __rand__ = _reflected(comparisons.bitwise_and)
    __iand__ = in_place.augmented(comparisons.bitwise_and)
    __or__ = comparisons.bitwise_or
    __ror__ = _reflected(comparisons.bitwise_or)
    __ior__ = in_place.augmented(comparisons.bitwise_or)
    __xor__ = comparisons.bitwise_xor
    __rxor__ = _reflected(comparisons.bitwise_xor)
    __ixor__ = in_place.augmented(comparisons.bitwise_xor)
    __lt__ = comparisons.lt
    __le__ = comparisons.le
    __gt__ = comparisons.gt
    __ge__ = comparisons.ge
    __neg__ = arithmetic.neg
    __abs__ = elementwise.abs
    __invert__ = comparisons.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = in_place.setitem

    # Ops. A method is the function of the same name: `x.sum(0)` is `nnlite.sum(x, 0)`.

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return self.transpose(-2, -1)

    def view_as(self, other: TensorLike) -> Tensor:
        return self.reshape(other.shape)

    reshape_as = view_as

    def expand_as(self, other: TensorLike) -> Tensor:
        return self.expand(other.shape)

    def where(self, condition: TensorLike, other: Operand) -> Tensor:
        return arithmetic.where(condition, self, other)

    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    neg = arithmetic.neg
    pow = arithmetic.pow
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = arithmetic.clamp
    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    lerp = arithmetic.lerp
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    masked_fill = arithmetic.masked_fill

    abs = elementwise.abs
    sign = elementwise.sign
    exp = elementwise.exp
    expm1 = elementwise.expm1
    log = elementwise.log
    log1p = elementwise.log1p
    log2 = elementwise.log2
    log10 = elementwise.log10
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    reciprocal = elementwise.reciprocal
    square = elementwise.square
    sin = elementwise.sin
    cos = elementwise.cos
    tan = elementwise.tan
    atan = elementwise.atan
    sinh = elementwise.sinh
    cosh = elementwise.cosh
    erf = elementwise.erf
    floor = elementwise.floor
    ceil = elementwise.ceil
    round = elementwise.round
    nan_to_num = elementwise.nan_to_num

    relu = activations.relu
    tanh = activations.tanh
    sigmoid = activations.sigmoid
    softmax = activations.softmax
    log_softmax = activations.log_softmax

    eq = comparisons.eq
    ne = comparisons.ne
    lt = comparisons.lt
    le = comparisons.le
    gt = comparisons.gt
    ge = comparisons.ge
    logical_and = comparisons.logical_and
    logical_or = comparisons.logical_or
    logical_xor = comparisons.logical_xor
    logical_not = comparisons.logical_not
    bitwise_and = comparisons.bitwise_and
    bitwise_or = comparisons.bitwise_or
    bitwise_xor = comparisons.bitwise_xor
    bitwise_not = comparisons.bitwise_not
    isnan = comparisons.isnan
    isinf = comparisons.isinf
    isfinite = comparisons.isfinite
    isclose = comparisons.isclose
    allclose = comparisons.allclose
    equal = comparisons.equal

    sum = reductions.sum
    mean = reductions.mean
    prod = reductions.prod
    cumsum = reductions.cumsum
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    logsumexp = reductions.logsumexp
    all = reductions.all
    any = reductions.any

    max = ranking.max
    min = ranking.min
    amax = ranking.amax
    amin = ranking.amin
    argmax = ranking.argmax
    argmin = ranking.argmin
    sort = ranking.sort
    argsort = ranking.argsort
    topk = ranking.topk
    median = ranking.median

    nonzero = counting.nonzero
    bincount = counting.bincount
    unique = counting.unique

    clone = shapes.clone
    contiguous = shapes.contiguous
    reshape = shapes.reshape
    flatten = shapes.flatten
    unflatten = shapes.unflatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = shapes.permute
    transpose = shapes.transpose
    t = shapes.t
    movedim = shapes.movedim
    expand = shapes.expand
    repeat = shapes.repeat
    flip = shapes.flip
    tril = shapes.tril
    triu = shapes.triu

    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind

    narrow = indexing.narrow
    masked_select = indexing.masked_select
    gather = indexing.gather
    scatter = indexing.scatter
    scatter_add = indexing.scatter_add
    index_select = indexing.index_select
    roll = indexing.roll
    repeat_interleave = indexing.repeat_interleave
    diag = indexing.diag
    diagonal = indexing.diagonal

    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    dot = products.dot
    outer = products.outer

    new_zeros = creation.new_zeros
    new_empty = creation.new_zeros
    new_ones = creation.new_ones
    new_full = creation.new_full
    new_tensor = creation.new_tensor

    multinomial = sampling.multinomial
    bernoulli = sampling.bernoulli

    clip = arithmetic.clamp
    view = shapes.reshape

    # Edits in place, for tensors off the tape.

    copy_ = in_place.copy_
    fill_ = in_place.fill_
    zero_ = in_place.zero_
    uniform_ = sampling.uniform_
    normal_ = sampling.normal_
    bernoulli_ = sampling.bernoulli_
    add_ = in_place.edit(arithmetic.add)
    sub_ = in_place.edit(arithmetic.sub)
    mul_ = in_place.edit(arithmetic.mul)
    div_ = in_place.edit(arithmetic.div)
    neg_ = in_place.edit(arithmetic.neg)
    pow_ = in_place.edit(arithmetic.pow)
    clamp_ = in_place.edit(arithmetic.clamp)
    clamp_min_ = in_place.edit(arithmetic.clamp_min)
    clamp_max_ = in_place.edit(arithmetic.clamp_max)
    lerp_ = in_place.edit(arithmetic.lerp)
    addcmul_ = in_place.edit(arithmetic.addcmul)
    addcdiv_ = in_place.edit(arithmetic.addcdiv)
    masked_fill_ = in_place.edit(arithmetic.masked_fill)
    abs_ = in_place.edit(elementwise.abs)
    sqrt_ = in_place.edit(elementwise.sqrt)
    exp_ = in_place.edit(elementwise.exp)
    log_ = in_place.edit(elementwise.log)
    relu_ = in_place.edit(activations.relu)
    tanh_ = in_place.edit(activations.tanh)
    sigmoid_ = in_place.edit(activations.sigmoid)
    tril_ = in_place.edit(shapes.tril)
    triu_ = in_place.edit(shapes.triu)
    scatter_ = in_place.edit(indexing.scatter)
    scatter_add_ = in_place.edit(indexing.scatter_add)
    squeeze_ = in_place.reshaping(shapes.squeeze)
    unsqueeze_ = in_place.reshaping(shapes.unsqueeze)


def _is_operand(value: object) -> bool:
    return isinstance(value, (Tensor, *operands.NUMBERS)) or is_array(value)
