"""The one place where a kernel may stand in for a definition.

`nnlite_kernels` states the contract. NNLITE_KERNELS=0 in the environment turns them all off.
So does the first launch, if it finds that they cannot run on this machine.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import tracing
from nnlite.core.derivatives import derivative
from nnlite.core.device import Array, is_array
from nnlite.core.dtypes import DType, float32
from nnlite.core.grad_mode import mode
from nnlite.core.numerics import without_warnings
from nnlite.core.op import Formula, Op, Options
from nnlite.core.primitives import ADD, CAST
from nnlite.core.tensor_base import TensorBase, wrap
from nnlite.core.variadic import Variadic
from nnlite_kernels import UnavailableError, interrupts, settings
from nnlite_kernels.expressions import BASIC
from nnlite_kernels.settings import LARGE, SMALL

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class _Last(threading.local):
    #: The name of the last op or update that a kernel took in this thread.
    kernel = ""


last = _Last()


@functools.cache
def _back_end(on_host: bool) -> ModuleType:
    with interrupts.postponed():
        return importlib.import_module("nnlite_kernels.cpu" if on_host else "nnlite_kernels.cuda")


def _offer(kernel: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """What a kernel returns, or None if it turns out that none can run."""
    try:
        return kernel(*arguments, **options)
    except UnavailableError:
        return None


def stand_in(op: Op, arrays: Sequence[Any], needs: Sequence[Any], options: Options) -> Any:
    """An op's value and its first-order backward, or None to leave the call to the op itself."""
    for first in arrays:
        if hasattr(first, "dtype"):
            break
    else:
        return None
    if first.itemsize == 2 and first.dtype.kind in "fV" and op.kind not in ("view", "copy"):
        return _in_float32(op, first.dtype, arrays, needs, options)
    if not settings.enabled:
        return None
    if kernel := _back_end(on_host := isinstance(first, np.ndarray)).OPS.get(op.name):
        try:  # `_offer`, without the cost of a call.
            found = kernel(*arrays, **options)
        except UnavailableError:
            return None
        # Its backward may be the first to launch, when it is too late to turn to the definition.
        if found and on_host and not settings.tried and any(needs) and _back_end(True).problem():
            return None
    elif op.kind == "elementwise" and not on_host:
        found = is_array(first) and _generated(op, arrays, options, type(first), 0)
    elif op.kind == "elementwise":
        size = first.size
        for x in arrays:
            if x is not first and type(x) is np.ndarray and x.shape != first.shape:
                size *= x.size  # The most that they can broadcast to.
        if size < (least := LARGE if op.name in BASIC else SMALL) and not settings.forced:
            return None
        found = _generated(op, arrays, options, np.ndarray, 0 if settings.forced else least)
    else:
        return None
    if not found:
        return None
    last.kernel = op.name
    return found


def _generated(op: Op, operands: Sequence[Any], options: Options, kind: type, least: int) -> Any:
    """An elementwise op's value, by the loop that its formula gives."""
    given = [*operands, *options.values()] if options else operands
    arrays, signature = tracing.split(given, kind)
    if not arrays or (arrays[0].size < least and np.broadcast(*arrays).size < least):
        return None
    try:
        loop = tracing.value(_back_end(kind is np.ndarray), op, signature, tuple(options))
    except TypeError:  # An option that cannot be hashed, such as a list or another device's array.
        return None
    results = loop and _offer(loop, *arrays)
    return results and (results[0], None)


def stand_in_backward(op: Op, needs: Sequence[bool], grads: list[Any], known: Options) -> Any:
    """The gradients of an op's inputs, as tensors, or None to leave them to its derivatives."""
    g, size = grads[0], grads[0].size
    if type(g) is not np.ndarray and is_array(g):  # On a GPU, any launch that is saved pays.
        takes = op.kind == "elementwise" and settings.enabled and g.dtype == float32
        return _generated_backward(op, tuple(needs), g, known) if takes else None
    if op.kind == "elementwise":
        if size < (LARGE if op.name in BASIC else SMALL) and not settings.forced:
            return None
    elif size < LARGE and math.prod(known["input_shape"] or ()) < LARGE and not settings.forced:
        return None
    if not settings.enabled or type(g) is not np.ndarray or g.dtype != float32:
        return None
    if op.kind == "elementwise" and (found := _generated_backward(op, tuple(needs), g, known)):
        return found
    if op.name == "reshape":  # On tensors, a copy would be kept equal to g for nothing.
        copy = _offer(_back_end(True).reshaped, g, known["input_shape"])
        return None if copy is None else [wrap(copy)]
    if type(op) not in (Op, Variadic):
        return None
    # Given tensors, the derivatives go through the seam one op at a time.
    saved = {name for names in op.saves for name, _ in names} | set(range(len(known)))
    known = {k: wrap(x) if k in saved and type(x) is np.ndarray else x for k, x in known.items()}
    return op.backward(needs, list(map(wrap, grads)), known)


