"""Matrix products and Einstein sums."""

from nnlite import ones
from tests.ops.rows import Op, call, refuses

MATRIX = ones(2, 3)
MISFIT = [refuses(ValueError, "(2, 3) and (2, 3)", MATRIX, MATRIX)]


def operands(d, terms):
    """A tensor for each term, with one size for each letter."""
    sizes = {letter: d.size() for letter in sorted(set("".join(terms)))}
    return [d.floats([sizes[letter] for letter in term]) for term in terms]


def product(*terms):
    return lambda d: call(*operands(d, terms))


def matmul(d):
    batch, inner = d.shape(0, 2), d.size()
    left = d.pick((inner,), *[(*d.within(batch), d.size(), inner)] * 3)
    right = d.pick((inner,), *[(*d.within(batch), inner, d.size())] * 3)
    return call(d.floats(left), d.floats(right))


def einsum(d):
    d = d.finite  # With infinities, the order of sums and products matters.
    terms = ["".join(d.rng.choice(list("ijkB"), d.int(0, 3))) for _ in range(d.int(1, 3))]
    letters = d.rng.permutation(sorted(set("".join(terms))))
    result = "".join(letter for letter in letters if d.flag())
    tensors = operands(d, terms)
    if d.flag():
        batch, result = d.shape(0, 2), "..." + result
        tensors = [d.floats(d.within(batch) + x.shape) for x in tensors]
        terms = ["..." + term for term in terms]
    return call(",".join(terms) + d.pick("", f" -> {result}", f"->{result}"), *tensors)


def linear(d):
    weight = d.floats((d.size(), d.size()))
    bias = d.pick(None, d.floats(weight.shape[:1]))
    return call(d.floats((*d.shape(0, 2), weight.shape[1])), weight, bias)


ROWS = [
    Op(
        "matmul",
        matmul,
        [
            *MISFIT,
            refuses(ValueError, "()", ones(()), MATRIX),
            refuses(ValueError, "(2, 1, 1) and (3, 1, 1)", ones(2, 1, 1), ones(3, 1, 1)),
            refuses(TypeError, "float32 and float64", MATRIX, MATRIX.T.double()),
        ],
    ),
    Op("__matmul__", matmul, MISFIT),
    Op("__rmatmul__", lambda d: call(*matmul(d).args[::-1])),
    Op("mm", product("ij", "jk"), MISFIT),
    Op("bmm", product("bij", "bjk"), MISFIT),
    Op("dot", product("i", "i"), MISFIT),
    Op("outer", lambda d: call(d.tensor((d.size(),)), d.tensor((d.size(),))), MISFIT),
    Op(
        "einsum",
        einsum,
        [
            refuses(ValueError, "(2, 3), (2, 3)", "ij,jk", MATRIX, MATRIX),
            refuses(ValueError, "1 terms", "ij,jk", MATRIX),
            refuses(ValueError, "'k'", "ij->k", MATRIX),
            refuses(ValueError, "(2, 3)", "i", MATRIX),
        ],
    ),
    Op(
        "linear",
        linear,
        [
            refuses(ValueError, "(2, 3) and a weight of shape (3, 2)", MATRIX, MATRIX.T),
            refuses(ValueError, "bias of shape (3,)", MATRIX, MATRIX, ones(3)),
            refuses(TypeError, "float64 and float32", MATRIX.double(), MATRIX),
        ],
    ),
]
