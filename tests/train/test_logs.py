"""What a run writes: CSV, settings, progress, events and plots."""

import csv
import io
import json
import math
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from nnlite import train
from nnlite.train import Every, logs, progress_bar
from nnlite.train.logs import read_log
from tests.train.runs import On, build, table

NAMES = ['=SUM(A1), "x"', "_$\\frac{$ é", " -1", "'quoted"]
SETTINGS = {"note": "<b>*é*</b>\n# x", "path": Path("a\udcff"), "top": math.inf, 3: np.float32(2)}


@pytest.fixture
def slow_steps(monkeypatch):
    monkeypatch.setattr(logs, "_SECONDS_BETWEEN_CPU_READS", 0)


def test_fast_steps_are_written_four_times_a_second_and_before_an_error(tmp_path, monkeypatch):
    now, written = [0.0], []
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    def tick(trainer):
        written.append(len(table(tmp_path / "steps.csv")))
        now[0] += 0.1
        assert len(written) < 6

    trainer, data, _ = build(tmp_path, callbacks=[On(step=tick)])
    with pytest.raises(AssertionError):
        trainer.fit(list(data) * 2, epochs=1)
    assert written == [1, 1, 1, 4, 4, 4]
    assert len(table(tmp_path / "steps.csv")) == 6


def test_a_slow_steps_row_is_on_disk_when_the_step_ends(tmp_path, slow_steps):
    norms, rows = [], []

    def measure(trainer):
        squares = sum(p.grad.square().sum().item() for p in trainer.model.parameters())
        norms.append(math.sqrt(squares))

    hook = On(gradients=measure, step=lambda _: rows.append(table(tmp_path / "steps.csv")[-1]))
    trainer, data, validation = build(tmp_path, callbacks=[hook])
    trainer.fit(data, validation, steps=7, validate_every=Every(steps=2))
    steps = {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}
    assert steps["step"].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert steps["epoch"].tolist() == [1, 1, 1, 1, 2, 2, 2]
    np.testing.assert_allclose(steps["grad_norm"], norms, 1e-5)
    (epoch,), validations = (table(tmp_path / f"{name}.csv") for name in ("epochs", "validations"))
    assert float(epoch["loss"]) == pytest.approx(steps["loss"][:4] @ [3, 3, 3, 1] / 10)
    assert [(row["epoch"], row["step"]) for row in validations] == [
        ("1", "2"),
        ("1", "4"),
        ("2", "6"),
    ]
    assert epoch["val_loss"] == validations[1]["val_loss"]


def test_the_logged_norm_is_the_one_before_clipping(tmp_path):
    for name, limit in [("free", None), ("clipped", 1e-3)]:
        trainer, data, _ = build(tmp_path / name, clip_norm=limit)
        trainer.fit(data, steps=1)
    free, clipped = (table(tmp_path / x / "steps.csv")[0]["grad_norm"] for x in ("free", "clipped"))
    assert free == clipped
    assert sum(p.grad.square().sum() for p in trainer.model.parameters()).sqrt() < 1.001e-3


def named_run(out, **options):
    metrics = dict.fromkeys(NAMES, train.Accuracy())
    trainer, data, validation = build(out, metrics=metrics, hyperparameters=SETTINGS, **options)
    trainer.fit(data, validation, epochs=2, resume=True)
    return trainer


def test_users_text_stays_text_in_the_logs(tmp_path):
    named_run(tmp_path)
    columns = list(table(tmp_path / "epochs.csv")[0])
    assert columns[6:10] == ["'" + NAMES[0], NAMES[1], "' -1", "''quoted"]
    assert columns[11:] == [f"val_{name}" for name in NAMES]
    settings = json.loads((tmp_path / "run.json").read_text("utf-8"), parse_constant=pytest.fail)
    expected = {"note": SETTINGS["note"], "path": "a\udcff", "top": "inf", "3": 2.0}
    assert settings["hyperparameters"] == expected
    assert (settings["parameters"], settings["optimizer"]["lr"]) == (37, 0.3)


def test_no_spreadsheet_finds_a_formula_in_the_header(tmp_path):
    names = ["a;=2+2;", "b; @SUM(1)", "＝1", "c;'d"]
    trainer, data, validation = build(tmp_path, metrics=dict.fromkeys(names, train.Accuracy()))
    trainer.fit(data, validation, epochs=1)
    header = (tmp_path / "epochs.csv").read_text("utf-8").split("\n")[0]
    assert ',"a;\'=2+2;",' in header
    for delimiter in ",;":
        (cells,) = csv.reader([header], delimiter=delimiter)
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=＝@"))]
    assert read_log(tmp_path / "epochs.csv") == trainer.progress.epochs


def test_progress_is_plain_lines_when_not_on_a_terminal(capsys, monkeypatch, slow_steps):
    monkeypatch.setattr(progress_bar, "_SECONDS_BETWEEN_LINES", math.inf)
    trainer, data, validation = build(
        verbose=True, callbacks=[On(epoch=lambda t, _: t.stop("why"))]
    )
    figures = trainer.fit(data, validation, epochs=2)
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith(f"epoch 1  step 4  loss {figures['loss']:.4g}  accuracy")
    assert err.split("\n")[1:] == ["Stopped after step 4: why", ""]
    monkeypatch.setattr(progress_bar, "_SECONDS_BETWEEN_LINES", 0)
    trainer.fit(data, steps=6)
    assert [line[:21] for line in capsys.readouterr().err.split("\n")[:-1]] == [
        "epoch 2  step 5  loss",
        "epoch 2  step 6  loss",
    ]


