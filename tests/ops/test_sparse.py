"""Sparse tensors, against the dense ones that they stand for."""

import operator

import numpy as np
import pytest

import nnlite
from nnlite import tensor
from nnlite.testing import gradcheck

#: Out of order, with one position twice and an empty row.
INDICES, SHAPE = tensor([[2, 0, 2, 0, 2], [1, 3, 1, 0, 2]]), (3, 4)


def leaf(*shape):
    return tensor(np.random.default_rng(shape).normal(size=shape), requires_grad=True)


def both(values):
    dense = nnlite.zeros(SHAPE, dtype=values.dtype).index_put(tuple(INDICES), values, True)
    return nnlite.sparse_coo_tensor(INDICES, values, SHAPE), dense


PRODUCTS = {
    "mm": (nnlite.mm, (4, 2)),
    "spmm": (nnlite.spmm, (4, 2)),
    "sparse.mm": (nnlite.sparse.mm, (4, 1)),
    "vector": (nnlite.matmul, (4,)),
    "batch": (operator.matmul, (2, 4, 3)),
    "transposed": (lambda a, x: a.t() @ x, (3, 2)),
    "on the right": (lambda a, x: x @ a, (2, 3)),
    "after a vector": (lambda a, x: nnlite.matmul(x, a), (3,)),
    "scaled and added": (lambda a, x: (2 * a - a / 4).mm(x), (4, 2)),
    "addmm": (lambda a, x: nnlite.sparse.addmm(x[0], a, x, beta=2), (4, 2)),
    "sparse twice": (lambda a, x: (a @ a.t()) @ x, (3, 2)),
    "masked": (lambda a, x: (a * x).to_dense(), (4,)),
    "row sums": (lambda a, x: a.sum(1).to_dense() * x + a.sum(), (3,)),
    "coalesced": (lambda a, x: a.to_sparse().coalesce() @ x, (4, 2)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_values_and_two_derivatives_are_those_of_the_dense_matrix(name):
    function, shape = PRODUCTS[name]
    values, x = leaf(5), leaf(*shape)
    actual, expected = (function(a, x) for a in both(values))
    assert actual.shape == expected.shape and actual.allclose(expected)
    assert gradcheck(lambda v, x: function(both(v)[0], x), [values, x], order=2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_agrees_with_pytorch():
    def program(t):
        a = t.sparse.FloatTensor(
            t.tensor(INDICES.tolist()), t.arange(5.0), t.Size(SHAPE)
        ).coalesce()
        weights = t.eye(3, 4).to_sparse().requires_grad_()
        t.sparse.mm(weights, a.to_dense().T).square().sum().backward()
        inferred = t.sparse_coo_tensor([[0, 5]], [1, 2])
        tensors = [a.indices(), a.values(), weights.grad.to_dense(), inferred.to_dense()]
        tensors.append((1e4 * t.sparse.softmax(a, 1).to_dense()).round())
        return [x.tolist() for x in tensors], a._nnz(), a.is_sparse, tuple(a.size())

    assert program(nnlite) == program(pytest.importorskip("torch"))


def test_nothing_the_size_of_the_dense_matrix_is_made():
    n, values = 10**6, leaf(3)
    a = nnlite.sparse_coo_tensor([[0, n - 1, 0], [n - 1, 7, n - 1]], values, (n, n)).coalesce()
    x = nnlite.ones(n, 1, dtype=nnlite.float64, requires_grad=True)
    (a @ x).sum().backward()
    assert values.grad.tolist() == [1, 1, 1] and x.grad[7].item() == values[1].item()


def test_bad_arguments_are_named():
    with pytest.raises(IndexError, match="sparse_coo_tensor: index 3"):
        nnlite.sparse_coo_tensor(INDICES, leaf(5), (3, 3))
    with pytest.raises(ValueError, match=r"\(2, 5\) and values of shape \(4,\)"):
        nnlite.sparse_coo_tensor(INDICES, leaf(4))
    with pytest.raises(ValueError, match=r"\(3, 4\) and \(3, 2\)"):
        both(leaf(5))[0] @ leaf(3, 2)
    with pytest.raises(TypeError, match="SparseTensor"):
        nnlite.exp(both(leaf(5))[0])
