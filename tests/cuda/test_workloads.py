"""What one step of each benchmark workload asks of the GPU, counted at full size."""

import importlib
from unittest import mock

import pytest

import nnlite
from nnlite_kernels import settings
from tests.cuda import emulator, machine

pytestmark = machine.emulated_only

#: The most launches, transposes among them, copies and fills, and uploads. Nothing may wait.
BUDGETS = {
    "dqn": (22, 0, 0, 0),
    "small": (17, 0, 0, 0),
    "mlp": (26, 0, 0, 0),
    "higgs": (31, 0, 0, 0),
    "cnn": (48, 3, 0, 0),
    "vgg7": (89, 12, 0, 0),
    "lstm": (97, 0, 4, 0),
    "resnet18": (379, 35, 0, 0),
    "gpt": (257, 0, 4, 0),
    "gpt_by_hand": (329, 0, 4, 0),
    "llama": (474, 0, 2, 0),
    "unet": (231, 25, 4, 8),
    "mobile": (282, 3, 0, 0),
    "vae": (69, 0, 0, 1),
    "pinn": (238, 0, 0, 0),
    "cell_loop": (2006, 0, 0, 0),
    "gnn": (73, 0, 8, 0),
    "big_batch": (27, 0, 0, 0),
}


@pytest.fixture
def workloads(monkeypatch):
    nnlite.cuda.is_available()
    monkeypatch.syspath_prepend(machine.ROOT / "bench")
    return importlib.import_module("workloads")


def count(workloads, name):
    workload = workloads.EVERY_WORKLOAD[name]
    with mock.patch.object(emulator.state, "computing", False):
        model, loss = workload.build(nnlite.nn).cuda(), workload.loss(nnlite.nn)
        x, y = (nnlite.from_numpy(x).cuda() for x in workloads.make_batches(workload)[0])
        optimizer = workload.make_optimizer(nnlite.optim, model.parameters())
        for _ in range(2):
            emulator.state.launched.clear()
            with emulator.counting() as used:
                optimizer.zero_grad()
                loss(model(x), y).backward()
                optimizer.step()
    assert not used["waits"] and not used["downloads"]
    return used["launches"], emulator.state.launched["transpose"], used["copies"], used["uploads"]


def test_every_training_workload_has_a_budget(workloads):
    assert BUDGETS.keys() == {k for k, x in workloads.EVERY_WORKLOAD.items() if x.optimizer}


@pytest.mark.parametrize("name", BUDGETS)
def test_a_step_keeps_to_its_budget(workloads, name):
    used = count(workloads, name)
    assert all(a <= b for a, b in zip(used, BUDGETS[name], strict=True)), used


def test_the_implicit_convolution_transposes_only_the_input(workloads, monkeypatch):
    monkeypatch.setattr(settings, "implicit_convolution", True)
    assert count(workloads, "resnet18")[1:] == (1, 0, 0)
