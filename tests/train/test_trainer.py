import copy
import functools
import gc
import math
import pickle
import tracemalloc

import numpy as np
import pytest

import nnlite
from nnlite import nn, optim, train
from nnlite.data import DataLoader, TensorDataset
from nnlite.nn import functional as F
from nnlite.optim import lr_scheduler
from nnlite.train import Every
from tests.train.runs import On, build, contents, plain, samples, table, weights

Trainer = functools.partial(train.Trainer, verbose=False)


def sgd(model, lr=0.1):
    return optim.SGD(model.parameters(), lr)


def assert_same_weights(got, expected):
    for a, b in zip(got.parameters(), expected.parameters(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-13)


def test_fit_is_the_loop_that_one_would_write():
    trainer, data, validation = build(clip_value=0.3, clip_tensor_norm=0.35, clip_norm=0.4)
    trainer.fit(data, validation, epochs=2)
    by_hand, data, _ = build()
    data.load_state_dict(data.state_dict())  # As in `fit`, no pass draws a seed.
    for _ in range(2):
        for x, y in data:
            by_hand.optimizer.zero_grad()
            (F.cross_entropy(by_hand.model(x), y, reduction="none").sum() / len(y)).backward()
            nn.utils.clip_grad_value_(by_hand.model.parameters(), 0.3)
            nn.utils.clip_grad_norm_per_tensor_(by_hand.model.parameters(), 0.35)
            nn.utils.clip_grad_norm_(by_hand.model.parameters(), 0.4)
            by_hand.optimizer.step()
            by_hand.scheduler.step()
    assert weights(trainer) == weights(by_hand)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3).double()

    def forward(self, x):
        return self.linear(x).movedim(-1, 1)


def flattened(output, target):
    return F.cross_entropy(output.movedim(1, -1).flatten(0, 1), target.flatten(), reduction="none")


CLASS_WEIGHTS = np.array([0.2, 1.0, 3.0])
MEAN, WEIGHTED = F.cross_entropy, functools.partial(F.cross_entropy, weight=CLASS_WEIGHTS)


@pytest.mark.parametrize(
    ("loss", "reference", "padding"),
    [
        (nn.CrossEntropyLoss(), MEAN, -100),
        (lambda output, target: F.cross_entropy(output, target), MEAN, -100),
        (nn.CrossEntropyLoss(reduction="none"), MEAN, -100),
        (flattened, MEAN, -100),
        (nn.CrossEntropyLoss(ignore_index=7), functools.partial(MEAN, ignore_index=7), 7),
        (WEIGHTED, WEIGHTED, -100),
        (nn.CrossEntropyLoss(CLASS_WEIGHTS, reduction="none"), WEIGHTED, -100),
        (nn.CrossEntropyLoss(reduction="sum"), functools.partial(MEAN, reduction="sum"), -100),
    ],
)
def test_uneven_padded_batches_count_as_one_large_batch(loss, reference, padding):
    x, y = nnlite.randn(12, 5, 4, dtype=nnlite.float64), nnlite.randint(3, (12, 5))
    y[nnlite.arange(5) >= nnlite.tensor([5, 1, 2, 4, 0, 0, 3, 5, 1, 0, 2, 4])[:, None]] = padding
    sizes = [3, 1, 2, 4, 2]  # The third batch is all padding, and the last group is short.
    batches = list(zip(x.split(sizes), y.split(sizes), strict=True))
    model = Tagger()
    twin = copy.deepcopy(model)
    metrics = {
        "accuracy": train.Accuracy(),
        "by_hand": lambda output, y: (output.argmax(1) == y)[y != padding].double().mean(),
    }
    trainer = Trainer(model, loss, sgd(model), metrics, accumulate=3)

    expected = reference(model(x), y).item()
    if getattr(loss, "reduction", None) == "sum":
        expected /= (y != padding).sum().item()
    accuracy = (model(x).argmax(1) == y).sum().item() / (y != padding).sum().item()
    assert trainer.evaluate(batches) == pytest.approx(
        {"loss": expected, "accuracy": accuracy, "by_hand": accuracy}
    )

    trainer.fit(batches, epochs=1)
    for rows in (slice(0, 6), slice(6, 12)):
        twin.zero_grad()
        reference(twin(x[rows]), y[rows]).backward()
        sgd(twin).step()
    assert_same_weights(model, twin)
    assert (trainer.progress.step, trainer.progress.samples) == (2, 12)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_values_are_padding_only_on_request(dtype):
    output, target = np.zeros((2, 2)), np.array([[1, -100], [3, 2]], dtype)
    batches = [(output[:1], target[:1]), (output[1:], target[1:])]
    for padding, expected in [(None, 10014 / 4), (-100, 14 / 3)]:
        loss = nn.MSELoss(reduction="none")
        trainer = Trainer(nn.Identity(), loss, metrics=[train.MSE()], padding=padding)
        assert trainer.evaluate(batches) == pytest.approx({"loss": expected, "mse": expected})


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, extra):
        y = self.linear(x + extra["shift"][0])
        return {"kind": y[:, :2], "size": y[:, 2]}


