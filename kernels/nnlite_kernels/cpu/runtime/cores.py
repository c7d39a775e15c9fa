"""How many threads are worth having: one for each performance core that this process may use.

Kernels split their work evenly, so the slowest thread sets the pace. A second thread on a core
shares its vector units, and an efficiency core is late with its share. psutil and joblib count
physical cores, but tell neither their kinds nor which of them the process may use.
"""

import contextlib
import ctypes
import math
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

#: A core with less than this share of the best one's capacity is an efficiency core.
_FAST = 0.75


def usable_cores() -> int:
    """Where the system does not tell, each processor counts as a core."""
    count = 0
    if sys.platform == "linux":
        count = on_linux(os.sched_getaffinity(0), Path("/"))
    elif sys.platform == "darwin":
        count = _sysctl(b"hw.perflevel0.physicalcpu") or _sysctl(b"hw.physicalcpu")
    elif sys.platform == "win32":
        count = on_windows(*_ask_windows(ctypes.WinDLL("kernel32")))
    return count or os.cpu_count() or 1


def on_linux(allowed: set[int], root: Path) -> int:
    """The best cores among the `allowed` processors, or fewer if a container's quota says so."""
    allowed = allowed - _listed(_read(root / "sys/devices/cpu_atom/cpus")) or allowed  # Intel's
    capacities = {}
    for number in allowed:
        folder = root / f"sys/devices/system/cpu/cpu{number}"
        core = _read(folder / "topology/thread_siblings_list") or number
        capacities[core] = int(_read(folder / "cpu_capacity") or 1)  # Arm's
    least = _FAST * max(capacities.values())
    return min([sum(capacity >= least for capacity in capacities.values()), *_quotas(root)])


def _listed(text: str) -> set[int]:
    """The numbers in a list such as 0-3,8."""
    spans = [part.split("-") for part in text.replace(",", " ").split()]
    return {number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}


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


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _sysctl(name: bytes) -> int:
    """0 if macOS has no such number."""
    value, size = ctypes.c_int(), ctypes.c_size_t(4)
    nothing = None, ctypes.c_size_t(0)
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), *nothing)
    return value.value


def _ask_windows(kernel32: ctypes.CDLL) -> tuple[bytes, int]:
    """A record for each core, and the mask of allowed processors, or 0 if all are."""
    size = ctypes.c_uint32()
    kernel32.GetLogicalProcessorInformationEx(0, None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    told = kernel32.GetLogicalProcessorInformationEx(0, records, ctypes.byref(size))
    this_process, ours, every = ctypes.c_void_p(-1), ctypes.c_size_t(), ctypes.c_size_t()
    kernel32.GetProcessAffinityMask(this_process, ctypes.byref(ours), ctypes.byref(every))
    return records.raw if told else b"", 0 if ours.value == every.value else ours.value


def on_windows(records: bytes, allowed: int) -> int:
    """The allowed cores of the highest class, from `SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX`s."""
    classes = []
    while records:
        size, efficiency_class, mask, group = struct.unpack_from("<4xIxB22xQH", records)
        if not allowed or (mask & allowed and not group):  # A mask covers one group of 64.
            classes.append(efficiency_class)
        records = records[size:]
    return classes.count(max(classes, default=0))
