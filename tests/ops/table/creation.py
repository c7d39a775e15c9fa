"""New tensors and conversions."""

from operator import attrgetter

import numpy as np

import nnlite
from tests.ops.rows import DTYPES, Op, call, refuses

NEGATIVE = [refuses(ValueError, "(2, -1)", (2, -1))]


def typed(d):
    return d.some(dtype=d.pick(*DTYPES))


def filled(d):
    return call(*d.pick(d.shape(1), [d.shape()]), **typed(d))


def data(d):
    """A number, nested lists, or an array."""
    x = convertible(d)
    return d.pick(x.tolist(), x.tolist(), x.numpy())


def arange(d):
    start, step = d.int(0, 3) + d.pick(0, 0.5), d.pick(1, 2, 0.25, -1, -0.5)
    limits = d.pick([start], [start, start + 3], [start, start + step * d.size(), step])
    return call(*limits, **d.some(dtype=nnlite.float64))


def convertible(d):
    """Converting NaN or a negative number to an integer type depends on the processor."""
    return d.finite.tensor(None, 0, 3)


def zeros_for(name):
    """Ours holds zeros."""
    return lambda torch, *args, **options: getattr(torch, name)(*args, **options).zero_()


ROWS = [
    Op(
        "tensor as_tensor",
        lambda d: call(data(d), **typed(d)),
        [refuses(ValueError, "lengths", [[1], [1, 2]]), refuses(TypeError, "dtype", ["text"])],
    ),
    Op("FloatTensor LongTensor ByteTensor", lambda d: call([d.int(0, 3) for _ in range(d.size())])),
    Op(
        "from_numpy from_dlpack",
        lambda d: call(np.asarray(data(d))),
        [refuses(TypeError, "list", [1])],
    ),
    Op(
        "zeros",
        filled,
        [
            *NEGATIVE,
            refuses(TypeError, "'order'", 2, order=None),
            refuses(ValueError, "sparse", 2, layout=nnlite.sparse_coo),
        ],
    ),
    Op("ones", filled, [*NEGATIVE, refuses(TypeError, "2.5", 2.5)]),
    Op("empty", filled, NEGATIVE, oracle=zeros_for("empty")),
    Op("full", lambda d: call(d.shape(), d.number(0, 2), **typed(d))),
    Op("zeros_like ones_like", lambda d: call(d.tensor(), **typed(d))),
    Op("empty_like", lambda d: call(d.tensor(), **typed(d)), oracle=zeros_for("empty_like")),
    Op("full_like", lambda d: call(d.tensor(), d.number(0, 2), **typed(d))),
    Op("new_zeros new_ones", lambda d: call(d.tensor(), d.shape(), **typed(d))),
    Op(
        "new_empty",
        lambda d: call(d.tensor(), d.shape(), **typed(d)),
        oracle=lambda torch, x, *args, **options: x.new_zeros(*args, **options),
    ),
    Op(
        "finfo",
        lambda d: call(*d.pick([], [d.pick(*DTYPES[4:])])),
        [refuses(TypeError, "int64", nnlite.int64)],
        run=lambda f, *args: attrgetter("min", "max", "eps", "tiny", "bits")(f(*args)),
    ),
    Op(
        "iinfo",
        lambda d: call(d.pick(*DTYPES[1:4])),
        [refuses(TypeError, "float32", nnlite.float32)],
        run=lambda f, dtype: attrgetter("min", "max", "bits")(f(dtype)),
    ),
    Op("new_full", lambda d: call(d.tensor(), d.shape(), d.number(0, 2), **typed(d))),
    Op("new_tensor", lambda d: call(d.tensor(), data(d), **typed(d))),
    Op("eye", lambda d: call(*d.shape(1, 2), **typed(d)), [refuses(ValueError, "-1", -1)]),
    Op("arange", arange, [refuses(ValueError, "step -1", 0, 3, -1)]),
    Op(
        "linspace logspace",
        lambda d: call(d.number(), d.number(), d.size(), **d.some(dtype=nnlite.float64)),
        [refuses(ValueError, "-1", 0, 1, -1)],
    ),
    Op("Tensor.float Tensor.double Tensor.int Tensor.long", lambda d: call(convertible(d))),
    Op("Tensor.half Tensor.short Tensor.char Tensor.byte", lambda d: call(convertible(d))),
    Op("scalar_tensor", lambda d: call(d.number(0, 2), **typed(d))),
    Op("tril_indices triu_indices", lambda d: call(d.int(1, 4), d.int(1, 4), d.int(-2, 2))),
    Op("Tensor.bool", lambda d: call(d.tensor())),
    Op("to type", lambda d: call(convertible(d), d.pick(*DTYPES))),
    Op("type_as", lambda d: call(convertible(d), d.tensor())),
]
