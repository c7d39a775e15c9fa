"""Forward mode: beside each tensor travels its tangent, how fast it changes as the inputs move."""

from collections.abc import Sequence
from typing import Any

from nnlite.core import views
from nnlite.core.interception import Interceptor
from nnlite.core.nested import leaves
from nnlite.core.op import Formula, Op, Options
from nnlite.core.tensor import Tensor
from nnlite.func import functions
from nnlite.func.arguments import Func, nested_like, split_aux, tensors_in, vectors_for
from nnlite.func.companions import Companions
from nnlite.func.tangents import PRODUCTS, push
from nnlite.ops.creation import zeros_like
from nnlite.ops.in_place import OVERWRITE


class Forward(Interceptor):
    events = ("detach", "draw", "read")

    def __init__(self) -> None:
        #: Each tangent, and the time of the last edit that it knows of. None is ever edited itself.
        self.tangents: Companions[tuple[Tensor, int]] = Companions()
        self.backward_depth = 0

    def attach(self, x: Tensor, tangent: Tensor | None) -> None:
        if tangent is not None and x.is_floating_point():
            tangent = tangent if tangent.shape == x.shape else tangent.expand(x.shape)
            self.tangents[x] = tangent.to(x.device, x.dtype), x._version

    def tangent_of(self, x: Any) -> Tensor | None:
        if not isinstance(x, Tensor):
            return None
        entry, base = self.tangents.get(x), views.base_of(x)
        # After an edit, a view takes its tangent from its base's again.
        is_stale = base is not x and (entry is None or entry[1] != x._version)
        if is_stale and (whole := self.tangents.get(base)):
            self.attach(x, views.follow(whole[0], views.path_to(x)))
            entry = self.tangents.get(x)
        return None if entry is None else entry[0]

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.kind == "effect":
            return self._effect(op, inputs, options)
        tangents = list(map(self.tangent_of, inputs))
        if not op.is_differentiable or all(t is None for t in tangents):
            return op(*inputs, **options)
        if op.kind == "fused" and op not in PRODUCTS:
            return functions.by_definition(self, op, inputs, options)
        output = op(*inputs, **options)
        results = leaves(output)
        if any(y.is_floating_point() for y in results):
            for y, t in zip(results, push(op, inputs, tangents, options, results), strict=True):
                self.attach(y, t)
        return output

    def _effect(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.name == "store":
            x, value, *indices = inputs
            edited = self._edited(x, self.tangent_of(value), indices, options.get("dims", ()))
            op(*inputs, **options)
            return self.attach(views.base_of(x), edited)
        if op.name == "function":
            return self._function(op, *inputs)
        if op.name in ("backward", "per_sample"):
            self.backward_depth += 1
            try:
                return self.look_inside(op, inputs, options)
            finally:
                self.backward_depth -= 1
        if op.name == "accumulate" and any(map(self.tangents.get, leaves(inputs))):
            raise RuntimeError("jvp: got a call of backward(), expected func.grad or func.vjp")
        return op(*inputs, **options)

    def _edited(self, x: Tensor, new: Tensor | None, indices: Any = (), dims: Any = ()) -> Any:
        """The tangent of x's base, once x has been given a value whose tangent is `new`."""
        base = views.base_of(x)
        old = self.tangent_of(base)
        if old is None and new is None:
            return None
        if base is x and not dims:
            return zeros_like(x) if new is None else new
        old, value = zeros_like(base) if old is None else old, 0 if new is None else new
        return OVERWRITE(old, value, *indices, path=views.path_to(x), dims=dims)

    def _function(self, op: Op, function: Any, *inputs: Any) -> Any:
        tangents = list(map(self.tangent_of, inputs))
        if all(t is None for t in tangents):
            output = op(function, *inputs)
        else:
            with functions.repeatable(function.__name__, inputs):
                output = op(function, *inputs)
            # An input that is handed back must not lose its own tangent to the result's.
            output = functions.apart(output, inputs)
            if results := functions.floats_in(output):
                found = functions.tangents_of(function, inputs, tangents, output)
                for y, t in zip(results, found, strict=True):
                    self.attach(y, t)
        return output

    def on_event(self, name: str, call: Formula, inputs: Sequence[Any], options: Options) -> Any:
        if name == "read" and self.backward_depth and self.tangent_of(inputs[0]) is not None:
            raise NotImplementedError(
                "jvp: got a backward or a jvp that reads values in Python, which would lose their "
                "tangent, expected one in nnlite's ops"
            )
        result = call(*inputs, **options)
        if name == "detach":  # It gets an array object of its own, which has no tangent.
            for old, new in [inputs[0], result], map(views.base_of, [inputs[0], result]):
                if new.array is old.array:
                    new.array = old.array.view()
        elif name == "draw" and call.__name__.endswith("_"):
            self.attach(views.base_of(result), self._edited(result, None))
        return result


def jvp(
    func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and its Jacobian times `tangents`, in one forward pass.

    With `has_aux`, `func` returns (output, aux), and aux comes third. With `strict`, an output
    that does not depend on the primals raises.
    """
    if not isinstance(primals, tuple):
        raise TypeError(f"jvp: got {type(primals).__name__} as the primals, expected a tuple")
    originals = tensors_in("jvp", "the primals", primals, floats=True)
    directions = vectors_for("jvp", "the tangents", primals, tangents)
    # On copies, the tangents reach no closure over the same tensors.
    forward, copies = Forward(), [x.clone() for x in originals]
    for x, t in zip(copies, directions, strict=True):
        forward.attach(x, t)
    try:
        with forward:
            returned = func(*nested_like(primals, copies))
        output, aux = split_aux("jvp", returned, has_aux)
        results = tensors_in("jvp", "the output", output)
        found = list(map(forward.tangent_of, results))
    finally:
        forward.tangents.clear()
    if strict and any(t is None for t in found):
        raise RuntimeError(
            "jvp: got an output that is independent of the primals, with strict=True"
        )
    for x, copy in zip(originals, copies, strict=True):
        if copy._version:
            x.copy_(copy)
    pairs = zip(results, found, strict=True)
    moved = nested_like(output, [zeros_like(y) if t is None else t.clone() for y, t in pairs])
    return (output, moved, aux) if has_aux else (output, moved)