def test_several_inputs_and_outputs_of_any_nesting():
    def loss(output, target):
        kind, size = ((output[key], target[key]) for key in ("kind", "size"))
        return F.cross_entropy(*kind) + F.mse_loss(*size)

    def gap(output, target):
        return (output["size"] - target["size"]).abs().mean()

    x, y = samples()[:]
    rows = [(a, {"shift": [a], "name": "text"}, {"kind": b, "size": a[0]}) for a, b in samples()]
    data, model = DataLoader(rows, 4, shuffle=True), TwoHeads()
    metrics = [train.Accuracy(select="kind"), train.MSE(select="size"), gap]
    trainer = Trainer(model, loss, sgd(model), metrics)
    before, figures = trainer.evaluate(data), trainer.fit(data, data, epochs=20)
    assert figures["val_loss"] < before["loss"] / 3
    output, target = model(x, {"shift": [x]}), {"kind": y, "size": x[:, 0]}
    assert figures["val_loss"] == pytest.approx(loss(output, target).item(), rel=1e-5)
    assert figures["val_gap"] == pytest.approx(gap(output, target).item(), rel=1e-5)
    assert figures["val_accuracy"] == train.Accuracy()(output["kind"], y)
    np.testing.assert_allclose(trainer.predict(data)["size"], output["size"], atol=1e-5)


def test_a_custom_forward_with_its_own_weight():
    def forward(model, batch):
        output = model(batch["x"])
        return train.Result(output[: batch["real"]].square().mean(), output, weight=batch["real"])

    x, model = nnlite.randn(6, 4, dtype=nnlite.float64), nn.Linear(4, 1).double()
    twin, batches = copy.deepcopy(model), [{"x": x[:3], "real": 3}, {"x": x[3:], "real": 1}]
    trainer = Trainer(model, optimizer=sgd(model), forward=forward, accumulate=2)
    trainer.fit(batches, steps=1)
    Trainer(twin, optimizer=sgd(twin), forward=lambda m, x: m(x).square().mean()).step(x[:4])
    assert_same_weights(model, twin)
    np.testing.assert_allclose(trainer.predict(batches), model(x))


def test_one_step_takes_arrays_and_returns_that_batchs_figures():
    model, x, y = nn.Linear(4, 2), np.ones((3, 4)), np.zeros((3, 2))
    trainer, expected = (
        Trainer(model, F.mse_loss, sgd(model), [train.MSE()]),
        model(x).square().mean(),
    )
    with nnlite.no_grad():
        figures = trainer.step((x, y))
    assert dict(figures) == pytest.approx({"loss": expected.item(), "mse": expected.item()})
    assert trainer.step((x, y))["loss"] < figures["loss"]
    assert trainer.progress.step == 2


def test_predict_takes_a_tensor_or_batches_with_or_without_targets():
    model, (x, y) = nn.Sequential(nn.Linear(4, 2), nn.Dropout(0.5)), samples()[:]
    trainer, expected = Trainer(model), model[0](x)
    for data in (x, x.numpy(), x.split(3), DataLoader(TensorDataset(x), 3), [(x, y)]):
        output = trainer.predict(data)
        assert not output.requires_grad
        np.testing.assert_allclose(output, expected, atol=1e-6)
    inputs_alone = [(x, {"shift": [x]})]
    assert Trainer(TwoHeads()).predict(inputs_alone, targets=False)["kind"].shape == (10, 2)
    ragged = [nnlite.ones(1, 2, 4), nnlite.ones(1, 3, 4)]
    assert [part.shape for part in trainer.predict(ragged, join=False)] == [(1, 2, 2), (1, 3, 2)]
    with pytest.raises(ValueError, match="join=False"):
        trainer.predict(ragged)


