"""Twenty steps of the MNIST CNN, from the same weights and batches, end where PyTorch's do."""

import numpy as np
import pytest

import nnlite

torch = pytest.importorskip("torch")

OPTIONS = {
    "SGD": {"lr": 0.01, "momentum": 0.9},
    "Adam": {"lr": 1e-4},
    "AdamW": {"lr": 1e-4},
    "Adagrad": {"lr": 1e-3},
    "Adadelta": {},
    "RMSprop": {"lr": 1e-4},
}


def cnn(nn):
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Dropout(0), nn.Linear(1024, 10)),
    ).double()


def trained(library, name, start):
    model, rng = cnn(library.nn), np.random.default_rng(0)
    model.load_state_dict({key: library.tensor(value) for key, value in start.items()})
    optimizer = getattr(library.optim, name)(model.parameters(), **OPTIONS[name])
    for _ in range(20):
        images, labels = rng.random((2, 1, 28, 28)), rng.integers(10, size=2)
        optimizer.zero_grad()
        scores = model(library.tensor(images))
        library.nn.functional.cross_entropy(scores, library.tensor(labels)).backward()
        optimizer.step()
    return {key: value.numpy() for key, value in model.state_dict().items()}


@pytest.mark.parametrize("name", OPTIONS)
def test_twenty_steps_match_pytorch(name):
    start = {key: value.numpy() for key, value in cnn(nnlite.nn).state_dict().items()}
    assert sum(value.size for value in start.values()) == 3_274_634
    own, theirs = trained(nnlite, name, start), trained(torch, name, start)
    for key, value in theirs.items():
        # The distance travelled is far smaller than the norm of the weights, so this is stricter.
        travelled = np.linalg.norm(value - start[key])
        assert np.linalg.norm(own[key] - value) < 1e-9 * min(travelled, np.linalg.norm(value)), key
