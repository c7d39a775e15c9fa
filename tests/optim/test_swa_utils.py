import numpy as np
import pytest

import nnlite

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")


def averaged(lib, options):
    rng, swa = np.random.default_rng(0), lib.optim.swa_utils
    model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4)).double()
    average = swa.AveragedModel(model, **options(swa))
    batches = [(lib.tensor(rng.normal(size=(8, 3))), None) for _ in range(5)]
    for x, _ in batches:
        for param in model.parameters():
            param.data.copy_(lib.tensor(rng.normal(size=tuple(param.shape))))
        model(x)
        average.update_parameters(model)
    before = {key: value.numpy().copy() for key, value in average.state_dict().items()}
    swa.update_bn(batches, average.eval())
    assert not average.training and average.module[1].momentum == 0.1
    return before | {"output": average(batches[0][0]).detach().numpy()}


@pytest.mark.parametrize(
    "options",
    [
        lambda swa: {},
        lambda swa: {"use_buffers": True},
        lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.8), "use_buffers": True},
        lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.8)},
        lambda swa: {"avg_fn": lambda mean, value, count: mean + value * count},
    ],
)
def test_averages_match_pytorch(options):
    found, expected = averaged(nnlite, options), averaged(torch, options)
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, 1e-6, err_msg=key)


@pytest.mark.parametrize("options", [{}, {"anneal_strategy": "linear"}, {"anneal_epochs": 0}])
def test_swalr_matches_pytorch(options):
    def rates(lib):
        optimizer = lib.optim.SGD([lib.zeros(1, requires_grad=True)], 1.0)
        scheduler = lib.optim.swa_utils.SWALR(optimizer, 0.05, **options)
        return [scheduler.step() or scheduler.get_last_lr() for _ in range(13)]

    np.testing.assert_allclose(rates(nnlite), rates(torch), 1e-10)
