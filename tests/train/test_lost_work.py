"""Nothing good is replaced by something worse, and any end of a run leaves its last good step."""

import copy
import json
import math
import random
import shutil
import warnings

import numpy as np
import pytest

import nnlite
from nnlite import nn, optim, train
from nnlite.data import DataLoader, TensorDataset
from nnlite.optim import lr_scheduler
from nnlite.train import Every, read_checkpoint, run_folder
from nnlite.train.random_state import RandomState
from tests.support import DEPTH
from tests.train.runs import On, build, contents, plain, samples, table, weights


def files(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def last_step(folder):
    return read_checkpoint(folder / "last.safetensors")["progress"]["step"]


def stateful():
    return [train.EarlyStopping(50), train.RestoreBest(), train.SampleLosses(10)]


class Fault(Exception):
    pass


class Fuse:
    """Calling it raises once, on the call after `count` others."""

    def __init__(self, count=math.inf):
        self.count = count

    def __call__(self, *_):
        self.count -= 1
        if self.count == -1:
            raise Fault


class Fetching:
    def __init__(self, dataset, fuse):
        self.dataset, self.fuse = dataset, fuse

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, i):
        self.fuse()
        return self.dataset[i]


HOOKS = ["batch", "gradients", "log", "step", "validation", "epoch", "check", "settled", "stop"]
PLACES = ["data", "validation data", "forward", *HOOKS]


def fused(out, place=None, count=math.inf, seed=0, **options):
    """A run with a fault in one place."""
    fuses = {name: Fuse(count if name == place else math.inf) for name in PLACES}
    hooks = On(**{name: fuses[name] for name in HOOKS})
    trainer, *_ = build(out, seed, callbacks=[hooks, *stateful()], **options)
    trainer.model.register_forward_hook(fuses["forward"])
    data = DataLoader(Fetching(samples(), fuses["data"]), 3, shuffle=True)
    return trainer, data, DataLoader(Fetching(samples(5, 40), fuses["validation data"]), 2)


@pytest.mark.parametrize(
    ("place", "count", "step"),
    [
        ("data", 9, 3),
        ("data", 14, 5),
        ("validation data", 2, 3),
        ("validation data", 7, 4),
        ("forward", 2, 2),
        ("batch", 6, 6),
        ("gradients", 3, 3),
        ("step", 3, 4),
        ("step", 5, 6),
        ("validation", 0, 3),
        ("epoch", 0, 4),
        ("check", 1, 4),
        ("settled", 4, 5),
        ("stop", 0, 8),
    ],
)
def test_an_error_saves_the_last_good_step_and_the_run_resumes_exactly(
    tmp_path, place, count, step
):
    def fit(trainer, data, validation):
        every = Every(steps=3, epochs=1)
        trainer.fit(data, validation, epochs=2, validate_every=every, resume=True)

    fit(*fused(tmp_path / "unbroken"))
    with pytest.raises(Fault):
        fit(*fused(tmp_path / "run", place, count))
    assert last_step(tmp_path / "run") == step
    fit(*fused(tmp_path / "run", seed=1))
    assert contents(tmp_path / "run") == contents(tmp_path / "unbroken")


def test_a_schedule_that_runs_out_loses_no_step(tmp_path):
    trainer, data, _ = build(tmp_path, scheduler=lambda o: lr_scheduler.LambdaLR(o, [1, 1, 1].pop))
    with pytest.raises(IndexError):
        trainer.fit(data, epochs=1)
    assert last_step(tmp_path) == trainer.progress.step > 0


def normalising(out, lr=0.1, **options):
    nnlite.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2))
    model.register_buffer("mask", nnlite.tensor([0, -math.inf]))
    optimizer = optim.SGD(model.parameters(), lr)
    loss = nn.CrossEntropyLoss()
    return train.Trainer(model, loss, optimizer, out=out, verbose=False, **options)


@pytest.mark.parametrize("bad", [1e21, math.nan, math.inf])
def test_a_bad_cell_spoils_neither_the_buffers_nor_the_checkpoints(tmp_path, bad):
    clean = [samples(4, shift)[:] for shift in range(4)]
    dirty = copy.deepcopy(clean)
    dirty[2][0][1, 1] = bad
    trainer, unbroken = normalising(tmp_path), normalising(None)
    trainer.fit(clean, epochs=1)
    unbroken.fit(clean, steps=6)
    for _ in range(2):
        with pytest.raises(train.NonFiniteError, match="step 7"):
            trainer.fit(dirty, epochs=3)
        saved = read_checkpoint(tmp_path / "last.safetensors")["model"]
        assert plain(saved) == weights(trainer) == weights(unbroken)
    with pytest.raises(train.NonFiniteError):
        trainer.step(dirty[2])
    trainer.fit(clean, epochs=3)
    unbroken.fit(clean, epochs=3)
    assert weights(trainer) == weights(unbroken)


