"""The buffer pool."""

import sys
import weakref

import numpy as np
import pytest

import nnlite
from nnlite_kernels.cpu.runtime import buffers, empty, empty_like

MEGABYTE = (256, 1024)


@pytest.fixture(autouse=True)
def fresh_pool(monkeypatch):
    clock = {"_period": buffers.PERIOD, "_requests_left": buffers.PERIOD, "_just_freed": set()}
    for name, value in {"_idle": {}, "_held": {}, "_peak": 0, **clock}.items():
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


def test_a_block_comes_back_without_python_code_in_which_a_ctrl_c_would_be_lost():
    array, calls = empty(MEGABYTE), []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del array
    sys.setprofile(None)
    assert "call" not in calls and idle_bytes() == 2**20


@pytest.mark.parametrize("shape", [(64, 256), (3,)])
def test_blocks_that_lie_idle_are_freed(shape):
    kept, block = empty(MEGABYTE), weakref.ref(empty(MEGABYTE).base)
    for _ in range(2 * buffers.PERIOD):
        empty(shape)
    assert block() is None and idle_bytes() <= 2**16
    del kept
    assert idle_bytes() >= 2**20


def test_steps_too_small_for_the_pool_free_its_blocks_too():
    block, weight = weakref.ref(empty(MEGABYTE).base), nnlite.ones(2, requires_grad=True)
    weight.grad, optimizer = nnlite.ones(2), nnlite.optim.SGD([weight])
    for _ in range(2 * buffers.PERIOD):
        optimizer.step()
    assert block() is None


def test_a_loop_that_is_longer_than_the_period_comes_to_keep_its_blocks():
    def blocks_made():
        known = {id(loan.block): loan.block for loan in buffers._idle.get(2**15, [])}
        arrays = [empty((2**13,)) for _ in range(3 * buffers.PERIOD)]
        made = sum(id(array.base) not in known for array in arrays)
        while arrays:
            arrays.pop()
            empty((3,))
        return made

    assert [blocks_made() for _ in range(12)][-4:] == [0] * 4
