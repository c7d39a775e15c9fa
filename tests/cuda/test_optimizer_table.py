"""The table of optimizers, on the kernels and on plain CuPy."""

import numpy as np
import pytest

from nnlite import optim
from tests.cuda.harness import kernels_taken
from tests.optim import test_optimizers as table


def on_gpu(params):
    return [param.detach().cuda().requires_grad_() for param in params]


@pytest.mark.parametrize("name", table.WITH_KERNELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_every_combination_of_options(name, dtype, tolerance):
    choices = table.OPTIONS[name] | table.EXTRAS.get(name, {})
    for options in filter(table.is_valid, table.combinations(choices)):
        params = on_gpu(table.weights(dtype=dtype))
        with kernels_taken() as taken:
            found = table.train(getattr(optim, name)(params, **options), params)
        assert bool(taken) == (dtype == np.float32)
        expected = table.trained(name, options)
        np.testing.assert_allclose(found, expected, tolerance, tolerance / 10, err_msg=str(options))


@table.each_optimizer
def test_the_state_follows_parameters_that_move(name):
    params = table.weights(dtype=np.float32)
    optimizer = getattr(optim, name)(params, **table.busy(name))
    for steps, device in [(range(2), "cuda"), (range(2, 4), "cpu"), (range(4, 6), "cuda")]:
        for param in params:
            param.data = param.data.to(device)
        found = table.train(optimizer, params, steps)
    np.testing.assert_allclose(found, table.trained(name, table.busy(name)), 2e-5, 2e-6)


@pytest.mark.parametrize("name", sorted(table.SPECIAL))
def test_the_optimizers_outside_the_table(name):
    def run(weight):
        optimizer = getattr(optim, name)([weight], 0.1)

        def closure():
            optimizer.zero_grad()
            (loss := weight[1:].square().sum()).backward()
            return loss

        for _ in range(2):
            optimizer.step(closure)
        return weight.detach().cpu().numpy()

    np.testing.assert_allclose(run(on_gpu(table.weights())[0]), run(table.weights()[0]), 1e-9)
