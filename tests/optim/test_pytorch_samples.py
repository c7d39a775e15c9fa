"""Every optimizer in PyTorch's `optim_db`, on each of its CPU samples."""

import numpy as np
import pytest

import nnlite

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.testing._internal.common_optimizers import optim_db  # noqa: E402


def own(option):
    return nnlite.tensor(option.numpy()) if torch.is_tensor(option) else option


def travelled(library, name, options, dtype):
    """How far ten steps move the weights on a bumpy bowl of a loss, which ignores one row."""
    rng = np.random.default_rng(0)
    shapes = [(5, 3), (3, 6)] + [(4,), (2, 3, 2)] * (name != "Muon")
    starts = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    params = [library.tensor(start, requires_grad=True) for start in starts]
    optimizer = getattr(library.optim, name)(params, **options)

    def closure():
        optimizer.zero_grad()
        used = params[0][1:] if step % 2 else params[0][:-1]
        loss = (used @ params[1]).tanh().sum() / 10
        loss = loss + sum((p * p + p.sin()).sum() for p in (used, *params[1:]))
        loss.backward()
        if name == "SparseAdam" and library is torch:
            for param in params:
                param.grad = param.grad.to_sparse(1)
        return loss.detach()

    for step in range(2 if name == "LBFGS" else 10):  # noqa: B007
        optimizer.step(closure)
    pairs = zip(params, starts, strict=True)
    return np.concatenate([param.detach().numpy() - start for param, start in pairs], axis=None)


@pytest.mark.parametrize("entry", optim_db, ids=lambda entry: entry.optim_cls.__name__)
def test_every_sample_agrees(entry):
    name = entry.optim_cls.__name__
    # PyTorch orthogonalises Muon's step in bfloat16, and keeps scalar state and rates in float32.
    tolerance = 3e-2 if name == "Muon" else 1e-6
    for sample in entry.optim_inputs_func(device="cpu", dtype=torch.float64):
        expected = travelled(torch, name, sample.kwargs, np.float64)
        found = travelled(nnlite, name, {k: own(x) for k, x in sample.kwargs.items()}, np.float64)
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected), sample.desc


def rosenbrock(library, start, steps=1, **options):
    """Every point at which L-BFGS asks for the loss."""
    x, asked = library.tensor(start, requires_grad=True), []
    optimizer = library.optim.LBFGS([x], **options)

    def closure():
        asked.append(x.tolist())
        optimizer.zero_grad()
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss.item()

    for _ in range(steps):
        optimizer.step(closure)
        if library is nnlite:
            state, optimizer = optimizer.state_dict(), library.optim.LBFGS([x])
            optimizer.load_state_dict(state)
    return np.array([*asked, x.tolist()])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 1e-3, "max_iter": 4},
        {"lr": 30, "history_size": 2},
        {"max_iter": 6, "max_eval": 3},
        {},
    ],
)
def test_lbfgs_searches_its_lines_as_pytorch_does_and_resumes(options, seed):
    start = np.random.default_rng(seed).normal(size=4)
    options = {"max_iter": 8, "line_search_fn": "strong_wolfe", **options}
    found, expected = (rosenbrock(library, start, 2, **options) for library in (nnlite, torch))
    np.testing.assert_allclose(found, expected, 1e-6, 1e-8)


def test_lbfgs_finds_the_minimum_in_float32():
    found = rosenbrock(nnlite, np.float32([-1.2, 1]), 5, line_search_fn="strong_wolfe")
    np.testing.assert_allclose(found[-1], 1, 1e-4)


def test_a_line_search_backs_away_from_where_the_loss_is_not_a_number():
    x = nnlite.tensor([3.0], requires_grad=True)
    optimizer = nnlite.optim.LBFGS([x], lr=50, max_iter=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-3)
