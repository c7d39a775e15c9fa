"""A tiny run that uses every kind of state, for the tests of this folder."""

import csv
import random

import numpy as np

import nnlite
from nnlite import nn, optim, train
from nnlite.data import DataLoader, TensorDataset

TIMES = ("seconds", "seconds_per_sample")


class Net(nn.Module):
    """It draws from all three global generators, also when it evaluates, and has a buffer."""

    def __init__(self, hidden=5):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, hidden), nn.Dropout(0.3), nn.Linear(hidden, 2))
        self.register_buffer("centre", nnlite.zeros(4))

    def forward(self, x):
        noise = 0.01 * (random.gauss(0, 1) + np.random.normal() + nnlite.randn(()).item())
        if self.training:
            self.centre.lerp_(x.mean(0), 0.1)
        return self.layers(x - self.centre + noise)


def seed_all(seed):
    nnlite.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def samples(count=10, shift=0):
    x = np.sin(np.arange(shift, shift + 4 * count, dtype=np.float32) ** 2).reshape(count, 4)
    return TensorDataset(x, (x[:, 0] > x[:, 1]).astype(np.int64))


def build(out=None, seed=0, hidden=5, callbacks=(), **options):
    """A trainer with its training and validation data. An epoch has 4 batches."""
    seed_all(seed)
    model = Net(hidden)
    optimizer = optim.Adam(model.parameters(), lr=0.3)
    options = {
        "metrics": [train.Accuracy(), train.ROCAUC()],
        "scheduler": optim.lr_scheduler.StepLR(optimizer, 3, 0.9),
        "schedule_by": "step",
        "verbose": False,
        **{name: x(optimizer) if name == "scheduler" else x for name, x in options.items()},
    }
    loss = nn.CrossEntropyLoss(reduction="none")
    trainer = train.Trainer(model, loss, optimizer, out=out, callbacks=callbacks, **options)
    return trainer, DataLoader(samples(), 3, shuffle=True), DataLoader(samples(5, 40), 2)


def plain(value):
    """Nested state as lists and dicts that compare exactly, without the times."""
    if isinstance(value, dict):
        return {key: plain(x) for key, x in value.items() if key not in TIMES}
    if isinstance(value, list | tuple):
        return [plain(x) for x in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return "nan" if value != value else value


def weights(trainer):
    return plain(trainer.model.state_dict())


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    """Everything in a run's folder that does not depend on the clock."""
    logs = {path.name: table(path) for path in folder.glob("*.csv")}
    saved = {path.name: train.read_checkpoint(path) for path in folder.glob("*.safetensors")}
    return plain(logs | saved)


class On(train.Callback):
    """On(step=function) calls the function from `on_step`."""

    def __init__(self, **hooks):
        for name, function in hooks.items():
            setattr(self, f"on_{name}", function)
