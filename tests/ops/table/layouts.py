"""More ways to stretch, turn, cut and join."""

from nnlite import ones
from tests.ops.rows import Op, call, refuses


def with_axes(count, options=lambda d: {}):
    return lambda d: call(d.tensor(d.shape(count)), **options(d))


def stretched(d):
    return call(d.tensor(d.within(shape := d.shape())), shape)


def select(d):
    x = d.tensor([d.int(1, 3) for _ in range(d.int(1, 3))])
    return call(x, dim=(dim := d.dim(x)), index=d.int(-x.shape[dim], x.shape[dim] - 1))


def cuts(d):
    return d.pick(1, 2, [1], [d.int(-2, 2), d.int(0, 5)])


def small(d, min_dims, max_dims):
    """A shape that a benchmark does not scale up, for ops whose result is far larger."""
    return tuple(min(size, 4) for size in d.shape(min_dims, max_dims))


def vectors(d):
    return call(*[d.floats(small(d, 1, 1)) for _ in range(d.int(1, 3))])


ROWS = [
    Op("broadcast_to", stretched),
    Op(
        "broadcast_tensors",
        lambda d: call(d.tensor(d.within(s := d.shape())), d.tensor(d.within(s))),
        [refuses(ValueError, "(2,) and (3,)", ones(2), ones(3))],
    ),
    Op(
        "broadcast_shapes",
        lambda d: call(d.within(s := d.shape()), d.within(s)),
        run=lambda f, *s: tuple(f(*s)),
    ),
    Op(
        "sum_to_size",
        lambda d: call(x := d.floats(), d.within(x.shape)),
        [refuses(ValueError, "(2, 2)", ones(2), (2, 2))],
    ),
    Op(
        "atleast_1d atleast_2d atleast_3d",
        lambda d: call(*[d.tensor() for _ in range(d.int(1, 2))]),
    ),
    Op("ravel", with_axes(0)),
    Op("adjoint mH fliplr flipud", with_axes(2)),
    Op(
        "rot90",
        with_axes(2, lambda d: d.some(k=d.int(-2, 4), dims=(-1, 0))),
        [refuses(IndexError, "1", ones(2))],
    ),
    Op("select", select, [refuses(IndexError, "index 2", ones(2), 0, 2)]),
    Op("tile", lambda d: call(d.tensor(), small(d, 1, 2))),
    Op(
        "tensor_split",
        lambda d: call(x := d.tensor(d.shape(1)), d.pick(3, cuts(d)), dim=d.dim(x)),
        [refuses(ValueError, "and 0", ones(2), 0)],
    ),
    Op(
        "hsplit vsplit dsplit",
        lambda d: call(d.tensor((2, 4, 2)), cuts(d)),
        [refuses(ValueError, "2 divides", ones(3), 2)],
    ),
    Op("dstack column_stack", lambda d: call([d.tensor(s := d.shape()), d.tensor(s)])),
    Op("block_diag", lambda d: call(*[d.tensor(d.shape(0, 2)) for _ in range(d.int(1, 3))])),
    Op(
        "diag_embed",
        lambda d: call(
            d.tensor(d.shape(0, 2) + small(d, 1, 1)), **d.some(offset=d.int(-2, 2), dim1=0)
        ),
        [refuses(ValueError, "()", ones(()))],
    ),
    Op("diagflat", lambda d: call(d.tensor(small(d, 0, 2)), d.int(-1, 1))),
    Op("cartesian_prod", vectors),
    Op("combinations", lambda d: call(d.tensor(small(d, 1, 1)), d.int(1, 3), d.flag())),
]
