"""Ctrl-C is neither lost nor leaves the compiler half loaded."""

import signal

import pytest

from nnlite_kernels import interrupts
from tests.kernels.test_library_life import finish, start


def test_a_ctrl_c_inside_a_finalizer_is_raised_when_the_block_ends():
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    finished, usual = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interrupts.postponed():
            Interrupted()
            finished.append(True)
        assert finished and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, usual)


def test_a_call_that_is_interrupted_while_the_compiler_loads_can_be_repeated(tmp_path):
    script = """
import signal, sys, nnlite
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupter:
    places = {"nnlite_kernels.cpu.runtime.threads", "llvmlite.binding.value", "numba.core.typing"}
    def find_spec(self, name, *_):
        if name in self.places:
            self.places.remove(name)
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Interrupter())
x = nnlite.ones(300, 300)
for _ in range(3):
    try:
        print(nnlite.nn.functional.dropout(x).max().item())
    except KeyboardInterrupt:
        print("stopped")
print(len(Interrupter.places))
"""
    output = finish(start("-c", script, NNLITE_CACHE_DIR=tmp_path))
    assert output.split() == ["stopped", "stopped", "2.0", "0"]
