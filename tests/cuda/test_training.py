"""Whole training steps in a plain loop: the CPU's losses, within a budget."""

import gc

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite.nn.utils import clip_grad_norm_
from tests.cuda import emulator, machine
from tests.cuda.models import MODELS, build, samples
from tests.kernels.harness import kernels_off

each_model = pytest.mark.parametrize("name", MODELS)

#: The most launches, and copies or fills within the device, that a step may take. It may never
#: upload, download or wait.
BUDGETS = {
    "mlp": (20, 0),
    "cnn": (49, 0),
    "residual": (49, 3),
    "lstm": (60, 6),
    "attention": (56, 2),
}


def stepper(name, device):
    model, optimizer = build(name, device)
    x, labels = (nnlite.tensor(array, device=device) for array in samples(name, 16))

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        return loss.detach()

    return step


def losses(name, device, steps=12):
    step = stepper(name, device)
    return nnlite.stack([step() for _ in range(steps)]).tolist()


def assert_within_budget(name, step):
    step()
    with emulator.counting() as used:
        step()
    launches, copies = BUDGETS[name]
    assert used.keys() <= {"launches", "copies"}, f"the step touches the host: {used}"
    assert used["launches"] <= launches and used["copies"] <= copies, used


@each_model
def test_the_losses_are_those_of_the_cpu_and_repeat_exactly(name):
    with kernels_off():
        expected = losses(name, "cpu")
    found = losses(name, "cuda")
    assert expected[-1] < 0.95 * expected[0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    assert losses(name, "cuda", 3) == found[:3]


@pytest.mark.parametrize("name", ["cnn", "lstm"])
def test_plain_cupy_gives_them_too(name):
    with kernels_off():
        np.testing.assert_allclose(losses(name, "cuda", 3), losses(name, "cpu", 3), 0, 1e-4)


@machine.emulated_only
@each_model
def test_a_step_keeps_to_its_budget(name):
    assert_within_budget(name, stepper(name, "cuda"))


@machine.emulated_only
@pytest.mark.parametrize(
    ("waste", "text"),
    [
        (lambda loss: loss.item(), "waits"),
        (lambda loss: nnlite.ones(2).cuda(), "uploads"),
        (lambda loss: loss.exp(), "launches"),
        (lambda loss: loss.xp.zeros(1), "copies"),
    ],
)
def test_the_budget_notices_a_planted_waste(waste, text):
    step = stepper("mlp", "cuda")
    with pytest.raises(AssertionError, match=text):
        assert_within_budget("mlp", lambda: waste(step()))


@pytest.mark.parametrize("name", ["cnn", "lstm"])
def test_memory_stays_flat_without_the_cycle_collector(name):
    step, used = stepper(name, "cuda"), []
    gc.collect()
    gc.disable()
    try:
        for _ in range(4):
            step()
            used.append(nnlite.cuda.memory_allocated())
    finally:
        gc.enable()
    assert used[1:] == [used[0]] * 3
