"""Real CuPy, and our own `.cu` files, on a CPU.

Only the bottom layer is replaced: CUDA's runtime, its compiler and cuBLAS. CuPy's dispatch, type
rules, errors and generated kernels are its own. The emulator counts launches, copies and waits.
It says nothing about speed, streams, or the last bits of a GPU's arithmetic.
"""

import os
import sys

from tests.cuda.emulator import state
from tests.cuda.emulator.state import counting

__all__ = ["CUPY", "counting", "install", "state"]

#: The emulator rests on CuPy's internals, so it is tied to one release.
CUPY = ("cupy-cuda12x", "14.3.0")


def install():
    """Give this process an emulated GPU, for good."""
    if "cupy" in sys.modules:
        raise RuntimeError("the emulator must be installed before CuPy is imported")
    from tests.cuda.emulator import driver, libraries, runtime

    runtime.install()
    driver.install()
    libraries.install_cublas()
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is precompiled.
    import cupy

    cupy.cuda.compiler._compile_module_with_cache = driver.compile_module
    libraries.replace_precompiled(cupy)
