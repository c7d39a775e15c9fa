"""Picking and placing elements."""

import numpy as np

import nnlite
from nnlite import ones, tensor
from tests.ops.rows import Op, call, refuses

MATRIX = ones(2, 3)


def index_for(d, x):
    """Any mix of integers, slices, None, `...`, masks, and lists or tensors of indices."""
    common, items, masked = d.shape(1, 2), [], d.int(0, 3) == 0
    for size in x.shape[: d.int(0, x.ndim + 1)]:
        choices = [slice(d.pick(None, d.int(-4, 4)), d.pick(None, d.int(-4, 4)), d.int(1, 2))]
        if size:
            choices.append(d.int(-size, size - 1))
        if size and not masked:
            array = d.indices(d.within(common), 2 * size) - size
            choices += [array, array.tolist() if array.ndim == 1 else array]
        items.append(d.pick(*choices))
    if masked and x.ndim:
        start = d.int(0, min(len(items), x.ndim - 1))
        end = d.int(start + 1, x.ndim)
        items[start:end] = [d.mask(x.shape[start:end])]
    elif len(items) == x.ndim and d.flag():
        start = d.int(0, x.ndim)
        items[start : d.int(start, x.ndim)] = [...]
    if d.flag():
        items.insert(d.int(0, len(items)), None)
    return tuple(items)


def positions(d, x, dim):
    """An index for `gather` or `scatter` along `dim`."""
    shape = [d.int(min(size, 1), size) for size in x.shape]
    if x.ndim:
        shape[dim] = d.size() if x.shape[dim] else 0
    return d.indices(shape, x.shape[dim] if x.ndim else 1)


def gather(d):
    x = d.tensor()
    return call(x, dim=(dim := d.dim(x)), index=positions(d, x, dim))


def scatter_add(d):
    (x,), options = gather(d)
    return call(x, **options, src=like(d, x, options["index"].shape))


def scatter(d):
    """No position repeats, for there PyTorch's gradient is not that of its own result."""
    x = d.tensor()
    dim = d.dim(x)
    index = tensor(np.argsort(d.rng.random(x.shape or 1), dim).reshape(x.shape))
    index = index[tuple(slice(d.int(1, 4)) for _ in x.shape)]
    source = d.pick({"src": like(d, x, index.shape)}, {"value": d.number(0, 2)})
    return call(x, dim=dim, index=index, **source)


def like(d, x, shape):
    return d.floats(shape).detach().to(x.dtype).requires_grad_(x.requires_grad)


def index_select(d):
    x = d.tensor()
    dim = d.dim(x)
    size = x.shape[dim] if x.ndim else 1
    shape = d.pick((), (d.size() if x.ndim else 1,)) if size else (0,)
    return call(x, dim=dim, index=d.indices(shape, size))


def index_add(d):
    x = d.tensor(d.shape(1))
    dim, shape = d.dim(x), list(x.shape)
    index = d.indices((d.size() if shape[dim] else 0,), shape[dim])
    shape[dim] = len(index)
    return call(x, dim=dim, index=index, source=like(d, x, shape), **d.some(alpha=2))


PLACING = [
    refuses(IndexError, "index 3", MATRIX, 1, tensor([[3]]), MATRIX),
    refuses(ValueError, "src of shape (1, 1)", MATRIX, 1, tensor([[0, 1]]), ones(1, 1)),
    refuses(TypeError, "float64", MATRIX, 1, tensor([[0]]), MATRIX.double()),
]

ROWS = [
    Op(
        "__getitem__",
        lambda d: call(x := d.tensor(d.shape(0, 4)), index_for(d, x)),
        [
            refuses(IndexError, "index 2 is out of range", MATRIX, 2),
            refuses(IndexError, "index -4 is out of range", MATRIX, (0, [1, -4])),
            refuses(IndexError, "3 indices", MATRIX, (0, 0, 0)),
            refuses(IndexError, "float32", MATRIX, ones(1)),
            refuses(IndexError, "mask of shape (3,)", MATRIX, ones(3, dtype=nnlite.bool)),
            refuses(IndexError, "(2,) and (3,)", MATRIX, ([0, 1], [0, 1, 2])),
        ],
    ),
    Op("__contains__", lambda d: call(d.tensor(), d.number())),
    Op(
        "index_select",
        index_select,
        [
            refuses(IndexError, "index -1", MATRIX, 0, tensor([-1])),
            refuses(ValueError, "(1, 1)", MATRIX, 0, tensor([[0]])),
        ],
    ),
    Op(
        "gather",
        gather,
        [
            refuses(IndexError, "index 3", MATRIX, 1, tensor([[3]])),
            refuses(ValueError, "(3, 1)", MATRIX, 1, tensor([[0], [0], [0]])),
            refuses(TypeError, "float32", MATRIX, 1, MATRIX),
        ],
    ),
    Op(
        "masked_select",
        lambda d: call(d.tensor(d.within(shape := d.shape())), d.mask(d.within(shape))),
        [refuses(TypeError, "float32", MATRIX, MATRIX)],
    ),
    Op(
        "index_add",
        index_add,
        [
            refuses(IndexError, "index 2", MATRIX, 0, tensor([0, 2]), MATRIX),
            refuses(ValueError, "(1, 3)", MATRIX, 0, tensor([0]), MATRIX),
        ],
    ),
    Op("scatter", scatter, PLACING),
    Op("scatter_add", scatter_add, PLACING),
    Op(
        "one_hot",
        lambda d: call(d.indices(d.shape(), 4), **d.some(num_classes=d.int(4, 5))),
        [refuses(IndexError, "label 3", tensor([3]), 3), refuses(IndexError, "-1", tensor([-1]))],
    ),
]
