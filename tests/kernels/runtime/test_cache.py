"""Compiled code is found again exactly when it is still right."""

import importlib
import pkgutil
import types

import pytest

from nnlite_kernels import cpu
from nnlite_kernels.cpu.runtime import cache
from nnlite_kernels.cpu.runtime.launcher import Kernel

SOURCE = """
from typing import NamedTuple
from nnlite_kernels.cpu.runtime import Floats, Ints, helper, routine

FACTOR, UNUSED = 2, 7

class Pair(NamedTuple):
    size: int
    x: Floats

@helper
def inner(value):
    return value * FACTOR + 0.5 + elsewhere.OFFSET

@helper
def outer(value):
    return inner(value)

def make(enclosed):
    def example(task: int, n_tasks: int, pairs: list[Pair]):
        pairs[0].x[0] = outer(enclosed) - task
    return example

example = make(11)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NNLITE_CACHE_DIR", str(tmp_path / "cache"))
    return cache.folder()


def fetch(code, source=SOURCE, target="cpu", offset=0):
    elsewhere = types.ModuleType("elsewhere")
    elsewhere.OFFSET = offset
    names = {"elsewhere": elsewhere, "__name__": __name__}
    exec(source, names)
    return cache.fetch(names["example"], target, lambda: code)


def test_an_edit_that_the_kernel_cannot_see_keeps_its_code():
    assert fetch(b"first") == fetch(b"second", "\n\n" + SOURCE.replace("2, 7", "2, 8")) == b"first"


@pytest.mark.parametrize(
    "edit",
    [
        ("- task", "+ task"),
        ("2, 7", "3, 7"),
        ("0.5", "0.25"),
        ("make(11)", "make(12)"),
        ("x: Floats", "x: Ints"),
        ("size: int", "size: float"),
        ("@helper\ndef inner", "@routine\ndef inner"),
    ],
)
def test_an_edit_that_it_can_see_rebuilds_it(edit):
    fetch(b"first")
    assert fetch(b"second", SOURCE.replace(*edit)) == b"second"


@pytest.mark.parametrize("change", [{"target": "another cpu"}, {"offset": 1}])
def test_so_does_another_processor_or_another_modules_constant(change):
    fetch(b"first")
    assert fetch(b"second", **change) == b"second"


@pytest.mark.parametrize("damage", [lambda _: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_a_damaged_file_is_replaced(damage, folder):
    fetch(b"first")
    [file] = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert fetch(b"second") == fetch(b"third") == b"second"


def test_with_nowhere_to_write_it_builds_every_time(folder):
    folder.parent.write_text("a file where the folder should be")
    assert (fetch(b"first"), fetch(b"second")) == (b"first", b"second")


def test_no_kernel_is_named_after_an_address_that_the_next_process_lacks():
    found = pkgutil.walk_packages(cpu.__path__, "nnlite_kernels.cpu.")
    modules = [importlib.import_module(x.name) for x in found]
    kernels = {x.function for m in modules for x in vars(m).values() if isinstance(x, Kernel)}
    assert len(kernels) > 30
    for function in kernels:
        facts = [*cache._definition(function), *cache._reached(function, set())]
        assert " at 0x" not in repr(facts), function
