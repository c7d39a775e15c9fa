"""Which technique a layer gets, and what it may use."""

import math
from unittest import mock

import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels.cpu.images import choice, contraction, depthwise, direct, few_outputs
from nnlite_kernels.cpu.images.geometry import slide_over
from nnlite_kernels.cpu.images.winograd import Winograd, forward, gradient
from tests.kernels.harness import compare, kernels_on
from tests.kernels.images.layers import LARGEST_TILE, WIDE, forcing, normal


@pytest.mark.parametrize(
    ("pixels", "filters", "stride", "expected"),
    [
        ((16, 30, 30), (1, 3, 3, 96, 96), 1, Winograd),
        ((16, 30, 30), (1, 5, 5, 48, 80), 1, Winograd),
        ((16, 30, 30), (1, 3, 3, 96, 96), 2, direct),
        ((16, 30, 30), (1, 1, 1, 96, 96), 1, direct),
        ((16, 30, 30), (1, 7, 7, 96, 96), 1, direct),
        ((16, 30, 30), (1, 3, 3, 1, 96), 1, direct),
        ((16, 1, 900), (1, 1, 5, 96, 96), 1, direct),
        ((16, 30, 30), (1, 5, 1, 96, 96), 1, direct),
        ((1, 2, 2), (1, 3, 3, 400, 400), 1, direct),
        ((16, 30, 30), (1, 3, 3, 4096, 4096), 1, direct),
        ((16, 30, 30), (1, 3, 3, 96, 2), 1, few_outputs),
        ((16, 30, 30), (96, 3, 3, 1, 1), 2, depthwise),
    ],
)
def test_the_technique_suits_the_layer(pixels, filters, stride, expected):
    window, _ = slide_over((1, 99, 99, 1), filters[1:3], (stride, stride), ((0, 0),) * 2, (1, 1))
    for choose in choice.for_values, choice.for_filter_gradient:
        chosen = choose(pixels, filters, window)
        assert expected in (chosen, type(chosen))


def test_a_small_layer_compiles_nothing():
    def layers(x, weight):
        return F.max_pool2d(F.batch_norm(F.conv2d(x, weight), None, None, training=True), 2)

    assert not compare(layers, normal(2, 1, 8, 8), normal(3, 1, 3, 3), forced=False)


def test_winograd_needs_no_more_room_for_a_larger_batch():
    def largest_buffer(batch):
        x = nnlite.ones(batch, WIDE, 20, 20, requires_grad=True)
        weight = nnlite.ones(WIDE, WIDE, 3, 3, requires_grad=True)
        with kernels_on(), forcing(LARGEST_TILE):
            spy = mock.Mock(wraps=forward.empty)
            with (
                mock.patch.object(forward, "empty", spy),
                mock.patch.object(gradient, "empty", spy),
            ):
                F.conv2d(x, weight).sum().backward()
        return max(math.prod(call.args[0]) for call in spy.call_args_list)

    assert largest_buffer(4) == largest_buffer(40)


def test_one_image_has_work_for_sixteen_tasks():
    window, size = slide_over((1, 66, 66, 1), (3, 3), (1, 1), ((0, 0),) * 2, (1, 1))
    out, strides = (1, *size, WIDE), (4,) * 7
    assert contraction._plan((1, 1, *out), strides, strides, strides, 16, False)[1].blocks >= 16
    with kernels_on(16):
        assert contraction.count_parts(9 * WIDE // 8, math.prod(size), WIDE) == 16
    assert depthwise._cut_strips(out, window, 16).per_image >= 16
    _, tiling, block, *_ = forward._plan(LARGEST_TILE, (1, 72, 96, WIDE), WIDE, window, 16)
    assert tiling.total >= 16 * block
    assert gradient._plan(LARGEST_TILE, out, WIDE, window, 16)[1] >= 16
