"""The interceptor that writes down what a function does, while the function really runs.

A value is known by the identity of its array. An array that no step made is an argument, a tensor
that the function can reach, such as a weight, or else a constant.
"""

from __future__ import annotations

import inspect
import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnlite.capturing import replaying
from nnlite.capturing.replaying import Slot
from nnlite.capturing.steps import CaptureError, Step, Value, same
from nnlite.capturing.watching import PLAIN, is_library
from nnlite.core import edits, gradients
from nnlite.core.apply import Node, apply
from nnlite.core.device import is_array
from nnlite.core.grad_mode import mode
from nnlite.core.interception import Interceptor
from nnlite.core.memory import Memory, clock
from nnlite.core.nested import leaves, map_nested
from nnlite.core.op import Op, Options
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap

#: Ops whose results' shapes depend on values.
_UNSHAPED = {"nonzero", "argwhere", "unique"}
#: Views that show the same elements, whatever the strides.
_PLAIN_VIEWS = {"alias", "expand", "permute", "reshape", "slice", "split", "transpose", "unbind"}
#: Ops whose derivatives, as steps, are as quick as their kernels' shortcuts.
_OPENED = {"linear", "matmul", "mse_loss", "mean", "sum"}
_OTHER_DRAW = "makes a kind of random draw that is not replayed"


