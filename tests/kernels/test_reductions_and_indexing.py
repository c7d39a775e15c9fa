"""Reductions, copies, indexing, sorting, resizing and draws."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from tests.kernels.harness import (
    any_textures,
    arrays,
    compare,
    compare_terms,
    kernels_off,
    kernels_on,
    lay_out,
    like_real_data,
    normal,
    task_counts,
    textured,
)
from tests.support import examples


@st.composite
def with_axis(draw, min_dims=1):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 9, 33, 70]), min_size=min_dims, max_size=4))
    shape = shape if np.prod(shape) < 30_000 else [*shape[:2], *[2] * len(shape[2:])]
    return draw(arrays(shape)), draw(st.integers(0, len(shape) - 1))


def positions(size, *shape):
    return nnlite.from_numpy(np.random.default_rng([size, *shape]).integers(0, size, shape))


def along(x, dim, size):
    return (*x.shape[:dim], size, *x.shape[dim + 1 :])


def rows_of(x, dim, size):
    """An index that is one list, expanded along all other axes."""
    index = positions(size, x.shape[dim]).view(-1, *[1] * (x.ndim - 1 - dim))
    return index.expand(x.shape)


#: Functions that only move, scale and add.
LINEAR = {
    "sum": lambda x, dim: x.sum(dim),
    "sum of all": lambda x, dim: x.sum(),
    "mean of two": lambda x, dim: x.mean(list({0, dim}), keepdim=True),
    "unbroadcast": lambda x, dim: x.narrow(dim, 0, 1) + x,
    "cumsum": lambda x, dim: x.cumsum(dim),
    "flip": lambda x, dim: x.flip(dim).clone(),
    "roll": lambda x, dim: x.roll((-4, 1), (dim, 0)),
    "cat": lambda x, dim: nnlite.cat([x, x.narrow(dim, 0, 1), x.contiguous()], dim),
    "stack": lambda x, dim: nnlite.stack(x.unbind(dim)[:5], -1) * 2,
    "split": lambda x, dim: x.split(2, dim)[0].flatten() * 2,
    "pad": lambda x, dim: F.pad(x[..., ::2], (1, 2)),
    "take": lambda x, dim: x[(slice(None),) * dim + (positions(x.shape[dim], 3, 4) - 1,)],
    "take by two": lambda x, dim: x[None][positions(1, 5), positions(len(x), 2, 1) - 1],
    "gather": lambda x, dim: x.gather(dim, positions(x.shape[dim], *along(x, dim, 5))),
    "gather from a corner": lambda x, dim: x.gather(dim, positions(x.shape[dim], *[1] * x.ndim)),
    "triangles": lambda x, dim: x[None].tril(dim).triu(-1),
    "scatter_add": lambda x, dim: x.new_zeros(along(x, dim, 4)).scatter_add(
        dim, positions(4, *x.shape), x
    ),
    "scatter_add rows": lambda x, dim: x.new_zeros(along(x, dim, 4)).scatter_add(
        dim, rows_of(x, dim, 4), x
    ),
    "scatter": lambda x, dim: x.new_zeros(along(x, dim, 4)).scatter(dim, positions(4, *x.shape), x),
}


@pytest.mark.parametrize("name", LINEAR)
@examples(12)
@given(data=st.data(), case=with_axis(), tasks=task_counts, slopes=any_textures)
def test_each_element_is_held_to_its_own_terms(name, data, case, tasks, slopes):
    x, dim = case
    data.draw(like_real_data(x))
    compare_terms(functools.partial(LINEAR[name], dim=dim), x, tasks=tasks, slopes=slopes)


@pytest.mark.parametrize("name", ["amax", "amin", "var", "logsumexp"])
@examples(15)
@given(data=st.data(), case=with_axis(), tasks=task_counts)
def test_a_statistic(name, data, case, tasks):
    x, dim = case
    kinds = st.sampled_from(["noise", "rectified", "mask", "NaN", "infinity"])
    data.draw(like_real_data(x, kinds=kinds))
    dims = data.draw(st.sampled_from([dim, None, list({0, dim})]))
    compare(lambda x: getattr(x, name)(dims), x, tasks=tasks, floor=1)


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_001, 3), (100_000, 33)])
@pytest.mark.parametrize("name", ["sum", "cumsum", "scatter_add", "index_add"])
def test_a_long_sum_keeps_its_digits(name, shape):
    x, first = nnlite.full(shape, 0.1), nnlite.zeros(1, *shape[1:])
    zeros = nnlite.zeros(shape, dtype=nnlite.int64)
    with kernels_on(forced=False) as launched:
        total = {
            "sum": lambda: x.sum(0),
            "cumsum": lambda: x.cumsum(0)[-1],
            "scatter_add": lambda: first.scatter_add(0, zeros, x),
            "index_add": lambda: first.index_add(0, zeros.view(len(x), -1)[:, 0], x),
        }[name]()
    assert launched
    np.testing.assert_allclose(total.numpy(), 0.1 * shape[0], rtol=2e-6)


@examples(40)
@given(st.data(), with_axis(), task_counts, st.booleans())
def test_ties_zeros_and_nans_rank_as_in_the_definition(data, case, tasks, largest):
    x, dim = case
    values = np.float32([0, -0.0, 1, -1, np.nan, -np.nan, np.inf, -np.inf, 1e-45, *normal(30)])
    x[...] = np.random.default_rng(x.shape).choice(values[data.draw(st.integers(0, 9)) :], x.shape)
    k, x = data.draw(st.integers(0, x.shape[dim])), nnlite.from_numpy(x)

    def ranks():
        found = x.argsort(dim, largest), x.topk(k, dim, largest)[1], x.argmax(dim), x.argmin(dim)
        return [(each.shape, each.tolist()) for each in found]

    with kernels_off():
        expected = ranks()
    with kernels_on(tasks) as launched:
        assert ranks() == expected
    assert launched


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@examples(12)
@given(data=st.data(), sizes=st.tuples(*[st.integers(1, 20)] * 5), tasks=task_counts)
def test_resizing(mode, data, sizes, tasks):
    [x] = data.draw(like_real_data(data.draw(arrays((2, *sizes[:3])))))
    resized = functools.partial(F.interpolate, size=sizes[3:], mode=mode)
    if mode == "bicubic":  # Some of its weights are negative.
        assert "_blend" in compare(resized, x, tasks=tasks, floor=np.nan_to_num(abs(x)).max())
    else:
        assert "_blend" in compare_terms(resized, x, tasks=tasks)


def test_images_stay_channels_last():
    images = nnlite.from_numpy(lay_out(textured("noise", (2, 5, 3, 4)), (0, 2, 3, 1)))
    with kernels_on():
        joined = nnlite.cat([images, images], 1)
        larger = F.interpolate(joined, scale_factor=2, mode="bilinear")
    assert joined.numpy().strides[1] == larger.numpy().strides[1] == 4


@pytest.mark.parametrize("tasks", [1, 3])
def test_a_seed_gives_the_numbers_that_it_gives_with_no_kernels(tasks):
    def draws():
        nnlite.manual_seed(3)
        x = nnlite.empty(7, 1001)
        found = nnlite.rand(5003), x.uniform_(-0.3, 2).clone(), x.normal_(1, 3), nnlite.randn(10**6)
        return [each.numpy() for each in found]

    with kernels_off():
        expected = draws()
    with kernels_on(tasks) as launched:
        np.testing.assert_equal(draws(), expected)
    assert {"_uniform", "_normal"} <= set(launched)


@pytest.mark.parametrize(
    "function",
    [
        nnlite.nonzero,
        lambda x: nnlite.stack(nnlite.where(x > 1)),
        lambda x: F.one_hot(x.abs().byte(), 5),
        lambda x: nnlite.tensor([x.equal(x.clone()), x.equal(x + 1), x.equal(x.clamp(max=2))]),
        lambda x: nnlite.gcd((x * 99).long(), nnlite.arange(50).int()),
        lambda x: F.max_pool2d(x.round().sqrt(), 3, 2, 1, return_indices=True)[1],
        lambda x: F.adaptive_max_pool1d(x.round(), 7, return_indices=True)[1],
        lambda x: x[:, :5].scatter_reduce(1, x.abs().long(), x.sqrt(), "amax"),
        lambda x: x[:5].scatter_reduce(0, x.abs().long(), x, "amin", include_self=False),
        lambda x: x.new_zeros(8, 9, 40, 60)[..., 5:55].copy_(x),
        lambda x: (y := x.repeat(9, 1, 1))[1:].copy_(y[:-1]),
        lambda x: x.double().erfinv(),
        lambda x: nnlite.igamma(x[0].abs(), x.abs()),
    ],
)
def test_large_arrays_take_a_quicker_way_to_the_same_bits(function):
    x = nnlite.from_numpy(lay_out(normal(9, 40, 50, zeros=0.3).clip(-4, 4), (2, 0, 1)))
    with kernels_off():
        expected = function(x).numpy()
    with kernels_on():
        np.testing.assert_array_equal(function(x).numpy(), expected, strict=True)


LATE = """
import threading, nnlite

def work():
    threading.main_thread().join()
    nnlite.set_num_threads(2)
    print(nnlite.gcd(nnlite.full((99999,), 12), nnlite.tensor(18)).unique().item())

threading.Thread(target=work).start()
"""


def test_a_thread_that_outlives_the_main_one_shares_out_a_ufunc():
    run = subprocess.run([sys.executable, "-c", LATE], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "6", run.stderr


@examples(15)
@given(st.data(), st.integers(1, 20), st.sampled_from(["zeros", "border"]), task_counts)
def test_grid_sample(data, channels, mode, tasks):
    x, grid = data.draw(arrays((3, channels, 4, 8))), data.draw(arrays((3, 5, 2, 2), zeros=0.2))
    sample = functools.partial(F.grid_sample, padding_mode=mode, align_corners=False)
    assert "_sample_back" in compare(sample, x, grid, tasks=tasks, floor=1)


@examples(15)
@given(arrays((3, 9, 5), zeros=0.1), st.integers(0, 2), task_counts)
def test_cumprod(x, dim, tasks):
    assert "_running_product" in compare(lambda x: x.cumprod(dim), x, tasks=tasks)
