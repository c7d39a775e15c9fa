"""`nnlite info`, and the choice of a device."""

import platform
from argparse import Namespace

import nnlite
from nnlite.cli.messages import printable, say


def run(args: Namespace) -> None:
    from importlib.metadata import version

    from nnlite_kernels import cpu, settings

    host = cpu.describe()
    facts = {
        "nnlite": nnlite.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: version(package) for package in ("numpy", "numba", "llvmlite", "safetensors")},
        "cpu": host["cpu"],
        "vector width": f"{host['lanes']} floats",
        "threads": host["threads"],
        "kernels": f"cached in {host['cache']}" if settings.enabled else "off (NNLITE_KERNELS=0)",
        "cuda": nnlite.cuda.describe(),
    }
    for name, value in facts.items():
        print(printable(f"{name:14}{value}"))


def choose_device(asked: str) -> str:
    """Only "auto" may fall back to the CPU, and it says what it chose."""
    if asked == "cpu":
        return asked
    device = "cuda" if nnlite.cuda.is_available() else "cpu"
    if asked == "cuda" and device == "cpu":
        raise RuntimeError(f"--device cuda is {nnlite.cuda.describe()}")
    say(f"Using {device}. GPU: {nnlite.cuda.describe()}")
    return device
