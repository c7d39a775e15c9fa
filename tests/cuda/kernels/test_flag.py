"""Bad indices and non-finite values, which the GPU reports through its flag."""

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import optim
from nnlite.core.value_checks import take_non_finite, watch_finite
from nnlite_kernels.cuda import tables
from tests.cuda.harness import guard_bands
from tests.kernels.harness import kernels_off

INDEXED = {
    "cross_entropy": lambda x, index: F.cross_entropy(x, index, x[0].detach()),
    "nll_loss": F.nll_loss,
    "embedding": lambda x, index: F.embedding(index, x),
    "gather": lambda x, index: x.gather(1, index[:, None]),
    "index_select": lambda x, index: x.index_select(0, index),
}
READS = {
    "item": lambda x: x.item(),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "repr": repr,
    "synchronize": lambda x: nnlite.cuda.synchronize(),
}


class Halving(optim.Optimizer):
    """An optimizer that has no kernel."""

    def __init__(self, params):
        super().__init__(params, {})

    def update(self, param, grad, state, step, group):
        param /= 2


def bad_loss(function, bad, device):
    x = nnlite.ones(3, 3, device=device, requires_grad=True)
    loss = function(x, nnlite.tensor([0, bad, 2], device=device)).sum()
    loss.backward()
    return x, loss


@pytest.mark.parametrize("bad", [3, -1, 2**40])
@pytest.mark.parametrize("function", INDEXED.values(), ids=INDEXED)
def test_a_bad_index_harms_nothing_and_raises_the_error_of_the_cpu(function, bad):
    with pytest.raises(IndexError) as on_cpu, kernels_off():
        bad_loss(function, bad, "cpu")
    with guard_bands():
        _, loss = bad_loss(function, bad, "cuda")
    with pytest.raises(IndexError) as on_gpu:
        loss.item()
    assert str(on_gpu.value) == str(on_cpu.value)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_the_next_read_raises_once(read):
    bad_loss(F.cross_entropy, 7, "cuda")
    bad_loss(INDEXED["embedding"], 8, "cuda")
    other = nnlite.ones((), device="cuda")
    with pytest.raises(IndexError, match="cross_entropy: label 7 is out of range, expected 0 to 2"):
        read(other)
    read(other)


def test_with_kernels_off_the_op_itself_raises():
    with kernels_off(), pytest.raises(IndexError, match="label 7"):
        F.cross_entropy(nnlite.ones(1, 3, device="cuda"), nnlite.tensor([7], device="cuda"))


@pytest.mark.parametrize("optimizer", [optim.Adam, Halving])
@pytest.mark.parametrize("fault", ["index", "nan"])
def test_updates_do_nothing_until_the_flag_is_read(optimizer, fault):
    x, _ = bad_loss(F.cross_entropy, 7 if fault == "index" else 1, "cuda")
    if fault == "nan":
        watch_finite(1, [nnlite.tensor(np.nan, device="cuda").array])
    stepper = optimizer([x])
    stepper.step()
    assert x.array.get().tolist() == [[1] * 3] * 3
    if fault == "index":
        with pytest.raises(IndexError):
            nnlite.cuda.synchronize()
    else:
        assert take_non_finite() == (1, 0)
    stepper.step()
    assert x[0, 0].item() != 1


@pytest.mark.parametrize("dtype", [nnlite.float32, nnlite.float64])
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_the_first_non_finite_value_is_named(poison, dtype):
    good = nnlite.full((5,), np.finfo(dtype).max, dtype=dtype, device="cuda").array
    bad = nnlite.zeros(tables.CHUNK + 9, dtype=dtype, device="cuda").array
    bad[-1] = poison
    assert watch_finite(4, [good, good[:0]])
    assert take_non_finite() is None
    watch_finite(5, [*[good] * tables.CAPACITY, bad, bad])
    watch_finite(6, [bad])
    assert take_non_finite() == (5, tables.CAPACITY)
    assert take_non_finite() is None


def test_arrays_on_the_host_are_left_to_the_caller():
    assert not watch_finite(1, [np.float32([np.nan])])
