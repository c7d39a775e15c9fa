"""Edits in place. Most take their arguments from the row of the op that they store."""

import dataclasses

import pytest

import nnlite
from nnlite.core.dtypes import can_hold
from tests.ops import checks
from tests.ops.rows import Op, call, find, members
from tests.ops.table import TABLE
from tests.ops.table.indexing import index_for

RESHAPING = ("squeeze", "unsqueeze", "t", "transpose")


def fitting(op):
    """Draws from the row whose result has the shape of the first tensor, off the tape."""

    def draw(d):
        while True:
            drawn = op.draw(d).map(nnlite.Tensor.detach)
            try:
                result = checks.apply(op, f"Tensor.{op.name}", drawn)
            except checks.ERRORS:
                continue
            x = drawn.args[0]
            if drawn.kwargs.get("dtype", x.dtype) != x.dtype:
                continue
            if (op.name in RESHAPING or result.shape == x.shape) and can_hold(
                x.dtype, result.dtype
            ):
                return drawn

    return draw


def on_a_copy(method, x, *args, **kwargs):
    """The edited tensor, and whether the method returned it."""
    x = x.clone()
    returned = method(x, *args, **kwargs)
    return x, returned is x


def setitem(d):
    d = d.finite
    x = d.tensor().detach()
    index = index_for(d, x)
    places = nnlite.arange(x.numel()).reshape(x.shape)[index]
    if places.unique().numel() < places.numel():  # Which write wins is not defined.
        return call(x, index, d.number(0, 2))
    values = d.tensor(d.within(places.shape), 0, 2).detach().to(x.dtype)
    return call(x, index, d.pick(values, d.number(0, 2)))


def in_place_name(name):
    return f"__i{name[2:]}" if name.startswith("__") else f"{name}_"


def overwritten(source):
    return lambda d: call(x := d.tensor().detach(), *source(d.finite, x))


EDITS = [
    dataclasses.replace(op, run=on_a_copy)
    for op in [
        *(
            Op(in_place_name(op.name), fitting(op))
            for op in TABLE
            if in_place_name(op.name) in members(nnlite.Tensor)
        ),
        Op("copy_", overwritten(lambda d, x: [d.tensor(d.within(x.shape), 0, 2).detach()])),
        Op("fill_", overwritten(lambda d, x: [d.number(0, 2)])),
        Op("zero_", overwritten(lambda d, x: [])),
        Op("__setitem__", setitem),
    ]
]


@pytest.mark.parametrize("op", EDITS, ids=repr)
def test_an_edit_stores_what_pytorch_stores(op):
    checks.parity(op)


@pytest.mark.parametrize("op", EDITS, ids=repr)
def test_an_edit_reaches_views_counts_a_version_and_is_refused_on_a_weight(op):
    def check(path, drawn, kind):
        (x, *args), options = drawn
        method, (expected, _) = find(nnlite, path), checks.apply(op, path, drawn)
        target = checks.strided(x)
        view, version = target[...], target._version
        method(target, *args, **options)
        assert target.allclose(expected, 1e-14, 0) and (
            view.equal(target) or op.name[:-1] in RESHAPING
        )
        assert view._version > version or op.name[:-1] in RESHAPING
        if x.is_floating_point():
            weight = x.clone().requires_grad_()
            with pytest.raises(RuntimeError, match="no_grad"):
                method(weight, *args, **options)
            assert weight.equal(x)
            with nnlite.no_grad():
                method(weight, *args, **options)
            assert weight.equal(expected) and weight.is_leaf

    checks.each_example(op, "cpu", 4, [checks.PLAIN], check)


@pytest.mark.parametrize(
    ("edit", "error", "text"),
    [
        (lambda x: x.add_(0.5), TypeError, "add_: got a result of dtype float32"),
        (lambda x: x.mul_(x[:, None]), ValueError, r"mul_: got a result of shape \(3, 3\)"),
        (lambda x: x.copy_(x[:2]), ValueError, r"copy_: got shapes \(3,\) and \(2,\)"),
        (lambda x: x.expand(2, 3).add_(1), RuntimeError, "expanded"),
        (lambda x: x.__setitem__([0, 3], 1), IndexError, "index 3 is out of range"),
        (lambda x: x.fill_("7"), TypeError, "got str"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, error, text):
    x = nnlite.arange(3)
    with pytest.raises(error, match=text):
        edit(x)
    assert x.tolist() == [0, 1, 2]


def test_an_edit_may_read_the_memory_that_it_writes():
    x = nnlite.arange(4)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2]
    x[1:] += x[:-1]
    assert x.tolist() == [0, 0, 1, 3]


def test_detach_in_place_cuts_the_tape_only_for_later_ops():
    x = nnlite.ones((), requires_grad=True)
    state = 2 * x
    before = 3 * state
    assert state.detach_() is state and state.is_leaf and not state.requires_grad
    (before + 5 * state).backward()
    assert x.grad == 6


def test_a_diagonal_can_be_edited():
    x = nnlite.ones(2, 3)
    x.diagonal(1).zero_()
    assert x.tolist() == [[1, 0, 1], [1, 1, 0]]


def test_rows_of_a_loop_are_views_that_follow_edits_on_the_tape():
    x, w = nnlite.zeros(4, 2)[1:], nnlite.ones(2, requires_grad=True)
    for row in x:
        row += w * 2
        x.mul_(3)
    row.sum().backward()
    assert x[:, 0].tolist() == [54, 18, 6] and w.grad.tolist() == [6, 6]
