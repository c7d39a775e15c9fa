"""Linear algebra, and the products beyond `matmul`."""

import math

import numpy as np

from nnlite import linalg, ones
from tests.ops.rows import Op, call, refuses
from tests.ops.table.layouts import small
from tests.ops.table.products import MATRIX, operands, product

NOT_SQUARE = [refuses(ValueError, "(2, 3)", MATRIX), refuses(TypeError, "int64", MATRIX.long())]
SINGULAR = [*NOT_SQUARE, refuses(linalg.LinAlgError, "got a matrix", ones(2, 2))]


def matrices(d, m=None, n=None, batch=None):
    """Well conditioned, positive definite if made symmetric, and with singular values apart."""
    m = d.size() if m is None else m
    n = m if n is None else n
    noise = d.finite.floats((*(d.shape(0, 1) if batch is None else batch), m, n), -0.5, 0.5)
    ramp = np.eye(m, n) * (1 + np.arange(n))
    return (noise.detach() / 4 + ramp).requires_grad_()


def square(options=lambda d: {}):
    return lambda d: call(matrices(d), **options(d))


def oblong(options=lambda d: {}):
    return lambda d: call(matrices(d, d.int(1, 3), d.int(1, 3)), **options(d))


def upper(d):
    return d.some(upper=True)


def symmetric(function, x, **options):
    """Only a symmetric change has a defined effect."""
    return function((x + x.mT) / 2, **options)


def lower(x):
    return np.tril(x) if isinstance(x, np.ndarray) else x.tril()


def system(d, left=True):
    a = matrices(d)
    sizes = (a.shape[-1], d.int(1, 3))
    return a, d.finite.floats((*d.within(a.shape[:-2]), *(sizes if left else sizes[::-1])))


def solve(d):
    if d.flag():
        return call(a := matrices(d), d.finite.floats(d.pick(a.shape[:-1], a.shape[-1:])))
    a, b = system(d, left := d.flag())
    return call(a, b[None] if b.shape == a.shape[:-1] else b, left=left).map(leaf)


def leaf(x):
    return x.detach().clone().requires_grad_()


def triangular(d):
    return call(*system(d, left := d.flag()), upper=d.flag(), left=left, unitriangular=d.flag())


def lstsq(d):
    a = matrices(d, d.int(1, 4), d.int(1, 3))
    return call(a, d.finite.floats((*a.shape[:-1], 2)), driver="gelsd")


def pivoted(d):
    """The rows are shuffled, so that they have to be swapped."""
    x = matrices(d, d.int(1, 3), d.int(1, 3)).detach()
    return call(leaf(x[..., d.rng.permutation(x.shape[-2]).tolist(), :]))


def factored(d, x=None):
    packed, pivots = linalg.lu_factor((pivoted(d).args[0] if x is None else x).detach())
    return call(leaf(packed), pivots)


def lu_solve(d, **options):
    a, b = system(d, options.get("left", True))
    return call(*factored(d, a.flip(-2)).args, b, **options)


def signless(function, x, **options):
    """The signs of singular vectors and eigenvectors are each library's own."""
    return [part.square() for part in function(x, **options)]


def added(*terms):
    return lambda d: call(*operands(d.finite, terms), **d.some(beta=d.pick(0, 0.5), alpha=-2))


def tensordot(d):
    terms, dims = d.pick((("ijk", "jkl"), 2), (("ij", ""), 0), (("ijk", "kli"), ([2, 0], [0, -1])))
    return call(*operands(d, terms), dims)


def crossed(d):
    shape = d.shape(0, 2)
    return call(d.floats((*shape, 3)), d.floats((*[d.pick(1, n) for n in shape], 3)), dim=-1)


def orders(*choices):
    return lambda d: {"ord": d.pick(*choices), **d.some(keepdim=True)}


