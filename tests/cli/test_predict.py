import json
from pathlib import Path

import numpy as np
import pytest

TRAIN = "train pets.csv --label kind --ignore id --batch-size 16 --epochs 10 --out run"


def write(rows, columns, delimiter=","):
    Path("new").write_text("\n".join(delimiter.join(r[i] for i in columns) for r in rows), "utf-8")


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (True, [0, 1, 2, 3, 4]),
        (True, [4, 3, 0, 0, 1]),
        (False, [0, 1, 2, 3, 4]),
        (False, [0, 1, 3, 4]),
        (False, [1, 3, 4]),
    ],
)
def test_columns_are_matched_by_name_or_else_by_position(nnlite_command, pets, header, columns):
    nnlite_command(TRAIN)
    write([[name.upper() for name in pets[0]]] * header + pets[1:8], columns, ";")
    names, *rows = nnlite_command("predict run new").rows
    assert names == ["prediction", "probability"]
    assert [row[0] for row in rows] == [row[2] for row in pets[1:8]]
    assert all(1 / 3 < float(row[1]) <= 1 for row in rows)


def test_missing_columns_are_named(nnlite_command, pets):
    nnlite_command(TRAIN)
    write(pets, [0, 1, 2, 4])
    assert "lacks the training data's columns ['weight']" in nnlite_command("predict run new").error
    write(pets[1:], [1, 3])
    assert "has 2 columns and no names" in nnlite_command("predict run new").error


def test_a_label_in_another_place_is_not_taken_for_an_input(nnlite_command):
    x, y = np.random.default_rng(0).random((30, 2)), np.arange(30) % 2
    np.savetxt("first", np.c_[y, x])
    np.savetxt("last", np.c_[x, y], header="a b label")
    nnlite_command("train first --label 0 --epochs 1 --out run")
    assert "took column 1 for the label" in nnlite_command("predict run first").err
    assert "column 1: got 30 distinct values" in nnlite_command("predict run last").error


def test_a_gap_is_filled_and_a_word_is_named(nnlite_command, pets):
    nnlite_command(TRAIN, "--epochs", 1)
    pets[5][1] = "n/a"
    write(pets, range(5))
    assert len(nnlite_command("predict run new").rows) == len(pets)
    pets[5][1] = "tall"
    write(pets, range(5))
    assert "line 6, column 2 (height): got 'tall'" in nnlite_command("predict run new").error
    assert len(nnlite_command("predict run new --missing tall").rows) == len(pets)


def test_labels_that_a_spreadsheet_would_run_stay_text(nnlite_command):
    labels = ["=1+1", "+a", "-a", "@a", "＝1", "-5", "007", "a;=1", "a,b"]
    rows = [f'{",".join(map(str, x))},"{y}"\n' for x, y in zip(np.eye(9), labels, strict=True)]
    Path("t").write_text("".join(rows * 8), "utf-8")
    nnlite_command("train t --label -1 --lr 0.02 --epochs 40 --out run")
    outcome = nnlite_command("predict run t")
    assert [row[0] for row in outcome.rows[1:10]] == [f"'{x}" for x in labels[:5]] + labels[5:]
    assert '\n"a;=1",' in outcome.out


def test_regression_answers_in_the_labels_units(nnlite_command):
    x = np.linspace(0, 1, 300)
    np.savetxt("t", np.c_[x, 9000 + 200 * x], header="x price")
    nnlite_command("train t --label price --test t --batch-size 16 --epochs 10 --out run")
    errors = np.float64(nnlite_command("predict run t").rows[1:])[:, 0] - (9000 + 200 * x)
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["test_r2"] > 0.97
    assert summary["test_mse"] == pytest.approx(np.mean(errors**2), 1e-3)


def test_images_in_every_form(nnlite_command, stripes):
    images, labels = stripes
    nnlite_command("train stripes --batch-size 8 --out run")
    np.savez("new.npz", images[..., None])
    np.savetxt("pixels", images.reshape(30, -1), "%d")
    for source in ("stripes", "stripes/t10k-images-idx3-ubyte", "new.npz", "pixels"):
        rows = nnlite_command("predict run", source).rows[1:]
        assert [int(row[0]) for row in rows] == labels.tolist()
    for wrong, message in ((images.mT, "expected (9, 10)"), (images / 255, "expected 0 to 255")):
        np.savez("new.npz", x=wrong)
        assert message in nnlite_command("predict run new.npz").error


def test_a_file_is_replaced_only_on_request(nnlite_command, pets):
    nnlite_command(TRAIN)
    Path("old.csv").write_text("mine")
    assert "old.csv exists" in nnlite_command("predict run pets.csv --out old.csv").error
    assert Path("old.csv").read_text() == "mine"
    assert nnlite_command("predict run pets.csv --out old.csv --overwrite").out == ""
    assert Path("old.csv").read_text("utf-8") == nnlite_command("predict run pets.csv").out


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, "Finish its run with --resume"),
        ("model.safetensors", "junk", "model.safetensors is damaged"),
        ("preparation.json", None, "preparation.json: No such file"),
        ("preparation.json", '{"version": 1}', "preparation.json is damaged"),
        ("preparation.json", '{"version": 3}', "is from a newer nnlite"),
    ],
)
def test_a_folder_that_is_no_finished_run(nnlite_command, pets, name, content, message):
    nnlite_command(TRAIN, "--epochs", 1)
    Path("run", name).unlink()
    if content:
        Path("run", name).write_text(content)
    assert message in nnlite_command("predict run pets.csv").error
