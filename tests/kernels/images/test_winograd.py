import functools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite.nn.functional as F
from nnlite_kernels.cpu.images import choice, sparse, winograd
from nnlite_kernels.cpu.images.contraction import TILE_ROWS, tile_vectors
from nnlite_kernels.cpu.images.winograd import Winograd, rounding
from nnlite_kernels.cpu.images.winograd.transforms import Axis, matrix_a, matrix_b, matrix_g
from tests.kernels.harness import (
    SPOILED,
    TEXTURES,
    compare,
    compare_terms,
    lay_out,
    real_cases,
    textured,
)
from tests.kernels.images.layers import (
    LARGEST_TILE,
    REPEAT,
    WIDE,
    convolutions,
    examples,
    forcing,
    normal,
    pairs,
)

UNIT = st.just((1, 1))
AXES = [Axis(n - taps + 1, taps) for n in choice.POINT_COUNTS for taps in range(2, n)]
# A kernel is compiled for each tile and each width of register tile, so these take one width each.
TILES = [
    LARGEST_TILE,
    Winograd(Axis(4, 5), Axis(4, 5)),
    Winograd(Axis(2, 3), Axis(5, 2)),
]


@pytest.mark.parametrize("axis", AXES, ids=str)
def test_the_transforms_give_a_correlation(axis):
    x, w = normal(axis.points), normal(axis.taps)[::-1]
    y = matrix_a(axis).T @ ((matrix_g(axis) @ w) * (matrix_b(axis) @ x))
    np.testing.assert_allclose(y, np.correlate(x.astype(float), w), atol=1e-8)


def patient():
    """Mend every doubted result, where the direct product would otherwise take over."""
    return mock.patch.object(rounding, "PATIENCE", 2)


def skipping_zeros(always):
    return mock.patch.object(sparse, "DENSITY", 2 * always)


@pytest.mark.parametrize("index", range(1 if REPEAT else len(TILES)))
@examples(20)
@given(data=st.data())
def test_drawn_layers(index, data):
    tile, vectors = TILES[index], list(TILE_ROWS)[index % len(TILE_ROWS)]
    channels = st.sampled_from([n for n in range(1, 2 * WIDE + 9) if tile_vectors(n) == vectors])
    layers = convolutions(
        inputs=channels,
        outputs=channels,
        groups=st.sampled_from([1, 1, 2]),
        taps=st.just((tile.down.taps, tile.across.taps)),
        stride=UNIT,
        dilation=UNIT | pairs(1, 3),
        windows=pairs(6, 15),
    )
    with forcing(tile), patient(), skipping_zeros(False):
        assert "winograd_gradient" in data.draw(real_cases(layers))()


@pytest.mark.parametrize(
    "weights", ["noise", "one sign", "constant", "wide range"][: 1 if REPEAT else 4]
)
@pytest.mark.parametrize("texture", [*TEXTURES, *SPOILED])
def test_each_result_is_held_to_its_own_terms(texture, weights):
    x, weight = textured(texture, (2, WIDE, 14, 13)), textured(weights, (WIDE, WIDE, 3, 3))
    with forcing(LARGEST_TILE), patient(), skipping_zeros(False):
        launched = compare_terms(functools.partial(F.conv2d, padding=1), x, weight, slopes=texture)
    assert "_check_outputs" in launched
    assert "contraction" not in launched or texture in SPOILED


@pytest.mark.parametrize("seed", range(6))
def test_channels_that_all_round_alike(seed):
    signs = np.sign(normal(1, 128, 1, 1))
    x = signs * textured("wide range", (2, 1, 18, 18), seed) ** 2
    weight = signs * textured("constant", (WIDE, 1, 3, 3), seed)
    with forcing(LARGEST_TILE), patient():
        compare_terms(F.conv2d, x, weight)


@pytest.mark.parametrize("check", ["check_outputs", "check_gradient"])
def test_winograd_alone_would_fail_that(check):
    x, weight = textured("background", (1, WIDE, 6, 6)), normal(WIDE, WIDE, 3, 3)
    with (
        forcing(LARGEST_TILE),
        skipping_zeros(False),
        mock.patch.object(winograd, check, return_value=True),
        pytest.raises(AssertionError, match="own terms"),
    ):
        compare_terms(F.conv2d, x, weight, slopes="wide range" if "grad" in check else "mask")


@pytest.mark.parametrize(
    ("texture", "direct"), [("noise", False), ("rectified", False), ("NaN", True)]
)
def test_the_direct_product_takes_over_only_where_mending_would_be_slower(texture, direct):
    x, weight = (
        textured(texture, (1, 2 * WIDE, 8, 20 if direct else 200)),
        normal(WIDE, 2 * WIDE, 3, 3),
    )
    with forcing(LARGEST_TILE):
        assert ("contraction" in compare_terms(F.conv2d, x, weight)) == direct


@examples(25)
@given(
    real_cases(convolutions(groups=st.just(1), stride=UNIT, dilation=UNIT, taps=st.just((3, 3))))
)
def test_skipping_zeros(check):
    with forcing(LARGEST_TILE), skipping_zeros(True):
        check()


def test_zeros_are_skipped_where_they_are_most():
    x, weight = textured("mostly zeros", (3, 70, 21, 20)), normal(WIDE, 70, 3, 3)
    with forcing(LARGEST_TILE):
        launched = compare_terms(F.conv2d, x, weight, normal(WIDE), slopes="mostly zeros")
    assert {"_sparse_windows", "sparse_gradient"} <= launched
    assert not {"winograd", "winograd_gradient", "contraction"} & launched


@pytest.mark.parametrize(
    ("images", "outputs"),
    [((1, 1024, 8, 8), WIDE), ((1, WIDE, 8, 8), 1024), ((1700, WIDE, 3, 3), WIDE)],
)
def test_long_sums_over_positive_inputs_stay_accurate(images, outputs):
    x, weight = lay_out(abs(normal(*images))), normal(outputs, images[1], 3, 3)
    with forcing(LARGEST_TILE):
        compare(F.conv2d, x, weight, tasks=1)
