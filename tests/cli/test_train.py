import csv
import json
import logging
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nnlite
from nnlite.runs import models, optimization, training

PETS = "train pets.csv --label kind --ignore id --batch-size 16 --epochs 3"


def summary(folder="run"):
    return json.loads(Path(folder, "summary.json").read_text())


def column(name, log="steps.csv"):
    with open(f"run/{log}") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_with_no_data_it_learns_the_sample_in_a_new_folder_each_time(nnlite_command):
    for number in (1, 2):
        outcome = nnlite_command("train --model mlp --epochs 2")
        accuracy = summary(f"runs/{number}")["test_accuracy"]
        assert 0.55 < accuracy < 1 and f"test accuracy: {accuracy:.2%}" in outcome.out
    first, second = (Path(f"runs/{n}/model.safetensors").read_bytes() for n in (1, 2))
    assert first == second
    assert nnlite.load("runs/1/model.safetensors")["0.weight"].shape == (32, 784)


def test_the_models_have_the_published_sizes():
    def size(model):
        return sum(param.numel() for param in model.parameters())

    assert size(models.cnn([1, 28, 28], 10)) == 3_274_634
    assert size(models.mlp([784], 10)) == 1_863_690
    assert size(models.cnn([3, 224, 224], 10)) < 5_000_000


@pytest.mark.parametrize("optimizer", optimization.OPTIMIZERS)
def test_every_optimizer_learns_a_table(nnlite_command, pets, optimizer):
    assert (
        nnlite_command(f"{PETS} --epochs 10 --out run --optimizer", optimizer.upper()).status == 0
    )
    assert summary()["test_accuracy"] == 1
    assert (summary()["train_samples"], summary()["test_samples"]) == (160, 40)
    assert summary()["model_step"] == 100 and not Path("run/validations.csv").exists()


def test_the_cnn_learns_an_idx_folder(nnlite_command, stripes):
    assert nnlite_command("train stripes --batch-size 8 --out run").status == 0
    assert (summary()["model"], summary()["test_accuracy"]) == ("cnn", 1)


@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        ((7, 5, 3), [3, 7, 5]),
        ((3, 7, 5), [3, 7, 5]),
        ((1, 1), [1, 1, 1]),
        ((2, 41), [1, 2, 41]),
        ((64,), [1, 8, 8]),
        ((9,), [1, 1, 9]),
    ],
)
def test_the_cnn_takes_any_shape(nnlite_command, stored, shape):
    x = np.random.default_rng(0).normal(9, size=(10, *stored))
    np.savez("data.npz", X=x, Y=np.eye(2)[[0, 1] * 5])
    assert nnlite_command("train data.npz --model cnn --epochs 1 --out run").status == 0
    assert json.loads(Path("run/preparation.json").read_text())["shape"] == shape


