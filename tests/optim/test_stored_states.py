"""States that the first release saved still load, and go on as they did there.

first_release.safetensors holds what `record()` returned in commit de94f87.
"""

from pathlib import Path

import numpy as np
import pytest

import nnlite
from nnlite import optim

CASES = [
    ("SGD", {"momentum": 0.9, "dampening": 0.5}, "MultiStepLR", {"milestones": [2, 5, 5]}),
    ("SGD", {}, "ReduceLROnPlateau", {"patience": 1, "min_lr": 0.002}),
    ("Adam", {"amsgrad": True}, "OneCycleLR", {"max_lr": 1, "total_steps": 9, "three_phase": True}),
    ("AdamW", {}, "LambdaLR", {"lr_lambda": lambda t: 1 / (1 + t)}),
    ("Adagrad", {"lr_decay": 0.1}, "CosineAnnealingLR", {"T_max": 5}),
    ("Adadelta", {}, "StepLR", {"step_size": 3}),
    ("RMSprop", {"momentum": 0.5}, "ListLR", {"rates": [0.3, 0.2, 0.1], "span": 2}),
]


def run(case, saved=None):
    """Three steps from the start or from what was saved, and all there is to save after them."""
    name, options, schedule, settings = case
    weight = nnlite.tensor(saved["weight"] if saved else np.arange(1.0, 4), requires_grad=True)
    optimizer = getattr(optim, name)([weight], lr=0.1, **options)
    scheduler = getattr(optim.lr_scheduler, schedule)(optimizer, **settings)
    if saved:
        optimizer.load_state_dict(saved["optimizer"])
        scheduler.load_state_dict(saved["scheduler"])
    for _ in range(3):
        weight.grad = weight.detach().sin()
        optimizer.step()
        scheduler.step(*[1.0] * (schedule == "ReduceLROnPlateau"))
    states = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    return {"weight": weight.detach(), **states}


def record():
    return [(halfway := run(case), run(case, halfway)) for case in CASES]


@pytest.mark.parametrize("i", range(len(CASES)), ids=[case[2] for case in CASES])
def test_a_run_goes_on(i):
    halfway, end = nnlite.load(Path(__file__).with_name("first_release.safetensors"))[i]
    found = run(CASES[i], halfway)
    np.testing.assert_allclose(found["weight"], end["weight"], 1e-13)
    assert found["scheduler"]["_last_lr"] == pytest.approx(end["scheduler"]["_last_lr"], 1e-13)
