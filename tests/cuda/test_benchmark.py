"""bench/cpu_vs_gpu.py and bench/gpu_check.sh, as far as they can be tried with no GPU."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from tests.cuda import machine
from tests.cuda.faults import planted

BENCH = machine.ROOT / "bench"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module("cpu_vs_gpu")


def run(bench, folder, *cases):
    code = bench.main([*cases, "--batches", "2", "--seconds", "0.001", "--out", str(folder)])
    report = json.loads((folder / "cpu_vs_gpu.json").read_text())
    return code, {name: case["ms"]["2"] for name, case in report["cases"].items()}


def test_the_gpu_is_checked_and_only_a_real_one_is_timed(bench, tmp_path):
    code, rows = run(bench, tmp_path, "dqn", "op:max_pool2d", "op:cross_entropy")
    assert not code and len(rows) == 3
    for row in rows.values():
        assert row["NumPy"] > 0 and row["CPU kernels"] > 0
        for engine in ("CuPy", "CUDA kernels"):
            assert row[engine] > 0 if machine.has_gpu() else row[engine] == "emulated"
    assert "GPU is ahead" not in (tmp_path / "cpu_vs_gpu.txt").read_text() or machine.has_gpu()
    assert (tmp_path / "cpu_vs_gpu.png").exists()


def test_a_wrong_result_gets_no_time(bench, tmp_path):
    with planted("activations.cu", "x <= 0 ? 0 : g", "x <= 0 ? 0 : 1.01f * g"):
        code, rows = run(bench, tmp_path, "op:relu")
    assert code and rows["op:relu"]["CUDA kernels"] == "WRONG"


def test_an_engine_that_raises_costs_only_its_own_cell(bench, tmp_path):
    with planted("implicit.cu", "constexpr int TILE", "nonsense TILE"):
        code, rows = run(bench, tmp_path, "op:conv2d")
    assert code and [e for e, x in rows["op:conv2d"].items() if x == "FAILED"] == ["CUDA implicit"]


def test_pytorch_is_given_the_same_work(bench, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setitem(bench.ENGINES, "PyTorch CPU", bench.Engine("torch", "cpu"))
    for case in (*bench.OPS, "dqn", "mlp"):
        assert bench.measure(case, 2, ["NumPy", "PyTorch CPU"], 1e-6)["PyTorch CPU"] > 0


@pytest.mark.parametrize(
    ("gpu", "first"), [([3, 1, 1], 8), ([1, 3, 1], 64), ([1, 1, 3], None), ([3, 1, "no memory"], 8)]
)
def test_the_gpu_overtakes_where_it_stays_ahead(bench, gpu, first):
    rows = {
        batch: {"CPU kernels": 2.0, "CUDA kernels": ms if isinstance(ms, str) else float(ms)}
        for batch, ms in zip([1, 8, 64], gpu, strict=True)
    }
    assert bench.overtaking(rows) == first


def test_the_forecast_allows_for_a_fixed_cost(bench):
    rows = {1: {"NumPy": 101.0}, 8: {"NumPy": 108.0}, 64: {"NumPy": "too slow"}}
    assert bench.forecast(rows, "NumPy", 512) == 612


def test_with_no_gpu_the_benchmark_says_why(tmp_path):
    arguments = "op:relu", "--batches", 2, "--seconds", 0.001, "--out", tmp_path
    code, output = machine.python(BENCH / "cpu_vs_gpu.py", *arguments, CUDA_VISIBLE_DEVICES="-1")
    assert code == 0, output
    assert "PyTorch GPU, PyTorch TF32: empty, as the GPU is not available" in output


def check(folder, python, **environment):
    environment = os.environ | {"PYTHON": str(python)} | environment
    done = subprocess.run([BENCH / "gpu_check.sh", folder], env=environment, capture_output=True)
    return done.returncode, (folder / "summary.txt").read_text()


def test_the_check_never_passes_off_the_emulator_as_a_gpu(tmp_path):
    code, summary = check(tmp_path / "a folder", sys.executable, CUDA_VISIBLE_DEVICES="-1")
    assert code == 1 and summary.startswith("GPU: not available") and "passed" not in summary


@pytest.mark.parametrize("failing", ["nothing", "racecheck", "test_op_table.py", "cpu_vs_gpu"])
def test_the_check_fails_if_any_of_its_parts_does(failing, tmp_path):
    for name in ("python", "compute-sanitizer"):
        (tmp_path / name).write_text(f'#!/bin/bash\n[[ "$*" != *{failing}* ]]\n')
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    code, summary = check(tmp_path / "out", tmp_path / "python", PATH=path)
    assert code == ("FAILED" in summary) == (failing != "nothing")
    assert summary.count("passed") + summary.count("FAILED") == 8
