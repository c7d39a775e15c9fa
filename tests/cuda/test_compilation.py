"""NVIDIA's own compiler builds every kernel. It needs no GPU."""

import re

import pytest
from cupy_backends.cuda.libs import nvrtc

from nnlite_kernels import expressions
from nnlite_kernels.cuda import elementwise, grids, launcher, tables
from tests.cuda.faults import planted

ARCHITECTURES = 75, 80, 86, 89, 90
ARGUMENT_BYTES = 4096


def compile_for(architecture, module):
    """The compiler's report and the PTX, with the options that CuPy would pass."""
    program = nvrtc.createProgram(module.source, module.file, [], [])
    options = [f"-arch=sm_{architecture}", *launcher.OPTIONS, "-ftz=true", "--ptxas-options=-v"]
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def check(architecture, module):
    report, ptx = compile_for(architecture, module)
    assert "warning" not in report, report
    assert ".f64" not in ptx, "a double has crept in"
    assert set(re.findall(r"\.entry (\w+)", ptx)) == module.signatures.keys()
    local = re.findall(r"(\d+) bytes (?:stack frame|spill stores)", report)
    assert set(local) == {"0"}, f"registers spill to memory:\n{report}"
    assert max(map(int, re.findall(r"Used (\d+) registers", report))) <= 96, report
    for parameters in re.findall(r"\.entry \w+\((.*?)\)", ptx, re.DOTALL):
        sizes = re.findall(r"_param_\d+(?:\[(\d+)\])?", parameters)
        assert sum(8 + int(size or 0) for size in sizes) <= ARGUMENT_BYTES
    if module.macros["WIDTH"] == 4 or module.file == "updates.cu":
        assert re.search(r"ld\.global(\.nc)?\.v4", ptx), "packs do not move in one instruction"


@pytest.mark.parametrize("module", launcher.MODULES, ids=repr)
def test_it_builds_cleanly_for_every_architecture(module):
    for architecture in ARCHITECTURES:
        check(architecture, module)


def test_every_file_is_built():
    files = {path.name for path in launcher.FOLDER.glob("*.cu")}
    assert {module.file for module in launcher.MODULES} | {"elementwise.cu"} == files


def test_every_step_of_a_generated_loop_builds():
    pairs = {"add", "sub", "mul", "div", "maximum", "minimum", "lt", "le", "gt", "ge", "eq", "ne"}
    pairs |= {"pow", "remainder", "floor_divide", "fmod", "atan2", "copysign", "hypot"}

    def formula(x, y, mask):
        for name in sorted(expressions.BASIC | expressions.FUNCTIONS):
            x = x.call(name, *(x, y)[: 1 + (name in pairs)]) + 2
        return [x, ~mask & (x > y) | mask ^ (x < y)]

    expression, _ = expressions.trace(formula, [expressions.FLOAT] * 2 + [expressions.MASK])
    assert "warning" not in compile_for(80, elementwise.module(expression))[0]
    product, _ = expressions.trace(lambda x, y: [x * y], [expressions.FLOAT] * 2)
    for architecture in ARCHITECTURES:
        check(architecture, elementwise.module(product))


def test_both_languages_have_the_same_constants():
    text = "".join(path.read_text("utf-8") for path in launcher.FOLDER.glob("*.cuh"))
    assert f"WARP = {grids.WARP}, THREADS = {grids.THREADS};" in text
    assert f"CHUNK = {tables.CHUNK};" in text
    assert f"entries[{tables.CAPACITY}];" in text


@pytest.mark.parametrize(
    ("file", "old", "new", "text"),
    [
        ("squared_error.cu", "= sum * scale", "= sum * scale * 1.1", "double"),
        ("layout.cu", "__shared__ float tile", "float tile", "spill"),
        ("columns.cu", "alignas(sizeof(T) * N)", "", "one instruction"),
        ("flag.cu", "entries[70]", "entries[80]", "4096"),
        ("flag.cu", "  int count;", "  int count; double unread;", "misread"),
    ],
)
def test_a_planted_fault_is_caught(file, old, new, text):
    with planted(file, old, new) as modules, pytest.raises(AssertionError, match=text):
        check(80, modules[-1])
