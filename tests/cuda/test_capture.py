"""A captured step on a GPU: eager's losses, and no upload, download or wait."""

import pytest

import nnlite
import nnlite.nn.functional as F
from tests.cuda import emulator
from tests.cuda.test_training import each_model, losses, stepper


@each_model
def test_a_replay_follows_eager(name):
    expected = losses(name, "cuda", 5)
    step = nnlite.capture(stepper(name, "cuda"), strict=True)
    found = [step() for _ in range(4)]
    with emulator.counting() as used:
        found.append(step())
    assert step.replays == 2 and used["launches"] and used.keys() <= {"launches", "copies"}
    assert nnlite.stack(found).tolist() == pytest.approx(expected, rel=1e-5)


def test_a_replay_checks_indices():
    table = nnlite.ones(4, 2, device="cuda")
    step = nnlite.capture(lambda i: F.embedding(i, table), strict=True)
    for index in 0, 1, 2, 9:
        rows = step(nnlite.tensor([index], device="cuda"))
    with pytest.raises(IndexError, match="index 9"):
        rows.tolist()
    assert step.replays == 2
