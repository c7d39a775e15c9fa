"""A run that is stopped, at any point and in any way, ends as the unbroken one does."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import nnlite
from nnlite import train
from nnlite.data import DataLoader
from nnlite.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau
from nnlite.train import Every
from tests.support import DEPTH
from tests.train.runs import On, build, contents, plain, samples, weights

ROOT = Path(__file__).parents[2]
SETUPS = {
    "by step": {},
    "accumulating": {"accumulate": 3, "schedule_by": "epoch", "clip_norm": 0.2},
    "by sample": {"scheduler": lambda o: OneCycleLR(o, 0.5, 30), "schedule_by": "sample"},
    "plateau": {"scheduler": lambda o: ReduceLROnPlateau(o, patience=0), "schedule_by": None},
}


def run(out, seed=0, steps=None, patience=50, **options):
    callbacks = [train.EarlyStopping(patience), train.RestoreBest(), train.SampleLosses(10)]
    trainer, data, validation = build(out, seed, callbacks=callbacks, **options)
    every = Every(steps=3, epochs=1)
    summary = trainer.fit(
        data, validation, epochs=3, steps=steps, validate_every=every, resume=True
    )
    return trainer, plain(summary)


@pytest.mark.parametrize("setup", SETUPS)
def test_stopping_after_each_step_in_turn(tmp_path, setup):
    unbroken, summary = run(tmp_path / "unbroken", **SETUPS[setup])
    for step in range(unbroken.progress.step + 1):
        run(tmp_path / str(step), steps=step, **SETUPS[setup])
        resumed, its_summary = run(tmp_path / str(step), seed=99, **SETUPS[setup])
        assert (weights(resumed), its_summary) == (weights(unbroken), summary)
        assert contents(tmp_path / str(step)) == contents(tmp_path / "unbroken")


def test_early_stopping_keeps_its_count_and_stays_stopped(tmp_path):
    unbroken, _ = run(tmp_path / "unbroken", patience=2)
    assert "did not improve in 2" in unbroken.stop_reason
    assert unbroken.progress.step < 12
    for step in range(13):
        resumed, _ = run(tmp_path / "broken", seed=step, steps=step, patience=2)
    assert resumed.stop_reason == unbroken.stop_reason
    assert contents(tmp_path / "broken") == contents(tmp_path / "unbroken")


class Killed(BaseException):
    pass


def test_dying_before_each_write_in_turn(tmp_path, monkeypatch):
    """This includes the moment between saving a new best as the last and as the best."""
    options, save = {"save_every": Every(steps=5)}, nnlite.serialization.save
    run(tmp_path / "unbroken", **options)
    for survived in itertools.count():
        calls = itertools.count()

        def failing(*args, survived=survived, calls=calls):
            if next(calls) == survived:
                raise Killed
            save(*args)

        out = tmp_path / str(survived)
        with monkeypatch.context() as patch:
            patch.setattr(nnlite.serialization, "save", failing)
            try:
                run(out, **options)
                break
            except Killed:
                pass
        if (out / "steps.csv").exists():
            with open(out / "steps.csv", "a") as file:
                file.write("1")  # The start of a row whose end never came.
        run(out, **options)
        assert contents(out) == contents(tmp_path / "unbroken")
    assert survived >= 5


KILLER = """
import os, random, signal, sys, time
from nnlite.train import Every
from tests.train.runs import build

def run(out):
    trainer, data, validation = build(out, save_every=Every(steps=7))
    trainer.fit(data, validation, epochs=15, resume=True)

run(sys.argv[1] + "/unbroken")  # This also spares each child its imports.
started = time.process_time()  # The wall clock may stall, and then so would every sleep below.
run(sys.argv[1] + "/timing")
duration, moments, kills = time.process_time() - started, random.Random(0), 0
for attempt in range(1000):
    out, status, window = f"{sys.argv[1]}/killed{attempt}", 1, duration / 4
    while status:
        if not (child := os.fork()):
            run(out)
            os._exit(0)
        time.sleep(moments.uniform(0, window))
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL), status
        kills += status != 0
        window *= 1.2  # However slow the machine, a child comes through in the end.
    if kills >= int(sys.argv[2]):
        break
