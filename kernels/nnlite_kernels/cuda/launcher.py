"""The typed launcher.

CuPy hands a kernel whatever bytes it is given: a Python 2.0 arrives in a `float` parameter as 0,
and an array's strides are ignored. So each kernel's parameters are read from its own source, and
every argument is checked and converted to match.
"""

import functools
import operator
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import cupy
import numpy as np

from nnlite_kernels.cuda.grids import Grid

Converter: TypeAlias = Callable[[Any], Any]

FOLDER = Path(__file__).parent
OPTIONS = ("--std=c++17",)

#: Every variant of every file that is not generated, so that the tests can compile them all.
MODULES: list["Module"] = []

_NUMBERS = {
    "bool": np.bool_,
    "float": np.float32,
    "int": np.int32,
    "i64": np.int64,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
}
_PACKS = {"Pack": np.float32, "ShortPack": np.uint16}
_NULL = np.uint64(0)
_KERNEL = re.compile(r"^KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"(?:const )?(\w+)(\*?)(?: __restrict__)? (\w+)")
_FIELDS = re.compile(r"^  (\w+)(\*?) ([\w, \[\]]+);", re.MULTILINE)


class Module:
    """One `.cu` file with some macros set. Its kernels are attributes, compiled on first use."""

    def __init__(self, file: str, *, generated: bool = False, **macros: str | int) -> None:
        self.file, self.macros = file, {"WIDTH": 1, **macros}
        self._structs: dict[str, np.dtype[Any]] = {}
        MODULES.extend([] if generated else [self])

    def __repr__(self) -> str:
        return " ".join([self.file, *(f"{name}={value}" for name, value in self.macros.items())])

    def __getattr__(self, name: str) -> "Kernel":
        if name.startswith("_") or name not in self.signatures:
            raise AttributeError(f"{self.file} has no kernel {name!r}")
        setattr(self, name, kernel := Kernel(self, name))
        return kernel

    @functools.cached_property
    def text(self) -> str:
        """The file with its headers pasted in, since CuPy's cache would miss an edited header."""
        macros = "".join(f"#define {name} {value}\n" for name, value in self.macros.items())
        return macros + _with_headers(self.file, set())

    @functools.cached_property
    def signatures(self) -> dict[str, list[tuple[str, Converter]]]:
        """For each kernel, each parameter's declaration and what converts an argument for it."""
        return {
            kernel: [(p.strip(), self._converter(p.strip())) for p in parameters.split(",")]
            for kernel, parameters in _KERNEL.findall(self.text)
        }

    @property
    def source(self) -> str:
        """What is compiled: the text, and proof that each struct was read as the compiler does."""
        self.signatures  # noqa: B018  Reading them finds the structs.
        return self.text + "".join(
            f'static_assert(sizeof({name}) == {dtype.itemsize}, "the launcher misread {name}");\n'
            for name, dtype in self._structs.items()
        )

    @functools.cached_property
    def compiled(self) -> Any:
        return cupy.RawModule(code=self.source, options=OPTIONS)

    def struct(self, name: str) -> np.dtype[Any]:
        """The dtype that is laid out like a struct of this file. Pointers become addresses."""
        if name not in self._structs:
            body = re.search(rf"^struct {name} \{{(.*?)^\}};", self.text, re.MULTILINE | re.DOTALL)
            if body is None:
                raise TypeError(f"{self.file}: got a parameter of the unknown type {name}")
            fields = []
            for kind, pointer, names in _FIELDS.findall(body[1]):
                dtype = np.uint64 if pointer else _NUMBERS.get(kind) or self.struct(kind)
                for field, count in re.findall(r"(\w+)(?:\[(\d+)\])?", names):
                    fields.append((field, dtype, (int(count),) if count else ()))
            empty = {"names": [], "formats": [], "itemsize": 1}  # C++ gives it one byte.
            self._structs[name] = np.dtype(fields or empty, align=True)  # type: ignore[arg-type]
        return self._structs[name]

    def _converter(self, declaration: str) -> Converter:
        parsed = _PARAMETER.fullmatch(declaration)
        if parsed is None:
            raise TypeError(f"{self.file}: cannot read the parameter {declaration!r}")
        kind, pointer = str(self.macros.get(parsed[1], parsed[1])), parsed[2]
        if pointer and kind in _PACKS:
            return _pointer(np.dtype(_PACKS[kind]), int(self.macros["WIDTH"]))
        if pointer:
            return _pointer(np.dtype(_NUMBERS[kind]), 1)
        return _number(_NUMBERS[kind]) if kind in _NUMBERS else _record(self.struct(kind))


class Kernel:
    """Call it with a grid and the arguments: None for a null pointer, and a dict for a struct."""

    def __init__(self, module: Module, name: str) -> None:
        self.name, self._parameters = name, module.signatures[name]
        self._function = module.compiled.get_function(name)

    def __call__(self, grid: Grid, *arguments: Any) -> None:
        if len(arguments) != len(self._parameters):
            raise TypeError(
                f"{self.name}: got {len(arguments)} arguments, expected {len(self._parameters)}"
            )
        converted = []
        for (declaration, convert), argument in zip(self._parameters, arguments, strict=True):
            try:
                converted.append(convert(argument))
            except (TypeError, OverflowError) as error:
                raise TypeError(f"{self.name}: for `{declaration}`, {error}") from None
        self._function(*grid, tuple(converted))


class ByWidth:
    """A file built twice: to move four floats at a time, and one, for rows that are not so even."""

    def __init__(self, file: str, **macros: str | int) -> None:
        self._modules = {n: Module(file, generated=False, WIDTH=n, **macros) for n in (1, 4)}

    def __call__(self, length: int) -> tuple[Module, int]:
        """The module for rows of `length` floats, and the number of packs in such a row."""
        width = 1 if length % 4 else 4
        return self._modules[width], length // width


def _with_headers(file: str, seen: set[str]) -> str:
    if file in seen:
        return ""
    seen.add(file)
    text = (FOLDER / file).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda header: _with_headers(header[1], seen), text)


def _pointer(dtype: np.dtype[Any], width: int) -> Converter:
    alignment = dtype.itemsize * width

    def convert(array: Any) -> Any:
        if array is None:
            return _NULL
        if not isinstance(array, cupy.ndarray):
            raise TypeError(f"got {type(array).__name__}, expected an array on the GPU")
        if array.dtype != dtype:
            raise TypeError(f"got dtype {array.dtype}, expected {dtype}")
        if not array.flags.c_contiguous or array.data.ptr % alignment:
            raise TypeError(f"got a view, expected row-major memory aligned to {alignment} bytes")
        return array

    return convert


def _number(kind: type[Any]) -> Converter:
    if kind is np.float32:
        return lambda value: kind(_real(value))
    return lambda value: kind(operator.index(_real(value)))


def _real(value: Any) -> Any:
    if not isinstance(value, int | float | np.number):
        raise TypeError(f"got {type(value).__name__}, expected a number")
    return value


def _record(dtype: np.dtype[Any]) -> Converter:
    names = dtype.names or ()
    expected = set(names)

    def convert(fields: Any) -> Any:
        if not isinstance(fields, Mapping) or fields.keys() != expected:
            raise TypeError(f"got {fields!r}, expected a dict of {list(names)}")
        return np.array([tuple(map(fields.__getitem__, names))], dtype)

    return convert
