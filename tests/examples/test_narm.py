import gzip
from pathlib import Path

import numpy as np
import pytest

import narm
import nnlite
from nnlite import train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

FIRST = 214_536_501  # More digits than a float32 holds.


def write(name, sessions):
    """Rows in reverse, so that only their times give their order."""
    rows = [
        f"{i}\t{FIRST + item}\t{1396860669 + time / 1000}"
        for i, session in enumerate(sessions)
        for time, item in enumerate(session)
    ]
    text = "\n".join(["SessionId\tItemId\tTime", *rows[::-1]]).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


@pytest.fixture(autouse=True)
def clicks(in_an_empty_folder):
    """Shoppers look at an item, then at item 0, and then return to the first."""
    sessions = [[item, 0, item] for item in range(1, 61)]
    write("clicks_train_full.txt.gz", sessions * 3)
    write("clicks_test.txt", sessions)


def test_it_remembers_more_than_the_last_click():
    summary = run(narm, ".", "--steps", 60, "--batch-size", 90, "--lr", 0.02)
    assert summary["test_recall_at_20"] == 1 and summary["test_mrr_at_20"] > 0.9
    assert summary["baseline"]["test_recall_at_20"] == pytest.approx((1 + 20 / 60) / 2)
    assert "a sample of 720 clicks" in summary["note"]


def test_the_original_resumes_and_evaluates():
    assert_resumes_and_evaluates(narm, ["."], "--original", "--batch-size", 64, steps=8, stop_at=3)


def test_the_items_do_not_grow_on_resume():
    run(narm, ".", "--steps", 1)
    write("clicks_train_full.txt.gz", [[item, 0, 500, item] for item in range(1, 61)] * 3)
    run(narm, ".", "--resume", "--steps", 2)
    items = train.read_checkpoint("run/last.safetensors")["user_data"]["vocabularies"]["items"]
    assert items == [None, *range(FIRST, FIRST + 61)]


def test_it_matches_torch():
    args, batch = narm.parse([]), ([[3, 1, 4], [2, 0, 0], [5, 5, 0]], [1, 6, 2])
    assert_matches_torch(narm, lambda script: script.build_model(args, range(7)), batch)


def test_padding_changes_no_score():
    model = narm.NARM(7, scale=1).eval()
    assert nnlite.allclose(*(model(nnlite.tensor([x])) for x in ([3, 1], [3, 1, 0, 0])), atol=1e-6)


def test_every_prefix_is_an_example_of_up_to_19_known_items():
    write("clicks_test.txt", [[2, 99, 1], [3], range(1, 23)])
    items = [None, *range(FIRST + 1, FIRST + 23)]
    clicks, following = narm.prefixes("test", narm.read_sessions(Path(), "test"), items)
    assert following.tolist() == [1, *range(2, 23)]
    np.testing.assert_array_equal(clicks[[0, -1]], [[2] + [0] * 18, range(3, 22)])


def test_unusable_tables_are_refused():
    write("clicks_test.txt", [[100, 101]])
    assert "no test session has two clicks" in refusal(narm, ".")
    write("clicks_test.txt", [[2**53, 1]])
    assert "expected up to 15 digits" in refusal(narm, ".")
    Path("clicks_test.txt").write_text("User,ItemId,Time\n1,2,3\n")
    assert "no column 'SessionId'" in refusal(narm, ".")
    write("other_test.csv", [[1, 2]])
    assert "expected one of them" in refusal(narm, ".")
