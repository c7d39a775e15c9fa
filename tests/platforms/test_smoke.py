"""The least that a platform must pass. It is small enough to run under emulation."""

import functools
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import nnlite
from nnlite import cli, nn
from nnlite.nn import functional as F
from tests.kernels.harness import assert_first_step_matches_float64, compare, kernels_on, normal

OPS = {
    "linear": (F.linear, (37, 50), (41, 50), (41,)),
    "conv 3x3": (functools.partial(F.conv2d, padding=1), (2, 16, 12, 12), (16, 16, 3, 3), (16,)),
    "conv 5x5": (F.conv2d, (2, 3, 12, 12), (8, 3, 5, 5), (8,)),
    "max_pool": (functools.partial(F.max_pool2d, kernel_size=2), (2, 5, 8, 8)),
    "layer_norm": (lambda x: F.layer_norm(x, (33,)), (9, 33)),
    "attention": (F.scaled_dot_product_attention, *[(2, 2, 19, 8)] * 3),
    "elementwise": (lambda a, b: F.gelu(a) * b.tanh(), (30, 33), (33,)),
    "sum": (lambda x: x.sum(0), (70, 33)),
}


@pytest.mark.parametrize("name", OPS)
def test_a_kernel_matches_its_definition(name):
    function, *shapes = OPS[name]
    compare(function, *(normal(*shape) for shape in shapes), tolerance=2e-5)


def test_an_lstm_under_cross_entropy():
    def loss(model, batch):
        return F.cross_entropy(model(batch[0])[0][-1], batch[1])

    assert_first_step_matches_float64(nn.LSTM(6, 20), (normal(5, 7, 6), np.arange(7)), loss)


def test_callers_on_several_threads_share_the_pool():
    x, found = nnlite.tensor(normal(64, 64)), []

    def multiply():
        found.extend((x @ x).numpy().tobytes() for _ in range(50))

    with kernels_on(tasks=4):
        expected, callers = (x @ x).numpy(), [threading.Thread(target=multiply) for _ in range(3)]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    assert found == [expected.tobytes()] * 150


def test_a_killed_run_on_a_table_resumes_to_the_same_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{i % 9}.5,{('Łódź', 'Oslo')[i % 2]},{i % 2}\r\n" for i in range(80)]
    Path("t.csv").write_bytes("".join(["x,city,y\r\n", *rows]).encode())
    line = ["train", "t.csv", "--label", "y", "--save-every", "1", "--resume", "--out"]
    log, endless = Path("run/steps.csv"), [*line, "run", "--epochs", "100000"]
    with subprocess.Popen([sys.executable, "-m", "nnlite", *endless]) as process:
        try:
            while process.poll() is None and not (log.exists() and len(log.read_bytes()) > 500):
                time.sleep(0.01)
            assert cli.main(endless) == 1 and "in use" in capsys.readouterr().err
        finally:
            process.kill()
    epochs = str(log.read_bytes().count(b"\n") // 4 + 3)
    for out in ("run", "whole"):
        assert cli.main([*line, out, "--epochs", epochs]) == 0
    first, second = (nnlite.load(Path(out, "model.safetensors")) for out in ("run", "whole"))
    assert first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)
    assert "test accuracy: 100.00%" in capsys.readouterr().out
