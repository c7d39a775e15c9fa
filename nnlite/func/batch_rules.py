"""How an op runs on a whole batch: a rule for each kind of op, and the few that need their own.

A rule gets the inputs with the batch as their first axis, where they have one, and returns results
that all have it. It may return `NotImplemented`, for the op's definition to be batched op by op.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from nnlite.core import views
from nnlite.core.nested import map_nested
from nnlite.core.op import Op, Options
from nnlite.core.primitives import ALIAS, CAST, CONTIGUOUS, EXPAND, MATMUL
from nnlite.core.tensor import Tensor
from nnlite.func.reverse import Pullback
from nnlite.ops import (
    attention,
    comparisons,
    convolution,
    counting,
    elimination,
    indexing,
    losses,
    max_pooling,
    normalization,
    pooling,
    sample_normalization,
    searching,
    shapes,
    strides,
    windows,
)
from nnlite.ops.conv2d import _conv2d
from nnlite.ops.creation import arange, ones
from nnlite.ops.cross_entropy import CROSS_ENTROPY
from nnlite.ops.dense import LINEAR
from nnlite.ops.embedding import EMBEDDING
from nnlite.ops.factorizations import PINV
from nnlite.ops.in_place import OVERWRITE
from nnlite.ops.joining import STACK
from nnlite.ops.max_pool import _max_pool2d
from nnlite.ops.operands import TRANSFER, Shape


@dataclass
class Call:
    """An op's call, on a batch of `size` samples."""

    op: Op
    inputs: Sequence[Any]
    batched: Sequence[bool]
    options: Options
    size: int

    def run(self, *inputs: Any, **changes: Any) -> Any:
        return self.op(*inputs, **self.options | changes)

    def shape(self, i: int) -> Shape:
        """That of one sample of an input."""
        return tuple(getattr(self.inputs[i], "shape", ()))[self.batched[i] :]

    def full(self, i: int) -> Any:
        """An input with the batch's axis. One that all samples share is repeated, as a view."""
        x = self.inputs[i]
        return x if self.batched[i] or not isinstance(x, Tensor) else x.expand(self.size, *x.shape)

    def all_full(self) -> list[Any]:
        return [self.full(i) for i in range(len(self.inputs))]

    def aligned(self, i: int, ndim: int) -> Any:
        """An input that broadcasts against batches of samples with `ndim` axes."""
        return padded(self.inputs[i], ndim) if self.batched[i] else self.inputs[i]


Rule: TypeAlias = Callable[[Call], Any]
_RULES: dict[Any, Rule] = {}


