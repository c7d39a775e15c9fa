import os
import subprocess
import sys
from pathlib import Path

import pytest

#: For another MPI, name its launcher here, and its library in MPI4PY_LIBMPI.
MPIEXEC = Path(os.environ.get("NNLITE_TEST_MPIEXEC") or Path(sys.executable).with_name("mpiexec"))


@pytest.fixture(scope="session")
def mpiexec():
    """Starts real ranks on loopback: `mpiexec(3, script, ...)` gives the running launcher."""
    if not MPIEXEC.exists() and not os.environ.get("NNLITE_REQUIRE_ORACLE"):
        pytest.skip("needs the mpi4py and mpich packages")

    def start(ranks, *arguments, **environment):
        command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
        return subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | environment,
        )

    return start


@pytest.fixture(scope="session")
def job(mpiexec):
    """Runs a job to its end, and gives its output."""

    def run(*arguments, succeeds=True, **environment):
        with mpiexec(*arguments, **environment) as launcher:
            try:
                output, _ = launcher.communicate(timeout=400)
            finally:
                launcher.terminate()
        assert (launcher.returncode == 0) == succeeds, output
        return output

    return run
