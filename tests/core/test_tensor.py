import copy
import pickle

import numpy as np
import pytest

import nnlite
from nnlite import nn


def test_numpy_shares_memory_both_ways():
    array = np.arange(6, dtype=np.float32).reshape(2, 3).T
    x = nnlite.from_numpy(array).requires_grad_()
    for exported in (np.asarray(x), x.numpy(), np.from_dlpack(x), nnlite.from_dlpack(array).array):
        assert np.shares_memory(exported, array) and exported.strides == array.strides
    assert not np.shares_memory(np.array(x), array)
    assert not np.shares_memory(nnlite.tensor(array).array, array)


def test_dlpack_shares_memory_with_pytorch():
    torch = pytest.importorskip("torch")
    ours, theirs = nnlite.zeros(2, 3), torch.zeros(2, 3)
    torch.from_dlpack(ours.T)[2, 1] = 5
    nnlite.from_dlpack(theirs)[1, 2] = 5
    assert ours.tolist() == theirs.tolist() == [[0, 0, 0], [0, 0, 5]]


def test_a_field_of_a_packed_record_is_read_rightly():
    records = np.zeros(5000, [("flag", "u1"), ("value", "f4")])
    records["value"] = np.arange(5000) - 10
    np.testing.assert_array_equal(nnlite.relu(records["value"]), records["value"].clip(0))
    with pytest.raises(ValueError, match="unaligned"):
        nnlite.from_numpy(records["value"])


@pytest.mark.parametrize("left", [np.full(2, 3.0), np.float64(3), np.int64(3), 3])
def test_an_array_on_the_left_stays_on_the_tape_and_in_float32(left):
    x = nnlite.ones(2, requires_grad=True)
    y = left * x / np.sqrt(4)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == nnlite.float32 and x.grad.tolist() == [1.5, 1.5]


def test_a_python_float_keeps_its_digits_beside_float64():
    assert (nnlite.ones(1, dtype=nnlite.float64) * 0.1).item() == 0.1
    assert nnlite.tensor([0.1], dtype=nnlite.float64).item() == 0.1


def test_augmented_assignment_edits_off_the_tape_and_on_it():
    data = alias = nnlite.zeros(2)
    data += 1
    assert data is alias and alias.tolist() == [1, 1]
    w = nnlite.ones(2, requires_grad=True)
    data += w
    data *= 3
    data.sum().backward()
    assert alias.tolist() == [6, 6] and w.grad.tolist() == [3, 3]


def test_a_hand_written_update():
    w = nn.Parameter(nnlite.ones(2))
    w.square().sum().backward()
    w.data -= 0.25 * w.grad
    with nnlite.no_grad():
        w -= 0.125 * w.grad
    assert isinstance(w, nn.Parameter) and w.requires_grad and w.tolist() == [0.25, 0.25]


def test_grad_must_fit():
    w = nnlite.ones(2, requires_grad=True)
    w.grad = np.ones(2)
    assert w.grad.dtype == nnlite.float32
    with pytest.raises(ValueError, match=r"grad: got shape \(3,\), expected \(2,\)"):
        w.grad = nnlite.ones(3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_with_its_own_memory(duplicate):
    x = nnlite.ones(2, requires_grad=True) * 2
    twin = duplicate(x)
    twin.data.zero_()
    assert twin.is_leaf and twin.requires_grad and x.tolist() == [2, 2]


def test_python_protocols():
    x = nnlite.tensor([[1.5, 2.0]], requires_grad=True)
    assert (len(x), float(x[0, 0]), f"{x[0, 0]:.2f}", 2.0 in x) == (1, 1.5, "1.50", True)
    assert [row.shape for row in x] == [(2,)] and "ab"[nnlite.tensor(1)] == "b"
    assert x not in (None, "text") and {x: 1}[x] == 1
    assert repr(x) == "tensor([[1.5000, 2.0000]], requires_grad=True)"
    with pytest.raises(ValueError, match=r"any\(\) or all\(\)"):
        bool(x)


def test_the_default_dtype_can_be_float64():
    nnlite.set_default_dtype(nnlite.float64)
    try:
        made = [nnlite.tensor(0.5), nnlite.randn(1), nnlite.arange(2) / 2, nn.Linear(1, 1).weight]
    finally:
        nnlite.set_default_dtype(nnlite.float32)
    assert {x.dtype for x in made} == {nnlite.float64}


def test_a_generator_continues_from_its_two_integers():
    generator = nnlite.Generator().manual_seed(5)
    first = nnlite.rand(3, generator=generator)
    state = generator.get_state()
    second = nnlite.rand(3, generator=generator)
    assert state == (5, 1) and not first.equal(second)
    assert nnlite.rand(3, generator=nnlite.Generator().set_state(state)).equal(second)


def test_a_size_gives_a_shape_and_another_tuple_gives_data():
    size = nnlite.ones(2, 3).size()
    assert size == (2, 3) and size.numel() == 6 and nnlite.FloatTensor(size).shape == (2, 3)
    assert nnlite.LongTensor((2, 3)).tolist() == [2, 3]


def test_the_number_of_a_gpu_is_not_ignored():
    for movable in (nnlite.ones(1), nn.Linear(1, 1)):
        with pytest.raises(RuntimeError, match="got 'cuda:1'"):
            movable.cuda(1)


def test_large_weights_start_on_a_cache_line():
    for size in range(100, 108):
        weight = nnlite.nn.Linear(size, size).weight
        assert weight.array.ctypes.data % 64 == 0 and weight.is_contiguous()
        assert nnlite.full((size, size), 7.5, dtype=nnlite.int32).unique().tolist() == [7]