def test_progress_is_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    trainer, data, _ = build(verbose=True, accumulate=3)
    trainer.fit(data, steps=1)
    monkeypatch.setattr(sys, "stderr", Terminal())
    trainer.fit(data, epochs=3)
    assert "| 1/6 [" in sys.stderr.getvalue()
    assert "epoch 3  step 6  loss" in sys.stderr.getvalue()


def test_a_closed_pipe_does_not_end_the_run(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    trainer, data, _ = build(verbose=True)
    monkeypatch.setattr(sys, "stderr", Closed())
    assert trainer.fit(data, epochs=2)["step"] == 8


def shown_events(folder):
    """Each tag's values, after the purges that TensorBoard makes at a restart."""
    from tensorboardX.proto.event_pb2 import Event, SessionLog

    kept = []
    for path in sorted(folder.glob("*tfevents*")):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("Q", content)
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            if event.session_log.status == SessionLog.START:
                kept = [(step, value) for step, value in kept if step < event.step]
            kept += [(event.step, value) for value in event.summary.value]
    return {tag: [x for x in kept if x[1].tag == tag] for tag in {value.tag for _, value in kept}}


def test_events_hold_each_step_once_after_a_crash(tmp_path):
    pytest.importorskip("tensorboardX")
    crash = On(step=lambda trainer: 1 / (trainer.progress.step - 7))
    with pytest.raises(ZeroDivisionError):
        named_run(tmp_path, callbacks=[train.TensorBoard(), crash])
    early = shutil.copy(tmp_path / "last.safetensors", tmp_path / "early")
    named_run(tmp_path, callbacks=[train.TensorBoard()])
    idle, data, _ = build(
        tmp_path, metrics=dict.fromkeys(NAMES, train.Accuracy()), callbacks=[train.TensorBoard()]
    )
    idle.fit(data, steps=0, resume=early)
    events = shown_events(tmp_path)
    logged = [(int(x["step"]), np.float32(x["loss"])) for x in table(tmp_path / "steps.csv")]
    assert [(step, value.simple_value) for step, value in events["step/loss"]] == logged
    for name in NAMES:
        for tag in (f"epoch/{name}", f"validation/val_{name}"):
            assert [step for step, _ in events[tag]] == [4, 8]
    text = events["settings"][0][1].tensor.string_val[0].decode()
    assert json.loads(text)["hyperparameters"]["note"] == SETTINGS["note"]
    assert all(line.startswith("    ") for line in text.split("\n"))


def test_curves_show_the_logs_under_the_users_names(tmp_path):
    pytest.importorskip("matplotlib")
    trainer = named_run(tmp_path)
    with open(tmp_path / "steps.csv", "a") as file:
        file.write("9,3,2")  # The run may still be writing.
    figure = train.plot_curves(tmp_path)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert [axes.get_title() for axes in figure.axes] == ["loss", *NAMES, "lr", "grad_norm"]
    steps, _, validation = figure.axes[0].lines
    assert steps.get_xdata().tolist() == list(range(1, 9))
    assert validation.get_ydata().tolist() == [x["val_loss"] for x in trainer.progress.validations]
    with pytest.raises(ValueError, match="no rows"):
        train.plot_curves(tmp_path / "elsewhere")


def test_confusion_matrix_counts_true_classes_by_row():
    expected = [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    guesses, labels = np.array([0, 1, 1, 1, 2]), np.array([0, 0, 0, 1, -100])
    assert train.confusion_matrix(np.eye(3)[guesses], labels).tolist() == expected
    assert train.confusion_matrix(guesses, labels, classes=3).tolist() == expected
    assert train.confusion_matrix([0, 1], [1, 1]).tolist() == [[0, 0], [1, 1]]
    with pytest.raises(IndexError, match="class 1 is out of range"):
        train.confusion_matrix(guesses, labels, classes=1)
    with pytest.raises(ValueError, match="one each"):
        train.confusion_matrix(guesses, labels[1:])


def test_a_confusion_plot_keeps_its_labels_as_text(tmp_path):
    pytest.importorskip("matplotlib")
    figure = train.plot_confusion_matrix([[5, 1], [0, 0]], tmp_path / "matrix.svg", NAMES[:2])
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == NAMES[:2]
    assert [(x.get_position(), x.get_text()) for x in figure.axes[0].texts] == [
        ((0, 0), "5"),
        ((1, 0), "1"),
    ]
    assert b"<svg" in (tmp_path / "matrix.svg").read_bytes()
    with pytest.raises(ValueError, match="4 by 4"):
        train.plot_confusion_matrix(np.eye(2), tmp_path / "matrix.png", NAMES)


def test_a_missing_extra_names_its_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        train.plot_confusion_matrix(np.eye(2), tmp_path / "matrix.png")
    with pytest.raises(ImportError, match="pip install tensorboardX"):
        train.TensorBoard()
