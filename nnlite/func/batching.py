"""How `vmap` works: the function sees one sample, and each op runs once, on the whole batch.

A sample is an ordinary tensor, which shows the batch's first item, so shapes and dtypes are what
the function expects. Its values are never used. Samples have a tape of their own, on which a `grad`
inside finds each sample's gradient. The batches are on the tape outside.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from nnlite.autograd.function import _Recorded
from nnlite.core import edits, views
from nnlite.core.apply import Node
from nnlite.core.grad_mode import enable_grad, mode
from nnlite.core.interception import Interceptor
from nnlite.core.nested import leaves, map_nested
from nnlite.core.op import Formula, Op, Options
from nnlite.core.primitives import CONTIGUOUS
from nnlite.core.random import default_generator
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.func import functions
from nnlite.func.arguments import Func, map_tensors, nested_like
from nnlite.func.batch_rules import WHOLE, Call, Picking, follow_batched, pull_back, run_batched
from nnlite.func.companions import Companions
from nnlite.ops import in_place
from nnlite.ops.creation import empty_like, shape_from
from nnlite.ops.joining import stack

Randomness = Literal["error", "same", "different"]


def _no_way_back(g: Any) -> Any:
    raise RuntimeError("vmap: got a backward pass that leaves the function. Run it outside")


#: A sample comes from this op if its batch needs a gradient.
_SAMPLE = Op("sample", lambda batch: batch[0], _no_way_back, kind="copy")


class _OutOfReach(Tensor):
    """What a sample becomes where `Batching` cannot see the ops on it."""

    @property
    def array(self) -> Any:  # type: ignore[override]
        raise RuntimeError(
            "vmap: got a batched tensor that has left the function, or is in the closure of a "
            "Function, expected it to be returned, or passed as an argument"
        )

    def __repr__(self) -> str:
        return "<a tensor that was batched by vmap>"


class Batching(Interceptor):
    events = ("read", "detach", "index", "check", "draw", "key", "stream")

    def __init__(self, size: int, randomness: Randomness) -> None:
        self.size, self.randomness = size, randomness
        self.batches: Companions[Tensor] = Companions()
        self._samples = weakref.WeakValueDictionary[int, Tensor]()
        #: Made by the function, but not from the batch. An edit may turn one into a sample.
        self._locals = weakref.WeakValueDictionary[int, Tensor]()
        #: The keys drawn in here. An older one is a mask's from outside, which all samples share.
        self._keys: set[Any] = set()

    # Samples and their batches.

    def sample_of(self, batch: Tensor) -> Tensor:
        return self._pair(wrap(batch.array[0, ...], batch._memory.shared), batch)

    def input_for(self, batch: Tensor) -> Tensor:
        sample = self.sample_of(batch)
        if edge := batch._edge():
            Node(_SAMPLE, [batch], [edge], {}, [sample])
        return sample

    def batch_of(self, x: Tensor) -> Tensor:
        """A tensor that all samples share is repeated, as a view."""
        batch = self.batches.get(x)
        return x.expand(self.size, *x.shape) if batch is None else batch

    def _pair(self, sample: Tensor, batch: Tensor) -> Tensor:
        self.batches[sample], self._samples[id(sample)] = batch, sample
        return sample

    def _outside(self, x: Any) -> Any:
        """x's batch, if it has one."""
        batch = self.batches.get(x)
        return x if batch is None else batch

    def _any_batched(self, nest: Any) -> bool:
        return any(self.batches.get(x) is not None for x in leaves(nest))

    def _call(self, op: Op, inputs: Sequence[Any], options: Options) -> Call:
        outside = list(map(self._outside, inputs))
        batched = [x is not y for x, y in zip(inputs, outside, strict=True)]
        return Call(op, outside, batched, options, self.size)

    def _become(self, kind: type[Tensor]) -> None:
        for x in list(self._samples.values()):
            x.__class__ = kind

    def close(self) -> None:
        self._become(_OutOfReach)
        self.batches.clear()

    @contextlib.contextmanager
    def _out_of_reach(self) -> Iterator[None]:
        self._become(_OutOfReach)
        try:
            yield
        finally:
            self._become(Tensor)

    # Ops.

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.kind == "effect":
            return self._effect(op, inputs, options)
        call = self._call(op, inputs, options)
        differs = self.randomness == "different" and options.get("key") in self._keys
        if not (differs or any(call.batched)):
            output = op(*inputs, **options)
            self._locals.update({id(y): y for y in leaves(output)})
            return output
        found = call.run(call.full(0)) if differs and op.kind == "random" else run_batched(call)
        if found is NotImplemented:
            return functions.by_definition(self, op, inputs, options)
        output = map_nested(self.sample_of, found)
        results, (x, *_) = leaves(output), inputs
        if op.kind == "view":
            x._memory.shared, base = True, views.base_of(x)
            before = None if x._view is None or base is x else x._view.trail
            for i, y in enumerate(results):
                step = op, options, None if y is output else i
                y._memory, y._view = x._memory, views.View(base, (before, step))
        if op.is_differentiable and any(edges := _edges(inputs)):
            Node(op, inputs, edges, options, results)
        return output

    def _effect(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.name == "backward":
            return self._backward(op, *inputs)
        if op.name in ("function", "per_sample"):
            return self._function(op, *inputs)
        if not self._any_batched(inputs):
            return op(*inputs, **options)
        if op.name == "store":
            return self._store(op, inputs, options)
        if op.name == "running_statistics":
            if any(self.batches.get(x) is None for x in inputs[0]):
                raise RuntimeError(
                    "vmap: got batch norm that updates running statistics which all samples share, "
                    "expected eval(), track_running_stats=False, or batched statistics"
                )
            running, *rest = inputs
            wide = [self._outside(x) for x in running]
            op(wide, *[self.batch_of(x) if i < 2 else x for i, x in enumerate(rest)])
            return None
        called = "backward()" if op.name == "accumulate" else op.name
        raise RuntimeError(
            f"vmap: got {called} on batched tensors, expected no such change of state. "
            "For gradients, use func.grad"
        )

    def _backward(self, op: Op, node: Node, needs: Any, grads: Any, retain: bool) -> Any:
        if self._any_batched(grads) and isinstance(node.op, _Recorded):
            found = self._loop(lambda *own: op(node, needs, own, True), grads)
            return map_tensors(self.input_for, found)
        if self._any_batched(grads) and node.op in WHOLE and node.saved and not mode.recording:
            edits.check(node, node.saved)
            call = self._call(node.op, list(node.saved.values()), node.options)
            return map_tensors(self.sample_of, pull_back(call, needs, self.batch_of(grads[0])))
        return self.look_inside(op, [node, needs, grads, retain], {})

    # Edits.

    def _store(self, op: Op, inputs: Sequence[Any], options: Options) -> None:
        x, value, *indices = inputs
        name, dims, base = options["op"], options.get("dims", ()), views.base_of(x)
        if self.batches.get(x) is None:
            self._give_batch(name, base)
        edges, call = _edges([base, value]), self._call(op, inputs, options)
        picking = Picking(call, 2)
        values = picking.as_picked(call.full(1), x.ndim)
        in_place.overwrite(name, call.inputs[0], values, picking.dims, picking.indices)
        x._memory.note_edit(name, x.array)
        if any(edges):
            in_place._record(x, value, edges, indices, dims, options.get("spare", False))

    def _give_batch(self, name: str, base: Tensor) -> None:
        """Each sample gets its own copy of a tensor that the function made, and of its views."""
        if id(base) not in self._locals:
            raise RuntimeError(
                f"vmap: got {name} of a batched value into a tensor that all samples share, "
                "expected one that is batched, or that the function made with zeros() or clone()"
            )
        related = [y for y in self._locals.values() if y._memory is base._memory and y is not base]
        with enable_grad():
            whole = CONTIGUOUS(self.batch_of(base))
            self._pair(base, whole)
            for y in related:
                self._pair(y, follow_batched(whole, views.path_to(y)))

    # A user's own code, which gets one sample at a time.

    def _loop(self, func: Func, inputs: Sequence[Any]) -> Any:
        """The stacked results of `func`, which is called once for each sample."""
        items = leaves(inputs)
        columns = [
            [x] * self.size if (batch := self.batches.get(x)) is None else batch.unbind()
            for x in items
        ]
        with self._out_of_reach():
            outputs = [func(*nested_like(inputs, row)) for row in zip(*columns, strict=True)]
        return map_nested(lambda *ys: stack(ys) if isinstance(ys[0], Tensor) else ys[0], *outputs)

    def _function(self, op: Op, function: Any, *inputs: Any) -> Any:
        name = function.__name__
        if not self._any_batched(inputs):
            state = default_generator.get_state()
            with self._out_of_reach():
                output = op(function, *inputs)
            if state != default_generator.get_state() and self.randomness != "same":
                self._refuse_draw(name)
            return output
        with functions.repeatable(name, list(map(self._outside, inputs))):
            found = self._loop(functools.partial(op, function), inputs)
        output = map_tensors(self.sample_of, found)
        if any(edges := _edges(inputs)):
            func = function.apply if op.name == "function" else function
            again = functions.as_op(name, func, [i for i, edge in enumerate(edges) if edge])
            Node(again, inputs, edges, {}, functions.floats_in(output))
        return output

    # Events.

    def on_event(self, name: str, call: Formula, inputs: Sequence[Any], options: Options) -> Any:
        if name in ("read", "detach"):
            return self._look_at(name, call, *inputs)
        if name == "index":
            (x,) = inputs
            if self.batches.get(x) is None:
                return call(x)
            return self.look_inside(_AS_INDEX, inputs, {})
        if name == "check":
            wide = [self._outside(x) for x in inputs]
            pairs = zip(inputs, wide, strict=True)
            return call(
                *[y if y is x or isinstance(x, Tensor) else y.array for x, y in pairs], **options
            )
        if self.randomness == "error" or (name == "stream" and self.randomness == "different"):
            self._refuse_draw(call.__name__ if name == "draw" else "a random op")
        if name == "draw":
            return self._draw(call, inputs, options)
        drawn = call(*inputs, **options)
        if name == "key":
            self._keys.add(drawn)
        return drawn

    def _look_at(self, name: str, call: Formula, x: Tensor) -> Any:
        batch, base = self.batches.get(x), views.base_of(x)
        if batch is None:
            self._locals.pop(id(base), None)  # Something that no edit would reach now shares it.
            return call(x)
        if name == "detach":
            x._memory.shared, y = True, self.sample_of(call(batch))
            y._memory = x._memory
            if x._view is not None and base is not x:
                y._view = views.View(self._look_at(name, call, base), x._view.trail)
            return y
        if call.__name__ == "__repr__":
            return f"batched({call(batch)})"
        raise RuntimeError(
            "vmap: got a batched tensor where Python needs its value, as item(), numpy() and `if` "
            "do, expected only ops on it. Each sample has its own value: choose with where()"
        )

    def _refuse_draw(self, name: str) -> None:
        if self.randomness == "different":
            raise NotImplementedError(f"vmap: got {name}, which cannot draw for each sample")
        raise RuntimeError(
            f"vmap: got {name} with randomness='error', expected 'same' or 'different'"
        )

    def _draw(self, call: Formula, inputs: Sequence[Any], options: Options) -> Any:
        name, same = call.__name__, self.randomness == "same"
        if same and not self._any_batched([inputs, options]):
            return call(*inputs, **options)
        if name in ("rand", "randn"):
            options = dict(options)
            shape = shape_from(name, inputs, options.pop("size", None))
            return self.input_for(call(self.size, *shape, **options))
        generator = options.get("generator") or default_generator
        state, fills = generator.get_state(), name.endswith("_")

        def draw(args: Sequence[Any], kwargs: Options) -> Any:
            if same:
                generator.set_state(state)
            return call(*([empty_like(args[0]), *args[1:]] if fills else args), **kwargs)

        drawn = self.input_for(self._loop(draw, [inputs, options]))
        return self.look_inside(_COPY, [inputs[0], drawn], {}) if fills else drawn


_COPY = Op("copy_", in_place.copy_, kind="effect")
_AS_INDEX = Op("as_index", lambda x: x.long(), kind="effect")


def _edges(inputs: Sequence[Any]) -> list[Any]:
    return [x._edge() if mode.recording and isinstance(x, Tensor) else None for x in inputs]