def _generated_backward(op: Op, needs: tuple[bool, ...], g: Array, known: Options) -> Any:
    """All of an elementwise op's gradients in one pass, laid out as the first array they read."""
    try:
        arrays, signature = tracing.split([*map(known.get, tracing.reads(op, needs)), g], type(g))
        traced = tracing.gradients(_back_end(type(g) is np.ndarray), op, needs, signature)
    except TypeError:
        return None
    if traced is None:
        return None
    loop, places = traced
    results = _offer(loop, *arrays, follows_first=True) if loop.dtypes else []
    if results is None:
        return None
    return [i if i is None else wrap(g) if i < 0 else wrap(results[i], False) for i in places]


def backward_on_tensors(op: Op, needs: Sequence[bool], grads: Sequence[Any], known: Options) -> Any:
    """`op.backward`. A large elementwise op's derivatives are recorded as one op each."""
    g = grads[0].array
    fuses = op.kind == "elementwise" and settings.enabled and mode.interceptor is None
    if not (fuses and type(g) is np.ndarray and (g.size >= SMALL or settings.forced)):
        return op.backward(needs, grads, known)
    whole = {}
    for i, names in enumerate(op.reads):
        operands = [grads[0], *map(known.get, names)]
        if needs[i] and _is_one_loop(fused := derivative(op, i), operands):
            whole[i] = fused(*operands)
    rest = op.backward([need and i not in whole for i, need in enumerate(needs)], grads, known)
    return [whole.get(i, found) for i, found in enumerate(rest)]


def _is_one_loop(op: Op, operands: Sequence[Any]) -> bool:
    """Whether an op has several steps, and loops for both its value and its gradients."""
    arrays = [x.array if isinstance(x, TensorBase) else x for x in operands]
    _, signature = tracing.split(arrays)
    try:
        return tracing.is_worth_fusing(_back_end(True), op, signature)
    except TypeError:
        return False


def add_gradients(total: Tensor, term: Tensor) -> Tensor:
    """Their sum. If nothing else can see one of them, and nothing watches, it takes the sum."""
    if total._memory.shared:
        total, term = term, total
    a, b = total.array, term.array
    if total._memory.shared or mode.recording or mode.interceptor or type(a) is not np.ndarray:
        summed: Tensor = ADD(total, term)
        return summed
    is_large = a.size >= 2 * LARGE or settings.forced
    if is_large and settings.enabled and a.dtype == float32 and not _back_end(True).problem():
        _back_end(True).add_into(a, b)
    else:
        without_warnings().run(np.add, a, b, a)
    return total


def free_name(definition: Formula) -> str:
    """A function's name. If one of nnlite's own kernels has it, the module's goes in front."""
    name = definition.__name__.lstrip("_")
    return f"{definition.__module__}.{name}" if name in _back_end(True).BUILT_IN else name


