"""Programs whose convolutions must not let a value touch an output that it is no term of."""

import functools

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from tests.kernels.harness import (
    NEAR_TIES,
    assert_first_step_matches_float64,
    kernels_on,
    normal,
    packaged_images,
    textured,
)


@pytest.fixture(autouse=True)
def with_kernels():
    with kernels_on(forced=False):
        yield


def convolve(x, weight, **options):
    return F.conv2d(x, weight, padding=len(weight.T) // 2, **options).numpy()


def test_the_background_of_real_images_opens_no_relu():
    nnlite.manual_seed(0)
    first, second = nn.Conv2d(1, 32, 3, padding=1), nn.Conv2d(32, 64, 3, padding=1)
    nn.init.zeros_(first.bias)
    nn.init.zeros_(second.bias)
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.MaxPool2d(2))
    model = nn.Sequential(model, nn.Flatten(), nn.Linear(64 * 14 * 14, 10))
    images, labels = packaged_images()
    batch = images[:16, None], labels[:16]
    assert_first_step_matches_float64(
        model, batch, lambda model, b: F.cross_entropy(model(b[0]), b[1]), NEAR_TIES
    )


def test_a_hole_stays_empty():
    x = np.ones((8, 32, 32, 32), "f4")
    x[:, :, 9:20, 9:20] = 0
    assert not convolve(x, np.ones((32, 32, 3, 3), "f4"))[:, :, 10:19, 10:19].any()


def test_taps_that_meet_only_padding_get_no_gradient():
    weight = nnlite.tensor(normal(64, 64, 5, 5) / 24, requires_grad=True)
    F.conv2d(normal(64, 64, 2, 32), weight, padding=2).square().sum().backward()
    assert not weight.grad.numpy()[:, :, ::4].any()
    assert weight.grad.numpy()[:, :, 1:4].all()


@pytest.mark.parametrize("texture", ["mostly zeros", "mask", "pictures"])
def test_terms_that_are_not_negative_give_no_negative(texture):
    x, weight = textured(texture, (8, 32, 32, 32)), textured("one sign", (32, 32, 3, 3))
    assert convolve(x, weight).min() >= 0


@pytest.mark.parametrize("mark", [1e6, -3.4e38, np.inf, np.nan])
def test_a_marked_pixel_stays_inside_its_windows(mark):
    x, weight = normal(8, 32, 32, 32), normal(32, 32, 3, 3)
    before = convolve(x, weight)
    x[3, :, 14, 15] = mark
    after = convolve(x, weight)
    after[3, :, 13:16, 14:17] = before[3, :, 13:16, 14:17]
    np.testing.assert_allclose(after, before, rtol=0, atol=2e-3)  # 1e-5 of the terms' sum


@pytest.mark.parametrize("future", [0, 1e4, np.nan])
@pytest.mark.parametrize(
    ("layer", "weight", "past"),
    [
        (F.conv1d, (64, 64, 5), 97),
        (functools.partial(F.conv1d, dilation=4), (64, 64, 3), 93),
        (functools.partial(F.conv1d, groups=32), (64, 2, 5), 97),
        (functools.partial(F.conv1d, groups=64), (64, 1, 5), 97),
        (F.conv1d, (1, 64, 5), 97),
        (lambda x, w: F.conv_transpose2d(x[:, :, None], w, stride=(1, 2)), (64, 2, 1, 5), 202),
    ],
)
def test_a_sequence_does_not_see_its_future(layer, weight, past, future):
    x, weight = normal(16, 64, 256), normal(*weight)
    before = layer(x, weight).numpy()
    x[..., 101:] *= future
    assert layer(x, weight).numpy()[..., :past].tobytes() == before[..., :past].tobytes()


@pytest.mark.parametrize("future", [0, 1e4])
@pytest.mark.parametrize("size", [3, 5])
def test_a_masked_filter_does_not_see_later_pixels(size, future):
    x, weight = normal(8, 32, 28, 28), normal(32, 32, size, size)
    weight.reshape(32, 32, -1)[..., size * size // 2 :] = 0
    before = convolve(x, weight).reshape(8, 32, -1)
    x.reshape(8, 32, -1)[..., 400:] *= future
    assert (
        convolve(x, weight).reshape(8, 32, -1)[..., :401].tobytes() == before[..., :401].tobytes()
    )