def test_a_part_in_evaluation_mode_stays_so():
    seen = []
    hook = On(step=lambda t: seen.append((t.model.training, t.model.layers.training)))
    trainer, data, validation = build(callbacks=[hook])
    trainer.model.layers.eval()
    trainer.fit(data, validation, epochs=2)
    trainer.model.eval()
    trainer.fit(data, epochs=3)
    assert seen == [(True, False)] * 8 + [(True, True)] * 4


def test_limits_are_totals_and_the_first_one_ends_the_run():
    trainer, data, validation = build()
    figures = trainer.fit(data, validation, epochs=5, steps=6)
    assert (figures["epoch"], figures["step"], figures["samples"]) == (2, 6, 16)
    assert {"loss", "accuracy", "val_loss", "val_accuracy"} <= figures.keys()
    assert trainer.fit(data, epochs=1)["step"] == 6
    assert trainer.fit(data, steps=12) | {"seconds": 0} == trainer.progress.epochs[2] | {
        "seconds": 0,
        "lr": trainer.scheduler.get_last_lr()[0],
    }
    assert trainer.stop_reason is None


def test_time_limits_and_periods_follow_the_clock(tmp_path, monkeypatch):
    now, saves = [0.0], []
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    hook = On(
        gradients=lambda _: now.insert(0, now[0] + 3), save=lambda t: saves.append(t.progress.step)
    )
    for seconds in (29, 36):
        trainer, data, _ = build(tmp_path, callbacks=[hook], save_every=Every(seconds=20))
        trainer.fit(data, seconds=seconds, resume=True)
    assert trainer.progress.step == 12
    assert {4, 10, 12} <= set(saves) <= {4, 8, 10, 11, 12}  # Each epoch may bring a new best.
    assert [float(row["seconds_per_sample"]) for row in table(tmp_path / "steps.csv")][2:4] == [
        1,
        3,
    ]


@pytest.mark.parametrize(
    ("unit", "counts"),
    [("epoch", [0, 0, 0, 0, 1]), ("step", range(5)), ("sample", [0, 3, 6, 9, 10])],
)
def test_a_scheduler_counts_its_unit(tmp_path, unit, counts):
    trainer, data, _ = build(
        tmp_path, scheduler=lambda o: lr_scheduler.LambdaLR(o, lambda t: 0.5**t), schedule_by=unit
    )
    trainer.fit(data, steps=5)
    assert [float(row["lr"]) for row in table(tmp_path / "steps.csv")] == [
        0.3 * 0.5**t for t in counts
    ]


def test_one_cycle_counts_steps_by_default():
    trainer, data, _ = build(scheduler=lambda o: lr_scheduler.OneCycleLR(o, 1, 8), schedule_by=None)
    trainer.fit(data, epochs=2)
    assert trainer.scheduler.last_epoch == 8


def scripted(values):
    """A metric that gives these values in turn, on a validation batch of two samples."""
    values = iter(values)
    return {"score": lambda output, target: next(values) if len(target) == 2 else 0}


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_best_early_stopping_and_plateau_follow_the_monitor(tmp_path, mode, sign):
    seen = []
    callbacks = [
        train.EarlyStopping(3, min_delta=0.5),
        train.RestoreBest(),
        On(check=lambda trainer: seen.append(weights(trainer))),
    ]
    trainer, data, _ = build(
        tmp_path,
        callbacks=callbacks,
        metrics=scripted(sign * np.array([5, 6, 4, 3.8, math.nan, 3.9, 77])),
        monitor="val_score",
        mode=mode,
        scheduler=lambda o: lr_scheduler.ReduceLROnPlateau(o, mode, patience=1),
        schedule_by=None,
    )
    figures = trainer.fit(data, [samples(2)[:]], epochs=50)
    assert (trainer.progress.epoch, trainer.monitor.best_step) == (6, 16)
    assert figures["lr"] == pytest.approx(0.03)
    assert figures["val_score"] == sign * 77  # The restored weights were evaluated afresh.
    saved = contents(tmp_path)
    assert weights(trainer) == saved["best.safetensors"]["model"] == seen[3]
    assert saved["last.safetensors"]["model"] == seen[5] != seen[3]


