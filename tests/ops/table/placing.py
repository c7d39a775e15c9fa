"""More ways to pick and place by position, and views by strides."""

from nnlite import ones, tensor
from tests.ops.rows import Op, call, refuses

FIRST, OUTSIDE = tensor([0]), tensor([5])


def filled(d, least=1):
    return d.floats([d.int(1, 3) for _ in range(d.int(least, 3))])


def distinct(d, size):
    """Indices with no repeats, since which write wins is not defined."""
    return tensor(d.rng.permutation(size)[: d.int(1, size)])


def slices(d, x, dim, count):
    shape = list(x.shape)
    shape[dim] = count
    return d.floats(shape)


def take_along_dim(d):
    dim = d.dim(x := filled(d))
    shape = [d.pick(1, n) for n in x.shape]
    return call(x, d.indices(shape, x.shape[dim]), **d.some(dim=dim))


def index_put(d):
    x, accumulate = filled(d), d.flag()
    index = d.indices((3,), len(x)) if accumulate else distinct(d, len(x))
    return call(x, (index,), d.floats(d.within((len(index), *x.shape[1:]))), accumulate)


def put(d):
    index = distinct(d, (x := filled(d, 0)).numel())
    return call(x, index, d.floats(index.shape), d.flag())


def index_fill(d):
    dim = d.dim(x := filled(d))
    return call(x, dim, d.indices((2,), x.shape[dim]), d.number())


def index_copy(d):
    dim = d.dim(x := filled(d))
    return call(x, dim, index := distinct(d, x.shape[dim]), slices(d, x, dim, len(index)))


def reducing(d, x, dim, index, src, *choices):
    how = d.pick("mean", "prod", "amax", "amin", *choices)
    # PyTorch lets an x that is left out take a share of the gradient of a value that it equals.
    return call(x, dim, index, src, how, include_self=d.flag() or (d.ties and how[0] == "a"))


def scatter_reduce(d):
    dim = d.dim(x := filled(d := d.finite))
    src = slices(d, x, dim, 3)
    return reducing(d, x, dim, d.indices(src.shape, x.shape[dim]), src, "sum")


def index_reduce(d):
    dim = d.dim(x := filled(d := d.finite))
    return reducing(d, x, dim, d.indices((3,), x.shape[dim]), slices(d, x, dim, 3))


def unfold(d):
    x = d.tensor([d.int(1, 5) for _ in range(d.int(1, 2))])
    return call(x, dim := d.dim(x), d.int(1, x.shape[dim]), d.int(1, 3))


def as_strided(d):
    return call(d.floats((3, 4)), (2, 3), (d.int(0, 4), d.int(0, 2)), **d.some(storage_offset=2))


def from_copy(f, x, *args, **options):
    """The result depends on the layout, which the checks vary."""
    return f(x.copy() if not hasattr(x, "clone") else x.contiguous().clone(), *args, **options)


ROWS = [
    Op(
        "take",
        lambda d: call(x := filled(d, 0), d.indices(d.shape(), x.numel())),
        [refuses(IndexError, "5", ones(2), OUTSIDE)],
    ),
    Op(
        "take_along_dim",
        take_along_dim,
        [refuses(ValueError, "(2, 2) and (1,)", ones(2, 2), FIRST, 0)],
    ),
    Op("index_put", index_put),
    Op("put", put, [refuses(ValueError, "2 values", ones(2), FIRST, ones(2))]),
    Op("index_fill", index_fill, [refuses(IndexError, "5", ones(2), 0, OUTSIDE, 1)]),
    Op("index_copy", index_copy, [refuses(ValueError, "(2,)", ones(2), 0, FIRST, ones(2))]),
    Op(
        "masked_scatter",
        lambda d: call(x := d.floats(), d.mask(d.within(x.shape)), d.floats((x.numel() + 1,))),
        [refuses(ValueError, "at least 2", ones(2), ones(2) > 0, ones(1))],
    ),
    Op(
        "select_scatter",
        lambda d: call(x := filled(d), d.floats(x.shape[1:]), 0, -1),
        [refuses(ValueError, "(2,)", ones(2), ones(2), 0, 0)],
    ),
    Op("slice_scatter", lambda d: call(x := filled(d), d.floats(x[1::2].shape), start=1, step=2)),
    Op("diagonal_scatter", lambda d: call(x := filled(d, 2), d.floats(x.diagonal(1).shape), 1)),
    Op(
        "scatter_reduce",
        scatter_reduce,
        [refuses(ValueError, "'max'", ones(1), 0, FIRST, ones(1), "max")],
    ),
    Op(
        "index_reduce",
        index_reduce,
        [refuses(ValueError, "(2,)", ones(1), 0, FIRST, ones(2), "mean")],
    ),
    Op("Tensor.unfold", unfold, [refuses(ValueError, "size 3", ones(2), 0, 3, 1)]),
    Op(
        "as_strided",
        as_strided,
        [refuses(ValueError, "within 4", ones(4), (3,), (2,))],
        run=from_copy,
    ),
]