@pytest.mark.parametrize("what", ["buffer 0.running_var", "optimizer's momentum_buffer"])
def test_state_that_is_spoiled_by_hand_is_not_saved(tmp_path, what):
    trainer = normalising(None)
    trainer.optimizer.param_groups[0]["momentum"] = 0.9
    trainer.step(samples()[:])
    layer = trainer.model[0]
    state = trainer.optimizer.state[layer.weight]["momentum_buffer"]
    (layer.running_var if "running" in what else state).fill_(math.inf)
    with pytest.raises(train.NonFiniteError, match=what):
        trainer.save(tmp_path / "file")
    assert not files(tmp_path)


@pytest.mark.parametrize("lr", [3.0, 1e30])
def test_a_run_that_diverges_keeps_its_healthy_checkpoint(tmp_path, lr):
    model, data = nn.Linear(4, 4), [(samples()[:][0], samples()[:][0])] * 1000
    optimizer = optim.SGD(model.parameters(), 0.1)
    trainer = train.Trainer(model, nn.MSELoss(reduction="sum"), optimizer, out=tmp_path)
    trainer.fit(data, steps=1)
    optimizer.param_groups[0]["lr"] = lr
    with pytest.raises(train.NonFiniteError):
        trainer.fit(data, epochs=1)
    trainer.fit(data, steps=1)
    assert last_step(tmp_path) == 1 < trainer.progress.step


def test_a_busy_folder_is_refused(tmp_path):
    def intrude(_):
        other, data, _ = build(tmp_path)
        before = files(tmp_path)
        with pytest.raises(BlockingIOError, match="in use by another run"):
            other.fit(data, epochs=1, resume=True)
        assert files(tmp_path) == before

    trainer, data, _ = build(tmp_path, callbacks=[On(step=intrude)])
    assert trainer.fit(data, steps=5)["step"] == 5


def test_a_trainer_that_another_has_overtaken_is_refused(tmp_path):
    first, data, _ = build(tmp_path)
    first.fit(data, epochs=1)
    first.save(tmp_path / "last.safetensors")
    first.fit(data, epochs=2)
    build(tmp_path)[0].fit(data, epochs=5, resume=True)
    with pytest.raises(FileExistsError, match="another run has saved"):
        first.fit(data, epochs=3)
    assert last_step(tmp_path) == 20


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda o: None,
        lambda o: lr_scheduler.StepLR(o, 1, 0.5),
        lambda o: lr_scheduler.OneCycleLR(o, o.defaults["lr"], 20),
        lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=10),
    ],
)
def test_settings_that_a_resume_replaces_are_named_and_run_json_is_true(tmp_path, scheduler):
    def fit(epochs, lr=0.1, decay=0.0):
        model = nn.Linear(4, 2)
        optimizer = optim.Adam(model.parameters(), lr, weight_decay=decay)
        options = {"scheduler": scheduler(optimizer), "hyperparameters": {"weight_decay": decay}}
        trainer = train.Trainer(model, nn.CrossEntropyLoss(), optimizer, out=tmp_path, **options)
        trainer.fit([samples()[:]], epochs=epochs, resume=True)
        trainer.load(tmp_path / "best.safetensors")
        return json.loads((tmp_path / "run.json").read_text())

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit(3)
        fit(4)
    with pytest.warns(UserWarning, match="lr=.* in place of .*weight_decay=0.0 in place of 0.5"):
        recorded = fit(5, lr=0.7, decay=0.5)
    assert recorded["optimizer"]["lr"] <= 0.1
    assert recorded["optimizer"]["weight_decay"] == recorded["hyperparameters"]["weight_decay"] == 0


def test_the_validated_best_outlasts_a_stretch_without_validation(tmp_path):
    trainer, data, validation = build(tmp_path)
    trainer.fit(data, validation, epochs=4)
    best, record = files(tmp_path)["best.safetensors"], trainer.monitor.record
    build(tmp_path)[0].fit(data, epochs=8, resume=True)
    assert files(tmp_path)["best.safetensors"] == best
    trainer, *_ = build(tmp_path, callbacks=[train.RestoreBest()])
    worse = [(x, 1 - y) for x, y in validation] + [(x, 1 - y) for x, y in data] * 5
    trainer.fit(data, worse, epochs=9, resume=True)
    assert (trainer.monitor.record, files(tmp_path)["best.safetensors"]) == (record, best)
    assert weights(trainer) == contents(tmp_path)["best.safetensors"]["model"]


