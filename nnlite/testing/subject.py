"""What is being checked: a function or module, as a repeatable function of float64 leaves."""

from __future__ import annotations

import contextlib
import copy
import inspect
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlite import autograd
from nnlite.core import dtypes
from nnlite.core.device import Array, is_array
from nnlite.core.grad_mode import enable_grad
from nnlite.core.nested import leaves, map_named
from nnlite.core.random import Generator, default_generator, local_draws
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.creation import as_tensor, tensor, zeros_like

#: A check rewinds NumPy's global generator, so two threads must take turns.
_turn = threading.RLock()


@dataclass
class Subject:
    """`run` computes the float results from whatever the leaves hold at that moment."""

    run: Callable[[], list[Tensor]]
    leaves: dict[str, Tensor]

    def point(self) -> list[Array]:
        """A copy of what the leaves hold."""
        return [on_host(leaf).copy() for leaf in self.leaves.values()]

    @contextlib.contextmanager
    def moved_to(self, point: Sequence[Array]) -> Iterator[None]:
        before = self.point()
        self._hold(point)
        try:
            yield
        finally:
            self._hold(before)

    def _hold(self, point: Sequence[Array]) -> None:
        for leaf, values in zip(self.leaves.values(), point, strict=True):
            leaf.detach().copy_(values)

    def values(self) -> Array:
        """All the results, as one vector."""
        return np.concatenate([on_host(y).ravel() for y in self.run()])

    def gradients(
        self, upstream: Array, alone: bool = False, create_graph: bool = False
    ) -> list[Array]:
        """What backward gives each leaf. `alone` runs it once a leaf, with the others frozen."""
        leaves = list(self.leaves.values())
        found = []
        for wanted in [[leaf] for leaf in leaves] if alone else [leaves]:
            with _frozen(set(leaves) - set(wanted)):
                results = self.run()
                found += _backward(results, wanted, cut_like(upstream, results), create_graph)
        return [on_host(grad) for grad in found]

    def derivative(self, upstream: Array) -> Subject:
        """The backward pass as a subject itself: a function of the leaves and of `upstream`."""
        seeds = [seed.requires_grad_() for seed in cut_like(upstream, self.run())]
        named = {f"the upstream gradient of result {i}": seed for i, seed in enumerate(seeds)}
        leaves = list(self.leaves.values())
        return Subject(lambda: _backward(self.run(), leaves, seeds, True), self.leaves | named)


class BackwardFailed(Exception):
    """The backward pass raised the exception that is this one's cause."""


def _backward(
    results: list[Tensor], leaves: list[Tensor], seeds: list[Tensor], create_graph: bool
) -> list[Tensor]:
    taped = [(y, seed) for y, seed in zip(results, seeds, strict=True) if y.requires_grad]
    if not taped:
        return [zeros_like(leaf) for leaf in leaves]
    roots, starts = zip(*taped, strict=True)
    try:
        return list(
            autograd.grad(roots, leaves, starts, create_graph=create_graph, materialize_grads=True)
        )
    except Exception as error:
        raise BackwardFailed from error


@contextlib.contextmanager
def _frozen(leaves: Collection[Tensor]) -> Iterator[None]:
    for leaf in leaves:
        leaf.requires_grad = False
    try:
        yield
    finally:
        for leaf in leaves:
            leaf.requires_grad = True


def as_callable(op: str, fn: Any) -> Callable[..., Any]:
    """What to call for a function, a module or a `Function`."""
    if isinstance(fn, type) and issubclass(fn, Module):
        raise TypeError(f"{op}: got the class {fn.__name__}, expected {fn.__name__}(...)")
    kind = fn if isinstance(fn, type) else type(fn)
    call: Callable[..., Any] = kind.apply if issubclass(kind, autograd.Function) else fn
    return call


def on_host(x: Tensor) -> Array:
    return x.detach().cpu().array


def cut_like(vector: Array, results: list[Tensor]) -> list[Tensor]:
    """The reverse of `Subject.values`: one tensor for each result."""
    pieces = np.split(vector, np.cumsum([y.numel() for y in results])[:-1])
    return [
        tensor(piece.reshape(y.shape), device=y.device)
        for piece, y in zip(pieces, results, strict=True)
    ]