class Recording(Interceptor):
    """`held` are the tensors that the function can reach, and `arguments` those that it is given.

    With `exact`, each node's backward stays one step, which is what eager execution runs.
    """

    events = ("read", "check", "edit", "draw", "key", "stream", "seed")

    def __init__(
        self, held: Sequence[Tensor], arguments: Sequence[Tensor], exact: bool, strict: bool
    ) -> None:
        self.steps: list[Step] = []
        #: Why this recording cannot be replayed, if it cannot.
        self.refusal: str | None = None
        #: The values that come from outside, each with where from: its kind and its position.
        self.sources: dict[Value, tuple[str, int]] = {}
        #: For each constant, the array that the function made, and a copy from before any edit.
        self.constants: dict[Value, tuple[Any, Any]] = {}
        self.edited: dict[Memory, Any] = {}
        self.exact, self._strict, self._began = exact, strict, next(clock)
        self._numbers = itertools.count()
        self._known: dict[int, tuple[Callable[[], Any], Value]] = {}
        self._unused_keys: dict[Value, str] = {}
        self._shortcuts: weakref.WeakKeyDictionary[Node, Value] = weakref.WeakKeyDictionary()
        self._spent: weakref.WeakSet[Node] = weakref.WeakSet()

        self._tensors = tensors = [*arguments, *held]
        self._count, self._grads = len(arguments), [x._grad for x in tensors]
        self._outside = {
            id(g.array): ("grad", i) for i, g in enumerate(self._grads) if g is not None
        }
        #: A `.grad` that can be reached in two ways may be two tensors at the next call.
        self._ambiguous = self._outside.keys() & {id(x.array) for x in tensors}
        for i, x in enumerate(tensors):
            self._outside[id(x.array)] = ("argument" if i < self._count else "held", i)
        for each in (*tensors, *self._grads):
            if each is not None:
                each._memory.shared = True  # So an edit writes to its array, and does not swap it.

    def refuse(self, reason: str, line: str | None = None) -> None:
        """From here on the function just runs."""
        if self.refusal is None:
            self.refusal = reason + (users_line() if line is None else line)
            if self._strict:
                raise CaptureError(f"capture: the function {self.refusal}")

    # Values.

    def value(self, x: Any) -> Any:
        """The value that a tensor, an array or a key has. Anything else stands for itself."""
        array = x.array if isinstance(x, Tensor) else x
        if (known := self._known.get(id(array))) and known[0]() is array:
            return known[1]
        if not is_array(array):
            return x
        value = self._bind(array)
        if source := self._outside.get(id(array)):
            if id(array) in self._ambiguous:
                self.refuse("reaches a .grad by another name too")
            self.sources[value] = source
            value.array = array if source[0] == "held" else None
        else:
            value.is_constant, self.constants[value] = True, (array, array.copy(order="K"))
        return value

    def _bind(self, array: Any, base: Value | None = None) -> Value:
        value = Value(next(self._numbers), array, base)
        self._known[id(array)] = weakref.ref(array), value
        return value

    def _options(self, options: Options) -> Options:
        found = {name: self.value(x) if name == "key" else x for name, x in options.items()}
        if type(key := found.get("key")) is Value:
            self._unused_keys.pop(key, None)
        if leaves(options, Tensor):
            self.refuse("passes a tensor as an op's option")
        return found

    def _edit(self, x: Tensor) -> None:
        root = self.value(x).root
        root.is_edited = root.keeps_layout = True
        if self.sources.get(root, ("",))[0] == "argument":
            self.refuse("edits an argument in place")
        elif x._memory._mirrors:
            self.refuse("edits a tensor that a reshape had to copy")
        elif root.array is not None:
            self.edited[x._memory] = x.array

    # Ops.

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if self.refusal is not None:
            return op(*inputs, **options)
        if op.kind != "effect":
            return self._forward(op, inputs, options)
        if op.name == "function":
            return self.look_inside(op, inputs, options)
        if rule := getattr(self, f"_on_{op.name}", None):
            return rule(op, *inputs, **options)
        self.refuse(f"has the effect {op.name!r}")
        return op(*inputs, **options)

    def _forward(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.name in _UNSHAPED:
            self.refuse(f"calls {op.name}, whose result's shape depends on values")
        given, settings = list(map(self.value, inputs)), self._options(options)
        result: Any = apply(op, *inputs, **options)
        results: Any = result if type(result) is tuple else (result,)
        node = next((y._node for y in results if y._node is not None), None)
        needs = tuple(map(bool, node.edges)) if node else (False,) * len(inputs)
        base = given[0] if op.kind == "view" else None
        if base and op.name not in _PLAIN_VIEWS:
            base.root.keeps_layout = True
            if base.root in self.sources and base.root.array is None:
                self.refuse(f"calls {op.name} on an argument")
        made = [self._bind(y.array, base) for y in results]
        shortcut = Value(next(self._numbers))
        function = partial(replaying.forward, op, needs)
        self.steps.append(step := Step(op.name, function, given, settings, [*made, shortcut], op))
        for y in made:
            y.is_constant = all(map(_is_constant, step.reads))
        if node:
            self._shortcuts[node] = shortcut
        return result

    def _on_backward(self, op: Op, node: Node, needs: Any, grads: Any, retain: bool) -> Any:
        if node.born < self._began:
            self.refuse("differentiates a result that was computed before the call")
        if node.saved is None or self.refusal:
            return op(node, needs, grads, retain)
        if not retain:
            self._spent.add(node)
        edits.check(node, node.saved)
        if self._opens(node, grads):
            return self.look_inside(op, (node, needs, grads, retain), {})
        if node.result_count > 1:
            pairs = zip(grads, node.results, strict=True)
            grads = [wrap(np.zeros_like(y.array)) if g is None else g for g, y in pairs]
        dropped = node.watched and not node.shortcut
        given = [None if dropped else self._shortcuts[node], *map(self.value, grads)]
        given += map(self.value, node.saved.values())
        function = partial(replaying.backward, node.op, needs, [*node.saved], bool(node.shortcut))
        settings = self._options(node._known({}))
        found = op(node, needs, grads, retain)
        made = [
            self._bind(g.array, given[1] if g._memory.shared else None)
            if need and g is not None
            else None
            for need, g in zip(needs, found, strict=False)
        ]
        self.steps.append(Step(f"{node.op.name}_backward", function, given, settings, made))
        return found

    def _opens(self, node: Node, grads: Sequence[Any]) -> bool:
        """Whether to record a node's derivatives op by op, so that they can be fused."""
        op, g = node.op, next(g for g in grads if g is not None).array
        if (
            mode.recording
            or node not in self._shortcuts
            or (op.kind == "fused" and not node.shortcut)
        ):
            return True
        if self.exact or type(g) is not np.ndarray or g.dtype != np.float32:
            return False
        if op.name == "linear" and not (g.ndim == 2 or g.flags.c_contiguous):
            return False
        if op.name == "mse_loss" and node.edges[0] and np.prod(node.edges[0][2]) > 1 << 14:
            return False
        return not node.shortcut or op.kind == "elementwise" or op.name in _OPENED

    # Effects.

    def _on_accumulate(self, op: Op, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        for x, grad in pairs:
            if grad._requires_grad or (x._grad is not None and x._grad._requires_grad):
                self.refuse("keeps a graph in .grad")
            elif x._grad is not None:
                self._edit(x._grad)
                given = [self.value(x._grad), self.value(grad)]
                self.steps.append(Step("accumulate", replaying.add_into, given, {}, is_effect=True))
            if (root := self.value(x).root) in self.constants:
                root.is_edited = True  # If it outlives the call, its gradient does too.
        op(pairs)

    def _on_store(
        self, op: Op, x: Tensor, value: Tensor, /, *indices: Tensor, **options: Any
    ) -> None:
        old, source = x.array, self.value(value)
        step = self._call("store", op.value, (x, value, *indices), options)
        op(x, value, *indices, **options)
        if x.array is old:
            self._edit(x)
            self.steps.append(step)
        elif x.array is not value.array:  # It took a copy for its array.
            copy = self._bind(x.array)
            copy.keeps_layout = True
            self.steps.append(Step("copy", replaying.copied, [source], {}, [copy]))

    def _on_running_statistics(self, op: Op, *inputs: Any) -> None:
        self._again("edit", op.value, inputs, {})

    def _on_update(self, op: Op, optimizer: Any, params: list[Tensor], group: Any) -> None:
        for param in params:
            self._edit(param)
            if self.value(param).root.array is None:
                self.refuse("steps a parameter that cannot be watched")
        grads = [self.value(param._grad) for param in params]
        op(optimizer, params, group)
        live = [each for each in optimizer.param_groups if each["params"] is group["params"]]
        if params:
            update = replaying.Update(optimizer, params, live[0] if live else group)
            name = f"{type(optimizer).__name__}.update"
            self.steps.append(Step(name, update, grads, {}, is_effect=True))

    # Events.

    def on_event(self, name: str, call: Any, inputs: Sequence[Any], options: Options) -> Any:
        if self.refusal is not None:
            return call(*inputs, **options)
        function = call.__wrapped__
        if name == "key":
            key, value = function(*inputs, **options), Value(next(self._numbers))
            self._known[id(key)], self._unused_keys[value] = (lambda: key, value), users_line()
            draw = partial(replaying.on_arrays, function)
            self.steps.append(Step("next_key", draw, inputs, options, [value], is_effect=True))
            return key
        if name in ("draw", "edit") or (name == "check" and leaves(inputs, Tensor)):
            return self._again(name, function, inputs, options)
        if name == "check":
            check, given = partial(replaying.on_arrays, function), list(map(self.value, inputs))
            self.steps.append(Step(function.__name__, check, given, options, is_effect=True))
        elif name != "read":
            self.refuse("seeds a generator" if name == "seed" else _OTHER_DRAW)
        elif call is Tensor._exported or not _is_constant(self.value(inputs[0])):
            self.refuse("reads a tensor's values in Python")
        return call(*inputs, **options)

    def _call(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Step:
        """A step that calls a function of tensors again."""
        given: list[Value] = []

        def slot(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            given.append(self.value(x))
            return Slot(len(given) - 1)

        again = partial(replaying.on_tensors, function, *map_nested(slot, (args, kwargs)))
        return Step(name, again, given, {}, is_effect=True)

    def _again(self, event: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A draw makes or fills a tensor, an edit changes its first argument, a check may raise."""
        step = self._call(function.__name__.lstrip("_"), function, args, kwargs)
        fills = event == "draw" and step.name.endswith("_")
        for x in leaves(args[0]) if fills or event == "edit" else ():
            self._edit(x)
        result = function(*args, **kwargs)
        if event == "draw" and result.grad_fn is not None:
            self.refuse("makes a random draw on the tape")
        elif event == "draw" and not fills:
            step.results = [self._bind(result.array)]
        self.steps.append(step)
        return result

    # The end.

    def finish(self, result: Any) -> Any:
        """Note what the call leaves behind, and return its result as a replay would."""
        for line in self._unused_keys.values():
            self.refuse(_OTHER_DRAW, line)
        #: The values that become new tensors. Slots count those, then arguments and held tensors.
        self.outputs: list[Value] = []
        places = {id(x): i - len(self._tensors) for i, x in enumerate(self._tensors)}

        def slot(x: Any) -> Any:
            if not isinstance(x, Tensor):
                if not isinstance(x, PLAIN):
                    self.refuse(f"returns a {type(x).__name__}, and not tensors or numbers", "")
                return x
            if id(x) not in places:
                if x.grad_fn and not self._is_spent(x.grad_fn):
                    self.refuse("returns a tensor that is on the tape, with no backward pass", "")
                elif x._requires_grad and not x.grad_fn:
                    self.refuse("returns a new tensor that needs a gradient", "")
                places[id(x)] = len(self.outputs)
                self.outputs.append(self.value(x))
            return Slot(places[id(x)])

        changed = [
            (i, x._grad) for i, x in enumerate(self._tensors) if x._grad is not self._grads[i]
        ]
        self.result = map_nested(slot, result)
        #: Each tensor, by position, whose `.grad` the call replaces, and with what.
        self.new_grads = [(i, slot(grad)) for i, grad in changed]
        for value, (array, copy) in self.constants.items():
            if not value.is_edited and not same(array, copy):
                self.refuse("changes an array behind a tensor's back", "")
        self._known, self._grads, self._tensors = {}, [], []
        if self.refusal is not None:
            return result
        return map_nested(lambda x: x.detach() if getattr(x, "grad_fn", None) else x, result)

    def _is_spent(self, node: Node) -> bool:
        """Whether a backward pass has been through a node, or has freed what it leads to."""
        return node in self._spent or any(x.saved is None for x in gradients.nodes_behind([node]))

    def agrees_with(self, other: Recording) -> bool:
        for value, (array, _) in self.constants.items():
            others = (a for a, _ in other.constants.values())
            if value.is_edited and any(a is array or _overlap(a, array) for a in others):
                return False  # It is no constant, but state that nothing watches.
        return same(self._summary(), other._summary())

    def _summary(self) -> tuple[Any, ...]:
        constants = [copy for _, copy in self.constants.values()]
        sources = list(self.sources.items())
        return self.steps, constants, sources, self.outputs, self.result, self.new_grads


def _overlap(a: Any, b: Any) -> bool:
    return type(a) is type(b) and bool(np.may_share_memory(a, b))


def _is_constant(value: Any) -> bool:
    return type(value) is not Value or (value.is_constant and not value.root.is_edited)


def users_line() -> str:
    """The innermost line that is running outside the libraries."""
    for frame, number in traceback.walk_stack(inspect.currentframe()):
        if not is_library(frame.f_globals.get("__name__")):
            return f", at {frame.f_code.co_filename}:{number}"
    return ""
