"""Short floats give what float32 gives, rounded once: nothing overflows or stalls on the way."""

import subprocess
import sys
import zlib

import numpy as np
import pytest

import nnlite
from nnlite.core.nested import leaves
from nnlite.nn import functional as F
from tests.ops import checks
from tests.ops.rows import Draw
from tests.ops.table import TABLE

RNG = np.random.default_rng(0)
WIDE, IMAGE = RNG.normal(size=(300, 300)), RNG.uniform(1, 3, (2, 2, 300, 300))


def heads(x):
    same = nnlite.eye(2, dtype=x.dtype)
    projections = same.repeat(3, 1), None, None, None, False, 0.0, same, None
    return F.multi_head_attention_forward(x, x, x, 2, 1, *projections)


CASES = {
    "layer_norm": (lambda x: F.layer_norm(x, (2,)), [[-300, 300]]),
    "norm": (nnlite.norm, [300, 400]),
    "cubic norm": (lambda x: x.norm(3), [300, 400]),
    "vector_norm": (nnlite.linalg.vector_norm, [3e-4, 4e-4]),
    "linalg.norm": (nnlite.linalg.norm, [300, 400]),
    "std": (nnlite.std, [-300, 0, 300]),
    "var": (nnlite.var, 0.5 * WIDE),
    "mean": (nnlite.mean, IMAGE),
    "sum across": (lambda x: x.sum(0), np.full((5000, 2), 0.5)),
    "cumsum": (lambda x: x.cumsum(0), np.ones(5000)),
    "prod": (nnlite.prod, [60, 50, 40, 0.5, 0.5]),
    "logsumexp": (lambda x: x.logsumexp(0), np.zeros(100_000)),
    "softmax": (lambda x: x.softmax(0), np.zeros(100_000)),
    "log_softmax": (lambda x: x.log_softmax(0), np.zeros(100_000)),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), 300 * IMAGE),
    "normalize": (F.normalize, [[300, 400], [3e-4, 4e-4]]),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 300), IMAGE),
    "edge windows": (lambda x: F.avg_pool2d(x, 299, ceil_mode=True), IMAGE),
    "adaptive": (lambda x: F.adaptive_avg_pool2d(x, 1), IMAGE),
    "cross_entropy": (lambda x: F.cross_entropy(x, x.argmax(1)), np.zeros((40_000, 10))),
    "soft targets": (lambda x: F.cross_entropy(x, x.detach() + 0.125), np.zeros((70_000, 8))),
    "nll_loss": (lambda x: F.nll_loss(x, x.argmax(1)), np.full((70_000, 2), -2)),
    "mse_loss": (lambda x: F.mse_loss(x, x.detach() * 0), [300] + [0] * 9),
    "weighted mse": (lambda x: F.mse_loss(x, 0 * x, weight=nnlite.ones_like(x)), np.ones(70_000)),
    "weighted huber": (
        lambda x: F.huber_loss(x, 0 * x, delta=500, weight=nnlite.ones_like(x)),
        [400] + [0] * 9,
    ),
    "embedding_bag": (lambda x: F.embedding_bag(np.zeros((1, 5000), int), x), [[300]]),
    "einsum of large factors": (
        lambda x: nnlite.einsum("i,i,i", x, x, 0 * x.detach() + 2**-9),
        [300],
    ),
    "tanhshrink": (F.tanhshrink, [0.05, 0.1]),
    "heads with weights": (lambda x: heads(x)[0], [[300, 300], [1, 2]]),
    "kl_div": (
        lambda x: F.kl_div(x, x.detach() * 0 + 1, reduction="batchmean"),
        -np.ones((70_000, 1)),
    ),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), [[300, 300], [1, 2]]),
    "gelu": (lambda x: F.gelu(x, "tanh"), [-300, 300]),
    "softplus": (F.softplus, [15]),
    "lerp": (lambda x: x[0].lerp(x[1], 0.25), [-60_000, 60_000]),
    "addcmul": (lambda x: x.addcmul(x, x, value=0.01), [300]),
    "addmm": (lambda x: x.addmm(x, x, alpha=0.01), [[300]]),
    "cdist": (lambda x: nnlite.cdist(x, x.detach() * 0), [[300, 400]]),
    "cumprod": (lambda x: x.cumprod(0)[-1:], [3e-4, 4e-4, 5e3, 6e3]),
    "nanmean": (nnlite.nanmean, IMAGE),
    "cov": (nnlite.cov, 0.5 * WIDE.ravel()),
    "trapezoid": (lambda x: nnlite.trapezoid(x, dx=0.5), [60_000, 60_000]),
    "large divisor": (lambda x: x / 100_000, [50_000]),
    "small factor": (lambda x: x * 1e-8, [50_000]),
    "repeated index": (lambda x: F.embedding(np.zeros(5000, int), x), [[1]]),
}


