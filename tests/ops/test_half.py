"""float16 gives what float32 gives, rounded once: nothing overflows or stalls on the way."""

import numpy as np
import pytest

import nnlite
from nnlite.nn import functional as F

RNG = np.random.default_rng(0)
WIDE, IMAGE = RNG.normal(size=(300, 300)), RNG.uniform(1, 3, (2, 2, 300, 300))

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
    "kl_div": (
        lambda x: F.kl_div(x, x.detach() * 0 + 1, reduction="batchmean"),
        -np.ones((70_000, 1)),
    ),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), [[300, 300], [1, 2]]),
    "gelu": (lambda x: F.gelu(x, "tanh"), [-300, 300]),
    "softplus": (F.softplus, [15]),
    "lerp": (lambda x: x[0].lerp(x[1], 0.25), [-60_000, 60_000]),
    "addcmul": (lambda x: x.addcmul(x, x, value=0.01), [300]),
    "large divisor": (lambda x: x / 100_000, [50_000]),
    "small factor": (lambda x: x * 1e-8, [50_000]),
    "repeated index": (lambda x: F.embedding(np.zeros(5000, int), x), [[1]]),
}


@pytest.mark.parametrize("name", CASES)
def test_float16_is_float32_rounded(name):
    function, values = CASES[name]

    def outcome(dtype):
        x = nnlite.tensor(np.float16(values), dtype=dtype, requires_grad=True)
        y = function(x)
        y.backward(np.cos(np.arange(y.numel()) / 9e3).astype(np.float16).reshape(y.shape))
        return y.numpy(), x.grad.numpy()

    for own, right in zip(outcome(nnlite.float16), outcome(nnlite.float32), strict=True):
        assert own.dtype == np.float16 and np.isfinite(own).all()
        np.testing.assert_allclose(own, right, 2e-3, 1e-7 + 1e-6 * abs(right).max())


@pytest.mark.parametrize("kernels", [True, False])
def test_a_long_product_of_equal_terms(kernels, monkeypatch):
    monkeypatch.setattr("nnlite_kernels.settings.enabled", kernels)
    v = nnlite.full((20_000_000,), 0.1)
    assert (v @ v).item() == pytest.approx(2e7 * float(v[0]) ** 2, rel=1e-5)
