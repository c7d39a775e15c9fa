"""What this machine offers: vector registers and processors."""

import functools
import importlib
import math
import os
import platform
from collections.abc import Iterator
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
    import llvmlite.binding as llvm

    return AVX512 and bool(llvm.get_host_cpu_features().get("avx512bf16"))


def usable_processors(root: Path = Path("/")) -> int:
    """The processors that this process may run on, less what a container's quota withholds."""
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([allowed, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """The CPU limit of each control group that holds this process, in version 1 or 2."""
    mount = root / "sys/fs/cgroup"
    groups = [line.split(":", 2)[-1] for line in _read(root / "proc/self/cgroup").splitlines()]
    paths = {Path(group.lstrip("/")) for group in ["", *groups]}
    for group in paths.union(*(path.parents for path in paths)):
        old = mount / "cpu" / group
        for text in (
            _read(mount / group / "cpu.max"),
            _read(old / "cpu.cfs_quota_us") + " " + _read(old / "cpu.cfs_period_us"),
        ):
            match text.split():
                case [quota, period] if quota.isdigit():
                    yield max(1, math.ceil(int(quota) / int(period)))


def cpu_name() -> str:
    """The processor's model, as its maker calls it."""
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
