import csv
import os
import random
import signal
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import pytest

from nnlite.cli import runs

PETS = "train pets.csv --label kind --ignore id --batch-size 16 --out run"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and locks")


def contents(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def outcome(folder):
    """The weights' bytes, and the logs without their timings."""
    found = {"model": Path(folder, "model.safetensors").read_bytes()}
    for path in Path(folder).glob("*.csv"):
        rows = csv.DictReader(path.read_text().splitlines())
        found[path.name] = [{k: v for k, v in row.items() if "seconds" not in k} for row in rows]
    return found


def test_an_earlier_run_is_replaced_only_on_request(nnlite_command, pets):
    nnlite_command(PETS)
    Path("run/notes.txt").write_text("mine")
    before = contents()
    assert "Pass --resume, --overwrite or another --out" in nnlite_command(PETS).error
    assert nnlite_command(f"{PETS} --overwrite --label absent").error
    assert contents() == before
    assert nnlite_command(f"{PETS} --overwrite --seed 1 --epochs 1").status == 0
    assert len(outcome("run")["steps.csv"]) == 10 and contents()["notes.txt"] == b"mine"
    Path("run/last.safetensors").unlink()
    assert "no last.safetensors to resume from" in nnlite_command(f"{PETS} --resume").error


@pytest.mark.parametrize("options", ["", "--validate 0.2 --validate-every 3 --lr 0.1"])
def test_resume_starts_afresh_and_can_add_epochs(nnlite_command, pets, options):
    nnlite_command(f"{PETS} {options} --out whole")
    for epochs in (1, 3, 3):
        assert nnlite_command(f"{PETS} {options} --resume --epochs", epochs).status == 0
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ("", "--lr 0.5", "with --lr 0.002, and now it is 0.5"),
        ("", "--seed 1", "with --seed 0"),
        ("", "--batch-size 17", "with --batch-size 16"),
        ("", "--validate 0.1", "without --validate"),
        ("", "--clip-norm 1", "without --clip-norm"),
        ("", "--epochs 2", "into epoch 3, and --epochs now gives only 2"),
        ("--schedule cosine", "--schedule cosine --epochs 4", "with --epochs 3"),
        ("", "--ignore legs", "on other data"),
        ("--test pets.csv", "--test edited.csv", "on other data"),
    ],
)
def test_resume_refuses_what_would_change_the_run(nnlite_command, pets, first, then, message):
    Path("edited.csv").write_bytes(Path("pets.csv").read_bytes().replace(b",4\n", b",3\n", 1))
    nnlite_command(f"{PETS} {first}")
    before = contents()
    assert message in nnlite_command(f"{PETS} --resume {then}").error
    assert contents() == before


def test_a_damaged_checkpoint_changes_nothing(nnlite_command, pets):
    nnlite_command(PETS)
    os.truncate("run/last.safetensors", 5000)
    before = contents()
    assert "last.safetensors is damaged" in nnlite_command(f"{PETS} --resume").error
    assert contents() == before


@posix
def test_two_runs_cannot_share_a_folder(nnlite_command, pets):
    with runs.claimed(Namespace(out=Path("run"), resume=True, overwrite=False)):
        assert "in use by another" in nnlite_command(f"{PETS} --resume").error


@posix
def test_twenty_kills_and_an_interrupt_change_no_bit(nnlite_command, pets):
    """Each process is stopped a random time after a random step, so some die inside a save."""
    line = f"{PETS} --batch-size 7 --epochs 10000 --save-every 3 --clip-norm 1 --resume"
    narrow = "import sys, nnlite.cli as c; c.models._HIDDEN = 32; sys.exit(c.main())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    chance, log = random.Random(0), Path("run/steps.csv")

    def steps():
        return log.read_bytes().count(b"\n") if log.exists() else 0

    for sent, status in [(signal.SIGKILL, -9)] * 20 + [(signal.SIGINT, 130)]:
        goal = steps() + chance.randint(1, 12)
        with subprocess.Popen(
            [sys.executable, "-c", narrow, *line.split()],
            env=environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while steps() < goal and process.poll() is None:
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.005))
            process.send_signal(sent)
        assert process.returncode == status
    epochs = steps() // 23 + 2
    for folder in ("run", "whole"):
        assert nnlite_command(line, "--epochs", epochs, "--out", folder).status == 0
    assert outcome("run") == outcome("whole")
    logged = [int(row["step"]) for row in outcome("run")["steps.csv"]]
    assert logged == list(range(1, 23 * epochs + 1))
    assert contents().keys() == contents("whole").keys()
