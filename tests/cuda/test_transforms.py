"""Transforms and mixed precision give on the GPU what they give on the CPU."""

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import func
from tests.cuda.models import build, samples


def per_sample_gradients(model, x, labels):
    def loss(weights, x, label):
        return F.cross_entropy(func.functional_call(model, weights, x[None]), label[None])

    weights = {name: p.detach() for name, p in model.named_parameters()}
    return list(func.vmap(func.grad(loss), (None, 0, 0))(weights, x, labels).values())


def forward_mode(model, x, labels):
    return func.jvp(model, (x,), (x.cos(),))


def curvature(model, x, labels):
    scores = model(x).detach()
    return [func.hessian(lambda s: F.cross_entropy(s.tanh(), labels))(scores)]


def scaled_step(dtype):
    def step(model, x, labels):
        scaler, optimizer = (
            nnlite.GradScaler(x.device.type, 8.0),
            nnlite.optim.SGD(model.parameters(), 1),
        )
        with nnlite.autocast(x.device.type, dtype):
            scores = model(x)
            loss = F.cross_entropy(scores, labels)
        assert scores.dtype == dtype
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        return [loss, *model.parameters()]

    return step


@pytest.mark.parametrize(
    ("compute", "tolerance"),
    [
        (per_sample_gradients, 1e-5),
        (forward_mode, 1e-5),
        (curvature, 1e-5),
        (scaled_step(nnlite.float16), 2e-3),
        (scaled_step(nnlite.bfloat16), 2e-2),
    ],
)
def test_it_agrees_with_the_cpu(compute, tolerance):
    def on(device):
        inputs = (nnlite.tensor(x, device=device) for x in samples("cnn", 3))
        return compute(build("cnn", device)[0].eval(), *inputs)

    for found, expected in zip(on("cuda"), on("cpu"), strict=True):
        assert found.is_cuda
        np.testing.assert_allclose(found.tolist(), expected.tolist(), atol=tolerance)
