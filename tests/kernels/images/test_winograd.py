import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnlite.nn.functional as F
from nnlite_kernels.cpu.images import choice
from nnlite_kernels.cpu.images.contraction import TILE_ROWS, tile_vectors
from nnlite_kernels.cpu.images.winograd import Winograd
from nnlite_kernels.cpu.images.winograd.transforms import Axis, matrix_a, matrix_b, matrix_g
from tests.kernels.harness import compare, lay_out, task_counts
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
    Winograd(Axis(1, 1), Axis(2, 7)),
]


@pytest.mark.parametrize("axis", [Axis(1, 1), *AXES], ids=str)
def test_the_transforms_give_a_correlation(axis):
    x, w = normal(axis.points), normal(axis.taps)[::-1]
    y = matrix_a(axis).T @ ((matrix_g(axis) @ w) * (matrix_b(axis) @ x))
    np.testing.assert_allclose(y, np.correlate(x.astype(float), w), atol=1e-8)


@pytest.mark.parametrize("index", range(1 if REPEAT else len(TILES)))
@examples(12)
@given(data=st.data(), tasks=task_counts)
def test_drawn_layers(index, data, tasks):
    tile, vectors = TILES[index], list(TILE_ROWS)[index % len(TILE_ROWS)]
    channels = st.sampled_from([n for n in range(1, 131) if tile_vectors(n) == vectors])
    layers = convolutions(
        inputs=channels,
        outputs=channels,
        groups=st.sampled_from([1, 1, 2]),
        taps=st.just((tile.down.taps, tile.across.taps)),
        stride=UNIT,
        dilation=UNIT | pairs(1, 3),
        windows=pairs(6, 15),
    )
    with forcing(tile):
        assert {"winograd", "winograd_gradient"} <= compare(*data.draw(layers), tasks=tasks)


@pytest.mark.parametrize(
    ("images", "outputs"),
    [((1, 1024, 8, 8), WIDE), ((1, WIDE, 8, 8), 1024), ((1700, WIDE, 3, 3), WIDE)],
)
def test_long_sums_over_positive_inputs_stay_accurate(images, outputs):
    x, weight = lay_out(abs(normal(*images))), normal(outputs, images[1], 3, 3)
    with forcing(LARGEST_TILE):
        compare(F.conv2d, x, weight, tasks=1)
