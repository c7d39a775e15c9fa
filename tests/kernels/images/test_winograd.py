import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnlite_kernels.cpu.images.transforms import Axis
from nnlite_kernels.cpu.images.winograd import Winograd
from tests.kernels.harness import compare, task_counts
from tests.kernels.images.layers import convolutions, forcing, pairs
from tests.support import examples

UNIT = st.just((1, 1))


@pytest.mark.parametrize("tile", [Winograd(Axis(4, 3), Axis(4, 3))])
@examples(25)
@given(data=st.data(), tasks=task_counts)
def test_winograd(tile, data, tasks):
    taps = st.just((tile.down.taps, tile.across.taps))
    layer = data.draw(
        convolutions(
            groups=st.sampled_from([1, 1, 3]),
            taps=taps,
            stride=UNIT,
            dilation=UNIT | pairs(1, 3),
            windows=pairs(3, 20),
        )
    )
    with forcing(tile):
        assert {"winograd", "winograd_gradient"} <= compare(*layer, tasks=tasks, floor=1)
