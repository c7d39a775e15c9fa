"""The buffer pool."""

import numpy as np
import pytest

from nnlite_kernels.cpu.runtime import buffers, empty, empty_like

MEGABYTE = (256, 1024)


@pytest.fixture(autouse=True)
def fresh_pool(monkeypatch):
    for name, value in {"_idle": {}, "_held": {}, "_peak": 0}.items():
        monkeypatch.setattr(buffers, name, value)


def idle_bytes():
    return sum(size * len(stack) for size, stack in buffers._idle.items())


def test_a_freed_block_is_aligned_and_reused():
    address = empty(MEGABYTE).ctypes.data
    assert address % 64 == 0
    assert idle_bytes() == 2**20
    assert empty((255, 1024)).ctypes.data == address
    assert empty((150, 1024)).ctypes.data == address
    assert empty((100, 1024)).ctypes.data != address


@pytest.mark.parametrize(
    "view", [lambda x: x[3:][::2].T, memoryview, np.from_dlpack, lambda x: x.view(np.recarray)]
)
def test_a_block_stays_out_while_any_view_lives(view):
    kept = view(empty(MEGABYTE))
    assert idle_bytes() == 0
    del kept
    assert idle_bytes() == 2**20


def test_sizes_that_are_no_longer_used_are_freed():
    for rows in range(100, 2000, 50):
        empty((rows, 1024))
    assert idle_bytes() <= 2 * 2048 * 4096


def test_the_pool_never_holds_more_than_its_cap(monkeypatch):
    monkeypatch.setattr(buffers, "CAP", 3 * 2**20)
    arrays = [empty(MEGABYTE) for _ in range(5)]
    assert len({array.ctypes.data for array in arrays}) == 5
    del arrays
    assert idle_bytes() == 3 * 2**20


def test_empty_like_keeps_the_order_of_axes():
    images = np.empty((8, 20, 30, 16), np.float32).transpose(0, 3, 1, 2)
    assert empty_like(images).strides == images.strides
