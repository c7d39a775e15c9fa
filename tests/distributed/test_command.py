import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import nnlite


@pytest.fixture
def command(tmp_path):
    random = np.random.default_rng(0)
    x = random.standard_normal((400, 6))
    rows = [",".join([*map(str, row), "ab"[int(row[0] > 0)]]) for row in x]
    (tmp_path / "table.csv").write_text("\n".join(["p,q,r,s,t,u,kind", *rows]))
    options = ["--label", "kind", "--epochs", "2", "--batch-size", "8", "--schedule", "one-cycle"]
    return ["-m", "nnlite", "train", tmp_path / "table.csv", *options]


def ranks_of(launcher):
    """The launcher's last generation of descendants: MPICH has a proxy in between."""
    found, children = [], [launcher.pid]
    while children:
        found = children
        lists = (Path(f"/proc/{pid}/task/{pid}/children").read_text() for pid in found)
        children = [int(child) for text in lists for child in text.split()]
    return found


@pytest.mark.skipif(
    not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="needs Linux's /proc"
)
def test_a_killed_job_resumes_bit_for_bit(job, mpiexec, command, tmp_path):
    command += ["--distributed", "sync", "--resume"]
    job(2, *command, "--out", tmp_path / "whole")
    with mpiexec(2, *command, "--out", tmp_path / "killed", "--save-every", "3") as launcher:
        while not (tmp_path / "killed/last.safetensors").exists():
            assert launcher.poll() is None, launcher.stdout.read()
            time.sleep(0.02)
        os.kill(ranks_of(launcher)[1], signal.SIGKILL)
        launcher.communicate(timeout=300)
    assert launcher.returncode != 0 and not (tmp_path / "killed/model.safetensors").exists()
    (tmp_path / "fewer").mkdir()
    (tmp_path / "fewer/last.safetensors").write_bytes(
        (tmp_path / "killed/last.safetensors").read_bytes()
    )

    assert job(2, *command, "--out", tmp_path / "killed").count("Resuming") == 1
    whole, killed = (
        nnlite.load(tmp_path / run / "model.safetensors") for run in ("whole", "killed")
    )
    assert all(whole[name].equal(killed[name]) for name in whole)

    job(1, *command, "--out", tmp_path / "fewer")
    progress = nnlite.train.read_checkpoint(tmp_path / "fewer/last.safetensors")["progress"]
    assert (progress["step"], progress["samples"]) == (40, 2 * 320)


def test_the_parameter_server(job, command, tmp_path):
    job(3, *command, "--distributed", "async", "--warm-up", "10", "--out", tmp_path / "run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["test_accuracy"] > 0.8 and (summary["ranks"], summary["pushes_applied"]) == (
        3,
        14,
    )