"""


def python(script, *args):
    paths = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])
    env = os.environ | {"PYTHONPATH": paths, "NNLITE_KERNELS": "0"}
    command = [sys.executable, "-c", script, *map(str, args)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=3000)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_sigkill_at_random_moments(tmp_path):
    result = python(KILLER, tmp_path, 20 * DEPTH)
    assert result.returncode == 0, result.stderr
    expected = contents(tmp_path / "unbroken")
    assert [row["step"] for row in expected["steps.csv"]] == [str(i) for i in range(1, 61)]
    for out in [tmp_path / "killed0", *tmp_path.glob("killed[1-9]*")]:
        assert contents(out) == expected


def test_validating_and_saving_more_often_changes_nothing(tmp_path):
    alone, data, _ = build()
    alone.fit(data, epochs=3)
    for i, every in enumerate([Every(steps=1), Every(epochs=2), Every(seconds=1e-9)]):
        trainer, data, validation = build(tmp_path / str(i), save_every=every)
        trainer.fit(data, validation, epochs=3, validate_every=every)
        assert weights(trainer) == weights(alone)
        assert len(trainer.progress.validations) == (1 if every.epochs else 12)


class Augmented:
    def __len__(self):
        return 10

    def __getitem__(self, i):
        x, y = samples()[i]
        return x + nnlite.randn(4), y


class SelfShuffling:
    """It has no length, and draws its order when the first batch is asked for."""

    def __iter__(self):
        for indices in nnlite.randperm(10).split(3):
            yield samples()[indices]


class UnderstatedLength(SelfShuffling):
    def __len__(self):
        return 2


def endless():
    return (samples(3, shift)[:] for shift in itertools.count())


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(Augmented(), 3, shuffle=True),
        lambda: list(DataLoader(samples(), 3)),
        SelfShuffling,
        UnderstatedLength,
        endless,
    ],
)
def test_other_kinds_of_data(tmp_path, make):
    unbroken = build(tmp_path / "unbroken")[0]
    unbroken.fit(make(), steps=9)
    continued, data = build()[0], make()
    for step in range(10):
        continued.fit(data, steps=step)
    for step in range(10):
        resumed = build(tmp_path / "broken", seed=step)[0]
        resumed.fit(make(), steps=step, resume=True)
    assert weights(resumed) == weights(continued) == weights(unbroken)
    assert contents(tmp_path / "broken") == contents(tmp_path / "unbroken")
    assert unbroken.progress.samples == (27 if make is endless else 23)


def test_a_loop_of_ones_own_resumes_with_parameters_outside_the_model(tmp_path):
    def make(seed):
        model = build(seed=seed)[0].model
        scale = nnlite.ones((), requires_grad=True)
        optimizer = nnlite.optim.Adam([*model.parameters(), scale], 0.1)
        loss = nnlite.nn.CrossEntropyLoss()
        return train.Trainer(model, lambda output, y: loss(output * scale, y), optimizer)

    first = make(0)
    first.step(samples()[:])
    first.save(tmp_path / "saved")
    expected = [first.step(samples()[:])["loss"] for _ in range(3)]
    second = make(1)
    second.load(tmp_path / "saved")
    assert [second.step(samples()[:])["loss"] for _ in range(3)] == expected


def signalling(number, times=1):
    def send(trainer, *_):
        for _ in range(times * (trainer.progress.step == 5)):
            signal.raise_signal(number)

    return [On(batch=send)]


@pytest.mark.parametrize(
    ("number", "error", "times"),
    [(signal.SIGINT, KeyboardInterrupt, 1), (signal.SIGTERM, SystemExit, 2)],
)
def test_a_signal_finishes_the_step_and_saves(tmp_path, number, error, times):
    handler = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    before = signal.signal(number, handler)
    try:
        trainer, data, _ = build(tmp_path, callbacks=signalling(number, times))
        with pytest.raises(error) as caught:
            trainer.fit(data, epochs=3)
        assert signal.getsignal(number) == handler
    finally:
        signal.signal(number, before)
    assert error is KeyboardInterrupt or caught.value.code == 143
    assert trainer.stop_reason == number.name
    assert train.read_checkpoint(tmp_path / "last.safetensors")["progress"]["step"] == 6
    resumed, data, _ = build(tmp_path, seed=1)
    resumed.fit(data, epochs=3, resume=True)
    unbroken, data, _ = build()
    unbroken.fit(data, epochs=3)
    assert weights(resumed) == weights(unbroken)


@pytest.mark.parametrize("ignored", [False, True])
def test_a_second_ctrl_c_does_not_wait_and_an_ignored_one_stays_ignored(tmp_path, ignored):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN if ignored else signal.default_int_handler)
    trainer, data, _ = build(tmp_path, callbacks=signalling(signal.SIGINT, 2))
    try:
        trainer.fit(data, epochs=3)
    except KeyboardInterrupt:
        assert not ignored
    finally:
        signal.signal(signal.SIGINT, before)
    saved = train.read_checkpoint(tmp_path / "last.safetensors")
    assert saved["progress"]["step"] == (12 if ignored else 5)


def test_fit_runs_off_the_main_thread_and_can_be_stopped_from_it(tmp_path):
    running = threading.Event()
    trainer, data, _ = build(tmp_path, callbacks=[On(step=lambda _: running.set())])
    thread = threading.Thread(target=lambda: trainer.fit(data, seconds=600), daemon=True)
    thread.start()
    assert running.wait(600)
    trainer.stop()
    thread.join()
    saved = train.read_checkpoint(tmp_path / "last.safetensors")
    assert saved["progress"]["step"] == trainer.progress.step > 0


def test_a_best_checkpoint_outlives_the_loss_of_the_last(tmp_path):
    trainer, batches, _ = build(tmp_path)
    trainer.fit(batches, epochs=1)
    (tmp_path / "last.safetensors").unlink()
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="would overwrite its best"):
        build(tmp_path)[0].fit(batches, epochs=1, resume=True)
    assert contents(tmp_path) == before


def test_resume_takes_a_folder_or_none(tmp_path):
    trainer, batches, _ = build(tmp_path)
    trainer.fit(batches, epochs=1, resume=None)
    assert build(tmp_path)[0].fit(batches, epochs=0, resume=tmp_path)["step"] == 4
