import gzip
from pathlib import Path

import numpy as np
import pytest

import higgs
from nnlite import train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run


@pytest.fixture
def events(tmp_path):
    """The label is whether two features have the same sign, which no linear model can tell."""
    features = np.random.default_rng(0).normal(size=(600, 28))
    features[:, 2:] = features[:, np.arange(26) % 2]
    rows = np.column_stack([features[:, 0] * features[:, 1] > 0, features])
    with gzip.open(tmp_path / "binary.train.gz", "wt") as file:
        np.savetxt(file, rows[:400], "%.3f", "\t")
    header = ",".join([*(f"f{i}" for i in range(28)), "label"])
    np.savetxt("more.csv", np.roll(rows[390:], -1, axis=1), "%.9g", ",", header=header, comments="")
    return rows


def test_it_learns_what_logistic_regression_cannot(events, capsys):
    summary = run(higgs, ".", "--width", 32, "--steps", 60, "--lr", 0.01, pictures=True)
    assert summary["test_auc"] > 0.95 and summary["baseline"]["test_auc"] < 0.65
    assert "a sample of 600 events" in capsys.readouterr().out
    assert Path("run/roc.png").exists()


def test_both_layouts_are_read_and_no_event_comes_twice(events):
    np.testing.assert_allclose(higgs.read_folder(Path()), events, atol=6e-4)


def test_it_resumes_and_evaluates(events):
    assert_resumes_and_evaluates(higgs, ["."], "--width", 8, steps=10, stop_at=5)


def test_the_original_has_its_optimizer_and_its_size(events):
    model = higgs.build_model(higgs.parse([]))
    assert sum(parameter.numel() for parameter in model.parameters()) == 8_454_145
    run(higgs, ".", "--original", "--width", 8, "--steps", 2)
    group = train.read_checkpoint("run/last.safetensors")["optimizer"]["param_groups"][0]
    assert (group["lr"], group["momentum"]) == (1e-7, 0.9995)


def test_it_matches_torch(events):
    args = higgs.parse([])
    assert_matches_torch(higgs, lambda x: x.build_model(args), (events[:32, 1:], events[:32, 0]))


def test_the_baseline_finds_the_weights_that_made_the_labels():
    random, weights = np.random.default_rng(0), np.linspace(-1, 1, 28)
    features = random.normal(size=(20_000, 28))
    labels = random.logistic(size=len(features)) < features @ weights + 0.5
    np.testing.assert_allclose(higgs.logistic_regression(features, labels), weights, atol=0.08)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((5, 20)), "has 20 columns, expected 29"),
        (np.full((5, 29), 2), "nothing but 0 and 1"),
        (np.ones((500, 29)), "has 1 events, expected 100"),
    ],
)
def test_other_tables_are_refused(rows, message):
    np.savetxt("table.csv", rows, "%d", ",")
    assert message in refusal(higgs, ".")


@pytest.mark.parametrize("names", [higgs.NAMES, [f"f{i}" for i in range(28)]])
def test_columns_are_matched_by_name(names):
    random, header = np.random.default_rng(0), np.array(["label", *names])
    rows = np.column_stack([np.arange(120) % 2, random.normal(size=(120, 28))])

    def write(path, part, order):
        np.savetxt(path, part[:, order], "%.9g", ",", header=",".join(header[order]), comments="")

    write("a.csv", rows[:60], random.permutation(29) if names is higgs.NAMES else np.arange(29))
    write("b.csv", rows[60:], random.permutation(29))
    np.testing.assert_allclose(higgs.read_folder(Path()), rows, atol=1e-6)
    header[3] = "zz"
    write("c.csv", rows, np.arange(29))
    assert "c.csv has a column 'zz'" in refusal(higgs, ".")