def test_a_plateau_of_the_training_loss_is_no_bar_for_the_validation_loss():
    plateau = {"scheduler": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0)}
    trainer, data, _ = build(**plateau, schedule_by=None)
    trainer.fit(data, epochs=3)
    rate = trainer.optimizer.param_groups[0]["lr"]
    figures = trainer.fit(data, [(x, 1 - y) for x, y in data], epochs=4)
    assert figures["val_loss"] > min(row["loss"] for row in trainer.progress.epochs)
    assert trainer.optimizer.param_groups[0]["lr"] == rate


def test_the_best_by_another_figure_is_set_aside(tmp_path):
    trainer, data, validation = build(tmp_path)
    trainer.fit(data, validation, epochs=2)
    best = files(tmp_path)["best.safetensors"]
    build(tmp_path, monitor="val_auc")[0].fit(data, validation, epochs=3, resume=True)
    assert files(tmp_path)["earlier/1/best.safetensors"] == best
    assert read_checkpoint(tmp_path / "best.safetensors")["monitor"]["name"] == "val_auc"


def test_going_back_touches_nothing_until_there_is_news_and_then_sets_the_rest_aside(tmp_path):
    trainer, data, validation = fused(tmp_path)
    trainer.fit(data, validation, epochs=1)
    trainer.save(tmp_path / "early")
    trainer.fit(data, validation, epochs=4)
    before, expected = files(tmp_path), contents(tmp_path)
    trainer.load(tmp_path / "early")
    trainer.fit(data, validation, epochs=1)
    trainer, data, validation = fused(tmp_path, "data", 0)
    with pytest.raises(Fault):
        trainer.fit(data, validation, epochs=4, resume=tmp_path / "early")
    assert files(tmp_path) == before
    trainer.fit(data, validation, epochs=2)
    assert len(table(tmp_path / "steps.csv")) == last_step(tmp_path) == 8
    assert files(tmp_path / "earlier/1") | {"early": before["early"]} == before
    assert files(tmp_path)["best.safetensors"] == before["best.safetensors"]
    trainer.fit(data, validation, epochs=4)
    assert contents(tmp_path) == expected


class Pair(nn.Module):
    def __init__(self, order):
        super().__init__()
        for name in order:
            setattr(self, name, nn.Linear(4, 4))

    def forward(self, x):
        return self.b(self.a(x).tanh())


@pytest.mark.parametrize("version", [1, 2])
def test_moments_follow_their_weights_when_layers_change_places(tmp_path, version):
    def make(order, part=slice(None)):
        model = Pair(order)
        optimizer = optim.Adam([*model.parameters()][part], 0.1)
        return train.Trainer(model, nn.CrossEntropyLoss(), optimizer)

    first, path = make("ab"), tmp_path / "file"
    first.step(samples()[:])
    nnlite.save(first.checkpoint_state() | {"version": version}, path)
    (second := make("ba")).load(path)
    for trainer in (first, second):
        trainer.step(samples()[:])
    assert weights(first) == weights(second)
    make("ab", slice(2)).save(path)
    with pytest.raises(train.CheckpointError, match=r"a\.bias in group 0"):
        make("ba", slice(2)).load(path)


@pytest.mark.parametrize("through_a_file", [False, True])
def test_restore_best_leaves_the_run_on_its_course(tmp_path, through_a_file):
    whole, data, validation = build(tmp_path / "whole", callbacks=stateful())
    whole.fit(data, validation, epochs=6)
    trainer, data, validation = build(tmp_path / "parts", callbacks=stateful())
    trainer.fit(data, validation, epochs=4)
    assert trainer.monitor.best_step < 16
    trainer.fit(data, epochs=4)
    assert weights(trainer) == contents(tmp_path / "parts")["best.safetensors"]["model"]
    if through_a_file:
        trainer.save(tmp_path / "parts/kept")
        trainer, *_ = build(tmp_path / "parts", seed=1, callbacks=stateful())
        trainer.load(tmp_path / "parts/kept")
    trainer.fit(data, validation, epochs=6)
    assert weights(trainer) == weights(whole)
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_weights_that_the_user_sets_between_fits_are_kept():
    trainer, data, validation = build(callbacks=[train.RestoreBest()])
    trainer.fit(data, validation, epochs=4)
    trainer.model.centre.fill_(1000)
    trainer.fit(data, steps=17)
    assert trainer.callbacks[0].state_dict()["last"][1]["centre"].min() > 800


