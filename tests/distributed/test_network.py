"""Two ranks in two network namespaces of the test's own, joined by a virtual cable."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from tests.distributed import scenarios
from tests.distributed.conftest import MPIEXEC
from tests.distributed.test_ranks import assert_same, seen

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # From the range that is set aside for examples.


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    names = [f"nnlite-{os.getpid()}-{i}" for i in range(2)]
    if shutil.which("ip") is None:
        pytest.skip("needs iproute2")
    with contextlib.ExitStack() as cleanup:
        try:
            for name in names:
                ip("netns", "add", name)
                cleanup.callback(ip, "netns", "delete", name)
        except subprocess.CalledProcessError:
            pytest.skip("needs the privilege to make network namespaces")
        ends = [("cable", "netns", name) for name in names]
        ip("link", "add", *ends[0], "type", "veth", "peer", *ends[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/30", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        # A link takes up to a second to come up, and until then MPI finds no address on it.
        deadline = time.monotonic() + 30
        while not all("state UP" in ip("-n", name, "link", "show", "cable") for name in names):
            assert time.monotonic() < deadline, "the virtual cable never came up"
            time.sleep(0.05)
        yield names


def test_gradients_cross_tcp(mpiexec, hosts, tmp_path):
    script = [sys.executable, scenarios.__file__, tmp_path, "combined"]
    first, second = (["-n", "1", "ip", "netns", "exec", host, *script] for host in hosts)
    # Without these, ranks that share a machine would use its memory instead.
    tcp = {
        "MPIR_CVAR_NOLOCAL": "1",
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "cable",
    }
    command = ["ip", "netns", "exec", hosts[0], MPIEXEC, "-iface", "cable", *first, ":", *second]
    done = subprocess.run(
        command, env=os.environ | tcp, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout + done.stderr

    alone, ranks = scenarios.fit(0, 8), seen(tmp_path, "combined")
    assert len(ranks) == 2
    for rank in ranks:
        assert_same(rank["weights"], alone["weights"], 1e-9)
    (cable,) = json.loads(ip("-n", hosts[1], "-json", "-stats", "link", "show", "cable"))
    gradient_bytes = 8 * 300 * 300 * alone["figures"]["step"]
    assert cable["stats64"]["tx"]["bytes"] > gradient_bytes
