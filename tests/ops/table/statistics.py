"""More statistics, order statistics, and searching."""

import math

import numpy as np

import nnlite
from nnlite import ones
from tests.ops.rows import Op, call, refuses
from tests.ops.table.reductions import INTEGERS, over_dims, spread


def distinct(d):
    """Which of several equal elements is chosen is each library's own."""
    x = d.finite.floats([d.int(1, 4) for _ in range(d.int(0, 3))], 0, 0.5)
    return (x.detach() + d.rng.permutation(x.numel()).reshape(x.shape)).requires_grad_()


def holed(d):
    """With NaNs, which take no part in any gradient."""
    x = distinct(d)
    return x.detach().masked_fill(d.mask(x.shape), math.nan) if d.specials else x


def kthvalue(d):
    dim = d.dim(x := distinct(d))
    return call(x, d.int(1, (x.shape or (1,))[dim]), dim=dim, **d.some(keepdim=True))


def quantile(d):
    x, how = holed(d), d.pick("linear", "lower", "higher", "nearest", "midpoint")
    q = d.pick(0.5, 1.0, nnlite.tensor([0, 0.3, 0.9], dtype=x.dtype))
    return call(x, q, interpolation=how, **d.some(dim=d.dim(x), keepdim=True))


def cov(d):
    x = d.finite.floats((d.int(1, 3), 4))
    repeats, trust = d.indices((4,), 3) + 1, d.finite.floats((4,), 0.5, 2).detach()
    return call(x, **d.some(correction=0, fweights=repeats, aweights=trust))


def cdist(d):
    batch, k = d.shape(0, 1), d.int(1, 3)
    a = d.finite.floats((*batch, d.int(1, 3), k), -3, -1)
    b = d.finite.floats((*d.within(batch), d.int(1, 3), k), 1, 3)
    return call(a, b, **d.some(p=d.pick(1, 3), compute_mode="use_mm_for_euclid_dist"))


def searchsorted(d):
    rows = d.finite.floats((*d.shape(0, 1), d.size())).detach().sort().values
    return call(
        rows, d.floats((*rows.shape[:-1], 3)).detach(), **d.some(right=True, out_int32=True)
    )


def histogram(d):
    x = d.finite.floats().detach()
    edges = nnlite.tensor([-1, 0, 0.5, 2], dtype=x.dtype)
    bins = d.pick({"bins": edges}, {"bins": 4, "range": (-1, 1)}, {"bins": 2})
    return call(x, **bins, **d.some(weight=x.abs() + 1, density=True))


def runs(d):
    x = d.indices([d.int(1, 4) for _ in range(d.int(1, 2))], 2)
    return call(x, **d.some(return_inverse=True, return_counts=True, dim=d.dim(x)))


ROWS = [
    Op("var_mean std_mean", lambda d: over_dims(spread)(d.finite), INTEGERS),
    Op("aminmax", lambda d: call(x := distinct(d), **d.some(dim=d.dim(x), keepdim=True))),
    Op("count_nonzero", lambda d: call(x := d.tensor(), **d.some(dim=d.dims(x)))),
    Op("nansum nanmean", over_dims()),
    Op("cov", cov, [refuses(ValueError, "(1, 1, 1)", ones(1, 1, 1))]),
    Op(
        "corrcoef",
        lambda d: call((d.finite.floats((2, 4), 0, 0.5).detach() + np.eye(2, 4)).requires_grad_()),
    ),
    Op("dist", lambda d: call(d.floats(s := d.shape()), d.floats(d.within(s)), **d.some(p=3))),
    Op("cdist", cdist, [refuses(ValueError, "(2, 3) and (2, 2)", ones(2, 3), ones(2, 2))]),
    Op("renorm", lambda d: call(x := d.finite.floats(d.shape(2)), p=2, dim=d.dim(x), maxnorm=1.3)),
    Op("kthvalue", kthvalue, [refuses(ValueError, "k=3", ones(2), 3)]),
    Op("mode", lambda d: call(x := d.indices(d.shape(), 3), dim=d.dim(x), **d.some(keepdim=True))),
    Op("mode", lambda d: call(distinct(d))),
    Op("nanmedian", lambda d: call(x := holed(d), **d.some(dim=d.dim(x)))),
    Op("msort", lambda d: call(distinct(d))),
    Op("quantile nanquantile", quantile, [refuses(ValueError, "q=2", ones(2), 2)]),
    Op("searchsorted", searchsorted, [refuses(ValueError, "(2, 2)", ones(2, 2), ones(3))]),
    Op(
        "bucketize",
        lambda d: call(d.tensor().detach(), nnlite.tensor([-1, 0, 0.5]), **d.some(right=True)),
        [refuses(ValueError, "(2, 2)", ones(2), ones(2, 2))],
    ),
    Op(
        "histc",
        lambda d: call(d.finite.floats().detach(), 4, **d.pick({}, {"min": -1, "max": 1})),
        [refuses(ValueError, "inf", ones(2) / 0)],
    ),
    Op("histogram", histogram, [refuses(ValueError, "0 bins", ones(2), 0)]),
    Op(
        "isin",
        lambda d: call(d.indices(d.shape(), 5), d.indices(d.shape(), 5), **d.some(invert=True)),
    ),
    Op("argwhere", lambda d: call(d.tensor())),
    Op("unravel_index", lambda d: call(d.indices(d.shape(), 12), (2, 3, 2))),
    Op("unique_consecutive", runs),
]
