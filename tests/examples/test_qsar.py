import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import qsar
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

SMALL = ["--widths", "32", "32", "16", "16"]


def write(name, counts, descriptors, offset=40):
    activity = offset + 10 * np.log1p(counts[:, 1]) - 5 * np.log1p(counts[:, 2])
    lines = [",".join(["MOLECULE", "Act", *(f"D_{i}" for i in descriptors)])]
    for i, row in enumerate(counts):
        lines.append(",".join([f"M_{i}", f"{activity[i]:.2f}", *map(str, row[descriptors])]))
    text = "\n".join(lines).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


@pytest.fixture
def counts():
    counts = np.random.default_rng(0).integers(9, size=(200, 6))
    write("TOY_training.csv.gz", counts[:150], [0, 1, 2, 3])
    write("TOY_test.csv", counts[150:], [5, 2, 1, 0])
    return counts


def test_it_learns_and_reports(counts):
    flags = ["--steps", 100, "--lr", 0.05, "--validate"]
    summary = run(qsar, ".", *SMALL, *flags, pictures=True)
    assert summary["test_r2"] > 0.8 and summary["train_r2"] > 0.8
    assert summary["baseline"]["test_r2"] > 0.999
    assert "val_r2" in Path("run/validations.csv").read_text()
    assert Path("run/predictions.png").exists()


def test_activities_far_from_zero_keep_their_digits(counts):
    near = run(qsar, ".", *SMALL, "--steps", 20)
    write("TOY_training.csv.gz", counts[:150], [0, 1, 2, 3], offset=1.7e9)
    write("TOY_test.csv", counts[150:], [5, 2, 1, 0], offset=1.7e9)
    shutil.rmtree("run")
    far = run(qsar, ".", *SMALL, "--steps", 20)
    assert far["test_r2"] == pytest.approx(near["test_r2"], abs=1e-3)


def test_descriptors_are_matched_by_name(counts):
    names = qsar.read_molecules(Path(), "*_training.csv")[2]
    features = qsar.read_molecules(Path(), "*_test.csv", names)[0]
    np.testing.assert_allclose(features, np.log1p(counts[150:, :4] * [1, 1, 1, 0]), rtol=1e-6)


def test_it_resumes_and_evaluates(counts):
    assert_resumes_and_evaluates(qsar, ["."], *SMALL, steps=7, stop_at=3)


def test_it_matches_torch():
    args, random = qsar.parse([]), np.random.default_rng(0)
    batch = random.normal(size=(32, 4372)), random.normal(size=32)
    assert_matches_torch(qsar, lambda script: script.build_model(args, 4372), batch)


def test_one_of_several_sets_is_chosen_by_name(counts):
    write("OTHER_training.csv", counts, [0, 1])
    assert "Choose with --name" in refusal(qsar, ".")
    assert "150 + 50 molecules" in run(qsar, ".", *SMALL, "--steps", 1, "--name", "TOY")["note"]


def test_other_tables_are_refused(counts):
    write("TOY_test.csv", counts, [4, 5])
    assert "no descriptor that a training molecule has" in refusal(qsar, ".")
    write("TOY_test.csv", counts[:2], [0, 1])
    assert "five or more molecules" in refusal(qsar, ".")
    write("TOY_test.csv", counts * [-1, 1, 1, 1, 1, 1], [0, 1])
    assert "a descriptor of -8.0, expected counts" in refusal(qsar, ".")