def _in_float32(
    op: Op, half: DType, arrays: Sequence[Any], needs: Sequence[Any], options: Options
) -> Any:
    """16 bits are too few to sum in, so an op and its gradient work in float32, and round once."""
    if op.name == "nextafter":  # The next float32 would round back to where it started.
        return None
    if not op.is_differentiable:  # So that x == 0.1 holds for the x that was made from 0.1.
        rounded = without_warnings().run
        arrays = [float(rounded(half.type, x)) if type(x) is float else x for x in arrays]
    wide = [_converted(x, half, float32) for x in arrays]
    with _short_factors(op, half):
        value, shortcut = stand_in(op, wide, needs, options) or op.forward(wide, needs, options)
    results = value if type(value) is tuple else (value,)
    # What the derivatives read of the inputs is kept short, and widened again.
    saved = op.save(needs, (*arrays, *results)) if any(needs) and not shortcut else {}
    facts = {"input_shape": np.shape(arrays[0]), **options}
    shapes = [getattr(x, "shape", ()) for x in arrays]

    def backward(needs: Sequence[bool], *grads: Array) -> Any:
        given = [_converted(g, half, float32) for g in grads]
        if shortcut:
            with _short_factors(op, half):
                return shortcut(needs, *given)
        known = facts | {name: _converted(x, half, float32) for name, x in saved.items()}
        if found := stand_in_backward(op, needs, given, known):
            found = [g if g is None else g.array for g in found]
        else:
            found = without_warnings().run(op.backward, needs, given, known)
        # One that is still to be summed over a broadcast keeps its digits.
        return [
            g if g is None else _converted(g, float32, half) if g.shape == shape else g.copy()
            for g, shape in zip(found, shapes, strict=False)
        ]

    narrow = [_converted(y, float32, half) for y in results]
    return tuple(narrow) if type(value) is tuple else narrow[0], backward


@contextlib.contextmanager
def _short_factors(op: Op, half: DType) -> Iterator[None]:
    """Tell the kernels of an op that is one sum of products that they may multiply in `half`."""
    is_product = op.name in ("linear", "matmul", "conv2d", "conv_transpose2d")
    name = half.type.__name__ if is_product else ""
    before, settings.factors.dtype = settings.factors.dtype, name
    try:
        yield
    finally:
        settings.factors.dtype = before


def _converted(x: Any, source: DType, target: DType) -> Any:
    if not hasattr(x, "dtype") or x.dtype != source:
        return x
    options = {"dtype": target}
    found = stand_in(CAST, [x], (), options) if x.ndim else None
    return (found or CAST.forward([x], (), options))[0]


def run_copy(target: Array, source: Array) -> bool:
    """Let a kernel do `target[...] = source`, if they are large and apart."""
    if target.size < 4 * LARGE or not settings.enabled or 0 in target.strides:
        return False
    alike = type(target) is type(source) is np.ndarray and target.dtype == source.dtype == float32
    takes = alike and not np.may_share_memory(target, source)
    return takes and _offer(_back_end(True).copy_into, target, source) is not None


def run_ufunc(ufunc: Any, *arrays: Any) -> Any:
    """`ufunc(*arrays)` for one that costs much for each element, and so is worth threads."""
    large = all(type(x) is np.ndarray for x in arrays) and max(x.size for x in arrays) >= LARGE
    takes = large and settings.enabled and isinstance(ufunc, np.ufunc)
    found = _back_end(True).in_parts(ufunc, *arrays) if takes else None
    return ufunc(*arrays) if found is None else found


def run_draw(name: str, dtype: DType, *arguments: Any) -> Array | None:
    """Let a kernel draw a stream's numbers on the host. None leaves them to NumPy."""
    takes = settings.enabled and dtype == float32
    return _offer(_back_end(True).DRAWS[name], *arguments) if takes else None


def run_update(
    name: str,
    params: list[Array],
    grads: list[Array],
    slots: dict[str, list[Array]],
    steps: list[int],
    options: Mapping[str, Any],
) -> bool:
    """Let a kernel step the parameters, which share a device and a dtype.

    False leaves the step to the definition. While a GPU's flag is set, neither may take it.
    """
    if not settings.enabled:
        return False
    back_end = _back_end(isinstance(params[0], np.ndarray))
    kernel = back_end.UPDATES.get(name)
    if kernel is not None and _offer(kernel, params, grads, slots, steps, options):
        last.kernel = name
        return True
    return updates_are_held(params[0])


def updates_are_held(param: Array) -> bool:
    """Whether the flag of this parameter's GPU is set, for an update that has no kernel."""
    return not isinstance(param, np.ndarray) and _back_end(False).flag.is_set()


def run_clip(name: str, grads: list[Array], **limits: Any) -> bool:
    """Let a kernel clip gradients of one device and dtype. False leaves them to the definition."""
    on_host = isinstance(grads[0], np.ndarray)
    return settings.enabled and bool(_offer(_back_end(on_host).CLIPS[name], grads, **limits))
