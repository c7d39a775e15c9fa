import csv
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from nnlite.runs import Options, folder
from nnlite.train import Trainer

PETS = "train pets.csv --label kind --ignore id --batch-size 16 --epochs 3 --out run"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and locks")


def contents(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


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
    Path("run/model.onnx").write_text("the old model")
    before = contents()
    assert "Pass --resume, --overwrite or another --out" in nnlite_command(PETS).error
    assert nnlite_command(f"{PETS} --overwrite --label absent").error
    assert contents() == before
    assert nnlite_command(f"{PETS} --overwrite --seed 1 --epochs 1").status == 0
    assert len(outcome("run")["steps.csv"]) == 10 and contents()["notes.txt"] == b"mine"
    assert "model.onnx" not in contents()
    Path("run/last.safetensors").unlink()
    assert "no last.safetensors to resume from" in nnlite_command(f"{PETS} --resume").error


@pytest.mark.parametrize("options", ["", "--epochs 1 --batch-size 999"])
def test_a_replacement_that_diverges_leaves_the_run_whole(nnlite_command, pets, options):
    nnlite_command(PETS)
    before = contents()
    assert "not finite" in nnlite_command(f"{PETS} --overwrite --lr 1e30 {options}").error
    assert contents() == before
    assert nnlite_command(f"{PETS} --resume --epochs 4").status == 0


def test_an_interrupted_replacement_resumes(nnlite_command, pets, monkeypatch):
    nnlite_command(f"{PETS} --validate 0.2")
    before, fit = contents(), Trainer.fit

    def interrupted(*args, **options):
        fit(*args, **options | {"steps": 13})
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", interrupted)
        assert nnlite_command(f"{PETS} --overwrite --seed 1").status == 130
    assert nnlite_command(f"{PETS} --overwrite --lr 1e30").error
    assert contents() == before
    assert "after step 13" in nnlite_command(f"{PETS} --resume --seed 1").err
    nnlite_command(f"{PETS} --seed 1 --out whole")
    assert outcome("run") == outcome("whole")
    assert sorted(os.listdir("run")) == sorted(os.listdir("whole"))


def test_a_kill_while_replacing_never_mixes_two_runs(nnlite_command, pets, monkeypatch):
    other, copy = f"{PETS} --ignore legs --epochs 1", folder.copy_file
    nnlite_command(f"{other} --out whole")
    expected = nnlite_command("predict whole pets.csv").rows
    for survived in (0, 2, 5):
        nnlite_command(f"{PETS} --overwrite --epochs 1")
        calls = itertools.count(-survived)
        with monkeypatch.context() as patch:
            patch.setattr(
                folder, "copy_file", lambda *x, n=calls: copy(*x) if next(n) else sys.exit(9)
            )
            assert nnlite_command(f"{other} --overwrite").status == 9
        assert nnlite_command("predict run pets.csv").rows == expected
        assert nnlite_command(f"{other} --resume").status == 0
        assert outcome("run") == outcome("whole")


def test_a_folder_from_version_1_predicts_and_resumes(nnlite_command):
    """Its predictions were made by that version, which read the times as one constant."""
    shutil.copytree(Path(__file__).parent / "version_1", ".", dirs_exist_ok=True)
    line = "train rides.csv --label fare --batch-size 8 --validate 0.2 --resume --out run --epochs"
    for epochs in (2, 4, 6):
        if epochs > 2:
            assert nnlite_command(line, epochs).status == 0
        if epochs != 4:
            got = np.array(nnlite_command("predict run rides.csv").rows[1:], float)[:, 0]
            expected = np.loadtxt(f"after_{epochs}_epochs.csv", skiprows=1)
            np.testing.assert_allclose(got, expected, rtol=1e-4)
    assert [row["step"] for row in outcome("run")["steps.csv"]] == list(map(str, range(1, 25)))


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
    with folder.claimed(Options(out=Path("run"), resume=True, overwrite=False), None):
        assert "in use by another" in nnlite_command(f"{PETS} --resume").error


@posix
def test_twenty_kills_and_an_interrupt_change_no_bit(nnlite_command, pets):
    """Each process is stopped a random time after a random step, so some die inside a save."""
    line = f"{PETS} --batch-size 7 --epochs 10000 --save-every 3 --clip-norm 1 --resume"
    narrow = "import sys, nnlite.cli as c; c.commands.runs.models._NARROW = 128; sys.exit(c.main())"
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
    for out in ("run", "whole"):
        assert nnlite_command(line, "--epochs", epochs, "--out", out).status == 0
    assert outcome("run") == outcome("whole")
    logged = [int(row["step"]) for row in outcome("run")["steps.csv"]]
    assert logged == list(range(1, 23 * epochs + 1))
    assert contents().keys() == contents("whole").keys()
