"""Each program is run twice from one seed, eagerly and captured, and must give the same."""

import itertools
import random
import threading
import types
import warnings

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from nnlite.capturing import CaptureError, CaptureWarning, captured
from nnlite.core.nested import leaves
from nnlite.nn.utils import clip_grad_norm_, clip_grad_value_

pytestmark = pytest.mark.filterwarnings("error::nnlite.capturing.CaptureWarning")
SCALE = 1.0


def follows_eager(program, replays=True, **options):
    """`program(wrap)` yields tensors, which are only read at the end: none may be overwritten."""
    made = []

    def capturing(function):
        made.append(nnlite.capture(function, **options))
        return made[-1]

    runs = []
    for wrap in (lambda function: function), capturing:
        nnlite.manual_seed(0)
        random.seed(0)
        runs.append((leaves(list(program(wrap)), nnlite.Tensor), nnlite.get_rng_state()))
    (expected, state), (actual, captured_state) = runs
    assert state == captured_state and expected
    for a, b in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.detach().float(), b.detach().float(), 2e-4, 2e-5)
    assert all((each.replays > 0) == replays for each in made)
    return made[0]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8)
        self.drop, self.last, self.gain = nn.Dropout(0.3), nn.Linear(8, 3), 1.0

    def forward(self, x):
        return self.last(self.drop(self.norm(self.first(x)).relu_())) * self.gain


def batch(size=6):
    return nnlite.randn(size, 5), nnlite.randint(3, (size,))


