"""What this machine offers: vector registers and instructions."""

import contextlib
import functools
import importlib
import os
import platform
from pathlib import Path

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _lanes(native: int) -> int:
    lanes = os.environ.get("NNLITE_LANES") or str(native)
    if lanes not in ("4", "8", "16"):
        raise ValueError(f"NNLITE_LANES is {lanes!r}; expected 4, 8 or 16")
    return int(lanes)


_has = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
#: Floats in a vector register, and how many such registers there are.
LANES = _lanes(16 if _has.get("AVX512F") else 8 if _has.get("AVX") else 4)
REGISTERS = 16 if IS_X86 and LANES < 16 else 32
#: Only AVX-512 masks a memory access for free.
AVX512 = LANES == 16 and bool(_has.get("AVX512F"))
#: Floats in a cache line and in a page.
CACHE_LINE, PAGE = 16, 1024


@functools.cache
def has_bfloat16() -> bool:
    """Whether vectors have a dot product of bfloat16 pairs, as AVX-512 BF16 gives them."""
    try:
        import llvmlite.binding as llvm

        return AVX512 and bool(llvm.get_host_cpu_features().get("avx512bf16"))
    except (ImportError, OSError, RuntimeError):  # If LLVM is missing, the first launch says so.
        return False


def cpu_name() -> str:
    """The processor's model, as its maker calls it."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
