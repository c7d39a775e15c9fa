"""The files beside this one are PyTorch scripts. Each ends by checking what its model learned."""

import functools
import re
import runpy
from pathlib import Path

import pytest

SCRIPTS = sorted(set(Path(__file__).parent.glob("*.py")) - {Path(__file__)})
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ported(source):
    """The script with its imports changed, and nothing else."""
    source = re.sub(r"(?m)^import torch$", "import nnlite as torch", source)
    source = re.sub(r"(?m)^from torch\.utils\.data\b", "from nnlite.data", source)
    return re.sub(r"(?m)^(from|import) torch\b", r"\1 nnlite", source)


@each_script
def test_a_script_runs_on_pytorch(script, request):
    torch = pytest.importorskip("torch")
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # On a busy machine its threads wait for each other for seconds.
    assert runpy.run_path(str(script))["torch"].__name__ == "torch"


@each_script
def test_a_script_runs_on_nnlite_once_its_imports_are_changed(script):
    Path("ported.py").write_text(ported(script.read_text()))
    assert runpy.run_path("ported.py")["torch"].__name__ == "nnlite"
