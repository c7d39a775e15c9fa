import re
from pathlib import Path

import pytest


def test_the_notebook_runs_learns_and_draws(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(Path(__file__).parents[1] / "docs/first_steps.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600, startup_timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert float(re.search(r"test accuracy ([\d.]+)%", printed)[1]) > 80
    assert "Remove the softmax" in printed
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