def test_restore_best_may_join_on_resume(tmp_path, caplog):
    trainer, data, validation = build(tmp_path)
    trainer.fit(data, validation, epochs=4)
    best = contents(tmp_path)["best.safetensors"]
    for out in (None, tmp_path / "branch", tmp_path):
        trainer, *_ = build(out, callbacks=[train.RestoreBest()])
        trainer.fit(data, validation, steps=17, resume=tmp_path)
        assert weights(trainer) == best["model"]
    (tmp_path / "best.safetensors").unlink()
    (tmp_path / "last.safetensors").unlink()
    build(tmp_path / "lone")[0].fit(data, validation, epochs=4)
    lone = (tmp_path / "lone/last.safetensors").rename(tmp_path / "moved")
    seen = []
    noting = On(check=lambda t: seen.append((t.monitor.value, weights(t))))
    trainer, *_ = build(callbacks=[train.RestoreBest(), noting])
    trainer.fit(data, validation, epochs=7, resume=lone)
    assert "best from here on" in caplog.text
    assert weights(trainer) == min(seen, key=lambda x: x[0])[1]


def test_callbacks_that_served_another_model_start_afresh():
    def fit(seed, callbacks):
        trainer, data, validation = build(seed=seed, callbacks=callbacks)
        trainer.fit(data, validation, epochs=20)
        assert trainer.stop_reason
        return trainer.progress.step, weights(trainer)

    used = [train.EarlyStopping(2), train.RestoreBest()]
    fit(0, used)
    assert fit(1, used) == fit(1, [train.EarlyStopping(2), train.RestoreBest()])


def test_a_layers_own_train_method_is_called():
    class Switched(nn.Module):
        on = False

        def train(self, mode=True):
            self.on = mode
            return super().train(mode)

        def forward(self, x):
            seen.append(self.on)
            return x

    seen, model = [], nn.Sequential(Switched(), nn.Linear(4, 2), Switched().eval())
    optimizer, data = optim.SGD(model.parameters()), [samples()[:]]
    train.Trainer(model, nn.CrossEntropyLoss(), optimizer).fit(data, data, epochs=3)
    assert seen == [True, False, False, False] * 3


def test_many_epochs_write_in_proportion_and_keep_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "_RECENT_ROWS", 3)
    sizes = []

    def measure(trainer, *_):
        if trainer.progress.epoch > 1:
            sizes.append((trainer.out / "last.safetensors").stat().st_size)
        if trainer.progress.epoch == 30:
            shutil.copytree(trainer.out, tmp_path / "killed")

    def fit(out, **options):
        trainer, *_ = build(tmp_path / out, **options)
        trainer.fit([samples()[:]], [samples()[:]], epochs=40, resume=True)
        return trainer

    trainer = fit("whole", callbacks=[On(epoch=measure)])
    assert max(sizes) < sizes[3] + 200  # Less than one row.
    assert plain(fit("killed").progress.epochs) == plain(trainer.progress.epochs)
    assert plain(table(tmp_path / "killed/epochs.csv")) == plain(table(trainer.out / "epochs.csv"))
    alone = shutil.copy(trainer.out / "last.safetensors", tmp_path)
    assert read_checkpoint(alone)["progress"]["validations"] == trainer.progress.validations


def test_a_snapshot_notices_every_kind_of_draw():
    np.random.seed(0)
    draws = RandomState()
    for draw in [np.random.rand, float, np.random.normal, float, np.random.normal] * 200:
        before, expected = draws.snapshot(), np.random.normal(size=3)
        draws.load_state_dict(before)
        assert (np.random.normal(size=3) == expected).all()
        draws.load_state_dict(before)
        draw()


def test_many_short_fits_seldom_write_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "_RECENT_ROWS", 3)
    write, rows = run_folder.write_checkpoint, []
    monkeypatch.setattr(run_folder, "write_checkpoint", lambda *x: rows.append(x[2]) or write(*x))
    trainer, *_ = build(tmp_path)
    for epochs in range(1, 41):
        trainer.fit([samples()[:]], epochs=epochs)
    assert 0 < rows.count(None) < 12
    saved = read_checkpoint(tmp_path / "last.safetensors")["progress"]["epochs"]
    assert plain(saved) == plain(trainer.progress.epochs)


