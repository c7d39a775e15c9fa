"""CUDA's compiler and driver: g++ builds each kernel's source, and scheduler.cpp runs it."""

import ctypes
import functools
import importlib.util
import math
import os
import re
from pathlib import Path

from cupy_backends.cuda.api import driver

from tests.cuda.emulator import CUPY, building, ranks, state
from tests.cuda.emulator.rebinding import rebind
from tests.cuda.emulator.state import LaunchError

#: Set by a process that was started with AddressSanitizer's library preloaded.
SANITIZING = "libasan" in os.environ.get("LD_PRELOAD", "")

_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0")
_KERNEL = re.compile(r"(?:^KERNEL|__global__\s+void)\s+(\w+)", re.MULTILINE)
_DYNAMIC_SHARED = re.compile(r"extern __shared__ ([\w ]+) (\w+)\[\];")
_SHARED_BYTES = 48 << 10
_CUPY_HEADERS = Path(importlib.util.find_spec("cupy").origin).parent / "_core" / "include"

_sources, _kernels = [None], [None]


def compile_module(source, options=(), *, name_expressions=None, **settings):
    """Stands in for NVRTC. Building waits until a kernel is run."""
    import cupy

    if name_expressions:
        raise NotImplementedError("the emulator cannot name instances of templates")
    _sources.append((source, tuple(option for option in options if option.startswith("-D"))))
    module = cupy.cuda.function.Module()
    module.load(str(len(_sources) - 1).encode())
    return module


def get_function(module, name):
    _kernels.append((name, module))
    return len(_kernels) - 1


@functools.cache
def _built(function):
    name, module = _kernels[function]
    source, macros = _sources[module]
    source, padding = ranks.generalized(source)
    return _library(source, macros)[f"call_{name}"], padding


@functools.cache
def _library(source, macros):
    source = _DYNAMIC_SHARED.sub(rf"__shared__ \1 \2[{_SHARED_BYTES} / sizeof(\1)];", source)
    source += "".join(
        f'\nextern "C" void call_{name}(void** given) {{ emulator::call({name}, given); }}'
        for name in sorted(set(_KERNEL.findall(source)))
    )
    # CuPy's special functions include C++'s own library.
    header = "#define STANDARD_MATH\n" * ("xsf/" in source) + '#include "device.h"\n'
    if "<cupy/" in source or '"cupy/' in source:
        # CuPy makes hundreds of tiny kernels, so they are built as fast as can be.
        header += f"// {CUPY}\n#include <cupy/atomics.cuh>\n"
        flags = ("-O0", "-fpermissive", f"-I{_CUPY_HEADERS}")
    else:
        flags = ("-Og", *_SANITIZERS) if SANITIZING else ("-Og",)
    _scheduler()
    return ctypes.CDLL(building.library(source, *flags, *macros, header=header))


@functools.cache
def _scheduler():
    for name in ("libm.so.6", "libstdc++.so.6", *["libubsan.so.1"] * SANITIZING):
        ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    source = (building.HERE / "scheduler.cpp").read_text()
    # PyDLL keeps the GIL, so launches from two threads cannot mix.
    launch = ctypes.PyDLL(building.library(source, "-O2"), ctypes.RTLD_GLOBAL).launch
    launch.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int, ctypes.c_bool]
    launch.restype = ctypes.c_char_p
    return launch


def launch_kernel(function, *numbers):
    *shape, shared_bytes, _stream, arguments, _extra = numbers
    name, grid, block = _kernels[function][0], shape[:3], shape[3:]
    if min(shape) < 1 or max(grid[1:]) > 65535 or grid[0] >= 2**31 or math.prod(block) > 1024:
        raise LaunchError(f"{name}: CUDA refuses a grid of {grid} blocks of {block} threads")
    if shared_bytes > _SHARED_BYTES:
        raise LaunchError(f"{name}: CUDA refuses {shared_bytes} bytes of shared memory")
    state.counts["launches"] += 1
    state.launched[name] += 1
    if not state.computing:
        return
    (kernel, padding), sizes = _built(function), (ctypes.c_uint * 6)(*shape)
    if problem := _scheduler()(kernel, arguments, sizes, padding, len(padding) // 2, state.reverse):
        raise LaunchError(f"{name}: {problem.decode()}")


def install():
    limits = {driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 1024}
    rebind(
        driver,
        {
            "moduleLoadData": int,
            "moduleUnload": lambda module: None,
            "moduleGetFunction": get_function,
            "funcGetAttribute": lambda attribute, function: limits[attribute],
            "launchKernel": launch_kernel,
        },
    )
