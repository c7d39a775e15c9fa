import math

import numpy as np
import pytest

import nnlite
from nnlite.nn.utils import clip_grad as clip

SHAPES = [(3, 4), (5,), (), (300, 200)]


def with_grads(*grads, lib=nnlite):
    params = [lib.tensor(np.zeros_like(grad), requires_grad=True) for grad in grads]
    for param, grad in zip(params, grads, strict=True):
        param.grad = lib.tensor(grad)
    return params


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("dtypes", ["ffff", "dddd", "fdfd"])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("clip_grad_norm_", (1.5,)),
        ("clip_grad_norm_", (1e6,)),
        ("clip_grad_norm_", (2, 1)),
        ("clip_grad_norm_", (2, 3.5)),
        ("clip_grad_norm_", (0.5, "inf")),
        ("clip_grad_value_", (0.3,)),
    ],
)
def test_matches_pytorch(name, args, dtypes):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    grads = [np.asarray(rng.normal(size=s), d) for s, d in zip(SHAPES, dtypes, strict=True)]
    ours, theirs = with_grads(*grads), with_grads(*grads, lib=torch)
    got, expected = getattr(clip, name)(ours, *args), getattr(torch.nn.utils, name)(theirs, *args)
    rtol = 1e-12 if dtypes == "dddd" else 1e-4
    if expected is not None:
        assert got.numpy().dtype == expected.numpy().dtype
        np.testing.assert_allclose(got, expected, rtol)
    for a, b in zip(ours, theirs, strict=True):
        assert a.grad.dtype == a.dtype
        np.testing.assert_allclose(a.grad, b.grad, rtol)


def test_each_tensor_is_clipped_by_its_own_norm():
    params = with_grads(floats(3, 4), floats(0.6, 0.8), floats(0, 0))
    clip.clip_grad_norm_per_tensor_(params, 2.5)
    np.testing.assert_allclose([p.grad for p in params], [[1.5, 2], [0.6, 0.8], [0, 0]], 1e-6)


@pytest.mark.parametrize("count", [1, 250_000])
@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_squares_neither_overflow_nor_vanish(size, count):
    grads = [nnlite.full((count,), 3 * size), nnlite.full((count,), 4 * size)]
    norm = clip.get_total_norm(grads)
    assert norm.dtype == nnlite.float32
    assert norm.item() == pytest.approx(5 * size * math.sqrt(count), rel=1e-5, abs=0)


@pytest.mark.parametrize("count", [2, 250_000])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_value_that_is_not_finite_shows_in_the_norm(bad, count):
    grad = np.ones(count, np.float32)
    grad[-1] = bad
    params = with_grads(grad)
    with pytest.raises(RuntimeError, match=f"got a norm of {bad}"):
        clip.clip_grad_norm_(params, 1, error_if_nonfinite=True)
    assert params[0].grad[0] == 1
    assert not clip.clip_grad_norm_(params, 1).isfinite()
    assert params[0].grad.isnan().any()


def test_missing_empty_and_repeated_gradients():
    full, empty = with_grads(floats(3, 4), floats())
    frozen = nnlite.ones(2)
    assert clip.clip_grad_norm_([frozen, empty], 1, math.inf) == 0
    assert clip.clip_grad_norm_(iter([full, frozen, empty, full]), 1) == 5
    np.testing.assert_allclose(full.grad, [0.6, 0.8], 1e-6)


def test_a_known_norm_can_be_reused():
    (param,) = with_grads(floats(3, 4))
    clip.clip_grads_with_norm_(param, 1, nnlite.tensor(10.0))
    np.testing.assert_allclose(param.grad, [0.3, 0.4], 1e-6)


@pytest.mark.parametrize(
    "op", [clip.clip_grad_norm_, clip.clip_grad_value_, clip.clip_grad_norm_per_tensor_]
)
def test_bad_limits_and_stale_gradients_are_refused(op):
    (param,) = with_grads(floats(3, 4))
    for limit in (-1, math.nan):
        with pytest.raises(ValueError, match="expected at least 0"):
            op(param, limit)
    stale = (param * param.grad).sum()
    op(param, 1)
    with pytest.raises(RuntimeError):
        stale.backward()


@pytest.mark.parametrize("op", [clip.clip_grad_norm_, clip.clip_grad_norm_per_tensor_])
@pytest.mark.parametrize(("size", "limit"), [(15000, 1), (15000, 1e-3), (100, 5), (2**-20, 1e5)])
def test_float16_is_clipped_as_float32_is(op, size, limit):
    grad = np.float16([3 * size, 4 * size] * 8)
    (half,), (single,) = with_grads(grad), with_grads(np.float32(grad))
    assert op(half, limit) == op(single, limit)
    np.testing.assert_array_equal(half.grad, np.float16(single.grad), strict=True)
    assert half.grad.all()


@pytest.mark.filterwarnings("error")
def test_a_limit_beyond_float16_clips_nothing():
    (param,) = with_grads(np.float16([60000, -1]))
    clip.clip_grad_value_(param, 1e6)
    assert param.grad.tolist() == [60000, -1]


@pytest.mark.parametrize(
    "op",
    [
        clip.clip_grad_norm_,
        clip.clip_grad_value_,
        clip.clip_grad_norm_per_tensor_,
        clip.get_total_norm,
        lambda params, limit: clip.clip_grads_with_norm_(params, limit, nnlite.tensor(5.0)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_spent_generator_is_pointed_out(op):
    params = iter(with_grads(floats(3, 4)))
    op(params, 1)
    op([], 1)
    with pytest.warns(UserWarning, match="empty generator"):
        op(params, 1)
