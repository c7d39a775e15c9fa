import collections
import csv
import re
from pathlib import Path

import numpy as np
import pytest

import nnlite
from nnlite import train
from nnlite.nn import functional as F
from tests.distributed import scenarios
from tests.distributed.scenarios import SAMPLES

SCRIPT = scenarios.__file__


def seen(folder, name):
    return [nnlite.load(path) for path in sorted(folder.glob(f"{name}-?.safetensors"))]


def assert_same(ours, theirs, tolerance=0):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(
            ours[name], theirs[name], rtol=tolerance, atol=tolerance * 1e-3, err_msg=name
        )


@pytest.mark.parametrize("ranks", [2, 3])
def test_synchronous_training(job, tmp_path, ranks):
    job(ranks, SCRIPT, tmp_path, "combined", "by_hand", "resumed", CUDA_VISIBLE_DEVICES="4,7")

    alone, together = scenarios.fit(0, 4 * ranks), seen(tmp_path, "combined")
    assert alone["weights"]["rare"].any() and len(together) == ranks
    for rank in together:
        assert_same(rank["weights"], alone["weights"], 1e-9)
        assert_same(rank["weights"], together[0]["weights"])
        assert_same(rank["figures"], alone["figures"], 1e-9)
        np.testing.assert_allclose(rank["losses"], alone["losses"], rtol=1e-9)
    assert sorted(i for rank in together for i in rank["fetched"]) == sorted(alone["fetched"])

    by_hand = seen(tmp_path, "by_hand")
    for rank in by_hand:
        assert_same(rank["weights"], alone["weights"], 1e-9)
        assert rank["mean"] == pytest.approx({2: 2, 3: 8 / 3}[ranks])
    assert len({rank["draw"] for rank in by_hand}) == ranks
    assert [rank["gpu"] for rank in by_hand] == ["4", "7", "4"][:ranks]

    noisy = seen(tmp_path, "resumed")
    for rank in noisy:
        assert_same(rank["pieces"]["weights"], noisy[0]["whole"]["weights"])
        assert_same(rank["whole"]["weights"], noisy[0]["whole"]["weights"])
    assert noisy[0]["whole"]["weights"]["body.4.num_batches_tracked"] == 7
    assert noisy[0]["whole"]["masks"][0] != noisy[1]["whole"]["masks"][0]
    assert [path.name for path in tmp_path.glob("whole-?")] == ["whole-0"]
    with open(tmp_path / "pieces/steps.csv") as log:
        assert [row["step"] for row in csv.DictReader(log)] == list("1234567")


def test_another_number_of_ranks_resumes_with_no_sample_lost(job, tmp_path):
    job(3, SCRIPT, tmp_path, "first_step")
    job(2, SCRIPT, tmp_path, "rest_of_epoch")
    ranks = seen(tmp_path, "first_step") + seen(tmp_path, "rest_of_epoch")
    assert sorted(i for rank in ranks for i in rank["fetched"]) == list(range(SAMPLES))


def test_the_server_drops_old_pushes_waits_for_nobody_and_loses_nothing(job, tmp_path):
    job(3, SCRIPT, tmp_path, "served")
    server, *workers = seen(tmp_path, "served")
    applied, dropped = server["counts"]
    assert dropped >= 1 and server["figures"]["step"] == 3 + applied
    assert collections.Counter(server["indices"]) == dict.fromkeys(range(SAMPLES), 6)
    assert server["validated"] == list(range(10, 3 + applied + 1, 10))
    assert server["weights"]["body.4.running_mean"].any()
    for worker in workers:
        assert_same(worker["weights"], server["weights"])
        assert (worker["figures"], worker["counts"]) == (server["figures"], server["counts"])


def test_one_worker_equals_accumulation_and_its_server_sleeps(job, tmp_path):
    job(2, SCRIPT, tmp_path, "one_worker", "short_epochs")
    model, optimizer, batches = scenarios.parts(0, 4)
    train.Trainer(model, F.cross_entropy, optimizer, accumulate=2).fit(batches, epochs=1)
    server, _ = seen(tmp_path, "one_worker")
    assert_same(server["weights"], model.state_dict(), 1e-9)
    assert server["busy"] < 0.5

    # Two pushes of five batches end five epochs of two.
    losses = seen(tmp_path, "short_epochs")[0]["losses"]
    assert losses == [losses[0]] * 2 + [losses[2]] * 3 and losses[0] != losses[2]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises sync", "rank 1 failed"),
        ("raises async", "the planted fault"),
        ("dies sync", "Killed"),
        ("dies async", "Killed"),
        ("exits async", "MPI_ABORT"),
        ("terminated async", "rank 1 was told to stop"),
        ("evaluates sync", "rank 0 is at evaluate, and rank 1 is at the start of a run"),
        ("exits hand", "rank 1 has ended"),
        ("differs sync", "rank 1 has unused.weight: float64 of shape (2, 1)"),
    ],
)
def test_one_ranks_failure_ends_the_job(job, tmp_path, how, message):
    assert message.lower() in job(2, SCRIPT, tmp_path, "fails", succeeds=False, HOW=how).lower()


@pytest.mark.parametrize("how", ["sync", "async"])
def test_the_steps_before_a_workers_error_are_saved(job, tmp_path, how):
    assert "the planted fault" in job(2, SCRIPT, tmp_path, "fails_late", succeeds=False, HOW=how)
    progress = train.read_checkpoint(tmp_path / "last.safetensors")["progress"]
    assert (progress["step"], progress["batch"]) == (2, 4 if how == "sync" else 2)


def test_the_manuals_script(job, tmp_path):
    page = (Path(__file__).parents[2] / "docs/distributed.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python mpi\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "script.py").write_text("\n".join([*blocks, "print('finished')"]))
    assert job(3, tmp_path / "script.py").count("finished") == 3 == len(blocks)