def test_test_samples_come_from_the_archive_or_from_test(nnlite_command):
    x, y = np.arange(12.0), np.array([b"a", b"b"] * 6)
    np.savez("data.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])
    np.savez("more.npz", x=x[:5], y=y[:5])
    for options, count in (("", 3), ("--test more.npz", 5)):
        assert nnlite_command(f"train data.npz --out run --overwrite {options}").status == 0
        assert (summary()["train_samples"], summary()["test_samples"]) == (12, count)


def test_the_test_samples_decide_nothing_and_validation_picks_the_weights(nnlite_command):
    """The labels are noise, so the validation loss is lowest early on."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 8)), rng.integers(2, size=80)
    for out, test_y in (("run", y[60:]), ("flipped", 1 - y[60:])):
        np.savez("data.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=test_y)
        nnlite_command(
            "train data.npz --batch-size 64 --lr 0.05 --epochs 12 --validate 0.25 --out", out
        )
    result = summary()
    assert [result[f"{x}_samples"] for x in ("train", "validation", "test")] == [45, 15, 20]
    assert result["test_accuracy"] + summary("flipped")["test_accuracy"] == pytest.approx(1)
    first, second = (Path(out, "model.safetensors").read_bytes() for out in ("run", "flipped"))
    assert first == second
    losses = column("val_loss", "validations.csv")
    assert result["model_step"] == 1 + np.argmin(losses) < result["steps"]
    assert result["val_loss"] == pytest.approx(min(losses))
    guesses = np.int64([row[0] for row in nnlite_command("predict run data.npz").rows[1:]])
    assert result["test_accuracy"] == pytest.approx(np.mean(guesses == y[60:]))


def test_a_test_table_is_matched_by_name_even_with_fewer_classes(nnlite_command, pets):
    rows = [row[:0:-1] for row in pets if row[2] != "cat"]
    Path("test.txt").write_text("\n".join(map("\t".join, rows)), "utf-16")
    assert nnlite_command(f"{PETS} --epochs 10 --test test.txt --out run").status == 0
    assert (summary()["test_accuracy"], summary()["test_samples"]) == (1, len(rows) - 1)


@pytest.mark.parametrize(
    ("labels", "options", "task"),
    [
        ([-1, 1], "", "classify"),
        (range(30), "", "classify"),
        (range(100, 130), "", "regress"),
        ([0.5, 1], "", "regress"),
        ([0.5, 1], "--task classify", "classify"),
        ([0, 1], "--task regress", "regress"),
    ],
)
def test_the_task_is_judged_from_the_labels(nnlite_command, labels, options, task):
    Path("t").write_text("".join(f"{label} {i}.5\n" for i in range(8) for label in labels))
    assert nnlite_command(f"train t --label 0 --epochs 1 --out run {options}").status == 0
    assert summary()["task"] == task


@pytest.mark.parametrize(
    ("options", "first", "eleventh"),
    [
        ("", 1, 0.5**0.5),
        ("--schedule inverse-time --decay-steps 5", 1, 1 / 3),
        ("--schedule constant", 1, 1),
        ("--schedule step --decay-steps 4 --gamma 0.1", 1, 0.01),
        ("--schedule exponential --decay-steps 4", 1, 0.5**2.5),
        ("--schedule cosine", 1, 0.5),
        ("--schedule one-cycle", 0.04, 0.7169),
    ],
)
def test_schedules(nnlite_command, pets, options, first, eleventh):
    nnlite_command(f"{PETS} --epochs 2 --lr 0.01 --out run {options}")
    assert column("lr")[::10] == pytest.approx([first / 100, eleventh / 100], 1e-3)


@pytest.mark.parametrize("option", ["--clip-value", "--clip-tensor-norm", "--clip-norm"])
def test_clipping_holds_the_weights_back(nnlite_command, pets, option):
    nnlite_command(f"{PETS} --optimizer sgd --out run {option} 1e-6")
    assert min(column("loss")) > 0.9


def test_plots_and_events(nnlite_command, pets):
    assert nnlite_command(f"{PETS} --epochs 1 --out run --plots --tensorboard").status == 0
    assert Path("run/curves.png").exists() and Path("run/confusion.png").exists()
    assert len(list(Path("run").glob("events.out.tfevents.*"))) == 1


def test_it_says_when_kernels_compile(nnlite_command, monkeypatch):
    def compile_kernels(*_):
        logging.getLogger("nnlite_kernels").info("Compiling kernels")
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "prepare_for", compile_kernels)
    assert nnlite_command("train") == (130, "", "Compiling kernels\nInterrupted\n")


def test_only_auto_falls_back_to_the_cpu(nnlite_command, pets, monkeypatch):
    monkeypatch.setattr(nnlite.cuda, "gpu_problem", lambda: "no driver")
    assert "cuda is not available: no driver" in nnlite_command(f"{PETS} --device cuda").error
    assert not Path("runs").exists()
    assert "Using cpu. GPU: not available" in nnlite_command(f"{PETS} --device auto").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent", "absent is no file or folder, nor one of mnist"),
        ("train mnist", "Pass --download, or put train-images-idx3-ubyte.gz"),
        ("train .", "expected one file of train images"),
        ("train stripes/t10k-images-idx3-ubyte", "expected the folder"),
        ("train stripes --label 0", "--label is for a table"),
        ("train wide.npz --label z", "has the arrays ['x', 'y']"),
        ("train wide.npz --ignore z", "--ignore is for a table, and the data is an .npz file"),
        ("train book.xlsx --label 0", "save a spreadsheet as CSV"),
        ("train --ignore id pets.csv --label kind", "got no DATA. Put it before the options"),
        ("train stripes --test pets.csv", "is a table, expected arrays"),
        ("train stripes --test wide.npz", "got samples of shape (5,), expected (9, 10)"),
        ("train pets.csv", "needs --label: a position from 0 to 4 or one of 'id'"),
        ("train pets.csv --label kind --ignore 1,3,4", "To use it, pass --keep 'id'"),
        ("train pets.csv --label id --ignore kind", "got 200 distinct labels"),
        ("train pets.csv --label legs --ignore kind,id", "got 1 distinct labels"),
        ("train unclear --label 1", "Pass --decimal '.' or --decimal ','"),
        ("train nan.npz", "got nan in sample 1"),
        ("train odd.npz", "has the arrays ['a'], expected x and y"),
        (f"{PETS} --test yak.csv", "got the label 'yak', which no training sample has"),
        (f"{PETS} --epochs 0", "--epochs: got '0', expected a whole number above 0"),
        (f"{PETS} --lr nan", "--lr: got 'nan'"),
        (f"{PETS} --momentum 0.5", "--momentum goes with --optimizer sgd or rmsprop"),
        (f"{PETS} --validate 10", "--validate: got '10', expected above 0 and below 1"),
        (f"{PETS} --validate-every 5", "--validate-every goes with --validate"),
        (f"{PETS} --resume", "--resume needs --out"),
        (f"{PETS} --out pets.csv", "is a file, expected a folder"),
        (f"{PETS} --out pets.csv/run", "pets.csv/run: Not a directory"),
        (f"{PETS} --max-bytes 99", "pass --max-bytes N"),
        (f"{PETS} --encoding klingon", "unknown encoding"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_run(nnlite_command, pets, stripes, line, message):
    Path("unclear").write_text("1,234;1")
    Path("yak.csv").write_text("height,weight,legs,kind\n1,2,3,yak")
    np.savez("wide.npz", x=np.ones((2, 5)), y=[3, 5])
    np.savez("nan.npz", x=[1, np.nan], y=[0, 1])
    np.savez("odd.npz", a=[1])
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    outcome = nnlite_command(line)
    assert message in outcome.error and outcome.err.count("\n") == 1
    assert not Path("runs").exists()


def test_a_line_break_in_a_name_does_not_break_the_line(nnlite_command):
    assert r"a\nb\x1b is no file" in nnlite_command("train", "a\nb\x1b").error


def test_a_run_that_diverges_names_the_step_and_writes_no_model(nnlite_command, pets):
    error = nnlite_command(f"{PETS} --optimizer sgd --lr 1e20 --out run").error
    assert "step 2: the loss is not finite" in error
    assert not Path("run/model.safetensors").exists()


def test_info_as_a_module():
    environment = os.environ | {"NNLITE_NUM_THREADS": "1"}
    out = subprocess.check_output([sys.executable, "-m", "nnlite", "info"], env=environment)
    facts = {line[:14].strip(): line[14:] for line in out.decode().splitlines()}
    assert (facts["nnlite"], facts["numpy"]) == (nnlite.__version__, np.__version__)
    assert facts["threads"] == "1" and facts["vector width"].endswith(" floats") and facts["cuda"]
