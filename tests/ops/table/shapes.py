"""Rearranging, joining and cutting."""

import numpy as np

from nnlite import ones
from tests.ops.rows import Op, call, refuses

MATRIX = ones(2, 3)


def regrouped(d, shape):
    """Another shape with as many elements."""
    sizes = [int(size) for size in d.rng.permutation([*shape, 1])]
    cut = d.int(0, len(sizes))
    return (*sizes[:cut], int(np.prod(sizes[cut:])))


def reshape(d):
    x = d.tensor()
    shape = list(regrouped(d, x.shape))
    if d.flag():
        shape[d.int(0, len(shape) - 1)] = -1
    return call(x, shape)


def flatten(d):
    x = d.tensor(d.shape(0, 4))
    start, end = sorted(d.dim(x) % max(x.ndim, 1) for _ in range(2))
    return call(x, *[start, end][: d.int(0, 2)])


def unflatten(d):
    rows, columns, shape = d.size(), d.size(), list(d.shape(0, 2))
    shape.insert(dim := d.int(0, len(shape)), rows * columns)
    return call(d.tensor(shape), dim=dim, sizes=(d.pick(rows, -1), columns))


def movedim(d):
    x = d.tensor()
    source = d.dims(x)
    destination = tuple(d.rng.permutation(max(x.ndim, 1)).tolist())[: len(source)]
    return call(x, *d.pick((source, destination), (source[0], destination[0])))


def expand(d):
    shape = d.shape()
    x = d.tensor(d.within(shape))
    new = len(shape) - x.ndim
    return call(x, [size if i < new else d.pick(size, -1) for i, size in enumerate(shape)])


def cat(d):
    first = d.tensor(d.shape(1))
    dim, shape, parts = d.dim(first), list(first.shape), [first]
    for _ in range(d.int(0, 2)):
        shape[dim] = d.size()
        parts.append(d.tensor(d.pick(shape, shape, (0,)) if d.empty else shape))
    return call(parts, dim=dim)


def stack(d):
    shape = d.shape(0, 2)
    return call([d.tensor(shape) for _ in range(d.int(1, 3))], dim=d.int(-1, len(shape)))


def split(d):
    x = d.tensor(d.shape(1))
    dim = d.dim(x)
    cut = d.int(0, x.shape[dim])
    return call(x, d.pick(d.int(1, 4), [cut, x.shape[dim] - cut]), dim=dim)


def narrow(d):
    x = d.tensor(d.shape(1))
    size = x.shape[dim := d.dim(x)]
    start = d.int(-size, size)
    return call(x, dim=dim, start=start, length=d.int(0, -start if start < 0 else size - start))


def roll(d):
    x = d.tensor(d.shape(1))
    dims = d.dims(x)
    return d.pick(call(x, d.int(-5, 5)), call(x, [d.int(-5, 5) for _ in dims], dims))


def repeat_interleave(d):
    x = d.tensor(d.shape(1))
    dim = d.dim(x)
    counts = d.pick(d.int(0, 3), d.indices((x.shape[dim],), 3))
    return d.pick(call(x, counts, dim=dim), call(d.tensor(), 2))


def diagonal(d):
    x = d.tensor(d.shape(2))
    return call(x, d.int(-3, 3), *d.rng.permutation(x.ndim)[:2].tolist())