def test_a_metric_knows_its_better_direction_and_a_new_figure_starts_afresh():
    assert build(monitor="val_accuracy")[0].monitor.mode == "max"
    trainer, data, validation = build()
    trainer.fit(data, epochs=3)
    assert trainer.monitor.best == min(row["loss"] for row in trainer.progress.epochs)
    figures = trainer.fit(data, validation, epochs=4)
    assert (trainer.monitor.name, trainer.monitor.best) == ("val_loss", figures["val_loss"])


def test_each_samples_loss_is_kept_by_its_index():
    x, y = nnlite.randn(10, 5, 4, dtype=nnlite.float64), nnlite.randint(3, (10, 5))
    y[::2, 3:] = -100
    model, losses = Tagger(), train.SampleLosses(10)
    loss = nn.CrossEntropyLoss(reduction="none")
    trainer = Trainer(model, loss, sgd(model, 0), callbacks=[losses], accumulate=2)
    trainer.fit(DataLoader(TensorDataset(x, y), 3, shuffle=True, drop_last=True), epochs=1)
    expected = np.array([F.cross_entropy(model(x[[i]]), y[[i]]).item() for i in range(10)])
    (dropped,) = np.flatnonzero(np.isnan(losses.values))
    expected[dropped] = np.nan
    np.testing.assert_allclose(losses.values, expected)
    assert losses.hardest(99).tolist() == np.argsort(-expected)[:9].tolist()
    assert losses.hardest(2).tolist() == losses.hardest(99)[:2].tolist()


