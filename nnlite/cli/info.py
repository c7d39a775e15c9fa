"""`nnlite info`, and the choice of a device."""

import platform

import nnlite
from nnlite.cli.messages import printable, say


def run() -> None:
    from importlib.metadata import distributions

    from nnlite_kernels import cpu, settings

    def version(package: str) -> str:
        return next((found.version for found in distributions(name=package)), "not installed")

    host = cpu.describe()
    off = cpu.problem() if settings.enabled else "NNLITE_KERNELS=0"
    facts = {
        "nnlite": nnlite.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: version(package) for package in ("numpy", "numba", "llvmlite", "safetensors")},
        "cpu": host["cpu"],
        "vector width": f"{host['lanes']} floats",
        "threads": host["threads"],
        "kernels": f"off ({off})" if off else f"cached in {host['cache']}",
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