ROWS = [
    Op("clone contiguous T numel nelement", lambda d: call(d.tensor())),
    Op("reshape view", reshape, [refuses(ValueError, "(4, -1)", MATRIX, (4, -1))]),
    Op("reshape_as view_as", lambda d: call(x := d.tensor(), d.tensor(regrouped(d, x.shape)))),
    Op("flatten", flatten, [refuses(ValueError, "start_dim 1", MATRIX, 1, 0)]),
    Op("unflatten", unflatten, [refuses(ValueError, "product of 3", MATRIX, 1, (2, -1))]),
    Op("squeeze", lambda d: call(x := d.tensor(), **d.some(dim=d.pick(d.dim(x), d.dims(x))))),
    Op("unsqueeze", lambda d: call(x := d.tensor(), dim=d.int(-x.ndim - 1, x.ndim))),
    Op(
        "permute",
        lambda d: call(x := d.tensor(), d.rng.permutation(x.ndim).tolist()),
        [refuses(ValueError, "1 dims", MATRIX, [0]), refuses(ValueError, "once", MATRIX, [0, 0])],
    ),
    Op(
        "transpose",
        lambda d: call(x := d.tensor(), d.dim(x), d.dim(x)),
        [refuses(IndexError, "dim 2", MATRIX, 0, 2)],
    ),
    Op(
        "t", lambda d: call(d.tensor(d.shape(0, 2))), [refuses(ValueError, "2 axes", ones(1, 1, 1))]
    ),
    Op("mT", lambda d: call(d.tensor(d.shape(2)))),
    Op("movedim", movedim, [refuses(ValueError, "1 destinations", MATRIX, (0, 1), 0)]),
    Op("expand", expand, [refuses(ValueError, "(2, 3)", MATRIX, 2, 4)]),
    Op("expand_as", lambda d: call(d.tensor(d.within(s := d.shape())), d.tensor(s))),
    Op(
        "repeat",
        lambda d: call(x := d.tensor(d.shape(0, 2)), d.shape(x.ndim)),
        [refuses(ValueError, "(2, 3)", MATRIX, 2)],
    ),
    Op("flip", lambda d: call(x := d.tensor(), d.dims(x))),
    Op(
        "tril triu",
        lambda d: call(d.tensor(d.shape(2)), **d.some(diagonal=d.int(-3, 3))),
        [refuses(ValueError, "(3,)", ones(3))],
    ),
    Op(
        "cat concat",
        cat,
        [
            refuses(ValueError, "(2, 3), (2, 2)", [MATRIX, ones(2, 2)]),
            refuses(ValueError, "empty list", []),
            refuses(TypeError, "Tensor", MATRIX),
        ],
    ),
    Op("stack", stack, [refuses(ValueError, "(2,), (3,)", [ones(2), ones(3)])]),
    Op(
        "hstack vstack",
        lambda d: call(stack(d).args[0]),
        [refuses(ValueError, "(2, 3), (1, 1)", [MATRIX, ones(1, 1)])],
    ),
    Op(
        "meshgrid",
        lambda d: call(
            *(d.floats(d.shape(0, 1)) for _ in range(d.int(1, 3))), indexing=d.pick("ij", "xy")
        ),
        [refuses(ValueError, "(2, 3)", MATRIX), refuses(ValueError, "'z'", ones(2), indexing="z")],
    ),
    Op("narrow", narrow, [refuses(IndexError, "start 1 and length 2", MATRIX, 0, 1, 2)]),
    Op("split", split, [refuses(ValueError, "add up to 2", MATRIX, [1, 2])]),
    Op(
        "chunk",
        lambda d: call(x := d.tensor(d.shape(1)), d.int(1, 4), dim=d.dim(x)),
        [refuses(ValueError, "0 chunks", MATRIX, 0)],
    ),
    Op(
        "unbind",
        lambda d: call(x := d.tensor(d.shape(1)), dim=d.dim(x)),
        [refuses(ValueError, "()", ones(()))],
    ),
    Op("__iter__", lambda d: call(d.tensor(d.shape(1))), run=lambda f, x: list(f(x))),
    Op("roll", roll, [refuses(ValueError, "one shift", MATRIX, 1, (0, 1))]),
    Op("repeat_interleave", repeat_interleave, [refuses(ValueError, "-1", MATRIX, -1)]),
    Op("diagonal", diagonal, [refuses(ValueError, "different", MATRIX, 0, 1, -1)]),
    Op(
        "diag",
        lambda d: call(d.tensor(d.shape(1, 2)), d.int(-2, 2)),
        [refuses(ValueError, "()", ones(()))],
    ),
]