def test_a_kill_while_going_back_leaves_no_gap_in_the_logs(tmp_path, monkeypatch):
    trainer, data, validation = build(out := tmp_path / "run")
    trainer.fit(data, validation, epochs=1)
    trainer.save(out / "early")
    trainer.fit(data, validation, epochs=4)
    kills = []
    with monkeypatch.context() as patch:
        patch.setattr(
            "os.fsync", lambda _: kills.append(shutil.copytree(out, f"{out}{len(kills)}"))
        )
        trainer.fit(data, validation, epochs=2, resume=out / "early")
    monkeypatch.setattr("os.fsync", lambda _: None)
    for folder, resume in [*((x, True) for x in kills), (out, out / "earlier/1")]:
        build(folder)[0].fit(data, validation, steps=17, resume=resume)
        assert [int(row["step"]) for row in table(f"{folder}/steps.csv")] == [*range(1, 18)]


class Machine:
    """Random acts on one folder. A kill is a copy of the folder as it is at some write."""

    def __init__(self, root, seed, monkeypatch):
        self.root, self.out, self.chance = root, root / "run", random.Random(seed)
        self.trainer, self.kill_after, self.acts = None, math.inf, []
        #: The furthest step that was ever saved, and the best figure that was.
        self.furthest, self.best = 0, math.inf
        monkeypatch.setattr("os.fsync", self.at_write)

    def at_write(self, _):
        self.kill_after -= 1
        if self.kill_after == -1:
            shutil.copytree(self.out, self.root / "killed")

    def act(self):
        choose = self.chance.choice
        start = choose(["resume"] * 4 + ["again", "again", "best", "fresh"])
        end = choose(["limit", "limit", "error", "error", "kill", "kill", "divergence"])
        if start == "again" and self.trainer is None:
            start = "resume"
        if start == "best" and not (self.out / "best.safetensors").exists():
            start = "resume"
        self.acts.append((start, end))
        if start != "again":
            fault = (choose(PLACES), choose(range(8))) if end == "error" else ()
            options = {"save_every": choose([Every(epochs=1), Every(steps=3)])}
            options |= {"clip_norm": choose([None, 1]), "accumulate": choose([1, 1, 2])}
            self.trainer = fused(self.out, *fault, seed=choose(range(9)), **options)
        trainer, data, validation = self.trainer
        self.kill_after = choose(range(12)) if end == "kill" else math.inf
        if end == "divergence":
            x, y = samples()[:]
            x[choose(range(10)), 0] = math.nan
            data = DataLoader(TensorDataset(x, y), 3, shuffle=True)
        before, steps = self.saved(), []
        trainer.optimizer.step = lambda step=trainer.optimizer.step: steps.append(step())
        try:
            trainer.fit(
                data,
                choose([validation, validation, None]),
                steps=max(self.furthest + choose(range(-3, 9)), 0),
                resume={"resume": True, "best": self.out / "best.safetensors"}.get(start),
            )
        except (Fault, train.NonFiniteError):
            pass
        except FileExistsError:
            assert start in ("fresh", "again") and not steps
            self.trainer = None
        del trainer.optimizer.step
        if (self.root / "killed").exists():
            shutil.rmtree(self.out)
            (self.root / "killed").rename(self.out)
            self.trainer = None
        elif steps:
            assert self.saved() == trainer.progress.step
            self.check_logs()
        if start in ("resume", "fresh") or not steps:
            assert self.saved() >= before
        self.check_nothing_is_lost()

    def saved(self):
        return last_step(self.out) if (self.out / "last.safetensors").exists() else 0

    def check_logs(self):
        progress = read_checkpoint(self.out / "last.safetensors")["progress"]
        logged = [int(row["step"]) for row in table(self.out / "steps.csv")]
        assert logged == [*range(1, progress["step"] + 1)]
        epochs = [int(row["epoch"]) for row in table(self.out / "epochs.csv")]
        assert epochs == [*range(1, progress["epoch"] + ("epoch" not in progress["owed"]))]

    def check_nothing_is_lost(self):
        saved = {path: read_checkpoint(path) for path in self.out.rglob("*.safetensors")}
        assert all(np.isfinite(x).all() for s in saved.values() for x in s["model"].values())
        furthest = max((state["progress"]["step"] for state in saved.values()), default=0)
        monitor = saved.get(self.out / "best.safetensors", {}).get("monitor", {})
        best = monitor["best"] if monitor.get("name") == "val_loss" else math.inf
        assert furthest >= self.furthest and best <= self.best, self.acts
        self.furthest, self.best = furthest, best


@pytest.mark.parametrize("seed", range(8 * DEPTH))
def test_no_sequence_of_fits_errors_and_kills_loses_work(tmp_path, monkeypatch, seed):
    machine = Machine(tmp_path, seed, monkeypatch)
    for _ in range(16):
        machine.act()
    assert machine.furthest > 0
