"""The dense layer, matrix products and attention."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from tests.cuda import machine
from tests.cuda.harness import compare, compare_on_real_data
from tests.kernels.harness import arrays, normal
from tests.kernels.test_sequences import attend, hidden_value, real_attention
from tests.support import examples

sizes = st.integers(1, 9) | st.sampled_from([32, 132])


@examples(25)
@given(st.data(), st.lists(st.integers(1, 5), max_size=3), sizes, sizes)
def test_linear(data, batch, inputs, outputs):
    x, weight = data.draw(arrays((*batch, inputs))), data.draw(arrays((outputs, inputs)))
    bias = data.draw(arrays((outputs,)) | st.none())
    assert compare_on_real_data(data, F.linear, x, weight, bias) == {"linear"}


@pytest.mark.parametrize("outputs", [33, 132])
def test_a_bias_gradient_that_is_summed_in_parts(outputs):
    compare(F.linear, normal(600, 2), normal(outputs, 2), normal(outputs), frozen=[0])


@examples(25)
@given(st.data(), st.lists(st.integers(1, 3), max_size=2), sizes, sizes, sizes)
def test_matmul(data, batch, m, k, n):
    a, b = data.draw(arrays((*batch, m, k))), data.draw(arrays((*batch, k, n)))
    assert compare_on_real_data(data, nnlite.matmul, a, b) == {"matmul"}


@pytest.mark.parametrize(("half", "compute_type"), [("float16", 74), ("bfloat16", 75)])
def test_products_under_autocast_use_the_short_type_and_sum_in_float32(half, compute_type):
    def outcome(device):
        arrays = normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(5, 64)
        x, filters, weight = (nnlite.tensor(a, device=device, requires_grad=True) for a in arrays)
        with nnlite.autocast(device, getattr(nnlite, half)):
            y = F.linear(F.conv2d(x, filters).flatten(1), weight)
        y.float().square().sum().backward()
        assert (y.dtype, filters.grad.dtype) == (getattr(nnlite, half), nnlite.float32)
        return [each.detach().cpu().float() for each in (y, x.grad, filters.grad, weight.grad)]

    for actual, expected in zip(outcome("cuda"), outcome("cpu"), strict=True):
        assert (actual - expected).norm() < 1e-2 * expected.norm()
    if not machine.has_gpu():
        from tests.cuda.emulator import libraries

        assert libraries.last_compute_type == compute_type
        nnlite.ones(2, 2, device="cuda") @ nnlite.ones(2, 2, device="cuda")
        assert libraries.last_compute_type == 68


def test_matmul_of_views_that_repeat_or_skip():
    compare(lambda a, b: a.expand(3, 4, 5) @ b[:, :5, 1:], normal(4, 5), normal(3, 6, 7))
    compare(lambda a, b: a.expand(4, 5) @ b.expand(5, 2), normal(1, 5), normal(5, 1))


@examples(20)
@given(
    st.data(),
    st.tuples(st.integers(1, 2), st.integers(1, 3)),
    st.tuples(st.integers(1, 9), st.integers(1, 40)),
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    st.fixed_dictionaries({"is_causal": st.booleans(), "dropout_p": st.sampled_from([0, 0.3])}),
    st.sampled_from([None, "bool", "float"]),
)
def test_attention(data, batch, lengths, widths, options, masked):
    shapes = (lengths[0], widths[0]), (lengths[1], widths[0]), (lengths[1], widths[1])
    inputs = [data.draw(arrays((*batch, *shape))) for shape in shapes]
    if masked:
        mask = data.draw(arrays([data.draw(st.sampled_from([n, 1])) for n in (*batch, *lengths)]))
        inputs.append(mask > 0 if masked == "bool" else mask)
    assert "attention" in compare(attend(**options), *inputs, floor=3)


def test_attention_over_more_keys_than_a_warp_takes():
    mask = np.ones((3, 1100), bool)
    mask[1] = False
    compare(attend(), normal(1, 1, 3, 2), normal(1, 1, 1100, 2), normal(1, 1, 1100, 3), mask)


@examples(10)
@given(real_attention(20))
def test_attention_on_real_data(case):
    compare(*case[0], **case[1])


@pytest.mark.parametrize("by_mask", [False, True])
@pytest.mark.parametrize("operand", range(3))
def test_a_nan_goes_through_a_mask_only_as_in_the_definition(operand, by_mask):
    compare(*hidden_value(operand, np.nan, by_mask))