def rule(*subjects: Any) -> Callable[[Rule], Rule]:
    """Use this function for these ops, or kinds of op."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(subjects, function))
        return function

    return register


def run_batched(call: Call) -> Any:
    return (_RULES.get(call.op) or _RULES.get(call.op.kind, _refuse))(call)


def follow_batched(batch: Tensor, path: Sequence[views.Step]) -> Tensor:
    """The same view of every sample."""
    for op, options, index in path:
        found = run_batched(Call(op, [batch], [True], options, len(batch)))
        batch = found if index is None else found[index]
    return batch


def padded(batch: Tensor, ndim: int) -> Tensor:
    """Samples get leading axes of size 1, up to `ndim`."""
    missing = ndim + 1 - batch.ndim
    return batch[(slice(None), *[None] * missing)] if missing > 0 else batch


def _refuse(call: Call) -> Any:
    raise NotImplementedError(
        f"vmap: got {call.op.name}, expected an op that the rule for its kind fits, or that has "
        f"its own in {__name__}"
    )


# A rule for each kind.


@rule("elementwise", CAST, CONTIGUOUS, ALIAS, TRANSFER, shapes.CLONE, counting.ONE_HOT)
@rule(shapes.TRIL, shapes.TRIU, indexing.DIAGONAL, indexing.ON_DIAGONAL, elimination.PERMUTATION)
def _broadcast(call: Call) -> Any:
    """These count axes from the end, so the batch is just one more to broadcast over."""
    places = range(len(call.inputs))
    ndim = max(len(call.shape(i)) for i in places)
    return call.run(*[call.aligned(i, ndim) for i in places])


@rule("product")
def _matrices(call: Call) -> Any:
    """Stacks of matrices broadcast. Anything of another form is not known to."""
    is_stacks = all(len(call.shape(i)) >= 2 for i in range(len(call.inputs)))
    return _broadcast(call) if is_stacks else _refuse(call)


@rule("reduction", "along_dim", "view", "copy")
def _shift_axes(call: Call) -> Any:
    """These name their axes in options, and each axis is now one further back."""
    changes = _shifted(call.options, call.size)
    if not changes:
        return _refuse(call)
    if "dim" in changes and call.op is not STACK:
        x, is_flat = call.full(0), call.options["dim"] is None
        if is_flat or x.ndim == 1:  # It works along all of a sample's elements.
            y = call.run(x.reshape(call.size, math.prod(x.shape[1:])), dim=1)
            kept = [1] * (x.ndim - 1) if call.options.get("keepdim") else []
            return y.reshape(call.size, *kept)
    return call.run(*call.all_full(), **changes)


def _shifted(options: Options, size: int) -> Options:
    def later(dim: int | None) -> int | None:
        return dim if dim is None or dim < 0 else dim + 1

    shifts: dict[str, Callable[[Any], Any]] = {
        "dim": later,
        "dims": lambda dims: tuple(map(later, dims)),
        "shape": lambda shape: (size, *shape),
        "index": lambda index: (slice(None), *(index if isinstance(index, tuple) else [index])),
    }
    return {name: shifts[name](value) for name, value in options.items() if name in shifts}


@rule("fused")
def _by_definition(call: Call) -> Any:
    return NotImplemented


@rule("random")
def _one_mask(call: Call) -> Any:
    """The same random factors for each sample. `Batching` sees to different ones."""
    (x,) = call.inputs
    return x * call.run(ones(call.shape(0), dtype=x.dtype, device=x.device))


@rule(counting.NONZERO, counting.ARGWHERE, counting.UNIQUE)
def _shaped_by_values(call: Call) -> Any:
    raise RuntimeError(
        f"vmap: got {call.op.name} of a batched tensor, whose shape depends on each sample's "
        "values, expected one shape for all. In place of x[mask], use where() or masked_fill()"
    )


@rule(comparisons.EQUAL)
def _equal(call: Call) -> Any:
    a, b = call.all_full()
    return padded(a == b, 1).flatten(1).all(1)


# Views.


@rule(EXPAND)
def _expand(call: Call) -> Any:
    shape = call.options["shape"]
    return call.run(call.aligned(0, len(shape)), shape=(call.size, *shape))


@rule(shapes.PERMUTE)
def _permute(call: Call) -> Any:
    return call.run(*call.inputs, dims=(0, *_shifted(call.options, call.size)["dims"]))


@rule(strides.AS_STRIDED)
def _as_strided(call: Call) -> Any:
    (x,), shape, steps = call.inputs, call.options["shape"], call.options["steps"]
    return call.run(x.view(x.numel()), shape=(call.size, *shape), steps=(x.shape[1], *steps))


@rule(strides.UNSTRIDED)
def _unstrided(call: Call) -> Any:
    length, steps = call.options["length"], call.options["steps"]
    flat = call.run(*call.inputs, steps=(length, *steps), length=call.size * length)
    return flat.reshape(call.size, length)


# Index arrays. One more of them picks the sample.


class Picking:
    """The index arrays that are a call's inputs from `first` on, for a batch.

    With the batch's own index, their axes come first in what is picked. In a sample they may not.
    """

    def __init__(self, call: Call, first: int) -> None:
        places, dims = range(first, len(call.inputs)), call.options.get("dims", ())
        self.ndim = max([len(call.shape(i)) for i in places], default=0)
        self.own = [call.aligned(i, self.ndim) for i in places]
        self.place = dims[0] if dims and dims[-1] - dims[0] == len(dims) - 1 else 0
        self.dims: Shape = ()
        self.indices: list[Tensor] = []
        if dims:
            samples = padded(arange(call.size, device=self.own[0].device), self.ndim)
            self.dims, self.indices = (0, *[dim + 1 for dim in dims]), [samples, *self.own]

    def _moved(self, x: Tensor, source: int, target: int) -> Tensor:
        if source == target or not self.ndim:
            return x
        return x.movedim(*[tuple(range(i + 1, i + 1 + self.ndim)) for i in (source, target)])

    def as_samples(self, picked: Tensor) -> Tensor:
        return self._moved(picked, 0, self.place)

    def as_picked(self, values: Any, target_ndim: int) -> Any:
        """A batch of values to be placed in samples that have `target_ndim` axes."""
        if not isinstance(values, Tensor):
            return values
        return self._moved(padded(values, target_ndim - len(self.own) + self.ndim), self.place, 0)


@rule(indexing.TAKE)
def _take(call: Call) -> Any:
    picking = Picking(call, 1)
    if not call.batched[0]:  # Repeating it would repeat its gradient, too.
        return call.run(call.inputs[0], *picking.own).movedim(picking.place, 0)
    return picking.as_samples(call.run(call.inputs[0], *picking.indices, dims=picking.dims))


@rule(indexing.PUT)
def _put(call: Call) -> Any:
    picking, shape = Picking(call, 1), call.options["shape"]
    values = picking.as_picked(call.full(0), len(shape))
    return call.run(values, *picking.indices, dims=picking.dims, shape=(call.size, *shape))


@rule(OVERWRITE)
def _overwrite(call: Call) -> Any:
    """An edit of a copy. The steps to its view become steps of the batch."""
    base = call.full(0)
    view = follow_batched(base, call.options["path"])
    path = views.path_to(view)[len(views.path_to(base)) :]
    picking = Picking(call, 2)
    values = picking.as_picked(call.full(1), view.ndim - 1)
    return call.run(base, values, *picking.indices, path=path, dims=picking.dims)


@rule(EMBEDDING)
def _embedding(call: Call) -> Any:
    if not call.batched[0]:
        return call.run(*call.inputs)
    (weight, indices), padding = call.all_full(), call.options["padding_idx"]
    starts = padded(arange(call.size, device=indices.device), indices.ndim - 1) * weight.shape[1]
    rows = call.run(weight.flatten(0, 1), indices + starts, padding_idx=None)
    if padding is None:
        return rows
    # The row of the padding gets no gradient.
    return rows.detach().where((indices == padding)[..., None], rows)


@rule(indexing.LAST_WRITER)
def _last_writer(call: Call) -> Any:
    found = _shift_axes(call)  # Its positions count through the whole batch.
    return (found % max(math.prod(call.shape(0)), 1)).where(found >= 0, found)


@rule(searching.SEARCH)
def _searchsorted(call: Call) -> Any:
    if len(call.shape(0)) > 1:
        return call.run(*call.all_full())
    if not call.batched[0]:
        return call.run(*call.inputs)
    rows, values = call.all_full()
    return call.run(rows, padded(values, 1).flatten(1)).reshape(values.shape)


@rule(searching.ISIN)
def _isin(call: Call) -> Any:
    if not call.batched[1]:
        return call.run(*call.inputs)
    x, choices = call.all_full()
    return (x[..., None] == padded(padded(choices, 1).flatten(1), x.ndim)).any(-1)


# Layers. They have an axis of samples already, so the batch joins it, and the kernels still run.


def _joined(call: Call, count: int = 1, **changes: Any) -> Any:
    """The first `count` inputs have that axis. The others are weights, which all must share."""
    if any(call.batched[count:]):
        return NotImplemented
    rows = [call.full(i).flatten(0, 1) for i in range(count)]
    y = call.run(*rows, *call.inputs[count:], **changes)
    return y.unflatten(0, (call.size, call.shape(0)[0]))


rule(_max_pool2d, pooling.AVG_POOL2D, windows.WINDOWS, windows.OVERLAP_ADD)(_joined)
rule(normalization._batch_norm_eval)(_joined)
rule(max_pooling.MAX_UNPOOL)(lambda call: _joined(call, 2))


@rule(normalization._layer_norm, sample_normalization._rms_norm)
def _over_last_axis(call: Call) -> Any:
    return NotImplemented if any(call.batched[1:]) else call.run(*call.inputs)


def _as_channels(call: Call, **changes: Any) -> Any:
    """Where samples have weights of their own, they lie side by side, as more channels."""
    x, *weights = call.all_full()
    weights = [w if w is None else w.flatten(0, 1) for w in weights]
    output = call.run(x.transpose(0, 1).flatten(1, 2), *weights, **changes)

    def apart(y: Tensor) -> Tensor:
        dim = min(y.ndim - 1, 1)
        return y.unflatten(dim, (call.size, y.shape[dim] // call.size)).movedim(dim, 0)

    return map_nested(apart, output)


rule(normalization._batch_norm)(_as_channels)


@rule(_conv2d, convolution._conv_transpose2d)
def _convolution(call: Call) -> Any:
    if any(call.batched[1:]):
        return _as_channels(call, groups=call.size * call.options["groups"])
    return _joined(call)


#: Their backward pass runs on the kernels too, and not on their definitions.
WHOLE: set[Any] = {_conv2d, convolution._conv_transpose2d, _max_pool2d}


def pull_back(call: Call, needs: Sequence[bool], grad: Tensor) -> list[Tensor | None]:
    """Each sample's gradients. Given its own copy of an input, it gets its own gradient of it."""
    places = [i for i, need in enumerate(needs) if need]

    def run(own: list[Tensor]) -> Any:
        new = dict(zip(places, own, strict=True))
        inputs = [new.get(i, x) for i, x in enumerate(call.inputs)]
        batched = [i in new or was for i, was in enumerate(call.batched)]
        return run_batched(replace(call, inputs=inputs, batched=batched))

    found = iter(Pullback(call.op.name, run, [call.full(i) for i in places])([grad], retain=False))
    return [next(found) if need else None for need in needs]


