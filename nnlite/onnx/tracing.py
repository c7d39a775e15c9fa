"""The interceptor: it lets each op run, and writes down the nodes that do the same."""

from __future__ import annotations

import dataclasses
import inspect
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnlite.core import views
from nnlite.core.device import Array, to_host
from nnlite.core.interception import Interceptor
from nnlite.core.nested import leaves
from nnlite.core.op import Formula, Op, Options
from nnlite.core.tensor import Tensor
from nnlite.onnx import ExportError, formulas, layers, rules  # noqa: F401 (`layers` adds rules)
from nnlite.onnx.graph import Graph, NoCounterpart, Value, constant


@dataclasses.dataclass(eq=False)
class Slot:
    """What an array holds now. ONNX's values never change, so an edit puts a new one here."""

    value: Value
    #: For a view: the slot that it is a view of, how, and what that held when `value` was made.
    source: Slot | None = None
    step: views.Step | None = None
    seen: Value | None = None
    #: For an array that NumPy code can change unseen: the array, and its numbers when last read.
    exposed: Array | None = None
    was: Array | None = None

    @property
    def base(self) -> Slot:
        return self.source.base if self.source else self


class Tracer(Interceptor):
    events = ("read", "key", "stream")

    def __init__(self, opset: int, weights: Mapping[str, Tensor], copies: dict[int, Array]) -> None:
        self.graph = Graph(opset)
        #: The first refusal, which stands even if the model catches it.
        self.refusal: ExportError | None = None
        #: How many elements the ops have made, as a measure of the run's cost.
        self.elements = 0
        self._weights = {id(x.array): name for name, x in weights.items()}
        self._copies = copies
        # Slots go by array and not by tensor, since `detach()` is no op.
        self._slots: dict[int, tuple[weakref.ref[Array], Slot]] = {}
        self._edited: dict[Any, Slot] = {}
        self._originals: list[tuple[Array, Array]] = []
        #: The results of `nonzero`, each with its mask and all its fellows, until they are used.
        self._masks: dict[Value, tuple[Value, list[Value]]] = {}
        self._unused_masks: dict[Value, str] = {}

    def begin(self, inputs: Sequence[Tensor]) -> None:
        for x in inputs:
            self.graph.inputs.append(value := Value(x.dtype, x.array.shape, varies=True))
            self._keep(x, Slot(value))
            self.elements += x.array.size

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        self.graph.origin = "the model's result"
        values = [self._read(y) for y in outputs]
        if self._unused_masks:
            self.graph.origin = next(iter(self._unused_masks.values()))
            raise self._refuse(_RAGGED)
        self._check_shapes_are_known(values)
        if self.refusal:
            raise self.refusal
        self.graph.outputs = [self.graph.add("Identity", y) for y in values]
        for output, y in zip(self.graph.outputs, outputs, strict=True):
            output.shape = y.array.shape
        self.graph.prune()
        return self.graph

    def undo_edits(self) -> None:
        """Put back what the model has overwritten in tensors that it did not compute."""
        for array, original in reversed(self._originals):
            array[...] = original

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        self.graph.origin = _calling_line(op.name)
        if op.kind == "effect":
            return self._effect(op, inputs, options)
        values = [self._read(x) if isinstance(x, Tensor) else x for x in inputs]
        if op.name not in ("clone", "transfer"):
            self._check_shapes_are_known(values)
        if op.name == "nonzero" and values[0].varies:
            return self._nonzero(op, inputs[0], values[0])
        try:
            found: Any = self._write(op, values, options)
        except NoCounterpart as error:
            if op.kind == "fused":
                return self.look_inside(op, inputs, options)
            if any(x.varies for x in leaves(values, Value)):
                raise self._refuse(f"has no counterpart in ONNX {error}".strip()) from None
            return op(*inputs, **options)  # Its result is a constant.
        except Exception as error:
            op(*inputs, **options)  # The fault may be in the arguments.
            raise self._refuse(
                f"has no counterpart in ONNX for these arguments: {error}"
            ) from error
        result = op(*inputs, **options)
        several = isinstance(result, tuple)
        for i, (y, value) in enumerate(zip(leaves(result), leaves(found), strict=True)):
            if op.kind != "view":
                self._note(y, value)
            elif y.array is not inputs[0].array:
                step = op, options, i if several else None
                value.shape = y.array.shape
                self._keep(y, Slot(value, self._slot(inputs[0]), step, values[0]))
        return result

    def _write(self, op: Op, values: Sequence[Any], options: Options) -> Any:
        if formulas.own_name(op) == "attention":  # Its scores are no op's result.
            self.elements += math.prod(values[0].shape[:-1]) * values[1].shape[-2]
        if rule := rules.RULES.get(formulas.own_name(op)):
            return rule(self.graph, *values, **options)
        if op.kind == "elementwise":
            return formulas.write(self.graph, op, values, options)
        raise NoCounterpart

    def _note(self, y: Tensor, value: Value) -> None:
        if y._memory.is_rearranged:  # As with kernels off, so that only ops make views of it.
            y.array, y._memory.is_rearranged = y.array.copy(order="C"), False
        value = self.graph.cast(value, y.dtype)
        value.shape = y.array.shape
        self.elements += y.array.size
        self._keep(y, Slot(value))

    # From tensors to values.

    def _keep(self, x: Tensor, slot: Slot) -> Slot:
        self._slots[id(x.array)] = weakref.ref(x.array), slot
        return slot

    def _slot(self, x: Tensor) -> Slot:
        """An array that no op has made is a constant."""
        array, slot = self._slots.get(id(x.array), (None, None))
        if not (array and slot and array() is x.array):
            name = self._weights.get(id(x.array), "")
            value = constant(to_host(x.array), name=name) if name else self._copy(x.array)
            slot = self._keep(x, Slot(value, exposed=x.array, was=value.array))
        if self._edited.get(x._memory, slot.base) is not slot.base:
            raise self._refuse("reads an edited tensor through a view from before the export")
        return slot

    def _copy(self, array: Array) -> Value:
        """The array as it is now. Runs share their copies."""
        now, copy = to_host(array), self._copies.get(id(array))
        if copy is None or not same(copy, now):
            copy = self._copies[id(array)] = now.copy()
        return constant(copy)

    def _read(self, x: Tensor) -> Value:
        if x.dtype.kind not in "biuf":
            raise self._refuse(f"is in {x.dtype}. Export the model in float32")
        return self._current(self._slot(x))

    def _current(self, slot: Slot) -> Value:
        """A view takes a new value, by the same op, when its source has taken one."""
        if slot.source and (source := self._current(slot.source)) is not slot.seen:
            slot.value, slot.seen = self._view(source, slot), source
        elif slot.exposed is not None and not same(slot.was, to_host(slot.exposed)):
            slot.value = self._copy(slot.exposed)
            slot.was = slot.value.array
        return slot.value

    def _view(self, source: Value, slot: Slot) -> Value:
        assert slot.step
        op, options, index = slot.step
        view: Value = leaves(self._write(op, [source], options))[index or 0]
        view.shape = slot.value.shape
        return view

    # Effects.

    def _effect(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.name == "store":
            self._store(*inputs, dims=options.get("dims", ()))
            return op(*inputs, **options | {"spare": False})  # The array must stay the same one.
        if op.name == "function":  # A user's own `Function`: its forward is traced.
            return self.look_inside(op, inputs, options)
        if op.name == "running_statistics":  # The result does not depend on them.
            return None
        raise self._refuse("has no counterpart in ONNX")

    def on_event(self, name: str, call: Formula, inputs: Sequence[Any], options: Options) -> Any:
        if name != "read":
            self.graph.origin = _calling_line()
            raise self._refuse("draws random numbers. Use eval mode, or pass them in as an input")
        if call.__name__ != "__repr__":  # Printing decides nothing.
            self.graph.origin = _calling_line(call.__name__.replace("_exported", ""))
            if self._read(inputs[0]).varies:
                raise self._refuse(
                    "reads a value that depends on the inputs, and a graph cannot follow what "
                    "Python does with it. Compute on tensors, as with where()"
                )
            if call.__name__ == "_exported":
                self._expose(inputs[0])
        return call(*inputs, **options)

    def _expose(self, x: Tensor) -> None:
        """NumPy may now edit x. If it does, the base becomes a constant."""
        base = self._slot(x).base
        if base.exposed is None:
            base.exposed = views.base_of(x).array
            base.was = to_host(base.exposed).copy()
            if base.exposed.shape != base.value.shape:
                raise self._refuse("shares part of a tensor with NumPy. Take a clone() of it")

    def _store(self, x: Tensor, new: Tensor, *indices: Tensor, dims: tuple[int, ...]) -> None:
        """Give x's base a new value. The same view of its positions tells where the edit lands."""
        g, slot, value = self.graph, self._slot(x), self._read(new)
        base, at = slot.base, [self._read(index) for index in indices]
        old = self._current(base)
        if base.exposed is not None:  # Nodes that have read it must keep what they read.
            self._originals.append((base.exposed, base.exposed.copy()))
            old.array, base.exposed = None if old.array is None else old.array.copy(), None
        if at and at[0] in self._masks and self._masks[at[0]][1] == at and new.numel() == 1:
            self._unused_masks.pop(at[0], None)
            mask = g.cast(self._masks[at[0]][0], bool)
            if later := list(range(len(dims), x.ndim - dims[0])):
                mask = g.add("Unsqueeze", mask, axes=later)
            value, at = g.where(mask, g.reshape(value, ()), self._current(slot)), []
            value.shape = x.array.shape
        self._check_shapes_are_known([value, *at])
        if slot is base and not at:
            base.value = value if value.shape == old.shape else g.add("Expand", value, old.shape)
        else:
            places = self._positions(slot)
            places = rules.take(g, places, *at, dims=dims) if at else places
            base.value = rules.scattered(g, old, old.shape, places, value)
        base.value.shape, self._edited[x._memory] = old.shape, base

    def _positions(self, slot: Slot) -> Value:
        if slot.source is None:
            return rules.positions(self.graph, slot.value.shape)
        return self._view(self._positions(slot.source), slot)

    # What is refused.

    def _nonzero(self, op: Op, x: Tensor, mask: Value) -> Any:
        """Its size depends on values, so it may serve only for `x[mask] = number`."""
        result = op(x)
        fellows = [Value(y.dtype, varies=True) for y in result]
        for y, value in zip(result, fellows, strict=True):
            self._masks[value] = mask, fellows
            self._note(y, value)
        self._unused_masks[fellows[0]] = self.graph.origin
        return result

    def _check_shapes_are_known(self, values: Sequence[Any]) -> None:
        if any(x in self._masks for x in leaves(values, Value)):
            self.graph.origin = f"nonzero, or a mask as an index, for {self.graph.origin}"
            raise self._refuse(_RAGGED)

    def _refuse(self, why: str) -> ExportError:
        self.refusal = self.refusal or ExportError(f"onnx.export: {self.graph.origin} {why}")
        return self.refusal


_WRAPPERS = ("offered", "method", "wrapper", "call", "__call__", "on_event", "_calling_line")
_RAGGED = "gives a shape that depends on the inputs' values. Use where() or masked_fill()"


def same(a: Any, b: Any) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


def _calling_line(op: str = "") -> str:
    """The innermost line that is not nnlite's own, with what it called, and the op within that."""
    frame, called = inspect.currentframe(), ""
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("nnlite", "numpy"):
        if (name := frame.f_code.co_name) not in _WRAPPERS and not name.startswith("<"):
            called = name.strip("_")
        frame = frame.f_back
    what = f"{op} (in {called})" if op and called not in ("", op) else op or called
    return f"{what} at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else what
