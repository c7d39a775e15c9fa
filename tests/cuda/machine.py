"""What these tests run on: a real GPU if there is one, and otherwise the emulator."""

import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cuda import emulator

FOLDER = Path(__file__).parent
ROOT = FOLDER.parent.parent


@functools.cache
def has_gpu():
    """It asks CuPy's lowest layer, since importing CuPy itself would rule the emulator out."""
    if importlib.util.find_spec("cupy") is None:
        return False
    from cupy_backends.cuda.api import runtime

    try:
        return runtime.getDeviceCount() > 0
    except RuntimeError:
        return False


@functools.cache
def lack():
    """What this machine would need to run the tests, or None."""
    if has_gpu():
        return None
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    package, version = emulator.CUPY
    if installed.get(package) != version or "nvidia-cuda-nvrtc-cu12" not in installed:
        return f"a GPU with CuPy, or {package}=={version} and nvidia-cuda-nvrtc-cu12"
    return None if sys.platform == "linux" and shutil.which("g++") else "a GPU, or Linux and g++"


def skip_or_fail(needed):
    (pytest.fail if os.environ.get("NNLITE_REQUIRE_ORACLE") else pytest.skip)(f"needs {needed}")


def set_up():
    """Make "cuda" usable in this process."""
    if not has_gpu():
        emulator.install()


def python(*arguments, **environment):
    """Run another Python on this checkout. Returns its exit code, and all that it printed."""
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("PYTEST_")}
    path = os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=inherited | {"PYTHONPATH": path} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


emulated_only = pytest.mark.skipif(has_gpu(), reason="needs the emulator")