@contextlib.contextmanager
def isolated(
    fn: Callable[..., Any], inputs: Sequence[Any], wrt: Collection[int]
) -> Iterator[Subject]:
    """`fn(*inputs)` on float64 copies. Every run starts from the same buffers and random state."""
    # Tensors that `fn` makes for itself must be float64 too.
    with _turn, local_draws(), dtypes.local_default_dtype(dtypes.float64):
        yield from _isolated(fn, inputs, wrt)


def _isolated(
    fn: Callable[..., Any], inputs: Sequence[Any], wrt: Collection[int]
) -> Iterator[Subject]:
    copies = _Copies()
    if inspect.ismethod(fn) and isinstance(fn.__self__, Module):
        fn = getattr(copies.of(fn.__self__, ""), fn.__name__)
    elif isinstance(fn, Module):
        fn = copies.of(fn, "")
    arguments = [
        map_named(copies.of if i in wrt else copies.constant, x, name=f"input {i}")
        for i, x in enumerate(inputs)
    ]

    def run() -> list[Tensor]:
        copies.rewind()
        results = [y for y in leaves(fn(*arguments), Tensor) if y.is_floating_point()]
        if not results or any(y.dtype != dtypes.float64 for y in results):
            got = " and ".join(dict.fromkeys(str(y.dtype) for y in results)) or "no float tensor"
            raise TypeError(f"gradcheck: got {got} from float64 inputs, expected float64 tensors")
        return results

    try:
        with enable_grad(), np.errstate(all="ignore"):
            yield Subject(run, copies.leaves)
    finally:
        copies.rewind()


class _Copies:
    """Makes the float64 copies, and remembers all that a run may change."""

    def __init__(self) -> None:
        self.leaves: dict[str, Tensor] = {}
        self._copied: dict[int, Any] = {}
        self._attributes: dict[Module, dict[str, Any]] = {}
        self._buffers: dict[Tensor, Tensor] = {}
        self._generators = {default_generator: default_generator.get_state()}
        self._numpy_state = np.random.get_state()

    def rewind(self) -> None:
        for module, attributes in self._attributes.items():
            vars(module).update(attributes)
        for buffer, start in self._buffers.items():
            buffer.data = start.clone()
        for generator, state in self._generators.items():
            generator.set_state(state)
        np.random.set_state(self._numpy_state)

    def of(self, value: Any, name: str) -> Any:
        """A copy of `value`, whose float tensor or trainable parameters are checked."""
        copied = self.constant(value, name)
        if isinstance(copied, Tensor) and copied.is_floating_point():
            self.leaves[name] = copied.requires_grad_()
        elif isinstance(copied, Module):
            for path, param in copied.named_parameters():
                if param.requires_grad and param not in set(self.leaves.values()):
                    self.leaves[f"{name} parameter {path}".lstrip()] = param
        return copied

    def constant(self, value: Any, name: str) -> Any:
        if isinstance(value, Tensor) or is_array(value):
            x = as_tensor(value).detach()
            return _promoted(x) if x.is_floating_point() else x.clone()
        if not isinstance(value, Module | Generator):
            return value
        copied = copy.deepcopy(value, self._copied)
        for part in self._copied.values():
            if isinstance(part, Module):
                self._attributes[part] = dict(vars(part))
            elif isinstance(part, Generator):
                self._generators[part] = part.get_state()
            elif isinstance(part, Tensor):
                if part.is_floating_point():
                    part.grad, part.data = None, part.detach().double()
                if not part.requires_grad:
                    self._buffers[part] = part.clone()
        return copied


def _promoted(x: Tensor) -> Tensor:
    """A float64 copy with the same order of axes in memory, and with gaps if x has any."""
    array = x.array.astype(np.float64, order="K")
    if (
        x.is_cuda
        or x.ndim == 0
        or np.array_equal(
            np.divide(array.strides, array.itemsize), np.divide(x.array.strides, x.array.itemsize)
        )
    ):
        return as_tensor(array)
    spread = np.empty_like(array, shape=[2 * size for size in x.shape])
    view = spread[tuple(slice(None, None, -2 if step < 0 else 2) for step in x.array.strides)]
    view[...] = array
    return as_tensor(view)