@rule(attention._attention)
def _attention(call: Call) -> Any:
    if call.options["key"] is not None:
        return NotImplemented
    count, mask = call.shape(0)[0], call.inputs[3]
    if mask is not None and (call.batched[3] or len(mask) > 1):
        mask = call.full(3).expand(call.size, count, -1, -1, -1).flatten(0, 1)
    y = call.run(*[call.full(i).flatten(0, 1) for i in range(3)], mask)
    return y.unflatten(0, (call.size, count))


@rule(LINEAR)
def _linear(call: Call) -> Any:
    (x, weight, bias), shape = call.inputs, call.shape(0)
    if not any(call.batched[1:]):
        return call.run(x, weight, bias)
    rows = call.full(0).reshape(call.size, math.prod(shape[:-1]), shape[-1])
    y = MATMUL(rows, weight.mT).reshape(call.size, *shape[:-1], weight.shape[-2])
    return y if bias is None else y + call.aligned(2, len(shape))


@rule(MATMUL)
def _matmul(call: Call) -> Any:
    a, b = call.inputs
    if not call.batched[1] and b.ndim == 2:  # One tall product is faster than many small ones.
        return call.run(a.flatten(0, -2), b).unflatten(0, a.shape[:-1])
    if a.shape[-1] == 1:  # An outer product, as in one sample's gradient of a dense layer.
        ndim = max(len(call.shape(0)), len(call.shape(1)))
        return call.aligned(0, ndim) * call.aligned(1, ndim)
    return _broadcast(call)


@rule(PINV)
def _pseudoinverse(call: Call) -> Any:
    ndim = len(call.shape(0))
    return call.run(call.full(0), call.aligned(1, ndim - 1), call.aligned(2, ndim - 1))


# Losses run with no reduction, and each sample is then reduced by itself.


@rule(losses.MSE_LOSS, losses.HUBER_LOSS)
def _elementwise_loss(call: Call) -> Any:
    terms, reduction = call.run(*call.all_full(), reduction="none"), call.options["reduction"]
    if reduction == "none":
        return terms
    terms = padded(terms, 1).flatten(1)
    return terms.sum(1) if reduction == "sum" else terms.mean(1)


@rule(CROSS_ENTROPY)
def _cross_entropy(call: Call) -> Any:
    terms, reduction = _joined(call, 2, reduction="none"), call.options["reduction"]
    if terms is NotImplemented or reduction == "none":
        return terms
    if reduction == "sum":
        return terms.sum(1)
    labels, weight = call.full(1), call.inputs[2]
    counts = labels != call.options["ignore_index"]
    total = (counts.to(terms.dtype) if weight is None else weight[labels * counts] * counts).sum(1)
    return terms.sum(1) / total.masked_fill(total == 0, 1)