@pytest.mark.parametrize("half", [nnlite.float16, nnlite.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_short_float_is_float32_rounded(name, half):
    function, values = CASES[name]

    def outcome(dtype):
        x = nnlite.tensor(np.asarray(values).astype(half), dtype=dtype, requires_grad=True)
        y = function(x)
        y.backward(np.cos(np.arange(y.numel()) / 9e3).astype(half).reshape(y.shape))
        return y.numpy(), x.grad.numpy()

    for own, right in zip(outcome(half), outcome(nnlite.float32), strict=True):
        assert own.dtype == half and np.isfinite(own).all()
        rounding = 2 * nnlite.finfo(half).eps
        np.testing.assert_allclose(np.float32(own), right, rounding, 1e-7 + 1e-6 * abs(right).max())


@pytest.mark.parametrize("op", TABLE, ids=repr)
def test_bfloat16_goes_wherever_float16_does(op):
    """NumPy does not know it for a float, so any op that asks NumPy would mistake it."""

    def dtypes_of(half):
        call = op.draw(Draw(np.random.default_rng(zlib.crc32(op.name.encode())), nnlite.float32))
        call = call.map(lambda x: checks.copy_of(x, x.array, dtype=half) if x.dtype == "f4" else x)
        on_tensor = call.args and nnlite.is_tensor(call.args[0])
        path = next(p for p in op.paths if on_tensor or not p.startswith("Tensor."))
        try:
            results = leaves(checks.apply(op, path, call), nnlite.Tensor)
        except TypeError:
            return "refused"
        if losses := [y.float().sum() for y in results if y.requires_grad]:
            sum(losses).backward()
        return [(y.requires_grad, "half" if y.dtype == half else y.dtype) for y in results]

    with checks.kernels(False):
        assert dtypes_of(nnlite.bfloat16) == dtypes_of(nnlite.float16)


def test_bfloat16_beside_numbers_and_other_dtypes():
    x = nnlite.tensor([0.1, -2.0], dtype=nnlite.bfloat16)
    assert repr(x).endswith("bfloat16)") and x.tolist() == [0.10009765625, -2]
    assert (x == 0.1).tolist() == [True, False] and x.is_floating_point()
    kept = x * 0.5, x + x.long(), x * x[0].double(), nnlite.where(x > 0, 0.5, x), x.clone().mul_(2)
    assert {y.dtype for y in kept} == {nnlite.bfloat16}
    assert [(x + y).dtype for y in (x.half(), x.float(), x.double())] == ["f4", "f4", "f8"]
    assert nnlite.tensor([x[0], x[1]]).dtype == nnlite.randn_like(x).dtype == nnlite.bfloat16
    assert nnlite.rand(10_000, dtype=nnlite.bfloat16).max() < 1
    assert nnlite.finfo(nnlite.bfloat16).eps == 2**-7
    with pytest.raises(TypeError, match="expected booleans"):
        nnlite.tensor(np.zeros(2, "V2"))


def test_a_model_trains_and_is_saved_in_bfloat16(tmp_path):
    model = nnlite.nn.Sequential(nnlite.nn.Linear(4, 8), nnlite.nn.BatchNorm1d(8)).bfloat16()
    optimizer, x = nnlite.optim.AdamW(model.parameters(), 0.05), nnlite.randn(16, 4).bfloat16()
    for _ in range(40):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        nnlite.nn.utils.clip_grad_norm_(model.parameters(), 1)
        nnlite.nn.utils.clip_grad_value_(model.parameters(), 0.5)
        optimizer.step()
    assert loss.dtype == nnlite.bfloat16 and loss < 0.1
    nnlite.save({"model": model.state_dict(), "dtype": x.dtype, "view": x.T}, tmp_path / "saved")
    loaded = nnlite.load(tmp_path / "saved")
    assert loaded["dtype"] == nnlite.bfloat16 and loaded["view"].equal(x.T)
    nnlite.testing.assert_close(loaded["model"], model.state_dict(), rtol=0, atol=0)


def test_only_a_program_that_uses_bfloat16_waits_for_its_package():
    program = (
        "import nnlite, sys; nnlite.ones(2).half().sum(); assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_long_product_of_equal_terms(kernels, monkeypatch):
    monkeypatch.setattr("nnlite_kernels.settings.enabled", kernels)
    v = nnlite.full((20_000_000,), 0.1)
    assert (v @ v).item() == pytest.approx(2e7 * float(v[0]) ** 2, rel=1e-5)


def test_many_equal_terms_scattered_into_one_cell():
    v, cell = nnlite.full((1_000_000,), 0.1), nnlite.zeros(1_000_000, dtype=nnlite.long)
    zero = nnlite.zeros(1)
    for total in (zero.index_add(0, cell, v), zero.scatter_add(0, cell, v), cell.bincount(v)):
        assert total.item() == pytest.approx(1e5, rel=1e-5)


@pytest.mark.parametrize(("half", "step"), [(nnlite.float16, 2**-10), (nnlite.bfloat16, 2**-7)])
def test_nextafter_steps_to_the_next_short_float(half, step):
    y = nnlite.nextafter(nnlite.ones(2, dtype=half), nnlite.tensor([2, 0], dtype=half))
    assert y.dtype == half and y.tolist() == [1 + step, 1 - step / 2]
