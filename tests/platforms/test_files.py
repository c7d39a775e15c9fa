"""Files as Windows treats them. Elsewhere, `os.replace` is made to refuse as it does there."""

import contextlib
import errno
import os
import sys
import threading

import pytest

import nnlite
from nnlite import nn
from nnlite.core import files
from nnlite.train import Trainer, read_checkpoint


@pytest.fixture
def held_open(monkeypatch):
    held, replace = set(), os.replace

    def replace_as_windows(source, target):
        if os.path.realpath(target) in held:
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = 5
            raise error
        replace(source, target)

    @contextlib.contextmanager
    def hold(path):
        with open(path, "rb"):
            held.add(os.path.realpath(path))
            yield
        held.clear()

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", replace_as_windows)
    return hold


def test_a_save_waits_for_a_reader_that_soon_closes_the_file(tmp_path, held_open):
    nnlite.save(1, path := tmp_path / "model")
    reader = contextlib.ExitStack()
    reader.enter_context(held_open(path))
    threading.Timer(0.1, reader.close).start()
    nnlite.save(2, path)
    assert nnlite.load(path) == 2
    assert os.listdir(tmp_path) == ["model"]


def test_a_save_over_a_file_that_stays_open_loses_neither(tmp_path, held_open, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE", 0.05)
    nnlite.save(1, path := tmp_path / "model")
    with held_open(path), pytest.raises(PermissionError, match=r"open, .* is model\.unplaced"):
        nnlite.save(2, path)
    assert (nnlite.load(path), nnlite.load(tmp_path / "model.unplaced")) == (1, 2)
    nnlite.save(3, path)
    assert os.listdir(tmp_path) == ["model"]


def fit(out, epochs):
    nnlite.manual_seed(0)
    x, model = nnlite.randn(8, 3), nn.Linear(3, 1)
    optimizer = nnlite.optim.Adam(model.parameters(), lr=0.01)
    trainer = Trainer(model, nn.MSELoss(), optimizer, out=out)
    batches = [(x, x.sum(1, keepdim=True))]
    trainer.fit(batches, batches, epochs=epochs, resume=True)
    return model.weight.tolist()


@pytest.mark.parametrize("name", ["last.safetensors", "best.safetensors"])
def test_a_run_goes_on_and_resumes_while_a_checkpoint_is_open(
    tmp_path, held_open, monkeypatch, name
):
    monkeypatch.setattr(files, "_PATIENCE", 0.05)
    fit(out := tmp_path / "run", 1)
    with held_open(out / name), pytest.warns(UserWarning, match="Another program has it open"):
        fit(out, 3)
        assert read_checkpoint(out / name)["progress"]["step"] == 3
        fit(out, 4)
    assert fit(out, 5) == fit(tmp_path / "unbroken", 5)
    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "unbroken"))
