"""What `test_sanitizers.py` runs, in a process that has AddressSanitizer's library loaded."""

import os
import sys

import pytest

from tests.cuda import machine

#: In layout.cu or in activations.cu: the text to replace, and what to put there.
FAULTS = {
    "global read": ("layout.cu", "top + i < rows && left + lane < columns", "top + i < rows"),
    "shared write": ("layout.cu", "tile[WARP][WARP + 1]", "tile[WARP][WARP - 1]"),
    "misaligned": ("activations.cu", "}, x[i]);", "}, *(const Pack*)(&x[0].lane[1]));"),
}


def run_the_kernel_tests():
    code = pytest.main([str(machine.FOLDER / "kernels"), "-q", "-s", "-p", "no:cacheprovider"])
    from nnlite_kernels.cuda import launcher

    # A kernel becomes an attribute of its module when it is first used.
    missed = [(m, name) for m in launcher.MODULES for name in m.signatures if name not in vars(m)]
    return code or (f"no test launches {missed}" if missed else 0)


def run_each_fault():
    """A sanitizer ends the process, so each fault gets one of its own."""
    machine.set_up()
    import nnlite
    from tests.cuda.faults import planted
    from tests.cuda.harness import guard_bands

    for name, fault in FAULTS.items():
        print(f"\n== {name}", flush=True)
        if child := os.fork():
            print("exit code", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        with planted(*fault), guard_bands():
            nnlite.zeros(40, 33, device="cuda").T.relu()
        os._exit(0)


if __name__ == "__main__":
    sys.exit(run_each_fault() if "faults" in sys.argv else run_the_kernel_tests())