CHANGES = {
    "nothing": lambda t: None,
    "eval": lambda t: t.model.eval(),
    "short batch": lambda t: setattr(t, "size", 3),
    "weights": lambda t: t.model.load_state_dict(Net().state_dict()),
    "assigned weights": lambda t: t.model.load_state_dict(Net().state_dict(), assign=True),
    "optimizer's state": lambda t: t.optimizer.load_state_dict(t.first_state),
    "data": lambda t: setattr(t.model.last.bias, "data", nnlite.ones(3)),
    "freezing": lambda t: t.model.first.requires_grad_(False),
    "argument": lambda t: setattr(t, "power", 2.0),
    "closure": lambda t: t.set_limit(0.01),
    "global": lambda t: globals().update(SCALE=3.0),
    "attribute": lambda t: setattr(t.model, "gain", 2.0),
    "layer's option": lambda t: setattr(t.model.drop, "p", 0.6),
    "layer": lambda t: setattr(t.model, "drop", nn.Identity()),
    "item": lambda t: t.config.weights.update(loss=0.5),
    "array": lambda t: t.config.table.fill(2),
    "momentum": lambda t: t.optimizer.param_groups[0].update(amsgrad=True, weight_decay=0.5),
    "hook": lambda t: t.model.last.register_forward_hook(lambda layer, x, y: -y),
    "gradient's hook": lambda t: t.model.last.bias.register_hook(lambda g: -g),
    "seed": lambda t: nnlite.manual_seed(5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_training_step_follows(change, monkeypatch):
    def program(wrap):
        monkeypatch.setitem(globals(), "SCALE", 1.0)
        model, limit = Net(), 1.0
        optimizer = nnlite.optim.Adam(model.parameters(), 0.01)
        config = types.SimpleNamespace(weights={"loss": 1.0}, table=np.ones(2))

        @wrap
        def step(x, y, *, power):
            optimizer.zero_grad()
            logits = model(x)
            factor = SCALE * power * config.weights["loss"] * float(config.table.sum())
            (loss := F.cross_entropy(logits, y) * factor).backward()
            norm = clip_grad_norm_(model.parameters(), limit)
            optimizer.step()
            return {"loss": loss, "more": (logits, norm)}

        def set_limit(value):
            nonlocal limit
            limit = value

        t = types.SimpleNamespace(model=model, optimizer=optimizer, config=config, size=6)
        t.power, t.set_limit, t.first_state = 1.0, set_limit, optimizer.state_dict()
        for i in range(12):
            optimizer.param_groups[0]["lr"] = 0.1 / (i + 1)
            if i == 6:
                CHANGES[change](t)
            yield step(*batch(t.size), power=t.power), [p.grad for p in model.parameters()]
        yield model.state_dict(), optimizer.state_dict()

    assert follows_eager(program, strict=True).replays >= 6


@pytest.mark.parametrize("name", ["SGD", "RMSprop", "Adamax", "Adafactor", "NAdam", "ASGD"])
def test_optimizers_with_gradients_that_accumulate(name):
    def program(wrap):
        model = nn.Linear(5, 3)
        optimizer = getattr(nnlite.optim, name)(model.parameters(), lr=0.01)
        scheduler = nnlite.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

        @wrap
        def step(x, y, updates):
            F.cross_entropy(model(x), y).backward()
            if updates:
                clip_grad_value_(model.parameters(), 0.2)
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)

        for i in range(14):
            step(*batch(), i % 2 == 1)
            scheduler.step()
            yield model.weight.grad.clone(), model.weight.detach().clone()

    follows_eager(program, strict=True)


class Twice(nnlite.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return g * 2


def edited_views(x, w):
    y = (x * w).T.clone()
    y.T.view(-1)[::2] += 1
    total = nnlite.tensor([1.0, 2.0, 3.0, 4.0])
    total += y[:, 0][:4]
    return y.sum(0)[:4] * total


def second_derivative(x, w):
    (slope,) = nnlite.autograd.grad((x * w).tanh().sum(), w, create_graph=True)
    return slope


def autocast(x, w):
    with nnlite.autocast("cpu", nnlite.float16):
        return (x @ w.T + nnlite.randn(4)).float()


FORMULAS = {
    "edited views": edited_views,
    "second derivative": second_derivative,
    "autocast": autocast,
    "pieces": lambda x, w: nnlite.cat((x * w).chunk(3, 1)[::2]).T.reshape(-1).mean(),
    "stack": lambda x, w: nnlite.stack([w[0], x[1], w[2]], 1),
    "draws": lambda x, w: w * nnlite.randn_like(x) + nnlite.rand(6)[nnlite.randperm(6)],
    "fills": lambda x, w: w * nnlite.empty(6).exponential_() + nnlite.normal(x, 1.0),
    "choices": lambda x, w: w[nnlite.multinomial(x.softmax(0).T, 1)],
    "function": lambda x, w: Twice.apply(x * w),
    "doubles": lambda x, w: (x.double() + w).flatten().cumsum(0),
    "attention": lambda x, w: F.scaled_dot_product_attention(w[None], x[None], x[None], None, 0.5),
    "images": lambda x, w: F.max_pool2d(F.conv2d(x[None, None], w[None, None, :2, :2]), 2),
    "norm": lambda x, w: F.layer_norm(x, (6,), w[0], w[1]),
    "a gradient that is passed on": lambda x, w: w + x,
}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_gradients(name, exact):
    formula = FORMULAS[name]

    def program(wrap):
        w = nnlite.randn(4, 6, requires_grad=True)

        @wrap
        def step(x):
            w.grad = None
            y = formula(x, w)
            (y * y).sum().backward()
            with nnlite.no_grad():
                w.sub_(0.001 * w.grad)
            return y, x[0], x

        for _ in range(6):
            yield step(nnlite.randn(4, 6)), w.grad

    follows_eager(program, strict=True, exact=exact)


def test_an_argument_gets_its_gradient_and_may_be_given_twice():
    def program(wrap):
        step = wrap(lambda a, b: (a.requires_grad_() * b).sum().backward())
        for i in range(10):
            a, b = nnlite.randn(3), nnlite.randn(3)
            step(a, b if i % 2 else a)
            assert a.requires_grad
            yield a.grad

    follows_eager(program, strict=True)


def test_an_argument_that_the_function_also_reaches():
    def program(wrap):
        state = nnlite.ones(3)
        step = wrap(lambda x: state.add_(1) * x)
        for x in [state] * 4 + [nnlite.randn(3)] * 4 + [state[:], state]:
            yield step(x)

    follows_eager(program)


def test_a_gradients_loop_recomputes_what_it_would_have_to_read():
    def program(wrap):
        w = nnlite.randn(300, 300, requires_grad=True)

        @wrap
        def step(x):
            h = (w * x).T.contiguous()
            return nnlite.autograd.grad((0.5 * h * (1 + h.tanh())).softmax(1)[0, 0], w)

        return [step(nnlite.randn(300)) for _ in range(4)]

    assert str(follows_eager(program, strict=True)).count("= tanh(") == 2


def test_a_kernel_still_chooses_its_technique_from_the_values():
    def program(wrap):
        w = nnlite.randn(256, 256) / 16
        step = wrap(lambda x: x @ w)
        for i in range(6):
            yield step(nnlite.randn(256, 256) * (nnlite.rand(256, 256) < (0.02 if i < 4 else 1)))

    assert "\n  v2: float32[256, 256] = matmul" in str(follows_eager(program))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda i: F.embedding(i, nnlite.ones(4, 2)), IndexError),
        (lambda i: F.cross_entropy(nnlite.ones(2, 4), i), IndexError),
        (lambda i: nnlite.ones(4)[i], IndexError),
        (lambda i: F.binary_cross_entropy(i / 4, nnlite.ones(2)), ValueError),
    ],
)
def test_a_replay_checks_values(function, error):
    step = nnlite.capture(function, strict=True)
    for _ in range(4):
        expected = step(nnlite.tensor([0, 3]))
    with pytest.raises(error, match=r"expected 0 to|expected -4 to"):
        step(nnlite.tensor([0, 10**9]))
    assert step(nnlite.tensor([0, 3])).equal(expected) and step.replays == 4


def test_a_replayed_update_stops_a_backward_pass_that_needs_the_old_weights():
    w = nnlite.ones(3, requires_grad=True)
    step = nnlite.capture(nnlite.no_grad(lambda: w.add_(1)))
    for _ in range(3):
        loss = (w * w).sum()
        assert step() is w
    with pytest.raises(RuntimeError, match="changed in place by a captured function"):
        loss.backward()


