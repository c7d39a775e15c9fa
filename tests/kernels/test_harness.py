"""The checks that hold kernels to their definitions can fail."""

import numpy as np
import pytest

from tests.kernels.harness import assert_close, assert_within_terms

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("actual", [[NAN, NAN], [NAN, INF], [0, 1], [NAN, 1.001]])
def test_one_expected_nan_excuses_nothing(actual):
    actual, expected = np.float32(actual), np.array([NAN, 1])
    with pytest.raises(AssertionError):
        assert_close(actual, expected)
    with pytest.raises(AssertionError):
        assert_within_terms(actual, expected, expected)


@pytest.mark.parametrize("actual", [[1e6, 1e-30, 1, INF], [1e6, 0, 1.001, INF], [1e6, 0, 1, NAN]])
def test_a_large_neighbour_excuses_nothing(actual):
    expected = np.array([1e6, 0, 1, INF])
    assert_within_terms(np.float32(expected), expected, expected)
    with pytest.raises(AssertionError):
        assert_within_terms(np.float32(actual), expected, expected)
