"""Sums, statistics, extremes and sorting."""

import math

import nnlite
from nnlite import ones
from tests.ops.rows import Op, call, refuses

INTEGERS = [refuses(TypeError, "int64", nnlite.arange(3))]
NOTHING = [refuses(ValueError, "(0, 2)", ones(0, 2), 0)]


def over_dims(options=lambda d: {}):
    def draw(d):
        x = d.tensor()
        where = {"dim": d.pick(d.dim(x), d.dims(x)), **d.some(keepdim=True)}
        return call(x, **d.pick(where, where, {}), **options(d))

    return draw


def along_dim(options=lambda d: d.some(keepdim=True)):
    return lambda d: call(x := d.tensor(), dim=d.dim(x), **options(d))


def along_dim_or_all(d):
    return along_dim()(d) if d.int(0, 2) else call(d.tensor())


def widened(d):
    return d.some(dtype=nnlite.float64)


def spread(d):
    return d.pick({}, {"unbiased": d.flag()}, {"correction": d.pick(0, 0.5, 1)})


def ordered(d):
    return d.some(descending=True) | {"stable": True}


def topk(d):
    x = d.tensor()
    dim = d.dim(x)
    return call(x, d.int(0, x.shape[dim]) if x.ndim else 1, dim=dim, **d.some(largest=False))


def stable_topk(torch, x, k, dim, largest=True):
    """PyTorch's topk breaks ties in no fixed order."""
    ranked = x.sort(dim=dim, descending=largest, stable=True)
    return [part.narrow(dim, 0, k) if x.ndim else part for part in ranked]


def unique(d):
    x = d.tensor().detach()
    along = d.some(dim=d.dim(x)) if x.ndim and not d.specials else {}
    return call(x, **d.some(return_inverse=True, return_counts=True), **along)


def bincount(d):
    size = d.size()
    weights = d.tensor((size,)).detach() if size else None
    return call(d.indices((size,), 5), **d.some(weights=weights, minlength=d.int(0, 7)))


def diff(d):
    x = d.tensor(d.shape(1))
    return call(x, d.int(1, 2), dim=d.dim(x), **d.some(prepend=d.tensor(x.shape), append=x))


def trapezoid(d):
    y = d.finite.floats((*d.shape(0, 1), d.int(1, 4), d.int(1, 4)))
    dim = d.pick(-1, -2)
    points = d.finite.floats(d.pick(y.shape, y.shape[dim:][:1]))
    return call(y, dim=dim, **d.pick({}, {"dx": 0.5}, {"x": points}))


def gradient(d):
    y = d.finite.floats((d.int(3, 4), 3))
    places = nnlite.tensor([0, 0.5, 2], dtype=y.dtype)
    how = d.pick({}, {"spacing": 0.5, "dim": 0}, {"spacing": [places], "dim": -1})
    return call(y, **how, **d.some(edge_order=2))


ROWS = [
    Op(
        "sum",
        over_dims(widened),
        [
            refuses(ValueError, "at most once", ones(2, 2), (0, -2)),
            refuses(TypeError, "both", ones(2), 0, axis=0),
            refuses(TypeError, "'where'", ones(2), where=None),
        ],
    ),
    Op(
        "nnlite.sum",
        lambda d: call(x := d.tensor(), axis=d.dims(x), keepdims=d.flag()),
    ),
    Op("mean", over_dims(widened), INTEGERS),
    Op("prod norm", along_dim_or_all),
    Op("cumsum", along_dim(widened), [refuses(TypeError, "no dim", ones(2))]),
    Op("cumprod", along_dim(widened), [refuses(TypeError, "no dim", ones(2))]),
    Op("cummax cummin", along_dim(lambda d: {})),
    Op("logcumsumexp", lambda d: along_dim(lambda d: {})(d.finite)),
    Op("diff", diff, [refuses(ValueError, "n=-1", ones(2), -1)]),
    Op(
        "trapezoid cumulative_trapezoid", trapezoid, [refuses(ValueError, "(3,)", ones(2), ones(3))]
    ),
    Op("gradient", gradient, [refuses(ValueError, "1 samples", ones(1))]),
    Op("var std", over_dims(spread), INTEGERS),
    Op(
        "norm",
        over_dims(lambda d: {"p": d.pick(0, 0.5, 1, 2, 3, -1, math.inf, -math.inf)}),
        [*INTEGERS, refuses(ValueError, "'nuc'", ones(2), "nuc")],
    ),
    Op("linalg.vector_norm", over_dims(lambda d: d.some(ord=d.pick(1, 3, math.inf))), INTEGERS),
    Op(
        "linalg.norm",
        lambda d: d.pick(call(d.floats()), along_dim(lambda d: d.some(ord=1, keepdim=True))(d)),
        [refuses(ValueError, "ord=2 for 3 axes", ones(2, 2, 2), 2)],
    ),
    Op("logsumexp", lambda d: call(x := d.tensor(), dim=d.dims(x), **d.some(keepdim=True))),
    Op("softmax log_softmax", along_dim(widened)),
    Op("all any", over_dims()),
    Op("amax amin", over_dims(), NOTHING),
    Op("max min median argmax argmin", along_dim_or_all, NOTHING),
    Op("sort argsort", along_dim(ordered)),
    Op("topk", topk, [refuses(ValueError, "k=3", ones(2), 3)], oracle=stable_topk),
    Op("nonzero", lambda d: call(d.tensor(), **d.some(as_tuple=True))),
    Op("unique", unique),
    Op(
        "bincount",
        bincount,
        [
            refuses(IndexError, "-1", nnlite.tensor([1, -1])),
            refuses(TypeError, "float32", ones(2)),
            refuses(ValueError, "(3,)", nnlite.arange(2), ones(3)),
        ],
    ),
]