ROWS = [
    Op("linalg.inv", square(), SINGULAR),
    Op("inverse det slogdet logdet matrix_exp", square(), NOT_SQUARE),
    Op(
        "matrix_power",
        lambda d: call(matrices(d), d.int(-2, 3)),
        [refuses(ValueError, "(2, 3)", MATRIX, 2)],
    ),
    Op("linalg.solve", solve, [refuses(ValueError, "(3,", ones(2, 2), ones(3, 1))]),
    Op("linalg.solve_triangular", triangular),
    Op("triangular_solve", lambda d: call(*system(d)[::-1], upper=d.flag(), transpose=d.flag())),
    Op(
        "linalg.cholesky",
        square(upper),
        [refuses(linalg.LinAlgError, "definite", -ones(1, 1))],
        run=symmetric,
    ),
    Op("linalg.cholesky_ex", square(upper), run=symmetric),
    Op(
        "cholesky_solve",
        lambda d: call(*system(d)[::-1]),
        run=lambda f, b, factor: f(b, lower(factor)),
    ),
    Op("cholesky_inverse", square(), run=lambda f, factor: f(lower(factor))),
    Op("linalg.eigvalsh", square(lambda d: d.some(UPLO="U")), run=symmetric),
    Op("linalg.eigh", square(), run=lambda f, x: signless(f, (x + x.mT) / 2)),
    Op("linalg.svd", oblong(lambda d: {"full_matrices": False}), run=signless),
    Op("svd", oblong(), run=signless),
    Op("linalg.qr qr", oblong(), run=signless),
    Op("linalg.svdvals linalg.pinv pinverse linalg.matrix_rank linalg.cond", oblong()),
    Op("linalg.lstsq", lstsq, run=lambda f, *args, **options: f(*args, **options)[::2]),
    Op(
        "linalg.matrix_norm linalg.norm",
        lambda d: call(
            matrices(d, d.int(1, 3), d.int(1, 3)),
            dim=(-1, -2),
            **orders("fro", "nuc", 2, -2, 1, -math.inf)(d),
        ),
    ),
    Op("linalg.lu linalg.lu_factor lu", pivoted),
    Op("lu_unpack", factored),
    Op("linalg.lu_solve", lambda d: lu_solve(d, left=d.flag(), adjoint=d.flag())),
    Op("lu_solve", lambda d: call((args := lu_solve(d).args)[2], *args[:2])),
    Op("svd_lowrank pca_lowrank", lambda d: call(matrices(d, 4, 2), q=2), run=signless),
    Op("linalg.vander", lambda d: call(d.tensor((d.int(2, 3),)), **d.some(N=4))),
    Op("linalg.diagonal", oblong(lambda d: d.some(offset=1))),
    Op("linalg.vecdot", lambda d: call(*operands(d, ["ij", "j"]))),
    Op(
        "linalg.multi_dot",
        lambda d: call(operands(d.finite, ["i", "ij", "jk"])),
        [refuses(ValueError, "1", [MATRIX])],
    ),
    Op("cross linalg.cross", crossed, [refuses(ValueError, "(2,)", ones(2), ones(2))]),
    Op(
        "addmm",
        added("ik", "ij", "jk"),
        [refuses(ValueError, "(2, 2, 2)", ones(2, 2, 2), MATRIX, MATRIX.T)],
    ),
    Op("addmv", added("i", "ij", "j")),
    Op("addr", added("ij", "i", "j")),
    Op("baddbmm", added("bik", "bij", "bjk")),
    Op("addbmm", added("ik", "bij", "bjk")),
    Op("mv", product("ij", "j"), [refuses(ValueError, "(2,)", MATRIX, ones(2))]),
    Op("inner", product("ik", "jk"), [refuses(ValueError, "(2,)", MATRIX, ones(2))]),
    Op("tensordot", tensordot, [refuses(ValueError, "(2, 3) and (2, 3)", MATRIX, MATRIX, 1)]),
    Op("kron", lambda d: call(d.tensor(d.shape(0, 2)), d.tensor(small(d, 0, 2)))),
    Op("trace", product("ij"), [refuses(ValueError, "(2,)", ones(2))]),
]
