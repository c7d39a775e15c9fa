"""The benchmarks run, and compare like with like. No time is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_step_benchmark_agrees_with_its_peer_and_writes_its_results(tmp_path):
    pytest.importorskip("torch")
    script = Path(__file__).parents[1] / "bench/cpu.py"
    options = ["--engines", "torch-tuned", "--rounds", "1", "--seconds", "0", "--out", tmp_path]
    subprocess.run([sys.executable, script, "dqn", *options], check=True)
    result = json.loads((tmp_path / "cpu.json").read_text())["workloads"]["dqn"]
    ours, theirs = (engine["losses"] for engine in result["engines"].values())
    assert ours == pytest.approx(theirs, rel=1e-4) and len(set(ours)) == 3
    assert result["multiply_adds"] == 32 * (2 * 4 * 64 + 3 * 64 * 64 + 3 * 64 * 2)
    assert (tmp_path / "cpu.png").stat().st_size > 0
