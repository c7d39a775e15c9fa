"""The default count of threads, on machines that are described to it."""

import os
import struct

import pytest

from nnlite_kernels.cpu.runtime import cores, threads


def quota(name, text):
    return {f"sys/fs/cgroup/{name}": text}


def each(name, texts):
    return {f"sys/devices/system/cpu/cpu{n}/{name}": str(text) for n, text in enumerate(texts)}


def siblings(lists):
    return each("topology/thread_siblings_list", lists.split())


SMT = siblings("0,3 1,4 2,5 0,3 1,4 2,5")
INTEL_HYBRID = siblings("0-1 0-1 2-3 2-3 4 5") | {"sys/devices/cpu_atom/cpus": "4-5"}
THREE_KINDS = each("cpu_capacity", [260, 260, 260, 870, 870, 1024])
ALL = range(6)


@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({}, ALL, 6),
        (SMT, ALL, 3),
        (SMT, [0, 3], 1),
        (SMT, [3, 4], 2),
        (INTEL_HYBRID, ALL, 2),
        (INTEL_HYBRID, [1, 4, 5], 1),
        (INTEL_HYBRID, [4, 5], 2),
        (THREE_KINDS, ALL, 3),
        (THREE_KINDS, [0, 1], 2),
        (quota("cpu.max", "max 100000"), ALL, 6),
        (quota("cpu.max", "250000 100000"), ALL, 3),
        (quota("cpu.max", "900000 100000"), ALL, 6),
        (quota("cpu.max", "400000 100000") | SMT, ALL, 3),
        (quota("pods/cpu.max", "20000 100000") | quota("pods/ours/cpu.max", "4000 1000"), ALL, 1),
        (quota("cpu/cpu.cfs_quota_us", "2000") | quota("cpu/cpu.cfs_period_us", "1000"), ALL, 2),
        (quota("cpu/cpu.cfs_quota_us", "-1") | quota("cpu/cpu.cfs_period_us", "1000"), ALL, 6),
    ],
)
def test_linux(files, allowed, expected, tmp_path):
    for name, text in (files | {"proc/self/cgroup": "0::/pods/ours"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.on_linux(set(allowed), tmp_path) == expected


@pytest.mark.parametrize(("allowed", "expected"), [(0, 2), (0b11, 1), (0b10110, 2), (0b1110000, 3)])
def test_windows(allowed, expected):
    hybrid = (1, 0b11), (1, 0b1100), (0, 1 << 4), (0, 1 << 5), (0, 1 << 6)
    records = [struct.pack("<IIBB20xHQH6x", 0, 48, 0, kind, 1, mask, 0) for kind, mask in hybrid]
    assert cores.on_windows(b"".join(records), allowed) == expected


def test_this_system_tells_its_cores(monkeypatch):
    processors = os.cpu_count()
    monkeypatch.setattr(os, "cpu_count", lambda: processors + 1)  # The last resort.
    assert 1 <= cores.usable_cores() <= processors


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"),
    [("", "", 7), ("", "3", 3), ("", " 4,2", 4), ("2 ", "3", 2), ("", "0", 7), ("", "all", 7)],
)
def test_the_environment_comes_first(ours, openmp, expected, monkeypatch):
    monkeypatch.setenv("NNLITE_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(threads, "usable_cores", lambda: 7)
    monkeypatch.setattr(threads, "board", threads.board.copy())
    monkeypatch.setattr(threads, "_threads", 0)
    assert threads.get_num_threads() == expected


@pytest.mark.parametrize("text", ["0", "-1", "two"])
def test_a_wrong_count_of_our_own_is_named(text, monkeypatch):
    monkeypatch.setenv("NNLITE_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"NNLITE_NUM_THREADS is '{text}'"):
        threads.threads_asked_for()