UNRECORDABLE = {
    "item": lambda x: x * x.sum().item(),
    "if": lambda x: x if x.sum() > 0 else -x,
    "numpy": lambda x: x * float(x.numpy()[0]),
    "tensor": lambda x: nnlite.tensor(x) + 1,
    "mask": lambda x: x[x > 0],
    "draw": lambda x: x + nn.init.orthogonal_(nnlite.empty(4, 4)),
    "seed": lambda x: nnlite.manual_seed(1) and x + nnlite.randn(4),
    "edit": lambda x: x.mul_(2),
}


@pytest.mark.parametrize("name", UNRECORDABLE)
def test_what_cannot_be_recorded_runs_eagerly_or_raises_and_names_the_line(name):
    function = UNRECORDABLE[name]
    line = f"test_capture.py:{function.__code__.co_firstlineno}"
    with pytest.warns(CaptureWarning, match=line) as caught:
        follows_eager(lambda wrap: map(wrap(function), nnlite.randn(8, 4)), replays=False)
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.raises(CaptureError, match=line):
        nnlite.capture(function, strict=True)(nnlite.ones(4))


def counting():
    seen = types.SimpleNamespace(calls=0)

    def function(x):
        seen.calls += 1
        return x * (seen.calls // 5)

    return function


def listing():
    seen = []
    return lambda x: seen.append(x) or nnlite.stack(seen)


def iterating():
    numbers = itertools.count()
    return lambda x: x * (next(numbers) // 5)


def aliasing():
    w = nnlite.ones(4, requires_grad=True)
    w.grad = total = nnlite.zeros(4)
    return lambda x: (x * w).sum().backward() or total.clone()


def on_the_tape():
    w = nnlite.ones(4, requires_grad=True)
    return lambda x: nnlite.autograd.grad((x * w).sum(), w, create_graph=True)[0] + w


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (counting, "changes seen.calls"),
        (listing, "changes seen"),
        (iterating, "numbers, an iterator"),
        (aliasing, "a .grad by another name"),
        (on_the_tape, "on the tape"),
        (lambda: lambda x: x * (random.random() < 0.9), "random generator"),
    ],
)
def test_a_function_with_state_in_python_runs_eagerly(make, reason):
    with pytest.warns(CaptureWarning, match=reason):
        step = follows_eager(lambda wrap: map(wrap(make()), nnlite.randn(30, 4)), replays=False)
    assert step.recordings < 8


def test_what_is_not_watched_is_caught_by_a_fresh_recording(tmp_path):
    (path := tmp_path / "factor").write_text("2")
    step, x = nnlite.capture(lambda x: x * int(path.read_text())), nnlite.ones(1)
    assert [step(x).item() for _ in range(4)] == [2] * 4
    path.write_text("3")
    with pytest.warns(CaptureWarning, match="stale"):
        results = [step(x).item() for _ in range(captured.FIRST_CHECK + 2)]
    assert results[-3:] == [3] * 3


def test_recordings_are_bounded():
    step = nnlite.capture(lambda x, k: x * k, limit=2)
    with pytest.warns(CaptureWarning, match="more than 2 ways"):
        assert [step(nnlite.ones(1), k).item() for k in range(200)] == list(range(200))
    assert len(step._cases) == 2 and step.recordings < 12


def test_threads_share_no_buffers():
    step, wrong = nnlite.capture(lambda x: x * 2), []

    def work(k):
        wrong.extend(k for _ in range(200) if step(nnlite.full((50,), k)).sum() != 100 * k)

    threads = [threading.Thread(target=work, args=(float(k),)) for k in range(3)]
    for method in "start", "join":
        for thread in threads:
            getattr(thread, method)()
    assert step.replays and not wrong


def test_methods_and_captured_functions_within_others():
    class Scaler:
        __slots__ = ("factor",)

        @nnlite.capture
        def scale(self, x):
            return x * self.factor

    scaler, x = Scaler(), nnlite.ones(1)
    outer = nnlite.capture(lambda x: scaler.scale(x) * 2, strict=True)
    for scaler.factor in [2] * 4 + [3] * 4:
        assert (scaler.scale(x).item(), outer(x).item()) == (scaler.factor, 2 * scaler.factor)
    assert Scaler.scale.replays == outer.replays == 4


def test_the_trainer_resumes_exactly(tmp_path):
    def run(out, *stops, capture=True):
        for steps in stops:
            nnlite.manual_seed(0)
            model, data = Net(), nnlite.data.TensorDataset(*batch(45))
            optimizer = nnlite.optim.Adam(model.parameters())
            trainer = nnlite.train.Trainer(
                model, nn.CrossEntropyLoss(), optimizer, out=tmp_path / out, capture=capture
            )
            trainer.fit(nnlite.data.DataLoader(data, 6, True), steps=steps, resume=True)
            assert not capture or trainer.captured.replays
        return leaves(model.state_dict())

    with warnings.catch_warnings(action="error"):
        whole, resumed, eager = run("a", 24), run("b", 11, 24), run("c", 24, capture=False)
    assert all(map(nnlite.equal, whole, resumed)) and all(map(nnlite.allclose, whole, eager))
