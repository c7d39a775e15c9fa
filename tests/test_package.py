"""What a user gets from `pip install` and `import nnlite`."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {"nnlite": ROOT / "nnlite", "nnlite_kernels": ROOT / "kernels/nnlite_kernels"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def modules_after(program, **environment):
    listing = "\nimport sys; print(*{name.partition('.')[0] for name in sys.modules})"
    return set(run(sys.executable, "-c", program + listing, env=os.environ | environment).split())


def test_importing_loads_nothing_heavy():
    heavy = {"numba", "llvmlite", "cupy", "torch", "safetensors", "pooch", "tqdm", "hypothesis"}
    assert not heavy & modules_after("import nnlite")


def test_every_exported_name_exists():
    program = "from nnlite import *; from nnlite.utils.data import DataLoader as Loader"
    assert "nnlite" in modules_after(program + "; assert Loader is data.DataLoader")


def test_an_xor_fit_compiles_nothing(tmp_path):
    program = """
import nnlite
from nnlite import nn
nnlite.manual_seed(0)
x, y = nnlite.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), nnlite.tensor([0, 1, 1, 0])
model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
optimizer = nnlite.optim.Adam(model.parameters(), lr=0.02)
for _ in range(100):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
assert model(x).argmax(1).equal(y)
"""
    assert not {"numba", "llvmlite"} & modules_after(program, NNLITE_CACHE_DIR=str(tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_environment_can_turn_kernels_off():
    program = "import nnlite; assert (nnlite.ones(300, 300) @ nnlite.ones(300, 300))[0, 0] == 300"
    assert "llvmlite" in modules_after(program, NNLITE_KERNELS="1")
    assert "llvmlite" not in modules_after(program, NNLITE_KERNELS="0")


def test_the_wheel_holds_every_file_and_trains_outside_the_checkout(tmp_path):
    pytest.importorskip("build")
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")

    def left_out(folder, names):
        return [*junk(folder, names), *["runs"] * (folder == str(ROOT))]

    shutil.copytree(ROOT, source, ignore=left_out)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)
    assert packed == {
        f"{package}/{path.relative_to(folder).as_posix()}"
        for package, folder in SOURCES.items()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }

    # -S keeps an editable install of the checkout out of sight.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-m", "nnlite", "train", "--model", "mlp", "--epochs", "1"]
    run(*command, "--out", "run", cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths})
    assert (tmp_path / "run/model.safetensors").exists()
