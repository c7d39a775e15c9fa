"""Drawn convolutions, and a way to force a technique on them."""

import contextlib
import functools
import os
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from nnlite.ops import conv2d
from nnlite_kernels.cpu.images import choice
from nnlite_kernels.cpu.images.contraction import TILE_ROWS
from nnlite_kernels.cpu.images.winograd import Winograd
from nnlite_kernels.cpu.images.winograd.transforms import Axis
from nnlite_kernels.cpu.runtime import LANES
from tests import support
from tests.kernels.harness import arrays, lay_out

#: Whether this is a repeat of the tests at another vector width, which may be briefer.
REPEAT = "NNLITE_LANES" in os.environ
#: The tile that rounds most, and the channels that fill the widest register tile.
LARGEST_TILE, WIDE = Winograd(Axis(6, 3), Axis(6, 3)), max(TILE_ROWS) * LANES
#: Around one, two and four vectors at each lane count.
channel_counts = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 32, 35, 64, 70])


def examples(count):
    return support.examples(count // 2 if REPEAT else count)


def normal(*shape):
    return lay_out(np.random.default_rng(shape).standard_normal(shape).astype("f4"))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


group_counts = st.sampled_from([1, 1, 2, 3])
tap_counts, steps, window_counts = pairs(1, 4), pairs(1, 3), pairs(1, 9)


@st.composite
def convolutions(
    draw,
    *,
    inputs=channel_counts,
    outputs=channel_counts,
    groups=group_counts,
    taps=tap_counts,
    stride=steps,
    dilation=steps,
    windows=window_counts,
):
    """A function of (x, weight, bias), and those arrays. The padding differs on all four sides."""
    groups, taps, stride, dilation = draw(groups), draw(taps), draw(stride), draw(dilation)
    inputs, outputs = draw(inputs), draw(outputs) * groups
    size, padding = [], []
    for count, kernel, step, gap in zip(draw(windows), taps, stride, dilation, strict=True):
        covered = (count - 1) * step + (kernel - 1) * gap + 1 + draw(st.integers(0, step - 1))
        before = draw(st.integers(0, min(4, covered - 1)))
        after = draw(st.integers(0, min(4, covered - 1 - before)))
        size.append(covered - before - after)
        padding.append((before, after))
    options = {"stride": stride, "padding": tuple(padding), "dilation": dilation, "groups": groups}
    return (
        functools.partial(conv2d._conv2d, **options),
        draw(arrays((draw(st.integers(1, 3)), inputs * groups, *size))),
        draw(arrays((outputs, inputs, *taps))),
        draw(st.none() | arrays((outputs,))),
    )


@contextlib.contextmanager
def forcing(technique):
    """Make `technique` compute every pass, and check at the end that it was asked to."""
    spy = mock.Mock(wraps=technique)
    with mock.patch.multiple(choice, for_values=lambda *_: spy, for_filter_gradient=lambda *_: spy):
        yield
    assert spy.correlate.called
    assert spy.filter_gradient.called
