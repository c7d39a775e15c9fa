import functools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels.cpu.images import (
    bundles,
    choice,
    depthwise,
    direct,
    few_outputs,
    phases,
    stamping,
    subpixel,
)
from tests.kernels.harness import (
    arrays,
    compare,
    compare_terms,
    kernels_on,
    lay_out,
    real_cases,
)
from tests.kernels.images.layers import (
    LARGEST_TILE,
    WIDE,
    channel_counts,
    convolutions,
    examples,
    forcing,
    normal,
    pairs,
)

ONE, SEVERAL = st.just(1), channel_counts.filter(lambda count: count > 1)


@examples(50)
@given(real_cases(convolutions()))
def test_direct(check):
    with forcing(direct):
        assert "contraction" in check()


@examples(30)
@given(real_cases(convolutions()), st.sampled_from([20_000, stamping.ROOM]))
def test_stamping(check, room):
    with mock.patch.multiple(stamping, WASTE=0, ROOM=room):
        check()


def test_a_filter_as_wide_as_its_image_is_stamped():
    layer = normal(3, 1, 9, 40), normal(5, 1, 3, 40), normal(5)
    assert "_add_windows" in compare_terms(F.conv2d, *layer)
    assert "_add_windows" in compare_terms(
        F.conv_transpose2d, normal(3, 5, 1, 1), layer[1], normal(1)
    )


@examples(30)
@given(real_cases(convolutions(inputs=ONE, outputs=ONE, groups=SEVERAL)))
def test_depthwise(check):
    with forcing(depthwise):
        launched = check()
    assert {"_depthwise", "_depthwise_gradient"} <= launched


@examples(20)
@given(real_cases(convolutions(outputs=st.integers(1, 3), groups=ONE, stride=st.just((1, 1)))))
def test_few_outputs(check):
    with forcing(few_outputs):
        assert "_add_shares" in check()


@examples(20)
@given(real_cases(convolutions(inputs=st.integers(1, 20), outputs=st.integers(1, 20))))
def test_whichever_technique_is_chosen(check):
    check()


@pytest.mark.parametrize("merged", [False, True])
@examples(15)
@given(real_cases(convolutions(groups=ONE, stride=pairs(2, 4), dilation=st.just((1, 1)))))
def test_phases_singly_and_merged(merged, check):
    module = subpixel if merged else phases
    with (
        forcing(direct),
        mock.patch.object(choice, "merges_phases", return_value=merged),
        mock.patch.object(module, "spread", wraps=module.spread) as spy,
    ):
        check()
    assert spy.called


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", ["x", "weight", "bias", "grad"])
@pytest.mark.parametrize("technique", [direct, depthwise, few_outputs, LARGEST_TILE])
def test_what_is_not_finite_goes_only_where_it_must(technique, spoiled, value):
    groups = WIDE if technique is depthwise else 1
    shapes = {"x": (2, WIDE, 7, 6), "weight": (WIDE, WIDE // groups, 3, 3), "bias": (WIDE,)}
    inputs = {name: normal(*shape) for name, shape in {**shapes, "grad": shapes["x"]}.items()}
    inputs[spoiled].flat[0] = value

    def layer(x, weight, bias, factor):
        return F.conv2d(x, weight, bias, padding=1, groups=groups) * factor

    with forcing(technique):
        compare_terms(layer, *inputs.values(), frozen=[3])


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_over_several_strips(stride):
    with forcing(depthwise):
        layer = functools.partial(F.conv2d, stride=stride, padding=2, groups=130)
        compare(layer, normal(2, 130, 31, 40), normal(130, 1, 5, 3), tasks=1)


def test_depthwise_stays_accurate_along_a_long_sequence():
    def total(x, weight):
        return F.conv1d(x, weight, stride=2, groups=2).sum()

    with forcing(depthwise):
        compare(total, abs(normal(1, 2, 40_000)) / 1e4 + 1, abs(normal(2, 1, 3)))


@pytest.mark.parametrize("tasks", [1, 3, 16])
def test_direct_over_several_blocks_of_rows_and_steps(tasks):
    x, weight, bias = normal(2, 70, 21, 20), normal(35, 70, 3, 3), normal(35)
    with forcing(direct):
        compare(lambda *inputs: F.conv2d(*inputs, padding=1), x, weight, bias, tasks=tasks)


@examples(30)
@given(st.data(), pairs(1, 4), pairs(1, 3), pairs(1, 2), st.integers(1, 3))
def test_transposed(data, taps, stride, dilation, groups):
    inputs, outputs, size = data.draw(st.tuples(channel_counts, channel_counts, pairs(3, 6)))
    extra = [
        data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)
    ]
    options = stride, data.draw(pairs(0, 1)), extra, groups, dilation
    layer = st.tuples(
        st.just(lambda *inputs: F.conv_transpose2d(*inputs, *options)),
        arrays((2, inputs * groups, *size)),
        arrays((inputs * groups, outputs, *taps)),
        st.none() | arrays((outputs * groups,)),
    )
    launched = data.draw(real_cases(layer))()
    assert launched & {"contraction", "_depthwise"}


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0)])
def test_the_weights_gradient_has_the_weights_strides(order):
    weight = nnlite.from_numpy(lay_out(normal(6, 5, 3, 2), order)).requires_grad_()
    with kernels_on():
        F.conv2d(normal(2, 5, 7, 7), weight).sum().backward()
    assert np.asarray(weight.grad).strides == np.asarray(weight).strides


def test_cells_that_no_window_covers_get_zeros():
    x = nnlite.ones(1, 1, 5, 5, requires_grad=True)
    with kernels_on():
        F.conv2d(x, nnlite.ones(1, 1, 2, 2), stride=2).sum().backward()
    assert x.grad[0, 0].tolist() == [[1, 1, 1, 1, 0]] * 4 + [[0] * 5]


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@examples(20)
@given(st.data(), st.sampled_from([2, 6, 8]), pairs(1, 2), pairs(1, 2))
def test_narrow_groups_in_bundles(convolve, data, groups, channels, stride):
    inputs, outputs = channels if channels != (1, 1) else (2, 2)
    shape = (groups * outputs, inputs) if convolve is F.conv2d else (groups * inputs, outputs)
    layer = st.tuples(
        st.just(functools.partial(convolve, stride=stride, padding=1, groups=groups)),
        arrays((2, groups * inputs, 6, 5)),
        arrays((*shape, 3, 2)),
        st.none() | arrays((groups * outputs,)),
    )
    with mock.patch.object(bundles, "_diagonal", wraps=bundles._diagonal) as spy:
        data.draw(real_cases(layer))()
    assert spy.called


@pytest.mark.parametrize("slopes", ["NaN", "infinity"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "stride"), [(8, 8, 4, 1), (2, 9, 1, 2), (40, 1, 1, 1)]
)
def test_zeros_that_a_technique_adds_meet_no_infinity(inputs, outputs, groups, stride, slopes):
    x, weight = normal(2, inputs, 7, 6), normal(outputs, inputs // groups, 3, 3)
    layer = functools.partial(F.conv2d, stride=stride, padding=1, groups=groups)
    compare_terms(layer, x, weight, slopes=slopes)
    x[0, 0, 0, 0] = weight[-1, -1, 0, 0] = np.inf
    compare_terms(layer, x, weight)