@pytest.mark.parametrize("what", ["loss", "gradient", "updated weight"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_value_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(tmp_path, what, bad):
    def forward(model, batch):
        loss, failing = F.cross_entropy(model(batch[0]), batch[1]), trainer.progress.step == 5
        if failing and what == "gradient":
            loss.register_hook(lambda grad: grad * bad)
        if failing and what == "updated weight":
            trainer.optimizer.param_groups[0]["lr"] = bad
        return loss + bad if failing and what == "loss" else loss

    options = {"forward": forward, "metrics": (), "clip_value": 1, "save_every": Every(steps=1)}
    trainer, data, _ = build(tmp_path, **options)
    trainer.fit(data, steps=5)
    good, before = (
        (tmp_path / "last.safetensors").read_bytes(),
        plain([*trainer.model.parameters()]),
    )
    with pytest.raises(train.NonFiniteError, match=f"step 6: the {what} is not finite") as caught:
        trainer.fit(data, epochs=3)
    assert pickle.loads(pickle.dumps(caught.value)).step == 6
    assert (tmp_path / "last.safetensors").read_bytes() == good
    assert what == "updated weight" or plain([*trainer.model.parameters()]) == before


def test_hooks_come_in_their_listed_order(tmp_path):
    names = [name[3:] for name in vars(train.Callback) if name.startswith("on_")]
    calls = []
    hook = On(**{name: lambda *_, name=name: calls.append(name) for name in names})
    trainer, _, validation = build(tmp_path, callbacks=[hook])
    trainer.fit([samples()[:]], validation, epochs=1)
    assert list(dict.fromkeys(calls)) == names


def test_memory_is_flat_without_the_cycle_collector(tmp_path, monkeypatch):
    # Otherwise the clock decides how many rows are waiting to be written at each reading.
    monkeypatch.setattr("nnlite.train.logs._SECONDS_BETWEEN_CPU_READS", 0)
    model = nn.Linear(4, 2)
    trainer = Trainer(model, F.cross_entropy, sgd(model), [train.Accuracy()], out=tmp_path)
    used, in_cycles = [], []

    def batches():
        for step in range(3001):  # Long enough to dwarf the 10 KB or so that caches take up.
            if step in (500, 3000):
                in_cycles.append(gc.collect())  # It also empties Python's lists of spare tuples.
                used.append(tracemalloc.get_traced_memory()[0])
            yield batch

    batch = samples()[:]
    trainer.step(batch)
    gc.disable()
    tracemalloc.start()
    try:
        trainer.fit(batches(), epochs=1)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert in_cycles[1] == 0
    assert used[1] - used[0] < 2500 * 24  # Less than one float a step.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accumulate": 0}, "accumulate=0"),
        ({"clip_norm": 0}, "clip_norm=0"),
        ({"schedule_by": "batch"}, "schedule_by='batch'"),
        ({"save_every": 100}, r"Every\(steps=500\)"),
        ({"monitor": "val_acuracy"}, "val_accuracy"),
        ({"mode": "best"}, "'min' or 'max'"),
        ({"padding": math.nan}, "padding=nan"),
        ({"metrics": [train.Accuracy]}, r"Accuracy\(\)"),
        ({"metrics": [train.MSE(), train.MSE()]}, "'mse' is taken"),
        ({"metrics": {"step": train.MSE()}}, "'step' is taken"),
        ({"metrics": {"a\nb": train.MSE()}}, "one line of text"),
        ({"callbacks": [print]}, "expected a Callback"),
        ({"scheduler": lambda _: lr_scheduler.StepLR(sgd(Tagger()), 1)}, "another optimizer"),
        ({"scheduler": lr_scheduler.ReduceLROnPlateau}, "follows the monitor"),
        (
            {"scheduler": lr_scheduler.ReduceLROnPlateau, "schedule_by": None, "monitor": "auc"},
            "expected 'max'",
        ),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(**options)


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({}, lambda t, data: t.fit(data), "none of epochs, steps and seconds"),
        ({}, lambda t, data: t.fit(data, epochs=1.5), "epochs=1.5"),
        ({}, lambda t, data: t.fit(data, epochs=1, validate_every=Every(steps=0)), "steps=0"),
        ({}, lambda t, data: t.fit(data.dataset, epochs=1), "got TensorDataset"),
        ({}, lambda t, data: t.fit(samples()[:], epochs=1), "expected \\(input, ..., target\\)"),
        ({}, lambda t, data: t.fit([], steps=1), "no batches in epoch 1"),
        ({}, lambda t, data: t.fit(iter(data), epochs=2), "no batches in epoch 2"),
        ({}, lambda t, data: t.fit(data, [], epochs=1), "evaluate: got no batches"),
        ({}, lambda t, data: t.fit(data, epochs=1, resume=True), "no out folder"),
        ({}, lambda t, data: Trainer(t.model).fit(data, epochs=1), "no optimizer"),
        ({}, lambda t, data: Trainer(t.model).evaluate(data), "neither a loss nor a forward"),
        ({}, lambda t, data: Trainer(t.model, nn.MSELoss), r"MSELoss\(\)"),
        ({}, lambda t, data: t.step(["a", "b"]), "count_samples"),
        ({"monitor": "val_loss"}, lambda t, data: t.fit(data, epochs=1), "no validation data"),
        ({"forward": lambda *_: 1.0}, lambda t, data: t.evaluate(data), "float as the loss"),
        ({"forward": lambda m, b: m(b[0]).sum()}, lambda t, data: t.evaluate(data), "Result"),
        (
            {"callbacks": [train.SampleLosses(10)]},
            lambda t, data: t.fit(list(data), epochs=1),
            "no indices",
        ),
        (
            {
                "callbacks": [train.SampleLosses(10)],
                "forward": lambda m, b: m(b[0]).sum(),
                "metrics": (),
            },
            lambda t, data: t.fit(data, epochs=1),
            "reduction='none'",
        ),
    ],
)
def test_misuse_is_explained(options, call, message):
    trainer, data, _ = build(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        call(trainer, data)


def test_an_optimizer_of_another_model_is_refused():
    stale = optim.SGD(nn.Linear(1, 1).parameters())
    trainer = train.Trainer(nn.Linear(1, 1), nn.MSELoss(), stale)
    with pytest.raises(ValueError, match="none of the optimizer's parameters got a gradient"):
        trainer.step([nnlite.ones(2, 1), nnlite.ones(2, 1)])


def test_one_metric_needs_no_list():
    assert list(train.Trainer(nn.Identity(), metrics=train.Accuracy()).metrics) == ["accuracy"]
