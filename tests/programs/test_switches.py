"""What programs ask about the machine, and the hints that they give."""

import copy
import subprocess
import sys

import pytest

import nnlite
from nnlite import nn

without_gpu = pytest.mark.skipif(nnlite.cuda.is_available(), reason="there is a GPU")


@without_gpu
def test_a_program_finds_the_cpu():
    kinds = [nnlite.accelerator, nnlite.cuda, nnlite.backends.mps, nnlite.mps, nnlite.xpu]
    assert not any(kind.is_available() or kind.device_count() for kind in kinds)
    assert nnlite.accelerator.current_accelerator() is None
    assert nnlite.cuda.max_memory_allocated() == 0 and nnlite.cuda.get_rng_state_all() == []
    with pytest.raises(RuntimeError, match="cuda"):
        nnlite.cuda.set_device(0)
    with pytest.raises(NotImplementedError, match="expected 'cpu'"):
        nnlite.set_default_device("cuda")


def test_seeding_the_gpu_or_forking_leaves_the_generator():
    nnlite.rand(1)
    before = nnlite.get_rng_state()
    nnlite.cuda.manual_seed(5)
    nnlite.cuda.manual_seed_all(5)
    with nnlite.random.fork_rng():
        nnlite.manual_seed(7)
        assert nnlite.initial_seed() == 7
    assert nnlite.get_rng_state() == before


def test_a_compiled_module_stands_for_the_original():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    compiled, x = nnlite.compile(model, mode="reduce-overhead"), nnlite.randn(3, 2)
    compiled.eval().steps = 4
    assert (model.training, model.steps, compiled.steps) == (False, 4, 4)
    assert list(compiled.state_dict()) == ["_orig_mod.0.weight", "_orig_mod.0.bias"]
    assert copy.deepcopy(compiled)(x).equal(model(x))
    assert nnlite.compile(dynamic=True)(len) is nnlite.jit.script(len) is len


def test_memory_formats_change_only_the_layout():
    x = nnlite.randn(2, 3, 4, 5, requires_grad=True)
    last = x.to("cpu", memory_format=nnlite.channels_last)
    assert last.is_contiguous(memory_format=nnlite.channels_last) and not last.is_contiguous()
    assert last.clone(memory_format=nnlite.contiguous_format).is_contiguous() and last.equal(x)
    (last * x.detach()).sum().backward()
    assert x.grad.equal(x)
    with pytest.raises(ValueError, match="expected 4 axes"):
        x[0].contiguous(nnlite.channels_last)


@without_gpu
def test_mixed_precision_for_an_absent_gpu_is_off():
    weight = nn.Parameter(nnlite.ones(2, 2))
    with pytest.warns(UserWarning, match="not available"):
        scaler, block = nnlite.cuda.amp.GradScaler(), nnlite.autocast("cuda", nnlite.float16)
    with block, nnlite.autocast("cpu", nnlite.bfloat16, enabled=False):
        loss = (weight @ weight).sum()
    scaler.scale(loss).backward()
    scaler.step(nnlite.optim.SGD([weight], lr=1))
    scaler.update()
    assert loss.dtype == nnlite.float32 and weight.tolist() == [[-3, -3], [-3, -3]]


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (nnlite.ones(2), nnlite.tensor([1, 1.001]), r"1 of 2 .* At \(1,\)"),
        (nnlite.ones(2), nnlite.ones(1), "shape"),
        ({"a": [nnlite.ones(1)]}, {"a": [nnlite.ones(1).double()]}, r"\['a'\]: \[0\]: got dtype"),
        (nnlite.tensor(2**60), nnlite.tensor(2**60 + 1), "differ"),
        (nnlite.nan, nnlite.nan, "differ"),
    ],
)
def test_assert_close_says_what_differs(actual, expected, words):
    nnlite.testing.assert_close(actual, actual, equal_nan=True)
    with pytest.raises(AssertionError, match=words):
        nnlite.testing.assert_close(actual, expected)


def test_the_profiler_has_pytorchs_shape():
    profiler, x = nnlite.autograd.profiler, nnlite.ones(3)
    with profiler.profile(record_shapes=True) as timed, profiler.record_function("step"):
        x.sin().cos()
    with profiler.profile(False) as idle:
        x.sin()
    assert {row.op for row in timed.rows} == {"sin", "cos"} and not idle.rows
    assert len(timed.key_averages().table(row_limit=1).splitlines()) == 2


def test_a_tree_comes_back_whole():
    from nnlite.utils._pytree import tree_flatten, tree_unflatten

    items, shape = tree_flatten({"a": (1, [None, 2]), "b": 3})
    assert tree_unflatten(map(str, items), shape) == {"a": ("1", ["None", "2"]), "b": "3"}


def test_matplotlib_and_tqdm_take_tensors():
    from tqdm import tqdm

    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    (line,) = axes.plot(list(tqdm(nnlite.arange(3.0) ** 2, disable=False)))
    assert line.get_xydata().tolist() == [[0, 0], [1, 1], [2, 4]]


@pytest.mark.parametrize("order", ["einops, nnlite", "nnlite, einops"])
def test_einops_takes_tensors(order):
    pytest.importorskip("einops")
    program = f"""import {order}
x = nnlite.ones(2, 6, requires_grad=True)
einops.reduce(einops.repeat(x, "a (b c) -> c a b 4", b=2), "c a b d -> a", "mean").sum().backward()
assert x.grad.allclose(nnlite.full((2, 6), 1 / 6))"""
    subprocess.run([sys.executable, "-c", program], check=True)
