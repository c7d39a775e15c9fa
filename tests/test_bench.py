"""The benchmarks run, and compare like with like. No time is asserted."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnlite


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


SMALL_PROGRAMS = {
    "gpt": ({"words": 9, "width": 8, "heads": 2, "blocks": 1, "length": 5}, (2, 5)),
    "decode": ({"words": 60, "width": 8, "heads": 2, "blocks": 1, "cached": 3}, (1, 1)),
    "llama": ({"words": 9, "width": 12, "heads": 2, "blocks": 1, "length": 5}, (2, 5)),
    "unet": ({"width": 1}, (2, 3, 4, 4)),
    "mobile": ({"width": 4, "blocks": 1}, (2, 3, 4, 4)),
    "pinn": ({"width": 4}, (3, 2)),
    "cell_loop": ({"inputs": 3, "width": 4}, (2, 3, 3)),
    "gnn": ({"nodes": 5, "edges": 9, "width": 3}, (5, 3)),
}


@pytest.mark.parametrize("name", SMALL_PROGRAMS)
def test_a_program_is_the_same_model_in_both_libraries(name, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    build, (sizes, shape) = getattr(importlib.import_module("programs"), name), SMALL_PROGRAMS[name]
    ours, theirs = build(nnlite.nn, **sizes), build(torch.nn, **sizes)
    ours.load_state_dict({k: nnlite.tensor(x.numpy()) for k, x in theirs.state_dict().items()})
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, shape) if "words" in sizes else rng.standard_normal(shape, np.float32)
    actual, expected = ours(nnlite.tensor(x)), theirs(torch.tensor(x))
    np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), atol=1e-4)
